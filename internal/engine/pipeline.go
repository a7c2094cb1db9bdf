package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/paging"
	"github.com/sluice/sluice/internal/engine/ring"
	"github.com/sluice/sluice/internal/host/release"
	"github.com/sluice/sluice/metrics"
)

// pipeline is the parts that a pass goes through. Its zero value is a whole model: one part, with no pass ever in flight.
type pipeline struct {
	parts    []ring.PartInfo
	link     *ring.Link // with either a leader or a follower
	leader   *ring.Leader
	follower *ring.Follower
	inFlight []*batch  // that the leader has sent, and that have not come back
	hidden   []float32 // the loop's scratch
}

func (p *pipeline) depth() int { return max(1, len(p.parts)) }

// hasRoom reports whether a pass may begin. Each of a follower's two lanes takes one for each part to work on. Of
// express passes, which go in the lane of decode steps, one at a time is in flight.
func (p *pipeline) hasRoom(kind passKind) bool {
	room := p.depth()
	for _, b := range p.inFlight {
		if kind == expressPass && b.kind == expressPass {
			return false
		}
		if (b.kind == chunkPass) == (kind == chunkPass) {
			room--
		}
	}
	return room > 0
}

func (p *pipeline) drop(c *call) {
	for _, b := range p.inFlight {
		if i := slices.Index(b.calls, c); i >= 0 {
			b.calls[i] = nil
			p.leader.Drop(c.ID)
		}
	}
}

func (p *pipeline) newUsages() (usages []metrics.Part) {
	for _, part := range p.parts {
		usages = append(usages, metrics.Part{
			Replica: part.Name, Layers: part.Layers.String(), Experts: &metrics.Experts{}, Hop: &metrics.Edge{},
		})
	}
	return usages
}

// Part describes this engine to the other parts.
func (e *Engine) Part() ring.PartInfo {
	b := e.hardware.Budget
	pages := func(bytes int64) int { return int(bytes / e.pager.Bytes(1)) }
	idle := paging.IdleLimits{Most: pages(b.PrefixBytes), Room: pages(b.PrefixRoomBytes), Floor: pages(b.PrefixFloorBytes)}
	own := ring.PartInfo{
		Release: release.Name(), Layers: e.model.Range, Context: b.Context, Pages: pages(b.KVLimitBytes), Idle: idle,
		PrefillRows: b.PrefillRows, DecodeRows: b.DecodeRows, IsResident: b.CacheBytes >= b.ExpertBytes,
	}
	if e.hardware.Experts != nil {
		own.Lossy = e.config.Experts.Lossy()
	}
	return own
}

func (e *Engine) setParts(parts []ring.PartInfo) {
	least := e.Part().Within(parts, e.config.PrefillChunk > 0)
	e.info.Context, e.info.MaxBatch, e.info.Lossy = least.Context, least.DecodeRows, least.Lossy
	e.pager.Pool.Limit, e.pager.Idle = least.Pages, least.Idle
	e.pipeline.parts, e.chunkRows = slices.Clone(parts), least.PrefillRows
}

// Join puts the engine in a ring of parts, given in the order of their layers. All must join with the same
// list before the first takes a call. send owns each message, and must bring them in order to the next
// part's Deliver, or the last one's to the first. It must not block: the leader bounds what is in flight.
func (e *Engine) Join(parts []ring.PartInfo, send func(message []byte)) (*ring.Link, error) {
	link, err := ring.NewLink(e.model, parts, send, e.wake)
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case err != nil:
		return nil, err
	case e.isClosed:
		return nil, ErrClosed
	case e.pipeline.link != nil:
		return nil, errors.New("the engine is in a ring already")
	case e.model.Range.First > 0:
		e.pipeline.follower = ring.NewFollower(link, e.model, e.hardware, e.pager, e.prefill.pass, e.decode.pass)
	default:
		e.pipeline.leader = ring.NewLeader()
		e.pager.Pool.Mirror = e.pipeline.leader
		e.setParts(parts)
	}
	e.pipeline.link = link
	return link, nil
}

// isWaitingForRing reports whether the engine lacks the other parts that a call of its own would need.
func (e *Engine) isWaitingForRing() bool { return e.model.IsSplit() && e.pipeline.leader == nil }

// leaveBrokenRing runs on the loop, between layers.
func (e *Engine) leaveBrokenRing() {
	link := e.pipeline.link
	if link != nil && e.isClosed {
		link.Fail(ErrClosed)
	}
	if link == nil || link.Err() == nil {
		return
	}
	if e.pipeline.follower != nil {
		e.pipeline.follower.Close()
	}
	for _, c := range e.rankedCalls() {
		c.abandon(link.Err())
	}
	for _, s := range e.queue.Entries {
		s.FreePages()
		s.StopSharing()
	}
	e.prefill.clear()
	e.express.clear()
	e.pager.Prefixes.Clear()
	e.pipeline, e.pager.Pool.Mirror = pipeline{}, nil
	e.setParts(nil)
	link.Left()
}

func (b *batch) sequenceID(segment int) uint64 {
	if b.calls[segment] == nil {
		return 0
	}
	return b.calls[segment].ID
}

// sendPass sends on a batch that has been through this part's layers, and left its rows in pipeline.hidden.
func (e *Engine) sendPass(b *batch) {
	p, m := &e.pipeline, e.pipeline.leader.TakeCommands(e.pager.Prefixes.Idle())
	m.Pass = p.leader.NewPass(b.segments, b.sequenceID)
	m.Pass.IsChunk, m.Pass.IsDecode = b.kind == chunkPass, b.kind == decodePass
	sent := &batch{kind: b.kind, id: m.Pass.ID, calls: slices.Clone(b.calls), segments: slices.Clone(b.segments)}
	p.inFlight = append(p.inFlight, sent)
	e.unlocked(func() { p.link.Send(m, p.hidden) })
}

// sendCommands sends the commands that no pass has taken along.
func (e *Engine) sendCommands() {
	p := &e.pipeline
	if p.leader == nil {
		return
	}
	if m := p.leader.TakeCommands(e.pager.Prefixes.Idle()); len(m.Commands) > 0 {
		e.unlocked(func() { p.link.Send(m, nil) })
	}
}

// finishPass computes the logits of a pass that has come back, and settles its calls.
func (e *Engine) finishPass(m *ring.Message) (err error) {
	if m.IsProgress {
		e.layers.Add(1)
		return nil
	}
	p := &e.pipeline
	i := slices.IndexFunc(p.inFlight, func(b *batch) bool { return m.Pass != nil && b.id == m.Pass.ID })
	if i < 0 || !m.Completes(p.inFlight[i].segments, p.inFlight[i].sequenceID, len(p.parts), e.model.Hidden) {
		return errors.New("a pass came back that is not the one that left")
	}
	b := p.inFlight[i]
	for segment, c := range b.calls {
		if c != nil {
			c.chargeRound(m, segment)
		}
	}
	start := time.Now()
	if m.Pass.Error != "" {
		err = errors.New(m.Pass.Error)
	} else {
		e.attachDuplicates(b)
		e.unlocked(func() {
			p.hidden = m.Hidden(p.hidden)
			err = e.model.Logits(b.segments, p.hidden, b.deliver)
		})
	}
	e.layers.Add(1)
	b.charge(start, 0)
	p.inFlight = slices.Delete(p.inFlight, i, i+1)
	b.settle(err)
	return nil
}
