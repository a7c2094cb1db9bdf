package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/metrics"
)

// leader is the first part's side of a ring. An engine with all layers has a nil one, which tells nobody.
type leader struct {
	*Link
	numbers map[device.Page]uint64
	counter uint64  // of pages and passes
	orders  []order // not yet sent
	flights []*flight
	hidden  []float32 // scratch
}

// flight is a batch that has left for the other parts.
type flight struct {
	batch
	id uint64
}

func newLeader(l *Link) *leader { return &leader{Link: l, numbers: map[device.Page]uint64{}} }

// Added implements kv.Mirror.
func (l *leader) Added(page device.Page, isState bool) {
	l.counter++
	l.numbers[page] = l.counter
	kind := newPage
	if isState {
		kind = newState
	}
	l.orders = append(l.orders, order{Kind: kind, Target: l.counter})
}

// Freed implements kv.Mirror.
func (l *leader) Freed(page device.Page) {
	l.orders = append(l.orders, order{Kind: freePage, Target: l.numbers[page]})
	delete(l.numbers, page)
}

func (l *leader) copied(kind orderKind, dst, src device.Page, positions int) {
	if l != nil {
		l.orders = append(l.orders, order{kind, l.numbers[dst], l.numbers[src], positions})
	}
}

// drop takes a call out of every pass in the ring.
func (l *leader) drop(c *call) {
	if l == nil {
		return
	}
	for _, f := range l.flights {
		if i := f.index(c); i >= 0 {
			f.calls[i] = nil
		}
	}
	l.orders = append(l.orders, order{Kind: dropSequence, Target: c.sequence.id})
}

func (l *leader) ended(s *Sequence) {
	if l != nil {
		l.orders = append(l.orders, order{Kind: endSequence, Target: s.id})
	}
}

func (l *leader) partCount() int {
	if l == nil {
		return 1
	}
	return len(l.parts)
}

// hasRoom reports whether a pass may leave. Each of a follower's two lanes takes one for each part to work on. Of
// express passes, which go in the lane of decode steps, one at a time is on its way.
func (l *leader) hasRoom(kind passKind) bool {
	if l == nil {
		return true
	}
	room := len(l.parts)
	for _, f := range l.flights {
		if kind == expressPass && f.kind == expressPass {
			return false
		}
		if (f.kind == chunkPass) == (kind == chunkPass) {
			room--
		}
	}
	return room > 0
}

func (l *leader) hasFlights() bool { return l != nil && len(l.flights) > 0 }

func (l *leader) newUsages() (usages []metrics.Part) {
	for i := 0; l != nil && i < len(l.parts); i++ {
		usages = append(usages, metrics.Part{
			Replica: l.parts[i].Name, Layers: l.parts[i].Layers.String(), Experts: &metrics.Experts{}, Hop: &metrics.Edge{},
		})
	}
	return usages
}

// launch sends on a batch that has been through this part's layers, and left its rows in l.hidden.
func (l *leader) launch(b *batch) {
	l.counter++
	f := &flight{batch{kind: b.kind, calls: slices.Clone(b.calls), parts: slices.Clone(b.parts), answers: slices.Clone(b.answers)}, l.counter}
	p := &pass{ID: f.id, Kind: b.kind, Shares: make([]share, len(b.parts))}
	for i, part := range b.parts {
		if b.calls[i] == nil {
			continue
		}
		p.Shares[i] = share{
			Sequence: b.calls[i].sequence.id, Tokens: part.Tokens, Position: part.Position, Logits: part.Logits,
			State: l.numbers[part.State], Saved: l.numbers[part.Saved], SaveAfter: part.SaveAfter,
		}
		for _, page := range part.Pages {
			p.Shares[i].Pages = append(p.Shares[i].Pages, l.numbers[page])
		}
	}
	l.flights = append(l.flights, f)
	l.forward(header{Orders: l.takeOrders(), Pass: p}, l.hidden)
}

func (l *leader) takeOrders() (orders []order) {
	orders, l.orders = l.orders, nil
	return orders
}

// flush sends the orders that no pass has taken along.
func (l *leader) flush() {
	if l == nil {
		return
	}
	if idle := l.engine.prefixes.Idle(); idle != l.idlePages {
		l.idlePages, l.orders = idle, append(l.orders, order{Kind: noteIdle, Target: uint64(idle)})
	}
	if len(l.orders) > 0 {
		l.forward(header{Orders: l.takeOrders()}, nil)
	}
}

// landAll settles the passes that have come back.
func (l *leader) landAll() {
	if l != nil {
		l.receive(l.land)
	}
}

func (l *leader) land(m *message) (err error) {
	if m.IsProgress {
		l.engine.layers.Add(1)
		return nil
	}
	f, err := l.flightOf(m)
	if err != nil {
		return err
	}
	for i, c := range f.calls {
		if c != nil {
			c.chargeRound(m, i)
		}
	}
	e, start := l.engine, time.Now()
	if m.Pass.Error != "" {
		err = errors.New(m.Pass.Error)
	} else {
		e.gatherTwins(&f.batch)
		e.unlocked(func() {
			l.hidden = m.floats(l.hidden)
			err = e.model.Logits(f.parts, l.hidden, f.deliver)
		})
	}
	e.layers.Add(1)
	f.charge(start, 0)
	l.flights = slices.DeleteFunc(l.flights, func(other *flight) bool { return other == f })
	f.settle(err)
	return nil
}

// flightOf returns the flight that a message ends, without the logits of shares that were dropped on the way.
func (l *leader) flightOf(m *message) (*flight, error) {
	errStrange := errors.New("a pass came back that is not the one that left")
	p := m.Pass
	i := slices.IndexFunc(l.flights, func(f *flight) bool { return p != nil && f.id == p.ID })
	if i < 0 || len(p.Shares) != len(l.flights[i].parts) || len(p.Hops) != len(l.parts) || len(p.Visits) != len(l.parts)-1 ||
		slices.ContainsFunc(p.Visits, func(v visit) bool { return len(v.Experts) != len(p.Shares) }) {
		return nil, errStrange
	}
	f, rows := l.flights[i], 0
	for i, s := range p.Shares {
		if s.Sequence == 0 {
			if f.parts[i].Logits = 0; f.calls[i] != nil {
				return nil, errStrange
			}
		}
		rows += f.parts[i].Logits
	}
	if p.Error == "" && len(m.hidden) != 4*rows*l.engine.model.Hidden {
		return nil, errStrange
	}
	return f, nil
}
