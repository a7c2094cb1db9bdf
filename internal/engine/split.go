package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/paging"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/engine/ring"
	"github.com/sluice/sluice/internal/host/release"
	"github.com/sluice/sluice/internal/round"
)

// split is the engine's link to the other parts of a split model. Its zero value stands for a model that is not split.
type split struct {
	parts    []ring.PartInfo
	link     *ring.Link // with either a leader or a follower
	leader   *ring.Leader
	follower *ring.Follower
	inFlight []*batch        // passes that the leader has sent, and that have not come back
	hidden   []float32       // the loop's scratch
	asked    []ring.PartInfo // the followers' new limits, which the leader has not answered
	isPaused bool            // no pass may begin, since a resize waits for the ring to be empty

	hasSmallChunks bool // see ring.PartInfo.Overlaps
}

func (p *split) partCount() int { return max(1, len(p.parts)) }

// mayBegin reports whether another pass may begin. To keep every part busy, as many chunks may be in flight as there are parts,
// and likewise as many decode steps and express passes together. At most one of those may be an express pass.
func (p *split) mayBegin(kind passKind) bool {
	room := p.partCount()
	for _, b := range p.inFlight {
		if kind == expressPass && b.kind == expressPass {
			return false
		}
		if (b.kind == chunkPass) == (kind == chunkPass) {
			room--
		}
	}
	return room > 0 && !p.isPaused
}

// spread returns the size of a chunk that has one part's share of the prompts, with those in the ring. In one chunk, they would keep
// only one part busy at a time. It is never less than the longest prompt, which might lose by reading the weights twice.
func (p *split) spread(prompts []*call, size int) int {
	if !p.hasSmallChunks {
		return size
	}
	rows, longest := 0, 0
	for _, c := range prompts {
		rows, longest = rows+c.table.Pending(), max(longest, c.table.Pending())
	}
	for _, b := range p.inFlight {
		if b.kind == chunkPass {
			rows += b.rows()
		}
	}
	return min(size, max(longest, round.Pieces(rows, p.partCount())))
}

func (p *split) drop(c *call) {
	if now := time.Now(); p.addTimeAway(&c.usage, c, now) {
		c.chargedUntil = now
	}
	for _, b := range p.inFlight {
		if i := slices.Index(b.calls, c); i >= 0 {
			b.calls[i] = nil
			p.leader.Drop(c.ticket.ID)
		}
	}
}

// Part describes this engine to the other parts.
func (e *Engine) Part() ring.PartInfo { return e.partFor(e.Info().Budget) }

func (e *Engine) partFor(b planner.Budget) ring.PartInfo {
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

// limitsWith returns what a leader, or a whole model, can do with a budget. The leader's own entry in parts may be out of date.
func (e *Engine) limitsWith(b planner.Budget, parts []ring.PartInfo) ring.PartInfo {
	own := e.partFor(b)
	if len(parts) > 0 {
		parts = append([]ring.PartInfo{own}, parts[1:]...)
	}
	return own.Within(parts, e.config.PrefillChunk > 0)
}

func (e *Engine) setParts(parts []ring.PartInfo) {
	least := e.limitsWith(e.info.Budget, parts)
	e.context.Store(int64(least.Context))
	e.info.Context, e.info.MaxBatch, e.info.Lossy = least.Context, least.DecodeRows, least.Lossy
	e.info.MaxBackground = e.info.MaxBatch
	e.pager.Pool.Limit, e.pager.Idle = least.Pages, least.Idle
	e.split.parts, e.chunkRows = slices.Clone(parts), least.PrefillRows
	e.split.hasSmallChunks = least.Overlaps(parts, e.config.PrefillChunk > 0)
}

// Join puts the engine in a ring of parts, given in the order of their layers. All must join with the same list before the first
// part takes a call. send owns each message, and must bring the messages in order to the next part's Deliver; the last part's go
// to the first. send must not block, and needs no bound, since the leader limits the passes in flight.
func (e *Engine) Join(parts []ring.PartInfo, send func(message []byte)) (*ring.Link, error) {
	link, err := ring.NewLink(e.model, parts, send, e.wake)
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case err != nil:
		return nil, err
	case e.isClosed:
		return nil, ErrClosed
	case e.split.link != nil:
		return nil, errors.New("the engine is in a ring already")
	case e.model.Range.First > 0:
		e.split.follower = ring.NewFollower(link, e.model, e.hardware, e.pager, e.prefill.pass, e.decode.pass)
	default:
		e.split.leader = ring.NewLeader()
		e.pager.Pool.Mirror = e.split.leader
		e.setParts(parts)
	}
	e.split.link = link
	return link, nil
}

// isWaitingForRing reports whether the engine lacks the other parts that a call of its own would need.
func (e *Engine) isWaitingForRing() bool { return e.model.IsSplit() && e.split.leader == nil }

// leaveBrokenRing runs on the loop, between layers.
func (e *Engine) leaveBrokenRing() {
	link := e.split.link
	if link != nil && e.isClosed {
		link.Fail(ErrClosed)
	}
	if link == nil || link.Err() == nil {
		return
	}
	if e.split.follower != nil {
		e.split.follower.Close()
	}
	for _, c := range e.rankedCalls() {
		c.end(link.Err())
	}
	for _, s := range e.queue.Tickets {
		s.Table.FreePages()
		s.Table.StopSharing()
	}
	e.prefill.clear()
	e.express.clear()
	e.pager.Prefixes.Clear()
	e.split, e.pager.Pool.Mirror = split{}, nil
	e.setParts(nil)
	link.Left()
}

func (b *batch) sequenceID(segment int) uint64 {
	if b.calls[segment] == nil {
		return 0
	}
	return b.calls[segment].ticket.ID
}

// sendPass sends a batch to the next part. This part's layers are done, and have left the batch's rows in split.hidden.
func (e *Engine) sendPass(b *batch) {
	p := &e.split
	pass := p.leader.NewPass(b.segments, b.sequenceID)
	pass.IsChunk, pass.IsDecode = b.kind == chunkPass, b.kind == decodePass
	m := p.leader.TakeCommands(e.pager.Prefixes.Idle())
	m.Pass = pass
	sent := *b
	sent.pass, sent.id, sent.sentAt = nil, m.Pass.ID, time.Now()
	sent.calls, sent.segments = slices.Clone(b.calls), slices.Clone(b.segments)
	p.inFlight = append(p.inFlight, &sent)
	e.unlocked(func() { p.link.Send(m, p.hidden) })
}

// sendCommands sends the queued commands in a message of their own, if no pass has carried them.
func (e *Engine) sendCommands() {
	p := &e.split
	if p.leader == nil {
		return
	}
	if m := p.leader.TakeCommands(e.pager.Prefixes.Idle()); len(m.Commands) > 0 {
		e.unlocked(func() { p.link.Send(m, nil) })
	}
}

func (p *split) noteProgress(progress *ring.Progress) {
	for _, b := range p.inFlight {
		if b.id == progress.Pass {
			b.waitsAway.Experts += max(0, progress.Waits.Experts)
			b.waitsAway.Table += max(0, progress.Waits.Table)
			b.heardAt = time.Now()
		}
	}
}

// addTimeAway adds the time since a call was last charged to its usage, if it has a pass in the other parts. They say how that
// time was spent only when the pass is back, so it is divided as the pass's layers have been until now.
func (p *split) addTimeAway(usage *Usage, c *call, now time.Time) (isAway bool) {
	i := slices.IndexFunc(p.inFlight, func(b *batch) bool { return slices.Contains(b.calls, c) })
	if i < 0 {
		return false
	}
	b, elapsed := p.inFlight[i], now.Sub(c.chargedUntil)
	scale := float64(elapsed) / float64(max(b.heardAt.Sub(b.sentAt), b.waitsAway.Total(), 1))
	usage.addWork(elapsed, model.Waits{
		Experts: time.Duration(scale * float64(b.waitsAway.Experts)), Table: time.Duration(scale * float64(b.waitsAway.Table)),
	})
	return true
}

// finishPass computes the logits of a pass that has come back, and commits the result to its calls.
func (e *Engine) finishPass(m *ring.Message) (err error) {
	p := &e.split
	if m.Progress != nil {
		e.layers.Add(1)
		p.noteProgress(m.Progress)
		return nil
	}
	if m.Limits != nil {
		return p.noteLimits(*m.Limits)
	}
	i := slices.IndexFunc(p.inFlight, func(b *batch) bool { return m.Pass != nil && b.id == m.Pass.ID })
	if i < 0 || !m.Reconcile(p.inFlight[i].segments, p.inFlight[i].sequenceID, len(p.parts), e.model.StreamCols()) {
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
		e.workOn(b.calls, start, func() {
			p.hidden = m.Hidden(p.hidden)
			err = e.model.Logits(b.segments, p.hidden, b.deliver)
		})
	}
	e.layers.Add(1)
	b.charge(start, model.Waits{})
	p.inFlight = slices.Delete(p.inFlight, i, i+1)
	b.elapsed += m.Pass.Elapsed() + time.Since(start)
	e.commit(b, err)
	return nil
}
