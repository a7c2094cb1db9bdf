package engine

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
)

type passKind int

const (
	chunkPass passKind = iota
	decodePass
	expressPass
)

// batch is the calls in one forward pass.
type batch struct {
	pass    *model.Pass
	kind    passKind
	calls   []*call // by part; nil where one was dropped, and empty between passes
	parts   []model.Segment
	answers []answer
}

// answer is what a call made of its last logits.
type answer struct {
	token int32
	more  bool
	err   error
}

// add puts up to rows of a call's next tokens in the batch, and returns how many.
func (b *batch) add(c *call, rows int) int {
	s := c.sequence
	start := s.computed + s.inPasses
	part := model.Segment{
		Tokens: s.tokens[start:][:rows], Position: start, Pages: s.pages[:kv.PagesFor(start+rows)], State: s.state,
		WantsHidden: s.onHidden != nil, IsDecode: b.kind == decodePass, Job: s.job,
	}
	if !part.IsDecode {
		c.saveDuring(&part)
		rows = len(part.Tokens)
	}
	part.Logits = min(rows, max(0, start+rows-c.wanted))
	s.inPasses, s.stateAt, c.lastPass = s.inPasses+rows, start+rows, b.kind
	b.calls, b.parts, b.answers = append(b.calls, c), append(b.parts, part), append(b.answers, answer{})
	return rows
}

func (b *batch) index(c *call) int { return slices.Index(b.calls, c) }

// drop takes a call out of the pass, if it is in it.
func (b *batch) drop(c *call) {
	if i := b.index(c); i >= 0 {
		b.pass.Drop(i)
		b.calls[i] = nil
	}
}

func (b *batch) clear() {
	clear(b.calls)
	clear(b.parts)
	b.calls, b.parts, b.answers = b.calls[:0], b.parts[:0], b.answers[:0]
}

func (e *Engine) begin(b *batch) {
	e.batches++
	for _, c := range b.calls {
		if c.usage.BatchID == 0 {
			c.usage.BatchID = e.batches
		}
		c.usage.BatchSize = max(c.usage.BatchSize, len(b.calls))
	}
	start := time.Now()
	e.unlocked(func() { b.pass.Begin(b.parts) })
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
	start, leader := time.Now(), e.leader
	e.unlocked(func() { waited, err = e.stepLayer(b.pass, b.kind == decodePass) })
	switch {
	case err != nil || !b.pass.IsDone():
	case leader != nil:
		e.unlocked(func() { leader.hidden, err = b.pass.AppendHidden(leader.hidden[:0]) })
	default:
		e.gatherTwins(b)
		e.unlocked(func() { err = b.pass.Logits(b.deliver) })
	}
	e.layers.Add(1)
	b.charge(start, waited)
	elapsed = time.Since(start)
	if e.layerTime != nil {
		elapsed = e.layerTime(b)
	}
	switch {
	case err == nil && !b.pass.IsDone():
		return elapsed
	case err == nil && leader != nil:
		leader.launch(b)
	default:
		b.settle(err)
	}
	b.clear()
	return elapsed
}

func (b *batch) settle(err error) {
	for i, c := range b.calls {
		if b.calls[i] = nil; c != nil {
			c.settle(len(b.parts[i].Tokens), b.answers[i], err)
		}
	}
}

// deliver hands logits to their call and its twins.
func (b *batch) deliver(o model.Output) {
	c := b.calls[o.Segment]
	if c == nil {
		return
	}
	if len(c.twins) > 0 {
		copied := o
		copied.Logits = make([]float32, len(o.Logits))
		for i := range c.twins {
			copy(copied.Logits, o.Logits) // each may change them
			c.twins[i].call.take(copied, &c.twins[i].answer)
		}
	}
	c.take(o, &b.answers[o.Segment])
}

// take consumes logits. A panic there fails this call alone.
func (c *call) take(o model.Output, a *answer) {
	defer func() {
		if cause := recover(); cause != nil {
			a.err = fmt.Errorf("panic while using logits: %v", cause)
		}
	}()
	switch {
	case a.err != nil:
	case math.IsNaN(float64(o.Logits[0])):
		a.err = errors.New("the model computed NaN; its file is probably corrupt, so download or convert it again")
	default:
		if o.Hidden != nil {
			c.sequence.onHidden(o.Hidden)
		}
		a.token, a.more = c.consume(o.Position, o.Logits)
	}
}

// settle records that rows more tokens were computed, unless the pass failed, and ends or continues the call.
func (c *call) settle(rows int, a answer, passErr error) {
	s := c.sequence
	if err := errors.Join(passErr, a.err); err != nil {
		c.settleTwins(passErr, a.err)
		c.abandon(err)
		return
	}
	s.computed, s.inPasses = s.computed+rows, s.inPasses-rows
	s.share(kv.PagePositions)
	s.changed.Broadcast()
	c.wanted = max(c.wanted, s.computed)
	if s.isComputed() {
		c.settleTwins(nil, nil)
		c.proceed(a)
	}
}

// proceed ends a call that has had its last logits, or has it decode the token that it chose.
func (c *call) proceed(a answer) {
	if !a.more {
		c.end(nil)
		return
	}
	c.isDecode, c.isFirst = true, false
	if err := c.sequence.append(a.token); err != nil {
		c.end(err)
	}
}
