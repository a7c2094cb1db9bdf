package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/draft"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/rank"
)

func (e *Engine) loop() {
	defer close(e.stopped)
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.sweep(); !e.isClosed; e.sweep() {
		if !e.runTurn() {
			e.sleep()
		}
	}
	for len(e.queue.Tickets) > 0 {
		e.free(e.queue.Tickets[0])
	}
}

func (e *Engine) runRound() (hasComputed bool) {
	p, before := &e.split, e.layers.Load()
	e.resizeCaches()
	if follower := p.follower; follower != nil {
		e.askLeader()
		e.unlocked(func() { hasComputed = follower.Run() })
		return hasComputed
	}
	if p.leader != nil {
		p.link.Receive(e.finishPass)
	}
	e.runResizes()
	e.background.gatherUntil = time.Time{}
	e.runPasses()
	if e.layers.Load() == before && len(p.inFlight) == 0 && e.background.gatherUntil.IsZero() {
		e.queue.SetStuck(true)
		e.runPasses()
		e.queue.SetStuck(false)
	}
	e.sendCommands()
	return e.layers.Load() != before
}

// sleep waits for wake. If a call waits for pages, it also ends after IdleGrace, when idle sequences can be preempted.
func (e *Engine) sleep() {
	var graceOver <-chan time.Time
	if until := e.background.gatherUntil; !until.IsZero() {
		graceOver = time.After(time.Until(until))
	} else if e.queue.OldestCaller() != nil && len(e.split.inFlight) == 0 {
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
		case e.isClosed || c.table.IsReleased():
			c.end(ErrClosed)
		case c.ctx.Err() != nil:
			c.end(context.Cause(c.ctx))
		case c.given.err != nil:
			c.end(c.given.err)
		case c.kind == privatizeCall && c.table.IsComputed():
			c.end(c.table.Privatize())
		case c.kind == allocateCall:
			err := e.queue.Allocate(c.ticket, c.allocateTo)
			c.shared = len(c.table.Shared())
			c.end(err)
		}
	}
}

// rankedCalls returns the calls in progress, sorted by rank.Compare. The next rankedCalls overwrites the slice. Only the loop
// ends calls, so the list stays valid while the lock is released.
func (e *Engine) rankedCalls() []*call {
	clear(e.ranked)
	e.ranked = e.ranked[:0]
	for _, s := range e.queue.Tickets {
		if c, ok := s.Call().(*call); ok {
			e.ranked = append(e.ranked, c)
		}
	}
	slices.SortFunc(e.ranked, func(a, b *call) int { return rank.Compare(a.ticket, b.ticket) })
	return e.ranked
}

type batch struct {
	pass     *model.Pass
	kind     passKind
	id       uint64  // of its ring.Pass, while that is in flight
	calls    []*call // by segment; nil where one was dropped, and empty between passes
	segments []model.Segment
	planner  *draft.Planner // of a decode step
	samplers int            // how many calls may take their logits at once
	elapsed  time.Duration  // in its layers, its hops and its logits so far
	sentAt   time.Time      // to the next part
	// waitsAway is what the other parts have reported of its layers, until heardAt.
	waitsAway model.Waits
	heardAt   time.Time
}

// add puts up to rows of a call's next tokens in the batch, and returns how many.
func (b *batch) add(c *call, rows int) int {
	segment := c.table.BeginRows(rows, b.kind == decodePass || c.IsDecoding() && c.sequence.engine.isBackground(c.ticket))
	segment.Logits = min(len(segment.Tokens), max(0, c.table.Reached()-c.logitsFrom))
	segment.WantsHidden, c.lastPass = c.sequence.onHidden != nil || c.headSlot != nil, b.kind
	segment.SkipsHead, segment.Given = c.takesHidden, slices.Clone(c.given.bySpan) // a fetcher may add to it
	c.drafts = drafts{tokens: c.drafts.tokens[:0]}
	b.calls, b.segments = append(b.calls, c), append(b.segments, segment)
	return len(segment.Tokens)
}

func (b *batch) rows() (rows int) {
	for _, s := range b.segments {
		rows += len(s.Tokens)
	}
	return rows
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
	b.samplers, b.elapsed = min(e.info.Threads, maxSamplers), 0
	for _, c := range b.calls {
		c.usage.BatchID, c.usage.BatchSize = cmp.Or(c.usage.BatchID, e.batches), max(c.usage.BatchSize, len(b.calls))
	}
	start := time.Now()
	e.workOn(b.calls, start, func() { b.pass.Begin(b.segments) })
	b.charge(start, model.Waits{})
}

func (b *batch) charge(start time.Time, waits model.Waits) {
	now := time.Now()
	for _, c := range b.calls {
		if c != nil {
			c.charge(now.Sub(start), waits, now)
		}
	}
}

// step computes one layer, or some of the logits of a pass that has many, and returns how long that took. At the pass's end, or
// after an error, it empties the batch: the result is committed to its calls, or the pass is sent to the next part.
func (e *Engine) step(b *batch) (elapsed time.Duration) {
	var waits model.Waits
	var err error
	start, p := time.Now(), &e.split
	if !b.pass.IsDone() {
		e.workOn(b.calls, start, func() { waits, err = e.hardware.Step(b.pass, b.kind == decodePass) })
	}
	isDone := err == nil && b.pass.IsDone()
	switch {
	case isDone && e.model.IsSplit():
		e.workOn(b.calls, start, func() { p.hidden, err = b.pass.AppendHidden(p.hidden[:0]) })
	case isDone && b.pass.HasEarlyLogits():
		isDone = false
		e.workOn(b.calls, start, func() { err = b.pass.EarlyLogits(b.deliver) })
	case isDone:
		e.attachDuplicates(b)
		e.workOn(b.calls, start, func() { err = b.pass.Logits(b.deliver) })
	}
	e.layers.Add(1)
	b.charge(start, waits)
	elapsed = time.Since(start)
	if e.layerTime != nil {
		elapsed = e.layerTime(b)
	}
	b.elapsed += elapsed
	switch {
	case err == nil && !isDone:
		return elapsed
	case err == nil && e.model.IsSplit():
		e.sendPass(b)
	default:
		e.commit(b, err)
	}
	b.clear()
	return elapsed
}

func (e *Engine) commit(b *batch, err error) {
	if err == nil {
		b.recordStep()
		e.prefillSpeed.record(b)
	}
	for i, c := range b.calls {
		b.calls[i] = nil
		if c != nil {
			c.commitPass(len(b.segments[i].Tokens), err)
		}
	}
}
