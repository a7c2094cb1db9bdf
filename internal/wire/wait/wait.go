// Package wait has the ways in which members of a pipeline wait until a context ends: for a condition, for an
// operation to succeed, and for time to pass.
package wait

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Cond is a condition variable whose waits can be cancelled. Its user's lock guards it. The zero value is ready.
type Cond struct {
	changed chan struct{} // nil while nobody waits
}

// Changed returns a channel that the next Broadcast closes. The caller holds the lock.
func (c *Cond) Changed() <-chan struct{} {
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return c.changed
}

// Broadcast wakes all waiters. The caller holds the lock.
func (c *Cond) Broadcast() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// Until blocks until ready, which it calls with lock held. The caller does not hold lock.
func (c *Cond) Until(ctx context.Context, lock sync.Locker, ready func() bool) error {
	for {
		lock.Lock()
		if ready() {
			lock.Unlock()
			return nil
		}
		changed := c.Changed()
		lock.Unlock()
		if err := For(ctx, changed); err != nil {
			return err
		}
	}
}

var errNotDone = errors.New("not done")

// Retry calls try until it is done, with jittered pauses that double from 20 ms to 1 s. It fails only if ctx ends.
func Retry(ctx context.Context, try func() (done bool)) error {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.Multiplier, pauses.MaxInterval = 20*time.Millisecond, 2, time.Second
	_, err := backoff.Retry(ctx, func() (any, error) {
		if try() {
			return nil, nil
		}
		return nil, errNotDone
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0))
	return err
}

// Sleep pauses, and fails if ctx ends first.
func Sleep(ctx context.Context, pause time.Duration) error { return For(ctx, time.After(pause)) }

// For receives from a channel, and fails if ctx ends first.
func For[T any](ctx context.Context, channel <-chan T) error {
	select {
	case <-channel:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Signal wakes the receiver of a channel with a buffer of one. It never blocks.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
