package experts

import (
	"cmp"
	"errors"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/engine/experts/store"
)

// Err returns the first read that found its file overwritten or damaged, which only a restart mends, or else
// a read that hangs, for as long as it does.
func (c *Cache) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.changed, c.ram.hung)
}

// noteFault leaves damage that a guess has met to the job that needs the expert, which then fails with the cause.
func (c *Cache) noteFault(err error, why cause) {
	isDamaged := why == demanded && errors.Is(err, checksum.ErrDamaged)
	if c.changed == nil && (isDamaged || errors.Is(err, store.ErrChanged)) {
		c.changed = err
	}
}
