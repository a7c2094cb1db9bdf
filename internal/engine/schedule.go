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

// runExpress reports whether there was an express pass.
func (e *Engine) runExpress() bool {
	hasBegun := e.beginPrompts(&e.express, min(e.chunkRows, model.ShortPrompt))
	for len(e.express.calls) > 0 {
		e.step(&e.express)
		e.sweep()
	}
	return hasBegun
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
