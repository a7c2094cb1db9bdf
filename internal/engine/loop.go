package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/model"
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
	for len(e.queue.Entries) > 0 {
		e.free(e.queue.Entries[0])
	}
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
	for _, s := range e.queue.Entries {
		if c, ok := s.Call.(*call); ok {
			e.ranked = append(e.ranked, c)
		}
	}
	slices.SortFunc(e.ranked, func(a, b *call) int { return rank.Compare(a.Entry, b.Entry) })
	return e.ranked
}

type batch struct {
	pass     *model.Pass
	kind     passKind
	id       uint64  // in the ring, while it is in flight
	calls    []*call // by segment; nil where one was dropped, and empty between passes
	segments []model.Segment
}

// add puts up to rows of a call's next tokens in the batch, and returns how many.
func (b *batch) add(c *call, rows int) int {
	segment := c.BeginRows(rows, b.kind == decodePass)
	segment.Logits = min(len(segment.Tokens), max(0, c.Reached()-c.logitsFrom))
	segment.WantsHidden, c.lastPass = c.sequence.onHidden != nil, b.kind
	b.calls, b.segments = append(b.calls, c), append(b.segments, segment)
	return len(segment.Tokens)
}

func (b *batch) drop(c *call) {
	if i := slices.Index(b.calls, c); i >= 0 {
		b.pass.Drop(i)
		b.calls[i] = nil
	}
}

func (b *batch) clear() {
	clear(b.calls)
	clear(b.segments)
	b.calls, b.segments = b.calls[:0], b.segments[:0]
}

func (e *Engine) begin(b *batch) {
	e.batches++
	for _, c := range b.calls {
		c.usage.BatchID, c.usage.BatchSize = cmp.Or(c.usage.BatchID, e.batches), max(c.usage.BatchSize, len(b.calls))
	}
	start := time.Now()
	e.unlocked(func() { b.pass.Begin(b.segments) })
	b.charge(start, 0)
}

func (b *batch) charge(start time.Time, waited time.Duration) {
	now := time.Now()
	for _, c := range b.calls {
		if c != nil {
			c.charge(now.Sub(start), waited, now)
		}
	}
}

// step computes one layer, and returns how long that took. After this engine's last, or after a fault, it clears
// the batch: its calls are settled, or go on to the next part.
func (e *Engine) step(b *batch) (elapsed time.Duration) {
	var waited time.Duration
	var err error
	start, p := time.Now(), &e.pipeline
	e.unlocked(func() { waited, err = e.hardware.Step(b.pass, b.kind == decodePass) })
	isDone := err == nil && b.pass.IsDone()
	if isDone && e.model.IsSplit() {
		e.unlocked(func() { p.hidden, err = b.pass.AppendHidden(p.hidden[:0]) })
	} else if isDone {
		e.attachDuplicates(b)
		e.unlocked(func() { err = b.pass.Logits(b.deliver) })
	}
	e.layers.Add(1)
	b.charge(start, waited)
	elapsed = time.Since(start)
	if e.layerTime != nil {
		elapsed = e.layerTime(b)
	}
	switch {
	case err == nil && !isDone:
		return elapsed
	case err == nil && e.model.IsSplit():
		e.sendPass(b)
	default:
		b.settle(err)
	}
	b.clear()
	return elapsed
}

func (b *batch) settle(err error) {
	for i, c := range b.calls {
		b.calls[i] = nil
		if c != nil {
			c.settle(len(b.segments[i].Tokens), err)
		}
	}
}

func (b *batch) deliver(o model.Output) {
	c := b.calls[o.Segment]
	if c == nil {
		return
	}
	if len(c.duplicates) > 0 {
		copied := o
		copied.Logits = make([]float32, len(o.Logits))
		for _, d := range c.duplicates {
			copy(copied.Logits, o.Logits) // each may change them
			d.take(copied)
		}
	}
	c.take(o)
}
