package engine

import (
	"slices"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/rank"
)

// beginPrompts begins a chunk or an express pass with up to size tokens, and reports whether there were any. Half goes to
// the prompts of the best class that it can finish, so that a short one need not wait for the whole of a long one.
func (e *Engine) beginPrompts(b *batch, size int) bool {
	if !e.pipeline.hasRoom(b.kind) {
		return false
	}
	e.ready = e.appendReadyPrompts(e.ready[:0], b.kind, size)
	left := size
	for _, c := range e.ready {
		if c.Pending() <= min(left-size/2, c.Room()) && rank.CompareClass(c.Entry, e.ready[0].Entry) == 0 {
			left -= b.add(c, c.Pending())
		}
	}
	for _, c := range e.ready {
		rows := min(left, c.Pending(), c.Room())
		if rows > 0 && !slices.Contains(b.calls, c) {
			left -= b.add(c, rows)
		}
	}
	clear(e.ready)
	if len(b.calls) == 0 {
		return false
	}
	e.begin(b)
	return true
}

// appendReadyPrompts gives pages to prompts in the order of service, and appends those that can go on.
func (e *Engine) appendReadyPrompts(ready []*call, kind passKind, size int) []*call {
	calls := e.rankedCalls()
	e.findPrimaries(calls)
	defer clear(e.primaries)
	var blocked *call // the last that found no pages
	mayStart := func(c *call) bool {
		switch {
		case c.IsStarved(), e.queue.IsStuck && !c.IsFirst():
			return true
		case blocked != nil && !c.IsMuchSmaller(kv.PagesFor(len(c.Tokens)), kv.PagesFor(len(blocked.Tokens))):
			return false // it would take the pages that the other waits for
		}
		// A prompt that cannot start soon would only take its pages from the expert cache early.
		return len(ready) == 0 || len(ready) < e.info.MaxBatch && c.pendingAfterReuse() <= size
	}
	for _, c := range calls {
		isInOtherKind := c.InPasses > 0 && c.lastPass != kind // passes of two kinds do not keep their order in a ring
		if !c.isPrompt() || e.awaitsPrimary(c) || isInOtherKind ||
			kind == expressPass && !e.isUrgent(c, calls) || len(c.Pages) == 0 && !mayStart(c) {
			continue
		}
		if c.InPasses > 0 || e.reservePrompt(c) {
			ready = append(ready, c)
			e.offerPrimary(c)
		} else {
			blocked = c
		}
	}
	return ready
}

// reservePrompt is call.reserve with the help of the prefix cache.
func (e *Engine) reservePrompt(c *call) bool {
	if len(c.Pages) == 0 {
		c.FindBranch(c.reusable())
	}
	end := c.CachedEnd(c.reusable())
	isStarting := len(c.Pages) == 0 || c.IsFirst() && c.usage.BatchID == 0
	c.ReusePages(end)
	if !c.reserve() {
		if isStarting || c.IsStateStale() { // it must not keep memory from those that it waits for
			c.Reset()
		}
		return false
	}
	c.ReusePartialPage(end)
	e.copyLastPromptPage(c)
	c.RestoreState()
	if c.IsStateStale() { // the saved state was evicted to make room for the pages
		c.RestartIfStale()
		return e.reservePrompt(c)
	}
	return true
}

// reusable returns the position up to which KV may come from the cache: logits come only from computing, and
// a pass needs a token.
func (c *call) reusable() int { return min(c.logitsFrom, len(c.Tokens)-1) }

// pendingAfterReuse returns how many tokens would be left to compute if the call started now.
func (c *call) pendingAfterReuse() int {
	return len(c.Tokens) - max(c.Computed, c.CachedEnd(c.reusable()))
}
