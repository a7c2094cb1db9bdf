package engine

import (
	"context"
	"errors"
)

// The budget always has room for pictures, so that the context does not depend on them. While there are none, that memory is on loan
// to the expert cache.

// Pictures is what a model's pictures need of its engine. It is zero for a model that takes none.
type Pictures struct {
	// Bytes is the part of Config.MemoryBytes for the image encoder and the rows. It may be used only from RecallLoan to Lend.
	Bytes    int64
	MostRows int // in a span
	// Hold, if set, is called before a call first asks for rows, and release once the call has dropped them.
	Hold func(ctx context.Context) (release func(), err error)
}

var errLoanHeld = errors.New("the expert cache cannot give back the memory for pictures, since a read from disk hangs")

// RecallLoan returns once the expert cache has given back Pictures.Bytes. The caller must Lend again, also after an error.
func (e *Engine) RecallLoan(ctx context.Context) error {
	repaid := make(chan error, 1)
	e.mu.Lock()
	e.hardware.IsLoanRecalled, e.recalls = true, append(e.recalls, repaid)
	e.mu.Unlock()
	e.wake()
	select {
	case err := <-repaid:
		return err
	case <-e.stopped:
		return ErrClosed
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Lend lets the expert cache have Pictures.Bytes, as it does at the start.
func (e *Engine) Lend() {
	e.mu.Lock()
	e.hardware.IsLoanRecalled = false
	e.mu.Unlock()
	e.wake()
}

// resizeCaches fits the idle pages and the expert cache to what KV and pictures leave them.
func (e *Engine) resizeCaches() {
	recalls := e.recalls // one that comes while MakeRoom has released the lock waits for the next round
	e.recalls = nil
	e.pager.MakeRoom(0)
	for _, repaid := range recalls {
		if e.hardware.IsOversized() {
			repaid <- errLoanHeld
		}
		close(repaid)
	}
}

// holdForRows runs on the call's fetcher, without the engine's lock.
func (c *call) holdForRows(ctx context.Context) (err error) {
	if hold := c.sequence.engine.config.Pictures.Hold; hold != nil && c.given.release == nil && c.sequence.rowSource != nil {
		c.given.release, err = hold(ctx)
	}
	return err
}
