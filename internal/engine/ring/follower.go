package ring

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/hardware"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/paging"
	"github.com/sluice/sluice/internal/engine/planner"
)

// Follower computes its layers for the passes that arrive, and applies the leader's commands to its pages.
type Follower struct {
	link     *Link
	model    *model.Model
	hardware *hardware.Hardware
	pager    *paging.Pager // its lock also guards tables, jobs and idlePages

	pages, states   map[uint64]device.Page
	tables          tables
	jobs            map[uint64]*experts.Job    // by sequence; nil for a dense model
	idlePages       int                        // as the leader last said
	prefill, decode lane                       // express passes go with decode steps
	hidden          []float32                  // scratch
	onAnswer        func(unmet kv.Needs) error // nil unless AskLimits waits for the leader
}

// lane is the passes of one kind, in the order of their arrival. The first may have begun.
type lane struct {
	pass    *model.Pass
	pending []*pendingPass
}

type pendingPass struct {
	*Message
	segments []model.Segment
	dropped  []int // segments that were dropped before the pass began
	hasBegun bool
	cost     cost
}

func NewFollower(l *Link, m *model.Model, h *hardware.Hardware, pager *paging.Pager, prefill, decode *model.Pass) *Follower {
	return &Follower{
		link: l, model: m, hardware: h, pager: pager,
		pages: map[uint64]device.Page{}, states: map[uint64]device.Page{}, jobs: map[uint64]*experts.Job{},
		tables: tables{}, prefill: lane{pass: prefill}, decode: lane{pass: decode},
	}
}

func (f *Follower) isLast() bool { return f.link.position == f.link.parts-1 }

// Held returns the leader's counts of idle pages and sequences, as known here. The caller holds the pager's lock.
func (f *Follower) Held() (idlePages, sequences int) {
	return min(f.idlePages, f.pager.Pool.Used()), len(f.tables)
}

// AskLimits asks the leader to keep to other limits. Run calls onAnswer with the pager's lock, between the last message that keeps
// to the old ones and the first that keeps to the new. If the batches shrink, no pass is in the ring then. Its error breaks the ring.
// The caller does not hold the lock.
func (f *Follower) AskLimits(limits PartInfo, onAnswer func(unmet kv.Needs) error) {
	f.onAnswer = onAnswer
	f.link.Send(Message{Limits: &limits}, nil)
}

// IsAsking reports whether AskLimits waits for the leader.
func (f *Follower) IsAsking() bool { return f.onAnswer != nil }

// Run computes a decode pass, and then layers of a chunk for about the same time, as the leader's loop does. It reports whether
// there was any work. The caller does not hold the pager's lock.
func (f *Follower) Run() bool {
	f.link.Receive(f.handle)
	if f.link.Err() != nil || len(f.decode.pending)+len(f.prefill.pending) == 0 {
		return false
	}
	start := time.Now()
	for f.step(&f.decode) {
	}
	turn, start := time.Since(start), time.Now()
	for f.step(&f.prefill) && time.Since(start) < turn {
	}
	return true
}

func (f *Follower) handle(m *Message) error {
	if err := f.accept(m); err != nil {
		return err
	}
	if m.Progress != nil || m.Limits != nil {
		f.link.Send(Message{Progress: m.Progress, Limits: m.Limits}, nil)
	}
	if len(m.Commands) > 0 && !f.isLast() {
		f.link.Send(Message{Commands: m.Commands}, nil)
	}
	return nil
}

func (f *Follower) accept(m *Message) error {
	f.pager.Lock()
	defer f.pager.Unlock()
	for _, c := range m.Commands {
		if err := f.apply(c); err != nil {
			return err
		}
	}
	if m.Pass == nil {
		return nil
	}
	l, maxRows := &f.decode, f.hardware.Budget.ShortPassRows()
	if m.Pass.IsChunk {
		l, maxRows = &f.prefill, f.hardware.Budget.PrefillRows
	}
	p, rows := &pendingPass{Message: m}, 0
	for _, s := range m.Pass.Segments {
		own, err := f.resolve(s, m.Pass.IsDecode)
		if err != nil {
			return err
		}
		p.segments, rows = append(p.segments, own), rows+len(s.Tokens)
	}
	if rows > maxRows || len(l.pending) >= f.link.parts || m.Pass.Error == "" && len(m.hidden) != 4*rows*f.model.StreamCols() {
		return errors.New("a pass is too large for this part, or lacks its hidden states")
	}
	l.pending = append(l.pending, p)
	return nil
}

func (f *Follower) apply(c command) error {
	pool, page, state := &f.pager.Pool, f.pages[c.Target], f.states[c.Target]
	isNew := page == nil && state == nil && c.Target != 0
	switch {
	case c.Kind == newPage && isNew && pool.Free() > 0:
		pages, err := f.pager.Grow(nil, 1)
		if err != nil {
			return err
		}
		f.pages[c.Target] = pages[0]
	case c.Kind == newState && isNew && f.pager.HasState() && pool.Free() >= pool.StatePages:
		state, err := f.pager.NewState()
		if err != nil {
			return err
		}
		f.states[c.Target] = state
	case c.Kind == freePage && page != nil && !f.isInUse(page):
		pool.Release([]device.Page{page})
		delete(f.pages, c.Target)
	case c.Kind == freePage && state != nil && !f.isInUse(state):
		pool.ReleaseState(state)
		delete(f.states, c.Target)
	case c.Kind == copyPage && page != nil && f.pages[c.Source] != nil && c.Positions >= 0 && c.Positions <= kv.PagePositions:
		f.model.CopyPositions(page, f.pages[c.Source], c.Positions)
	case c.Kind == copyPage && state != nil && f.states[c.Source] != nil:
		state.CopyFrom(f.states[c.Source])
	case c.Kind == setPages && f.tables.hasRoomFor(c, kv.PagesFor(f.model.Context)):
		f.tables.apply(c)
	case c.Kind == setSpans:
		f.tables.apply(c)
		return f.model.CheckSpans(c.Spans)
	case c.Kind == dropSequence:
		f.drop(c.Target)
	case c.Kind == endSequence:
		f.end(c.Target)
	case c.Kind == setIdlePages:
		f.idlePages = int(min(c.Target, planner.MaxIdlePages))
	case c.Kind == answerLimits && c.Target != uint64(f.link.position):
	case c.Kind == answerLimits && f.onAnswer != nil:
		onAnswer := f.onAnswer
		f.onAnswer = nil
		return onAnswer(c.Needs)
	default:
		return fmt.Errorf("the leader's command %+v does not fit this part's pages", c)
	}
	return nil
}

func (f *Follower) isInUse(page device.Page) bool {
	return slices.ContainsFunc(slices.Concat(f.prefill.pending, f.decode.pending), func(p *pendingPass) bool {
		return slices.ContainsFunc(p.segments, func(s model.Segment) bool {
			return s.State == page || s.Saved == page || slices.Contains(s.Pages, page)
		})
	})
}

// resolve turns a segment's page numbers into this part's pages, and checks the segment.
func (f *Follower) resolve(s segment, isDecode bool) (model.Segment, error) {
	rows := len(s.Tokens)
	if s.Sequence == 0 && rows == 0 {
		return model.Segment{}, nil
	}
	table := f.tables[s.Sequence]
	own := model.Segment{
		Tokens: s.Tokens, Before: s.Before, Position: s.Position, Logits: s.Logits, IsDecode: isDecode,
		State: f.states[s.State], Saved: f.states[s.Saved], SaveAfter: s.SaveAfter, Spans: table.spans,
	}
	if s.Position >= 0 && s.Position <= len(table.pages)*kv.PagePositions-rows {
		for _, number := range table.pages[:kv.PagesFor(s.Position+rows)] {
			own.Pages = append(own.Pages, f.pages[number])
		}
	}
	if rows == 0 || own.Pages == nil || slices.Contains(own.Pages, nil) ||
		s.Logits < 0 || s.Logits > rows || (own.State != nil) != f.pager.HasState() ||
		(own.Saved != nil) != (s.Saved != 0) || own.Saved != nil && (s.SaveAfter < 1 || s.SaveAfter > rows) {
		return own, errors.New("a pass does not fit this part's pages")
	}
	if s.Position+rows > f.model.Context || len(s.Before) < min(s.Position, f.model.TokensBefore) {
		return own, errors.New("a pass is longer than the model's context, or lacks the tokens before it")
	}
	if slices.ContainsFunc(s.Tokens, func(token int32) bool { return token < 0 || int(token) >= f.model.Vocab }) {
		return own, errors.New("a pass has a token that the model lacks")
	}
	if _, isKnown := f.jobs[s.Sequence]; !isKnown {
		f.jobs[s.Sequence] = f.hardware.NewJob()
	}
	own.Job = f.jobs[s.Sequence]
	return own, nil
}

func (f *Follower) drop(sequence uint64) {
	for _, l := range []*lane{&f.prefill, &f.decode} {
		for _, p := range l.pending {
			for i, s := range p.Pass.Segments {
				if s.Sequence != sequence || len(s.Tokens) == 0 {
					continue
				}
				if p.hasBegun {
					l.pass.Drop(i)
				} else {
					p.dropped = append(p.dropped, i)
				}
				// The tokens stay, so that the rows of the hidden states can still be told apart.
				p.Pass.Segments[i], p.segments[i] = segment{}, model.Segment{Tokens: s.Tokens}
			}
		}
	}
}

func (f *Follower) end(sequence uint64) {
	f.drop(sequence)
	if job := f.jobs[sequence]; job != nil {
		job.Close()
	}
	delete(f.jobs, sequence)
	delete(f.tables, sequence)
}

// step computes a layer of a lane's first pass, and reports whether that pass has more.
func (f *Follower) step(l *lane) (hasMore bool) {
	if len(l.pending) == 0 {
		return false
	}
	p, start := l.pending[0], time.Now()
	var waits model.Waits
	if p.Pass.Error == "" {
		var err error
		waits, err = f.compute(p, l.pass)
		p.cost.Compute += time.Since(start) - waits.Total()
		p.cost.ExpertWait += waits.Experts
		p.cost.TableWait += waits.Table
		if err != nil && f.hardware.Err() != nil {
			f.link.Fail(err) // the fault is this part's, not the jobs', so they are retried in the next ring
			return false
		}
		if err != nil {
			p.Pass.Error = fmt.Sprintf("layers %s: %v", f.model.Range, err)
		}
	}
	if p.Pass.Error == "" && !l.pass.IsDone() {
		if !p.Pass.IsDecode {
			f.link.Send(Message{Progress: &Progress{p.Pass.ID, waits}}, nil)
		}
		return true
	}
	l.pending = slices.Delete(l.pending, 0, 1)
	f.forward(p)
	return false
}

func (f *Follower) compute(p *pendingPass, pass *model.Pass) (waits model.Waits, err error) {
	if !p.hasBegun {
		f.hidden = p.Hidden(f.hidden)
		pass.Continue(p.segments, f.hidden)
		for _, i := range p.dropped {
			pass.Drop(i)
		}
		p.hasBegun, p.hidden = true, nil
	}
	waits, err = f.hardware.Step(pass, p.Pass.IsDecode)
	if err == nil && pass.IsDone() {
		f.hidden, err = pass.AppendHidden(f.hidden[:0])
	}
	return waits, err
}

func (f *Follower) forward(p *pendingPass) {
	p.cost.Experts = make([]experts.Usage, len(p.segments))
	for i, s := range p.segments {
		if s.Job != nil {
			p.cost.Experts[i] = s.Job.TakeUsage()
		}
		if f.isLast() { // the leader needs to know only which segments are left
			p.Pass.Segments[i] = segment{Sequence: p.Pass.Segments[i].Sequence}
		}
	}
	if p.Pass.Error != "" {
		f.hidden = f.hidden[:0]
	}
	p.cost.Wait = time.Since(p.ArrivedAt) - p.cost.Compute - p.cost.ExpertWait - p.cost.TableWait
	p.Pass.Costs = append(p.Pass.Costs, p.cost)
	f.link.Send(Message{Pass: p.Pass}, f.hidden)
}

// Close frees all pages. The caller holds the pager's lock.
func (f *Follower) Close() {
	for sequence := range f.jobs {
		f.end(sequence)
	}
	clear(f.tables)
	f.pager.Pool.Release(slices.Collect(maps.Values(f.pages)))
	for _, state := range f.states {
		f.pager.Pool.ReleaseState(state)
	}
}
