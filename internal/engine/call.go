package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/rank"
)

// callKind is what a call asks of the loop. A first or an extend call becomes a decode call when it asks for another token.
type callKind int

const (
	firstCall     callKind = iota // compute the prompt of an empty sequence
	extendCall                    // compute more tokens
	decodeCall                    // compute one token in a decode step, again and again
	allocateCall                  // take pages for KV that comes from elsewhere, and compute nothing
	privatizeCall                 // compute what is missing, without logits, and then stop sharing pages
)

// call is a request to the loop. Its caller waits for done.
type call struct {
	*rank.Entry // the sequence's rank and pages
	sequence    *Sequence
	ctx         context.Context
	kind        callKind

	allocateTo, shared int    // of an allocateCall: a position, and the pages that the prefix cache had
	promptKey          kv.Key // of a firstCall
	logitsFrom         int    // consume takes the logits of each position from this one on
	consume            func(position int, logits []float32) (token int32, more bool)
	token              int32 // as consume last returned it, with more
	more               bool
	lastPass           passKind

	duplicates []*call // that take the logits of the pass that is ending
	isAttached bool    // to another call's duplicates

	usage        Usage
	chargedUntil time.Time
	err          error // of consume, and then of the call
	done         chan struct{}
}

func (c *call) IsFirst() bool    { return c.kind == firstCall }
func (c *call) IsDecoding() bool { return c.kind == decodeCall && c.Pending() == 1 && c.InPasses == 0 }

// isPrompt reports whether the call has tokens for a chunk: those of a prompt, or those that were preempted.
func (c *call) isPrompt() bool { return c.kind != allocateCall && c.Pending() > 0 && !c.IsDecoding() }

// reserve reports whether the call has pages to go on with. It ends a call that can never have them.
func (c *call) reserve() bool {
	ok, err := c.sequence.engine.queue.Reserve(c.Entry)
	if err != nil {
		c.end(err)
	}
	return ok
}

// take consumes logits. A panic there fails this call alone.
func (c *call) take(o model.Output) {
	defer func() {
		if cause := recover(); cause != nil {
			c.err = fmt.Errorf("panic while using logits: %v", cause)
		}
	}()
	if c.err == nil && math.IsNaN(float64(o.Logits[0])) {
		c.err = errors.New("the model computed NaN; its file is probably corrupt, so download or convert it again")
	}
	if c.err != nil {
		return
	}
	if o.Hidden != nil {
		c.sequence.onHidden(o.Hidden)
	}
	c.token, c.more = c.consume(o.Position, o.Logits)
}

// settle records that rows more tokens were computed, unless the pass failed, and ends or continues the call.
func (c *call) settle(rows int, passErr error) {
	if err := errors.Join(passErr, c.err); err != nil {
		c.settleDuplicates(passErr)
		c.abandon(err)
		return
	}
	c.Commit(rows)
	c.logitsFrom = max(c.logitsFrom, c.Computed)
	if c.IsComputed() {
		c.settleDuplicates(nil)
		c.proceed()
	}
}

// proceed ends a call that has had its last logits, or has it decode the token that it chose.
func (c *call) proceed() {
	if c.kind == privatizeCall {
		return // the loop's next sweep ends it
	}
	if !c.more {
		c.end(nil)
		return
	}
	c.kind = decodeCall
	if err := c.sequence.append(c.token); err != nil {
		c.end(err)
	}
}

// end wakes the caller. The call must not be in a pass that goes on.
func (c *call) end(err error) {
	c.err, c.Call, c.IdleSince = err, nil, time.Now()
	c.Changed.Broadcast()
	close(c.done)
}

func (c *call) abandon(err error) {
	c.leavePasses()
	c.end(err)
}

// leavePasses takes the call out of the passes that go on. Only the loop calls it, between layers.
func (c *call) leavePasses() {
	if e := c.sequence.engine; c.InPasses > 0 {
		e.prefill.drop(c)
		e.express.drop(c)
		e.pipeline.drop(c)
		c.AbortRows()
	}
}

// StopAt ends the call's segment of the chunk at a position, which saves the layers that are done. If it cannot, because of
// a state or of rows in other parts of a split model, the call leaves its passes.
func (c *call) StopAt(position int) {
	e, rows := c.sequence.engine, position-c.Computed
	i := slices.Index(e.prefill.calls, c)
	if rows <= 0 || e.pager.HasState() || i < 0 || len(e.prefill.segments[i].Tokens) != c.InPasses {
		c.leavePasses()
		return
	}
	segment := &e.prefill.segments[i]
	segment.Tokens, segment.Pages = segment.Tokens[:rows], segment.Pages[:kv.PagesFor(position)]
	segment.Logits = min(rows, max(0, position-c.logitsFrom))
	e.prefill.pass.Shorten(i, *segment)
	c.InPasses = rows
}
