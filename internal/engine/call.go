package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/draft"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/paging"
	"github.com/sluice/sluice/internal/engine/rank"
)

// callKind says what a call asks of the loop. A firstCall or an extendCall becomes a decodeCall when consume wants another token.
type callKind int

const (
	firstCall     callKind = iota // compute the prompt of an empty sequence
	extendCall                    // compute more tokens
	decodeCall                    // compute one decode step after another
	allocateCall                  // take pages for KV that comes from elsewhere, and compute nothing
	privatizeCall                 // compute what is missing, without logits, and then stop sharing pages
)

// call is a request to the loop. Its caller waits for done.
type call struct {
	sequence *Sequence
	ticket   *rank.Ticket  // the sequence's
	table    *paging.Table // the sequence's
	ctx      context.Context
	kind     callKind

	allocateTo, shared int    // of an allocateCall: the position to reach, and how many pages the prefix cache had
	promptHash         kv.Key // of a firstCall; submit makes it the table's PromptKey
	logitsFrom         int    // consume takes the logits of each position from this one on
	consume            func(position int, logits []float32) (token int32, more bool)
	takesHidden        bool  // consume gets the last hidden state in place of the logits
	token              int32 // token and more are what consume last returned
	more               bool
	lastPass           passKind

	decoder  Decoder // nil for a call that gets no drafts
	guesses  []draft.Guess
	drafts   drafts
	headSlot *headSlot // nil unless the prediction head wants its hidden states

	given         givenRows
	fetchingSince time.Time // zero unless its prompt is with the function given to OnPrompt

	duplicates []*call // calls with the same prompt, which get the logits of the pass that is ending
	isAttached bool    // this call is among another's duplicates

	usage        Usage
	meter        *Meter // may be nil
	chargedUntil time.Time
	err          error // consume's failure, or the result once the call has ended
	done         chan struct{}
}

func (c *call) IsFirst() bool { return c.kind == firstCall }

func (c *call) IsDecoding() bool {
	pending := c.table.Pending()
	return c.kind == decodeCall && pending > 0 && pending <= 1+c.table.Replays() && c.table.InPasses() == 0
}

// isPrompt reports whether the call has tokens for a prefill pass: a prompt, or tokens whose KV was lost to preemption.
func (c *call) isPrompt() bool {
	return c.kind != allocateCall && c.table.Pending() > 0 && !c.IsDecoding()
}

// reserve takes pages, and reports whether the call can go on. It ends a call whose pages can never fit.
func (c *call) reserve() bool {
	ok, err := c.sequence.engine.queue.Reserve(c.ticket)
	if err != nil {
		c.end(err)
	}
	return ok
}

// consumeLogits hands logits to the caller's function. A panic there fails this call alone.
func (c *call) consumeLogits(o model.Output) {
	if !c.drafts.isReached(o.Position) {
		return
	}
	defer func() {
		if cause := recover(); cause != nil {
			c.err = fmt.Errorf("panic while using logits: %v", cause)
		}
	}()
	if c.takesHidden {
		o.Logits = o.Hidden
	}
	if c.err == nil && math.IsNaN(float64(o.Logits[0])) {
		c.err = errors.New("the model computed NaN; its file is probably corrupt, so download or convert it again")
	}
	if c.err != nil {
		return
	}
	c.keepForHead(o)
	if o.Hidden != nil && c.sequence.onHidden != nil {
		c.sequence.onHidden(o.Hidden)
	}
	c.logitsFrom = o.Position + 1 // in case the call is preempted before its pass ends
	c.token, c.more = c.consume(o.Position, o.Logits)
	if c.more {
		c.drafts.acceptIfNext(c.token)
	}
}

// commitPass records that a pass has computed rows more tokens, or has failed, and then ends or continues the call.
func (c *call) commitPass(rows int, passErr error) {
	if err := errors.Join(passErr, c.err); err != nil {
		c.commitDuplicates(passErr)
		c.end(err)
		return
	}
	hadDrafts := len(c.drafts.tokens) > 0
	if hadDrafts {
		rows = c.table.AcceptDrafts(c.drafts.tokens[:c.drafts.accepted])
		c.usage.AcceptedTokens += c.drafts.accepted
	}
	c.table.Commit(rows)
	c.logitsFrom = max(c.logitsFrom, c.table.Computed())
	// Replays go into the step of the next token. If there is none, they get a step of their own before the call ends.
	if c.table.IsComputed() || hadDrafts && c.more {
		c.commitDuplicates(nil)
		c.decodeOrEnd()
	}
}

// decodeOrEnd has the call decode the token that consume chose, or ends it if consume wants no more.
func (c *call) decodeOrEnd() {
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

// end takes the call out of any passes that are under way, and wakes its caller.
func (c *call) end(err error) {
	c.leavePasses()
	c.stopFetching()
	c.table.FreeSpareState()
	c.err, c.usage.KVWantedTokens = err, c.ticket.WantedPages*kv.PagePositions
	c.ticket.EndCall(time.Now())
	c.table.Changed.Broadcast()
	close(c.done)
}

// leavePasses takes the call out of the passes that are under way. Only the loop calls it, between layers.
func (c *call) leavePasses() {
	if e := c.sequence.engine; c.table.InPasses() > 0 {
		e.prefill.drop(c)
		e.express.drop(c)
		e.split.drop(c)
		c.table.ShortenRows(0)
	}
}

// StopAt cuts the call's segment of the chunk short at a position, so that the layers done for earlier rows are not wasted. A
// model with a state, a call with rows in another pass, or a chunk that has only its logits left cannot be cut: then the call
// leaves all its passes.
func (c *call) StopAt(position int) {
	e, rows := c.sequence.engine, position-c.table.Computed()
	i := slices.Index(e.prefill.calls, c)
	if rows <= 0 || e.pager.HasState() || i < 0 || e.prefill.pass.IsDone() ||
		len(e.prefill.segments[i].Tokens) != c.table.InPasses() {
		c.leavePasses()
		return
	}
	segment := &e.prefill.segments[i]
	segment.Tokens, segment.Pages = segment.Tokens[:rows], segment.Pages[:kv.PagesFor(position)]
	segment.Logits = min(rows, max(0, position-c.logitsFrom))
	e.prefill.pass.Shorten(i, *segment)
	c.table.ShortenRows(rows)
}
