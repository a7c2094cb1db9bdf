package engine

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/rank"
)

func (e *Engine) loop() {
	defer close(e.stopped)
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.sweep(); !e.isClosed; e.sweep() {
		if !e.runRound() {
			e.sleep()
		}
	}
	for _, s := range e.sequences {
		s.free()
	}
	e.sequences = nil
}

func (e *Engine) runRound() (hasComputed bool) {
	p, before := &e.pipeline, e.layers.Load()
	e.pager.MakeRoom(0)
	if follower := p.follower; follower != nil {
		e.unlocked(func() { hasComputed = follower.Run() })
		return hasComputed
	}
	if p.leader != nil {
		p.link.Receive(e.finishPass)
	}
	e.runPasses()
	if e.layers.Load() == before && len(p.inFlight) == 0 {
		e.queue.IsStuck = true
		e.runPasses()
		e.queue.IsStuck = false
	}
	e.sendCommands()
	return e.layers.Load() != before
}

// sleep waits to be woken. A call that waits for pages may also get them once an idle sequence's grace is over.
func (e *Engine) sleep() {
	var graceOver <-chan time.Time
	if e.queue.OldestCaller() != nil && len(e.pipeline.inFlight) == 0 {
		graceOver = time.After(rank.IdleGrace)
	}
	e.unlocked(func() {
		select {
		case <-e.wakeUp:
		case <-graceOver:
		}
	})
}

func (e *Engine) wake() {
	select {
	case e.wakeUp <- struct{}{}:
	default:
	}
}

func (e *Engine) unlocked(do func()) {
	e.mu.Unlock()
	defer e.mu.Lock()
	do()
}

// sweep ends the calls that need no computing: those that were cancelled, and those that only want pages.
func (e *Engine) sweep() {
	e.leaveBrokenRing()
	for _, c := range e.rankedCalls() {
		switch {
		case e.isClosed || c.IsReleased:
			c.abandon(ErrClosed)
		case c.ctx.Err() != nil:
			c.abandon(context.Cause(c.ctx))
		case c.kind == privatizeCall && c.IsComputed():
			c.end(c.Privatize())
		case c.kind == allocateCall:
			err := e.queue.Allocate(c.Entry, c.allocateTo)
			c.shared = len(c.Shared)
			c.end(err)
		}
	}
}

// rankedCalls returns the calls in progress in the order of service. The list is the loop's, and lasts until it asks
// again. Only the loop ends calls, so the list stays valid while the lock is given up.
func (e *Engine) rankedCalls() []*call {
	clear(e.ranked)
	e.ranked = e.ranked[:0]
	for _, s := range e.sequences {
		if c, ok := s.entry.Call.(*call); ok {
			e.ranked = append(e.ranked, c)
		}
	}
	slices.SortFunc(e.ranked, func(a, b *call) int { return rank.Compare(a.Entry, b.Entry) })
	return e.ranked
}
