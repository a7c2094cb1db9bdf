package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/round"
)

// The loop takes turns between three kinds of pass:
//
//   - A decode step takes the best MaxBatch decoding sequences one token further.
//   - A chunk computes prompts. It is large, since each may read every expert, so it rests between layers.
//   - An express pass computes short prompts that should not wait for other work. Like a step, it never rests.

// longerPrompt is how many times longer than a short prompt one of equal rank must be, to be overtaken.
const longerPrompt = 4

func (e *Engine) takeTurns() {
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
	ready := e.ready[:0]
	for _, c := range calls {
		if len(ready) < size && c.isDecoding() && e.reserve(c.sequence) {
			ready = append(ready, c)
		}
	}
	for _, c := range ready {
		if c.isDecoding() && c.sequence.room() > 0 { // a later one may have taken its pages
			b.add(c, 1)
		}
	}
	e.keepScratch(ready)
	if len(b.calls) == 0 {
		e.owedToDecode = 0
		return
	}
	e.begin(b)
	for len(b.calls) > 0 {
		e.owedToDecode -= e.step(b)
	}
}

func (e *Engine) keepScratch(ready []*call) {
	clear(ready)
	e.ready = ready
}

// decodeGroupSize divides the decoding sequences among the parts, so that each has a group to work on.
func (e *Engine) decodeGroupSize(calls []*call) (size int) {
	if !e.leader.hasRoom(decodePass) {
		return 0
	}
	for _, c := range calls {
		if c.isDecode {
			size++
		}
	}
	return min(round.Pieces(size, e.leader.partCount()), e.info.MaxBatch)
}

func (c *call) isDecoding() bool { return c.isDecode && c.pending() == 1 && c.sequence.inPasses == 0 }

// isPrompt reports whether the call has tokens for a chunk: those of a prompt, or those that were preempted.
func (c *call) isPrompt() bool { return c.consume != nil && c.pending() > 0 && !c.isDecoding() }

// runChunk computes layers of the chunk for as long as decode is ahead, and at least one. A layer can take many
// times as long as a decode step, so decode is owed the excess.
func (e *Engine) runChunk() {
	b, turn := &e.prefill, max(0, -e.owedToDecode)
	e.owedToDecode = max(0, e.owedToDecode)
	if len(b.calls) == 0 {
		if e.leader.hasRoom(chunkPass) {
			e.fill(b, e.chunkRows, e.rankedCalls())
		}
		if len(b.calls) == 0 {
			return
		}
		e.begin(b)
	}
	spent := e.step(b)
	for len(b.calls) > 0 && spent < turn {
		spent += e.step(b)
	}
	e.owedToDecode = max(e.owedToDecode, e.decodesShare(spent-turn))
}

// decodesShare returns how long decode may run to make up for a chunk's time: as long beside one prompt, and a
// third of that beside three. Prompts of a worse class do not count. Queued sequences are owed nothing, since fewer
// and fuller steps finish a batch sooner.
func (e *Engine) decodesShare(spent time.Duration) time.Duration {
	calls := e.rankedCalls()
	first := slices.IndexFunc(calls, (*call).isDecoding)
	if first < 0 || calls[first].sequence.owner.Queued {
		return 0
	}
	prompts := 0
	for _, c := range calls {
		if !c.isDecode && compareClass(c.sequence, calls[first].sequence) <= 0 {
			prompts++
		}
	}
	return spent / time.Duration(max(1, prompts))
}

// runExpress reports whether there was an express pass.
func (e *Engine) runExpress() bool {
	if !e.leader.hasRoom(expressPass) {
		return false
	}
	b := &e.express
	e.fill(b, min(e.chunkRows, model.ShortPrompt), e.rankedCalls())
	if len(b.calls) == 0 {
		return false
	}
	e.begin(b)
	for len(b.calls) > 0 {
		e.step(b)
		e.sweep()
	}
	return true
}

// isUrgent reports whether a prompt belongs in an express pass: it is short, and overtakes one of the other calls.
// Express passes are small, so a longer prompt takes them only while a chunk is in its way.
func (e *Engine) isUrgent(c *call, calls []*call) bool {
	s := c.sequence
	outranksClass := compareClass(s, calls[len(calls)-1].sequence) < 0
	if s.inPasses > 0 || !outranksClass && (s.owner.Queued || s.turn > 0) {
		return false
	}
	tokens := c.pendingAfterReuse()
	if tokens > model.ShortPrompt && (len(e.prefill.calls) == 0 || tokens > e.chunkRows) {
		return false
	}
	return outranksClass || slices.ContainsFunc(calls, func(other *call) bool {
		o := other.sequence
		isLonger := len(o.tokens)-o.computed > longerPrompt*tokens
		return o.request != s.request && compareClass(s, o) == 0 && (o.turn > 0 || isLonger)
	})
}
