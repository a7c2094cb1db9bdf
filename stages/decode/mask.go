package decode

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// maxOverlaps masks may be made beside their decode steps at once. Each may have to keep a copy of the logits, for which the
// planner sets memory aside.
const maxOverlaps = 16

// maskGrace is how long after its start a mask may hold up the engine. After an accepted draft the next logits come at once, so
// without it every new mask would cost the step's remaining drafts.
const maskGrace = 2 * time.Millisecond

type maskMaker interface {
	IsMaskReady() bool
	PrepareMask(context.Context) error
}

// nextMask makes an answer's masks off the engine's loop. A mask depends only on the last token, so it is made while the
// engine computes that token. If the logits come first, they are kept, and the job leaves the batch until the mask is done.
type nextMask struct {
	answer   maskMaker
	overlaps *semaphore.Weighted

	// Of the mask that was begun last. The answer's matcher belongs to its goroutine until done is closed.
	done      chan struct{}
	due       time.Time
	err       error
	isSettled atomic.Bool // by whichever came first: the mask, or the logits
	held      []float32
}

// begin starts on the mask after a token, and reports whether the engine may go on with that token.
func (m *nextMask) begin(ctx context.Context) bool {
	if m.answer.IsMaskReady() {
		return true
	}
	if !m.overlaps.TryAcquire(1) {
		return false
	}
	m.done, m.due = make(chan struct{}), time.Now().Add(maskGrace)
	m.isSettled.Store(false)
	go func(done chan struct{}) {
		defer close(done)
		m.err = m.prepare(ctx)
		if m.err == nil && m.isSettled.CompareAndSwap(false, true) {
			m.overlaps.Release(1)
		}
	}(m.done)
	return true
}

// prepare lets a panic fail this job alone.
func (m *nextMask) prepare(ctx context.Context) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic while making a mask: %v", cause)
		}
	}()
	return m.answer.PrepareMask(ctx)
}

// holdIfLate keeps logits whose mask is not done in time, and reports whether it did.
func (m *nextMask) holdIfLate(logits []float32) bool {
	if m.done == nil || m.isSettled.Load() {
		return false
	}
	select {
	case <-m.done:
	case <-time.After(time.Until(m.due)):
	}
	if !m.isSettled.CompareAndSwap(false, true) {
		return false
	}
	m.held = slices.Clone(logits)
	return true
}

// finish waits for the mask, and then calls use if logits were held. The engine's call must have ended.
func (m *nextMask) finish(use func(logits []float32)) error {
	if m.done == nil {
		return nil
	}
	<-m.done
	if m.held != nil || m.err != nil {
		defer m.overlaps.Release(1)
	}
	if m.held != nil && m.err == nil {
		use(m.held)
	}
	return m.err
}
