// Package ring is the protocol between the engines of a model that is split by layers (pipeline parallel).
//
// The engine with the first layer is the [Leader]: it has the sequences, the scheduler, the prefix cache and the output
// head. A pass goes from it through each [Follower], and comes back as the last layer's hidden states. Followers hold a
// page for each of the leader's, under the same number, so no KV moves and they decide nothing.
package ring

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/paging"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/metrics"
)

// ErrBroken says that a part of a split model is missing. The call can be made again elsewhere, or later.
var ErrBroken = errors.New("a part of the split model is missing")

const (
	MaxParts = 16
	// inboxMessages is how many messages may wait for the engine. The leader keeps far fewer passes in flight.
	inboxMessages = 4096
	// overlapChunk is the chunk size if all experts fit in memory. Small chunks let several parts work on one prompt at once.
	overlapChunk = 256
)

// PartInfo is what the engines of a ring must know of each other.
type PartInfo struct {
	Name                    string // set by the caller of Engine.Part
	Release                 string // of Sluice; it must be the same in all
	Layers                  model.Range
	Context                 int
	Pages                   int
	Idle                    paging.IdleLimits
	PrefillRows, DecodeRows int
	IsResident              bool // all its experts fit in memory
	Lossy                   []string
}

// HasRoom reports whether a ring with this part could compute anything.
func (p PartInfo) HasRoom() bool { return min(p.Context, p.Pages, p.PrefillRows, p.DecodeRows) >= 1 }

// Within lowers p's limits to what all parts can do. keepsChunk says that the user has chosen PrefillRows.
func (p PartInfo) Within(parts []PartInfo, keepsChunk bool) PartInfo {
	for _, o := range parts {
		p.Context, p.Pages = min(p.Context, o.Context), min(p.Pages, o.Pages)
		p.Idle.Most, p.Idle.Room = min(p.Idle.Most, o.Idle.Most), min(p.Idle.Room, o.Idle.Room)
		p.Idle.Floor = min(p.Idle.Floor, o.Idle.Floor)
		p.PrefillRows, p.DecodeRows = min(p.PrefillRows, o.PrefillRows), min(p.DecodeRows, o.DecodeRows)
		p.IsResident, p.Lossy = p.IsResident && o.IsResident, slices.Concat(p.Lossy, o.Lossy)
	}
	p.Lossy = slices.Compact(slices.Sorted(slices.Values(p.Lossy)))
	if len(p.Lossy) > 0 {
		p.Idle.Most = 0
	}
	if len(parts) > planner.WaitingChunks {
		p.PrefillRows = max(1, p.PrefillRows*planner.WaitingChunks/len(parts))
	}
	if p.Overlaps(parts, keepsChunk) {
		p.PrefillRows = min(p.PrefillRows, overlapChunk)
	}
	return p
}

// Overlaps reports whether chunks are kept small, so that the parts work on several at once. p is Within the parts.
func (p PartInfo) Overlaps(parts []PartInfo, keepsChunk bool) bool {
	return len(parts) > 0 && p.IsResident && !keepsChunk
}

// Link is an engine's place in a ring. It is safe for concurrent use.
type Link struct {
	parts, position int
	send            func(message []byte)
	wake            func() // the engine's loop
	inbox           chan *Message
	ctx             context.Context // ends when the ring breaks
	cancel          context.CancelCauseFunc
	running         sync.WaitGroup // until the engine has left
}

func NewLink(m *model.Model, parts []PartInfo, send func(message []byte), wake func()) (*Link, error) {
	if len(parts) < 2 || len(parts) > MaxParts {
		return nil, fmt.Errorf("a ring has from 2 to %d parts, not %d", MaxParts, len(parts))
	}
	next := 0
	for _, p := range parts {
		if p.Layers.First != next || p.Layers.End <= next {
			return nil, fmt.Errorf("layers %s do not begin at layer %d", p.Layers, next)
		}
		if !p.HasRoom() {
			return nil, fmt.Errorf("the part with layers %s has no room", p.Layers)
		}
		next = p.Layers.End
	}
	if next != m.Layers {
		return nil, fmt.Errorf("the parts have %d layers, and the model has %d", next, m.Layers)
	}
	position := slices.IndexFunc(parts, func(p PartInfo) bool { return p.Layers == m.Range })
	if position < 0 {
		return nil, fmt.Errorf("no part of the ring has this worker's layers, %s", m.Range)
	}
	l := &Link{parts: len(parts), position: position, send: send, wake: wake, inbox: make(chan *Message, inboxMessages)}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.running.Add(1)
	return l, nil
}

// Deliver hands over the next message from the previous part, and keeps data. It blocks while the inbox is full.
// An error breaks the ring.
func (l *Link) Deliver(data []byte, hop metrics.Edge) error {
	m, err := decode(data, hop)
	if err != nil {
		l.Fail(err)
		return l.Err()
	}
	select {
	case l.inbox <- m:
		l.wake()
	case <-l.ctx.Done():
	}
	return l.Err()
}

// Receive hands the messages that have arrived to handle, whose error breaks the ring. Only the engine's loop calls it.
func (l *Link) Receive(handle func(*Message) error) {
	for len(l.inbox) > 0 && l.Err() == nil {
		if err := handle(<-l.inbox); err != nil {
			l.Fail(err)
		}
	}
}

// Send passes a message to the next part. Only the engine's loop calls it, which keeps them in order.
func (l *Link) Send(m Message, hidden []float32) { l.send(encode(m, hidden)) }

// Fail breaks the ring. The engine's loop then drops all KV, and calls Left.
func (l *Link) Fail(cause error) {
	l.cancel(fmt.Errorf("%w: %w", ErrBroken, cause))
	l.wake()
}

func (l *Link) Left()      { l.running.Done() }
func (l *Link) Err() error { return context.Cause(l.ctx) }

func (l *Link) OnBreak(f func(cause error)) { context.AfterFunc(l.ctx, func() { f(l.Err()) }) }

// Close takes the engine out of the ring, and waits until it has dropped all KV. Calls in progress end
// with ErrBroken and the cause. The engine can then join another.
func (l *Link) Close(cause error) {
	l.Fail(cause)
	l.running.Wait()
}
