package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/metrics"
)

// The engines of a model that is split by layers form a ring. The one with the first layer leads: it has
// the sequences, the scheduler, the prefix cache and the output head. A pass goes from it through each
// follower, and comes back as the last layer's hidden states. Followers hold a page for each of the
// leader's, under the same number, so no KV moves and they decide nothing.

// ErrRingBroken says that a part of a split model is missing. The call can be made again elsewhere, or later.
var ErrRingBroken = errors.New("a part of the split model is missing")

const (
	// MaxParts is the most engines in a ring.
	MaxParts = 16
	// pipelinedChunk lets the parts work on one prompt at once, where a chunk costs no reading of experts.
	pipelinedChunk = 256
	// A part's memory has room for so many full chunks that wait for it, and for as many copies on their way.
	waitingChunks = 3
)

// PartInfo is what the engines of a ring must know of each other.
type PartInfo struct {
	Name                    string // the caller's to set
	Release                 string // of Sluice; it must be the same in all
	Layers                  model.Range
	Context                 int
	Pages                   int
	Idle                    IdleLimits
	PrefillRows, DecodeRows int
	IsResident              bool     // all its experts fit in memory
	Lossy                   []string // the caller may add to it
}

// Part describes this engine to the others.
func (e *Engine) Part() PartInfo {
	b := &e.info.Budget
	pages := func(bytes int64) int { return int(bytes / e.kvBytes(1)) }
	return PartInfo{
		Release: e.release, Layers: e.model.Range, Context: b.Context,
		Pages: pages(b.KVLimitBytes), Idle: IdleLimits{pages(b.PrefixBytes), pages(b.PrefixRoomBytes), pages(b.PrefixFloorBytes)},
		PrefillRows: b.PrefillRows, DecodeRows: b.DecodeRows,
		IsResident: b.CacheBytes >= b.ExpertBytes, Lossy: slices.Clone(e.ownLossy),
	}
}

// fitTo lowers the engine's limits to what every part can do.
func (e *Engine) fitTo(parts []PartInfo) {
	least := e.Part()
	for _, p := range parts {
		least.Context, least.Pages, least.Idle = min(least.Context, p.Context), min(least.Pages, p.Pages), least.Idle.within(p.Idle)
		least.PrefillRows, least.DecodeRows = min(least.PrefillRows, p.PrefillRows), min(least.DecodeRows, p.DecodeRows)
		least.IsResident, least.Lossy = least.IsResident && p.IsResident, append(least.Lossy, p.Lossy...)
	}
	slices.Sort(least.Lossy)
	e.info.Context, e.info.MaxBatch, e.info.Lossy = least.Context, least.DecodeRows, slices.Compact(least.Lossy)
	e.pool.Limit, e.idle, e.chunkRows = least.Pages, least.Idle, least.PrefillRows
	if len(least.Lossy) > 0 {
		e.idle.Most = 0
	}
	if len(parts) > waitingChunks {
		e.chunkRows = max(1, e.chunkRows*waitingChunks/len(parts))
	}
	if len(parts) > 0 && least.IsResident && !e.isChunkSet {
		e.chunkRows = min(e.chunkRows, pipelinedChunk)
	}
}

// Link is an engine's place in a ring. The engine's lock guards it.
type Link struct {
	engine   *Engine
	parts    []PartInfo
	position int
	send     func(message []byte)

	idlePages int // as the leader last said

	inbox []*message
	err   error
	done  chan struct{}
}

// Join puts the engine in a ring of parts, given in the order of their layers. All must join with the same
// list before the first takes a call. send owns each message, and must bring them in order to the next
// part's Deliver, or the last one's to the first. It must not block: the leader bounds what is on its way.
func (e *Engine) Join(parts []PartInfo, send func(message []byte)) (*Link, error) {
	position := slices.IndexFunc(parts, func(p PartInfo) bool { return p.Layers == e.model.Range })
	if err := checkRing(parts, e.model.Layers); err != nil {
		return nil, err
	} else if position < 0 {
		return nil, fmt.Errorf("no part of the ring has this worker's layers, %s", e.model.Range)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.isClosed {
		return nil, ErrClosed
	} else if e.link != nil {
		return nil, errors.New("the engine is in a ring already")
	}
	e.link = &Link{engine: e, parts: slices.Clone(parts), position: position, send: send, done: make(chan struct{})}
	if position > 0 {
		e.follower = newFollower(e.link)
	} else {
		e.leader = newLeader(e.link)
		e.pool.Mirror = e.leader
		e.fitTo(parts)
	}
	return e.link, nil
}

func checkRing(parts []PartInfo, layers int) error {
	if len(parts) < 2 || len(parts) > MaxParts {
		return fmt.Errorf("a ring has from 2 to %d parts, not %d", MaxParts, len(parts))
	}
	next := 0
	for _, p := range parts {
		if p.Layers.First != next || p.Layers.End <= next {
			return fmt.Errorf("layers %s do not begin at layer %d", p.Layers, next)
		}
		if min(p.Context, p.Pages, p.PrefillRows, p.DecodeRows) < 1 {
			return fmt.Errorf("the part with layers %s has no room", p.Layers)
		}
		next = p.Layers.End
	}
	if next != layers {
		return fmt.Errorf("the parts have %d layers, and the model has %d", next, layers)
	}
	return nil
}

// Deliver hands over the next message from the previous part, and keeps data. It does not wait for the
// engine. After an error the link closes.
func (l *Link) Deliver(data []byte, hop metrics.Edge) error {
	m, err := decodeMessage(data)
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	if err != nil {
		l.fail(err)
	}
	if l.err == nil {
		if m.arrivedAt = time.Now(); m.Pass != nil {
			m.Pass.Hops = append(m.Pass.Hops, hop)
		}
		l.inbox = append(l.inbox, m)
	}
	l.engine.wake()
	return l.err
}

func (l *Link) fail(cause error) {
	if l.err == nil {
		l.err = fmt.Errorf("%w: %w", ErrRingBroken, cause)
	}
}

// Close takes the engine out of the ring, and waits until it has dropped all KV. Calls in progress end
// with ErrRingBroken and the cause. The engine can then join another.
func (l *Link) Close(cause error) {
	l.engine.mu.Lock()
	l.fail(cause)
	l.engine.mu.Unlock()
	l.engine.wake()
	<-l.done
}

// Done is closed when the engine has left the ring, which it also does when a message makes no sense.
func (l *Link) Done() <-chan struct{} { return l.done }

// Err says why the engine has left the ring, once it has.
func (l *Link) Err() error {
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	return l.err
}

// receive hands the messages that have arrived to take, whose error closes the link.
func (l *Link) receive(take func(*message) error) {
	for len(l.inbox) > 0 && l.err == nil {
		m := l.inbox[0]
		l.inbox = slices.Delete(l.inbox, 0, 1)
		if err := take(m); err != nil {
			l.fail(err)
			l.engine.wake()
		}
	}
}

// forward sends a message. Only the loop calls it, which keeps them in order.
func (l *Link) forward(h header, hidden []float32) {
	l.engine.unlocked(func() { l.send(encodeMessage(h, hidden)) })
}

// isWaitingForRing reports whether the engine lacks the other parts that a call of its own would need.
func (e *Engine) isWaitingForRing() bool { return e.model.IsSplit() && e.leader == nil }

// leaveBrokenRing runs on the loop, between layers.
func (e *Engine) leaveBrokenRing() {
	l := e.link
	if l != nil && e.isClosed {
		l.fail(ErrClosed)
	}
	if l == nil || l.err == nil {
		return
	}
	if e.follower != nil {
		e.follower.free()
	}
	for _, s := range e.sequences {
		if s.call != nil {
			s.call.abandon(l.err)
		}
		s.forgetPages()
		s.stopSharing()
	}
	e.prefill.clear()
	e.express.clear()
	e.prefixes.Clear()
	e.link, e.leader, e.follower, e.pool.Mirror, l.inbox = nil, nil, nil, nil, nil
	e.fitTo(nil)
	close(l.done)
}
