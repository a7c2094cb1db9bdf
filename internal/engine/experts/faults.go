package experts

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/engine/experts/store"
)

var errHung = errors.New("a read of an expert hangs")

// Err returns the first read that found its file overwritten or damaged, which only a restart repairs, or else
// a read that hangs, for as long as it does.
func (c *Cache) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.fault, c.ram.hung)
}

// noteFault ignores damage that a prefetch finds: the job that needs the expert reads it again, and fails with the cause.
func (c *Cache) noteFault(err error, why cause) {
	isDamaged := why == onDemand && errors.Is(err, checksum.ErrDamaged)
	if c.fault == nil && (isDamaged || errors.Is(err, store.ErrChanged)) {
		c.fault = err
	}
}

// watchdog is a loader's timer for its read. A read cannot be interrupted, so one that hangs keeps its loader and
// its slot, and everybody else stops waiting for it. The cache's lock guards it.
type watchdog struct {
	timer    *time.Timer
	path     string    // that is being read
	lastTick time.Time // zero between reads
	waited   time.Duration
}

func (w watchdog) hangs() bool { return w.waited >= store.ReadTimeout }

func (m *ramStorage) startWatch(w *watchdog, path string) {
	w.path, w.lastTick = path, time.Now()
	if w.timer == nil {
		w.timer = time.AfterFunc(store.WatchTick, func() { m.tick(w) })
	} else {
		w.timer.Reset(store.WatchTick)
	}
}

func (m *ramStorage) tick(w *watchdog) {
	m.tier.cache.mu.Lock()
	defer m.tier.cache.mu.Unlock()
	if w.lastTick.IsZero() || time.Since(w.lastTick) < store.WatchTick { // The read has just ended.
		return
	}
	w.waited += store.WatchTick
	if w.hangs() {
		m.failFetches(w.path)
	} else {
		m.startWatch(w, w.path)
	}
}

func (m *ramStorage) failFetches(path string) {
	t := m.tier
	if t.hung == nil {
		t.hung = fmt.Errorf("%w: %s has not answered for %v; check its disk or mount", errHung, path, store.ReadTimeout)
		t.cache.log.Error("no job can run here until a read returns", "error", t.hung)
	}
	for _, f := range t.fetches {
		f.err = cmp.Or(f.err, t.hung)
		f.changed.Signal()
	}
	t.idle.Broadcast()
}

func (m *ramStorage) endWatch(w *watchdog) {
	w.timer.Stop()
	hung := w.hangs()
	w.lastTick, w.waited = time.Time{}, 0
	if hung && !slices.ContainsFunc(m.watchdogs, watchdog.hangs) {
		m.tier.hung = nil
		m.tier.cache.log.Info("reads of experts answer again")
	}
}
