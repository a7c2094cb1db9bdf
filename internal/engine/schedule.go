package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/round"
)

// The loop takes turns between three kinds of pass.
type passKind int

const (
	// A chunk computes prompts, and all tokens of background sequences.
	// It is large, since each may read every expert, so it pauses between layers.
	chunkPass passKind = iota
	// A decode step computes the next token, and any drafts, for each of the MaxBatch decoding sequences that rank highest.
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
		if len(e.ready) < size && c.IsDecoding() && !e.isBackground(c.ticket) && c.reserve() {
			e.ready = append(e.ready, c)
		}
	}
	room := e.stepRows()
	e.ready = slices.DeleteFunc(e.ready, func(c *call) bool {
		// A later call may have taken its pages, and earlier ones' replays its rows.
		if !c.IsDecoding() || c.table.FreePositions() == 0 || c.table.Pending() > room {
			return true
		}
		room -= c.table.Pending()
		return false
	})
	if len(e.ready) == 0 {
		e.owedToDecode = 0
		return
	}
	for i, offer := range e.planDrafts(e.ready, room) {
		c := e.ready[i]
		b.add(c, min(c.table.Pending(), c.table.FreePositions()))
		b.addDrafts(offer.Guesses[:offer.Depth])
	}
	clear(e.ready)
	e.begin(b)
	for len(b.calls) > 0 {
		e.owedToDecode -= e.step(b)
	}
}

// decodeGroupSize divides the decoding sequences among the parts, so that each has a group to work on.
func (e *Engine) decodeGroupSize(calls []*call) (size int) {
	if !e.split.mayBegin(decodePass) {
		return 0
	}
	for _, c := range calls {
		if c.kind == decodeCall {
			size++
		}
	}
	return min(round.Pieces(size, e.split.partCount()), e.info.MaxBatch)
}

// runChunk computes layers of the chunk until it has had as much time as decode has had, and at least one. A layer can take many
// times as long as a decode step, so the time by which it overruns is owed to decode.
func (e *Engine) runChunk() {
	b, turn := &e.prefill, max(0, -e.owedToDecode)
	e.owedToDecode = max(0, e.owedToDecode)
	if len(b.calls) == 0 {
		if !e.beginPrompts(b, e.chunkRows) {
			return
		}
		e.background.chunkTime = 0
	}
	weight, spent := e.chunkWeight(), e.step(b)
	for len(b.calls) > 0 && weight*spent < turn {
		spent += e.step(b)
	}
	e.background.chunkTime += spent
	spent *= weight
	e.owedToDecode = max(e.owedToDecode, e.decodeTimeFor(spent-turn))
}

// decodeTimeFor returns how long decode may run to make up for the time spent on a chunk. That time is divided by the number of
// prompts in progress, not counting those of a worse class than the first decoding sequence. Sequences of queued jobs get no
// time, since fewer and fuller decode steps finish a batch sooner.
func (e *Engine) decodeTimeFor(spent time.Duration) time.Duration {
	calls := e.rankedCalls()
	first := slices.IndexFunc(calls, (*call).IsDecoding)
	if first < 0 || calls[first].ticket.Owner.Queued {
		return 0
	}
	prompts := 0
	for _, c := range calls {
		if c.kind != decodeCall && rank.CompareClass(c.ticket, calls[first].ticket) <= 0 {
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

// isUrgent reports whether a prompt belongs in an express pass: it is short, and should go before one of the other calls. A
// prompt that needs several express passes takes them only while a chunk is under way.
func (e *Engine) isUrgent(c *call, calls []*call) bool {
	outranksClass := rank.CompareClass(c.ticket, calls[len(calls)-1].ticket) < 0
	if c.table.InPasses() > 0 || !outranksClass && (c.ticket.Owner.Queued || c.ticket.Turn > 0) {
		return false
	}
	tokens := c.pendingAfterReuse()
	if tokens > model.ShortPrompt && (len(e.prefill.calls) == 0 || tokens > e.chunkRows) {
		return false
	}
	return outranksClass || slices.ContainsFunc(calls, func(other *call) bool { return c.ticket.Overtakes(other.ticket, tokens) })
}

// beginPrompts begins a chunk or an express pass with up to size tokens, and reports whether there were any. Up to half of size
// goes first to prompts of the best class that fit whole, so that a short prompt need not wait for a long one.
func (e *Engine) beginPrompts(b *batch, size int) bool {
	if !e.split.mayBegin(b.kind) {
		return false
	}
	e.ready = e.appendReadyPrompts(e.ready[:0], b.kind, size)
	if b.kind == chunkPass {
		e.ready = e.appendBackground(e.ready, size)
		size = e.split.spread(e.ready, size)
	}
	left := size
	isOfBestClass := func(c *call) bool { return rank.CompareClass(c.ticket, e.ready[0].ticket) == 0 }
	// A span that cannot be cut goes before all that, or it might never find room.
	i := slices.IndexFunc(e.ready, func(c *call) bool { return c.table.LeastRows() > 1 && c.table.FreePositions() > 0 })
	if i >= 0 && b.kind == chunkPass && isOfBestClass(e.ready[i]) {
		left -= b.add(e.ready[i], max(e.ready[i].table.LeastRows(), e.ready[i].rowsWithin(size)))
	}
	for _, c := range e.ready {
		if c.table.Pending() <= min(left-size/2, c.table.FreePositions()) && isOfBestClass(c) && !slices.Contains(b.calls, c) {
			left -= b.add(c, c.table.Pending())
		}
	}
	for _, c := range e.ready {
		rows := c.rowsWithin(left)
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

// rowsWithin returns how many rows the call can give a pass that has room for so many.
func (c *call) rowsWithin(room int) int {
	return c.table.FitRows(min(room, c.table.Pending(), c.table.FreePositions()))
}

// appendReadyPrompts gives pages to prompts in the order of service, and appends those that can go on.
func (e *Engine) appendReadyPrompts(ready []*call, kind passKind, size int) []*call {
	calls := e.rankedCalls()
	e.findPrimaries(calls)
	defer clear(e.primaries)
	var blocked *call // the last call that found no pages
	mayStart := func(c *call) bool {
		switch {
		case c.ticket.IsStarved(), e.queue.IsStuck() && !c.IsFirst():
			return true
		case blocked != nil && !c.ticket.IsMuchSmaller(c.table.PagesNeeded(), blocked.table.PagesNeeded()):
			return false // c would take the pages that blocked is waiting for
		}
		// A prompt that cannot start soon gets no pages yet, since they would shrink the expert cache for nothing.
		return len(ready) == 0 || len(ready) < e.info.MaxBatch && c.pendingAfterReuse() <= size
	}
	for _, c := range calls {
		isInOtherKind := c.table.InPasses() > 0 && c.lastPass != kind // in a ring, one kind of pass can overtake another
		if !c.isPrompt() || e.isBackground(c.ticket) || e.awaitsPrimary(c) || isInOtherKind ||
			kind == expressPass && !e.isUrgent(c, calls) || len(c.table.Pages()) == 0 && !mayStart(c) {
			continue
		}
		if c.table.InPasses() == 0 && !e.reservePrompt(c) {
			blocked = c
			continue
		}
		e.offerPrimary(c)
		if !c.awaitsRows() {
			ready = append(ready, c)
		}
	}
	return ready
}

func (e *Engine) reservePrompt(c *call) bool {
	if len(c.table.Pages()) == 0 {
		c.table.FindBranch(c.reusable())
	}
	end := c.table.CachedEnd(c.reusable())
	isStarting := len(c.table.Pages()) == 0 || c.IsFirst() && c.usage.BatchID == 0
	c.table.ReusePages(end)
	if !c.reserve() {
		if isStarting || c.table.IsStateStale() { // a waiting call must not hold pages that others need to finish
			c.table.Reset()
		}
		return false
	}
	c.table.ReusePartialPage(end)
	e.copyLastPromptPage(c)
	c.table.RestoreState()
	if c.table.IsStateStale() { // the saved state was evicted to make room for the pages
		c.table.RestartIfStale()
		return e.reservePrompt(c)
	}
	return true
}

// reusable returns the position up to which KV may come from the prefix cache. Positions that need logits must be computed, and
// so must the last token, since a pass cannot be empty.
func (c *call) reusable() int { return min(c.logitsFrom, len(c.table.Tokens())-1) }

// pendingAfterReuse returns how many tokens would be left to compute if the call started now.
func (c *call) pendingAfterReuse() int {
	return len(c.table.Tokens()) - max(c.table.Computed(), c.table.CachedEnd(c.reusable()))
}
