package peercache

import (
	"context"
	"sync"

	"github.com/sluice/sluice/internal/wire/wait"
)

// turns lets one job at a time fetch a prefix, so that the others find it in the cache.
type turns struct {
	mu      sync.Mutex
	taken   map[uint64]bool // by label
	changed wait.Cond
}

func (t *turns) take(ctx context.Context, label uint64) (end func(), err error) {
	tryTake := func() bool {
		isFree := !t.taken[label]
		t.taken[label] = true
		return isFree
	}
	if err := t.changed.Until(ctx, &t.mu, tryTake); err != nil {
		return nil, err
	}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.taken, label)
		t.changed.Broadcast()
	}, nil
}
