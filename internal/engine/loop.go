package engine

import (
	"context"
	"time"
)

func (e *Engine) loop() {
	defer close(e.stopped)
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.sweep(); !e.isClosed; e.sweep() {
		before := e.layers.Load()
		e.makeRoom(0)
		if e.follower != nil {
			e.follower.run()
		} else {
			e.lead()
		}
		if e.layers.Load() == before {
			e.sleep()
		}
	}
	for _, s := range e.sequences {
		s.free()
	}
	e.sequences = nil
}

// sleep waits for news. A call that waits for pages may also get them once an idle sequence's grace is over.
func (e *Engine) sleep() {
	var graceOver <-chan time.Time
	if e.oldestCaller() != nil && !e.leader.hasFlights() {
		graceOver = time.After(idleGrace)
	}
	e.unlocked(func() {
		select {
		case <-e.wakeUp:
		case <-graceOver:
		}
	})
}

// lead is one round of an engine that has the sequences.
func (e *Engine) lead() {
	before := e.layers.Load()
	e.leader.landAll()
	e.takeTurns()
	if e.layers.Load() == before && !e.leader.hasFlights() {
		e.isStuck = true
		e.takeTurns()
		e.isStuck = false
	}
	e.leader.flush()
}

func (e *Engine) unlocked(do func()) {
	e.mu.Unlock()
	defer e.mu.Lock()
	do()
}

// sweep ends the calls that need no computing: those that were given up, and those that only want pages.
func (e *Engine) sweep() {
	e.leaveBrokenRing()
	for _, c := range e.rankedCalls() {
		s := c.sequence
		switch {
		case e.isClosed || s.isReleased:
			c.abandon(ErrClosed)
		case c.ctx.Err() != nil:
			c.abandon(context.Cause(c.ctx))
		case c.makesPrivate && s.isComputed():
			c.end(e.privatize(s))
		case c.consume == nil:
			c.end(e.givePages(s, c.wanted))
		}
	}
}
