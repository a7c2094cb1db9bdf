package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
)

// follower computes its layers for the passes that arrive, and does to its pages what the leader orders.
type follower struct {
	*Link
	pages, states   map[uint64]device.Page
	jobs            map[uint64]*experts.Job // by sequence; nil for a dense model
	prefill, decode lane                    // express passes go with decode steps
	hidden          []float32               // scratch
}

// lane is the passes of one kind, in the order of their arrival. The first may have begun.
type lane struct {
	pass    *model.Pass
	maxRows int
	guests  []*guest
}

// guest is a pass during its stay.
type guest struct {
	*message
	parts    []model.Segment
	dropped  []int // before it began
	hasBegun bool
	visit    visit
}

func newFollower(l *Link) *follower {
	e := l.engine
	return &follower{
		Link: l, pages: map[uint64]device.Page{}, states: map[uint64]device.Page{}, jobs: map[uint64]*experts.Job{},
		prefill: lane{pass: e.prefill.pass, maxRows: e.info.Budget.PrefillRows},
		decode:  lane{pass: e.decode.pass, maxRows: e.info.Budget.UnbrokenRows()},
	}
}

func (f *follower) isLast() bool { return f.position == len(f.parts)-1 }

// run takes one turn as the leader's loop does: a decode pass, and then layers of a chunk for as long.
func (f *follower) run() {
	f.receive(f.admit)
	if f.err != nil {
		return
	}
	start := time.Now()
	for f.step(&f.decode) {
	}
	turn, start := time.Since(start), time.Now()
	for f.step(&f.prefill) && time.Since(start) < turn {
	}
}

func (f *follower) admit(m *message) error {
	if m.IsProgress {
		f.forward(header{IsProgress: true}, nil)
	}
	for _, o := range m.Orders {
		if err := f.obey(o); err != nil {
			return err
		}
	}
	if len(m.Orders) > 0 && !f.isLast() {
		f.forward(header{Orders: m.Orders}, nil)
	}
	if m.Pass == nil {
		return nil
	}
	l := &f.prefill
	if m.Pass.Kind != chunkPass {
		l = &f.decode
	}
	g, rows := &guest{message: m}, 0
	for _, s := range m.Pass.Shares {
		part, err := f.partOf(s, m.Pass.Kind == decodePass)
		if err != nil {
			return err
		}
		g.parts, rows = append(g.parts, part), rows+len(s.Tokens)
	}
	if rows > l.maxRows || len(l.guests) >= len(f.parts) || m.Pass.Error == "" && len(m.hidden) != 4*rows*f.engine.model.Hidden {
		return errors.New("a pass is too large for this part, or lacks its hidden states")
	}
	l.guests = append(l.guests, g)
	return nil
}

func (f *follower) obey(o order) error {
	e := f.engine
	page, state := f.pages[o.Target], f.states[o.Target]
	switch isNew := page == nil && state == nil && o.Target != 0; {
	case o.Kind == newPage && isNew && e.pool.Free() > 0:
		e.makeRoom(1)
		pages, err := e.pool.Grow(nil, 1)
		if err != nil {
			return err
		}
		f.pages[o.Target] = pages[0]
	case o.Kind == newState && isNew && e.pool.StatePages > 0 && e.pool.Free() >= e.pool.StatePages:
		state, err := e.newState()
		if err != nil {
			return err
		}
		f.states[o.Target] = state
	case o.Kind == freePage && page != nil && !f.isInUse(page):
		e.pool.Release([]device.Page{page})
		delete(f.pages, o.Target)
	case o.Kind == freePage && state != nil && !f.isInUse(state):
		e.pool.ReleaseState(state)
		delete(f.states, o.Target)
	case o.Kind == copyPositions && page != nil && f.pages[o.Source] != nil && o.Positions >= 0 && o.Positions <= kv.PagePositions:
		e.model.CopyPositions(page, f.pages[o.Source], o.Positions)
	case o.Kind == copyState && state != nil && f.states[o.Source] != nil:
		state.CopyFrom(f.states[o.Source])
	case o.Kind == dropSequence:
		f.drop(o.Target)
	case o.Kind == endSequence:
		f.end(o.Target)
	case o.Kind == noteIdle:
		f.idlePages = int(min(o.Target, maxIdlePages))
	default:
		return fmt.Errorf("the leader's order %+v does not fit this part's pages", o)
	}
	return nil
}

func (f *follower) guests() []*guest { return slices.Concat(f.prefill.guests, f.decode.guests) }

func (f *follower) isInUse(page device.Page) bool {
	return slices.ContainsFunc(f.guests(), func(g *guest) bool {
		return slices.ContainsFunc(g.parts, func(p model.Segment) bool {
			return p.State == page || p.Saved == page || slices.Contains(p.Pages, page)
		})
	})
}

func (f *follower) partOf(s share, isDecode bool) (model.Segment, error) {
	e, rows := f.engine, len(s.Tokens)
	part := model.Segment{
		Tokens: s.Tokens, Position: s.Position, Logits: s.Logits, IsDecode: isDecode,
		State: f.states[s.State], Saved: f.states[s.Saved], SaveAfter: s.SaveAfter,
	}
	for _, number := range s.Pages {
		part.Pages = append(part.Pages, f.pages[number])
	}
	switch {
	case s.Sequence == 0 && rows == 0:
		return model.Segment{}, nil
	case rows == 0, s.Position < 0, s.Position > len(s.Pages)*kv.PagePositions-rows, slices.Contains(part.Pages, nil),
		s.Logits < 0, s.Logits > rows, (part.State != nil) != e.isRecurrent(),
		(part.Saved != nil) != (s.Saved != 0), part.Saved != nil && (s.SaveAfter < 1 || s.SaveAfter > rows):
		return part, errors.New("a pass does not fit this part's pages")
	}
	if _, isKnown := f.jobs[s.Sequence]; !isKnown {
		f.jobs[s.Sequence] = e.newJob()
	}
	part.Job = f.jobs[s.Sequence]
	return part, nil
}

func (f *follower) drop(sequence uint64) {
	for _, l := range []*lane{&f.prefill, &f.decode} {
		for _, g := range l.guests {
			for i, s := range g.Pass.Shares {
				if s.Sequence != sequence || len(s.Tokens) == 0 {
					continue
				}
				if g.hasBegun {
					l.pass.Drop(i)
				} else {
					g.dropped = append(g.dropped, i)
				}
				// The tokens stay, so that the rows of the hidden states can still be told apart.
				g.Pass.Shares[i], g.parts[i] = share{}, model.Segment{Tokens: s.Tokens}
			}
		}
	}
}

func (f *follower) end(sequence uint64) {
	f.drop(sequence)
	if job := f.jobs[sequence]; job != nil {
		job.Close()
	}
	delete(f.jobs, sequence)
}

// step computes a layer of a lane's first pass, and reports whether that pass has more.
func (f *follower) step(l *lane) (hasMore bool) {
	if len(l.guests) == 0 {
		return false
	}
	g, start := l.guests[0], time.Now()
	if g.Pass.Error == "" {
		var waited time.Duration
		var err error
		f.engine.unlocked(func() { waited, err = f.compute(g, l.pass) })
		g.visit.Compute += time.Since(start) - waited
		g.visit.ExpertWait += waited
		if err != nil && f.engine.Err() != nil {
			f.fail(err) // the part has failed and not the pass, so its jobs go on in the next ring
			f.engine.wake()
			return false
		}
		if err != nil {
			g.Pass.Error = fmt.Sprintf("layers %s: %v", f.engine.model.Range, err)
		}
	}
	f.engine.layers.Add(1)
	if g.Pass.Error == "" && !l.pass.IsDone() {
		if g.Pass.Kind != decodePass {
			f.forward(header{IsProgress: true}, nil)
		}
		return true
	}
	l.guests = slices.Delete(l.guests, 0, 1)
	f.sendOn(g)
	return false
}

func (f *follower) compute(g *guest, pass *model.Pass) (waited time.Duration, err error) {
	if !g.hasBegun {
		f.hidden = g.floats(f.hidden)
		pass.Continue(g.parts, f.hidden)
		for _, i := range g.dropped {
			pass.Drop(i)
		}
		g.hasBegun, g.hidden = true, nil
	}
	if waited, err = f.engine.stepLayer(pass, g.Pass.Kind == decodePass); err == nil && pass.IsDone() {
		f.hidden, err = pass.AppendHidden(f.hidden[:0])
	}
	return waited, err
}

func (f *follower) sendOn(g *guest) {
	g.visit.Experts = make([]experts.Usage, len(g.parts))
	for i, part := range g.parts {
		if part.Job != nil {
			g.visit.Experts[i] = part.Job.TakeUsage()
		}
		if f.isLast() { // the leader needs to know only which shares are left
			g.Pass.Shares[i] = share{Sequence: g.Pass.Shares[i].Sequence}
		}
	}
	if g.Pass.Error != "" {
		f.hidden = f.hidden[:0]
	}
	g.visit.Wait = time.Since(g.arrivedAt) - g.visit.Compute - g.visit.ExpertWait
	g.Pass.Visits = append(g.Pass.Visits, g.visit)
	f.forward(header{Pass: g.Pass}, f.hidden)
}

func (f *follower) free() {
	for sequence := range f.jobs {
		f.end(sequence)
	}
	for _, page := range f.pages {
		f.engine.pool.Release([]device.Page{page})
	}
	for _, state := range f.states {
		f.engine.pool.ReleaseState(state)
	}
}
