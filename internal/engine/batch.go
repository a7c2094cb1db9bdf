package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/model"
)

type batch struct {
	pass     *model.Pass
	kind     passKind
	id       uint64  // in the ring, while it is in flight
	calls    []*call // by segment; nil where one was dropped, and empty between passes
	segments []model.Segment
}

// add puts up to rows of a call's next tokens in the batch, and returns how many.
func (b *batch) add(c *call, rows int) int {
	segment := c.BeginRows(rows, b.kind == decodePass)
	segment.Logits = min(len(segment.Tokens), max(0, c.Reached()-c.logitsFrom))
	segment.WantsHidden, segment.Job = c.sequence.onHidden != nil, c.sequence.job
	c.lastPass = b.kind
	b.calls, b.segments = append(b.calls, c), append(b.segments, segment)
	return len(segment.Tokens)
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
	for _, c := range b.calls {
		c.usage.BatchID, c.usage.BatchSize = cmp.Or(c.usage.BatchID, e.batches), max(c.usage.BatchSize, len(b.calls))
	}
	start := time.Now()
	e.unlocked(func() { b.pass.Begin(b.segments) })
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
	start, p := time.Now(), &e.pipeline
	e.unlocked(func() { waited, err = e.hardware.Step(b.pass, b.kind == decodePass) })
	isDone := err == nil && b.pass.IsDone()
	if isDone && e.model.IsSplit() {
		e.unlocked(func() { p.hidden, err = b.pass.AppendHidden(p.hidden[:0]) })
	} else if isDone {
		e.attachDuplicates(b)
		e.unlocked(func() { err = b.pass.Logits(b.deliver) })
	}
	e.layers.Add(1)
	b.charge(start, waited)
	elapsed = time.Since(start)
	if e.layerTime != nil {
		elapsed = e.layerTime(b)
	}
	switch {
	case err == nil && !isDone:
		return elapsed
	case err == nil && e.model.IsSplit():
		e.sendPass(b)
	default:
		b.settle(err)
	}
	b.clear()
	return elapsed
}

func (b *batch) settle(err error) {
	for i, c := range b.calls {
		b.calls[i] = nil
		if c != nil {
			c.settle(len(b.segments[i].Tokens), err)
		}
	}
}

func (b *batch) deliver(o model.Output) {
	c := b.calls[o.Segment]
	if c == nil {
		return
	}
	if len(c.duplicates) > 0 {
		copied := o
		copied.Logits = make([]float32, len(o.Logits))
		for _, d := range c.duplicates {
			copy(copied.Logits, o.Logits) // each may change them
			d.take(copied)
		}
	}
	c.take(o)
}
