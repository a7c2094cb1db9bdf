package engine

import "github.com/sluice/sluice/internal/engine/kv"

// fill chooses up to size tokens of prompts for a chunk or an express pass. Half goes to the prompts of the best
// class that it can finish, so that a short one need not wait for the whole of a long one.
func (e *Engine) fill(b *batch, size int, calls []*call) {
	ready := e.readyPrompts(b, size, calls)
	defer e.keepScratch(ready)
	left := size
	for _, c := range ready {
		rows := c.pending()
		if rows <= min(left-size/2, c.sequence.room()) && compareClass(c.sequence, ready[0].sequence) == 0 {
			left -= b.add(c, rows)
		}
	}
	for _, c := range ready {
		rows := min(left, c.pending(), c.sequence.room())
		if rows > 0 && b.index(c) < 0 {
			left -= b.add(c, rows)
		}
	}
}

// readyPrompts gives pages to prompts in the order of service, and returns those that can go on.
func (e *Engine) readyPrompts(b *batch, size int, calls []*call) []*call {
	e.findMakers(calls)
	defer clear(e.makers)
	ready := e.ready[:0]
	var blocked *Sequence // the last that found no pages
	mayStart := func(c *call) bool {
		s := c.sequence
		switch {
		case s.isOverdue(), e.isStuck && !c.isFirst:
			return true
		case blocked != nil && !isMuchSmaller(s, kv.PagesFor(len(s.tokens)), kv.PagesFor(len(blocked.tokens))):
			return false // it would take the pages that the other waits for
		}
		// A prompt that cannot start soon would only take its pages from the expert cache early.
		return len(ready) == 0 || len(ready) < e.info.MaxBatch && c.pendingAfterReuse() <= size
	}
	for _, c := range calls {
		s := c.sequence
		switch {
		case !c.isPrompt(), e.awaitsTwin(c):
		case s.inPasses > 0 && c.lastPass != b.kind: // passes of two kinds do not keep their order in a ring
		case b.kind == expressPass && !e.isUrgent(c, calls):
		case len(s.pages) == 0 && !mayStart(c):
		case e.reservePrompt(s):
			ready = append(ready, c)
			e.noteMaker(c)
		default:
			blocked = s
		}
	}
	return ready
}
