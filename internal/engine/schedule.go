package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/round"
)

// The loop takes turns between three kinds of pass.
type passKind int

const (
	// A chunk computes prompts. It is large, since each may read every expert, so it pauses between layers.
	chunkPass passKind = iota
	// A decode step takes the best MaxBatch decoding sequences one token further.
	decodePass
	// An express pass computes short prompts that should not wait for other work. Like a step, it never pauses.
	expressPass
)

func (e *Engine) runPasses() {
	hasExpressRun := e.runExpress()
	e.runDecode()
	if !hasExpressRun {
		hasExpressRun = e.runExpress()
	}
	// A chunk gets a layer after each express pass, so that a run of them cannot starve it.
	if hasExpressRun || e.owedToDecode <= 0 {
		e.runChunk()
	}
}

func (e *Engine) runDecode() {
	b, calls := &e.decode, e.rankedCalls()
	size := e.decodeGroupSize(calls)
	e.ready = e.ready[:0]
	for _, c := range calls {
		if len(e.ready) < size && c.IsDecoding() && c.reserve() {
			e.ready = append(e.ready, c)
		}
	}
	for _, c := range e.ready {
		if c.IsDecoding() && c.Room() > 0 { // a later one may have taken its pages
			b.add(c, 1)
		}
	}
	clear(e.ready)
	if len(b.calls) == 0 {
		e.owedToDecode = 0
		return
	}
	e.begin(b)
	for len(b.calls) > 0 {
		e.owedToDecode -= e.step(b)
	}
}

// decodeGroupSize divides the decoding sequences among the parts, so that each has a group to work on.
func (e *Engine) decodeGroupSize(calls []*call) (size int) {
	if !e.pipeline.hasRoom(decodePass) {
		return 0
	}
	for _, c := range calls {
		if c.kind == decodeCall {
			size++
		}
	}
	return min(round.Pieces(size, e.pipeline.depth()), e.info.MaxBatch)
}

// runChunk computes layers of the chunk for as long as decode is ahead, and at least one. A layer can take many
// times as long as a decode step, so decode is owed the excess.
func (e *Engine) runChunk() {
	b, turn := &e.prefill, max(0, -e.owedToDecode)
	e.owedToDecode = max(0, e.owedToDecode)
	if len(b.calls) == 0 && !e.beginPrompts(b, e.chunkRows) {
		return
	}
	spent := e.step(b)
	for len(b.calls) > 0 && spent < turn {
		spent += e.step(b)
	}
	e.owedToDecode = max(e.owedToDecode, e.decodeTimeFor(spent-turn))
}

// decodeTimeFor returns how long decode may run to make up for a chunk's time: as long beside one prompt, and a
// third of that beside three. Prompts of a worse class do not count. Queued sequences are owed nothing, since fewer
// and fuller steps finish a batch sooner.
func (e *Engine) decodeTimeFor(spent time.Duration) time.Duration {
	calls := e.rankedCalls()
	first := slices.IndexFunc(calls, (*call).IsDecoding)
	if first < 0 || calls[first].Queued {
		return 0
	}
	prompts := 0
	for _, c := range calls {
		if c.kind != decodeCall && rank.CompareClass(c.Entry, calls[first].Entry) <= 0 {
			prompts++
		}
	}
	return spent / time.Duration(max(1, prompts))
}

func (e *Engine) runExpress() (hasRun bool) {
	hasRun = e.beginPrompts(&e.express, min(e.chunkRows, model.ShortPrompt))
	for len(e.express.calls) > 0 {
		e.step(&e.express)
		e.sweep()
	}
	return hasRun
}

// isUrgent reports whether a prompt belongs in an express pass: it is short, and overtakes one of the other calls.
// Express passes are small, so a longer prompt takes them only while a chunk is in its way.
func (e *Engine) isUrgent(c *call, calls []*call) bool {
	outranksClass := rank.CompareClass(c.Entry, calls[len(calls)-1].Entry) < 0
	if c.InPasses > 0 || !outranksClass && (c.Queued || c.Turn > 0) {
		return false
	}
	tokens := c.pendingAfterReuse()
	if tokens > model.ShortPrompt && (len(e.prefill.calls) == 0 || tokens > e.chunkRows) {
		return false
	}
	return outranksClass || slices.ContainsFunc(calls, func(other *call) bool { return c.Overtakes(other.Entry, tokens) })
}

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
