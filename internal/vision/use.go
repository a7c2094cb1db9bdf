package vision

import (
	"context"
	"errors"
	"runtime/debug"
	"sync"
	"time"
)

// Borrower has the memory of a Model while that is idle, as it is at the start.
type Borrower interface {
	// Recall returns once the memory is free. Lend follows it, also after an error.
	Recall(ctx context.Context) error
	Lend()
}

// use says whether a Model has its memory.
type use struct {
	mu        sync.Mutex
	hasMemory bool
	holds     int
	idle      *time.Timer // runs while it has memory and no holds
}

// Hold returns once the model has its memory, and keeps it so until release.
func (m *Model) Hold(ctx context.Context) (release func(), err error) {
	u := &m.use
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.hasMemory {
		if err := m.Borrower.Recall(ctx); err != nil {
			m.Borrower.Lend()
			return nil, err
		}
		u.hasMemory = true
	}
	u.stopTimer()
	u.holds++
	return m.release, nil
}

func (u *use) stopTimer() {
	if u.idle != nil {
		u.idle.Stop()
		u.idle = nil
	}
}

func (m *Model) release() {
	u := &m.use
	u.mu.Lock()
	defer u.mu.Unlock()
	u.holds--
	if u.holds > 0 || !u.hasMemory {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(m.options.IdleAfter, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if u.idle != timer { // it was stopped too late
			return
		}
		if err := m.unload(); err != nil {
			m.options.Log.Warn("the image encoder did not close cleanly", "error", err)
		}
	})
	u.idle = timer
}

// Unload gives back the model's memory now, until the next picture. m may be nil.
func (m *Model) Unload() error {
	if m == nil {
		return nil
	}
	m.use.mu.Lock()
	defer m.use.mu.Unlock()
	return m.unload()
}

func (m *Model) unload() error {
	if !m.use.hasMemory {
		return nil
	}
	m.busy <- struct{}{}
	defer func() { <-m.busy }()
	m.use.stopTimer()
	m.use.hasMemory = false
	m.room.clear()
	err := errors.Join(m.encoder.Unload(), m.Pool.Close())
	debug.FreeOSMemory()
	m.Borrower.Lend()
	return err
}
