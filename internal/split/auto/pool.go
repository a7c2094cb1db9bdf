package auto

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

const (
	// Workers that join within settleTime of each other are divided together, but none waits longer than longestSettle.
	settleTime, longestSettle = 5 * time.Second, time.Minute
	// A worker that has missed lateBeats may be about to count as lost, so its ring is left alone.
	lateBeats = 3
	// A worker that has left is remembered for so long, so that it can get its layers back.
	memoryTime = time.Hour
)

// pool is the workers that could share a ring: those with one model and one release. It does no I/O, and counts time in beats.
type pool struct {
	log     *slog.Logger
	beats   int
	workers map[protocol.PartID]*worker
	rings   map[string]*ring // by group
	cuts    []int            // nil until a capacity is known
	epoch   int              // the highest so far
	// stranger says why a worker with a model of the same name is in another pool, if there is one.
	stranger string

	// stirredBeat is when a worker last joined or changed, and unsettledBeat when the changes began that are yet to be dealt with.
	stirredBeat, unsettledBeat int
	isUnsettled                bool
	rest                       trial // of the workers that are in no ring
}

type worker struct {
	protocol.AutoStatus      // with its last Capacity
	isHeard             bool // and not only named in a division
	heardBeat           int
	changes             int            // of its capacity
	had                 protocol.Range // the last layers that it was seen with
	ring                *ring          // that has a seat for it, as of this beat
	verdict             string         // why it has none
}

type ring struct {
	protocol.Division
	// lostBeats has, by their layers, when seats were lost that have not been loaded since.
	lostBeats map[protocol.Range]int
	trial
	merger trial // with a smaller ring
}

// trial remembers a search that changed nothing, so that it is not repeated.
type trial struct {
	key      string
	shortage string // set if it failed for lack of memory or disk space
}

func newPool(log *slog.Logger) *pool {
	return &pool{log: log, workers: map[protocol.PartID]*worker{}, rings: map[string]*ring{}}
}

func (p *pool) isLive(w *worker) bool {
	return !w.Gone && !wire.MemberSilence.Reached(w.heardBeat, p.beats)
}

// isPresent reports whether a worker could hold layers, now or once its capacity is known.
func (p *pool) isPresent(w *worker) bool { return p.isLive(w) && !w.Draining && w.Fault == "" }

func (p *pool) isUsable(w *worker) bool {
	return p.isPresent(w) && w.Capacity != nil && p.beats-w.heardBeat < lateBeats
}

func (p *pool) hear(status protocol.AutoStatus) error {
	w := cmp.Or(p.workers[status.ID], &worker{})
	if c := status.Capacity; c != nil && p.cuts != nil && !slices.Equal(c.Cuts, p.cuts) {
		return fmt.Errorf("%s has other layers than the workers with the same model", nameOf(status.Replica))
	} else if c != nil && !reflect.DeepEqual(c, w.Capacity) {
		p.cuts = c.Cuts
		w.changes++
		p.stir()
	}
	wasPresent := w.isHeard && p.isPresent(w)
	status.Capacity = cmp.Or(status.Capacity, w.Capacity)
	w.AutoStatus, w.isHeard, w.heardBeat, p.workers[status.ID] = status, true, p.beats, w
	if !wasPresent && p.isPresent(w) {
		w.verdict = ""
		p.stir()
	}
	d := status.Order.Division
	w.had, p.epoch = cmp.Or(w.Loaded, d.LayersOf(w.ID), w.had), max(p.epoch, d.Epoch)
	if r := p.rings[d.Group]; len(d.Seats) > 0 && (r == nil || d.IsNewerThan(r.Division)) {
		p.adopt(d)
	}
	return nil
}

// adopt makes d the division of its group. Workers that it names, and that have not been heard, get the usual time to speak.
func (p *pool) adopt(d protocol.Division) {
	r := cmp.Or(p.rings[d.Group], &ring{lostBeats: map[protocol.Range]int{}})
	r.Division, r.trial, p.rings[d.Group] = d, trial{}, r
	maps.DeleteFunc(r.lostBeats, func(layers protocol.Range, _ int) bool {
		return !slices.ContainsFunc(d.Seats, func(s protocol.Seat) bool { return s.Range == layers })
	})
	for _, seat := range d.Seats {
		if p.workers[seat.Worker] == nil {
			named := protocol.AutoStatus{ID: seat.Worker, Member: protocol.Member{Replica: seat.Replica}}
			p.workers[seat.Worker] = &worker{AutoStatus: named, heardBeat: p.beats, had: seat.Range}
		}
	}
}

func (p *pool) stir() {
	if !p.isUnsettled {
		p.isUnsettled, p.unsettledBeat = true, p.beats
	}
	p.stirredBeat = p.beats
}

// isSettled reports whether no more workers seem to be on their way. Who waits less than settleTime for a lost worker does not
// wait longer for a new one.
func (p *pool) isSettled() bool {
	wait := time.Duration(0)
	for _, w := range p.workers {
		if p.isPresent(w) {
			wait = max(wait, min(w.RejoinTimeout, settleTime))
		}
	}
	return p.beats-p.stirredBeat >= max(wire.BeatsIn(wait), lateBeats) || p.beats-p.unsettledBeat >= wire.BeatsIn(longestSettle)
}

// beat lets time pass. Every orchestrator calls it, so that any can take over.
func (p *pool) beat() {
	p.beats++
	p.seat()
	p.forget(memoryTime)
	for _, w := range p.workers {
		if p.isPresent(w) && w.Capacity == nil {
			p.stir()
		}
	}
	for _, r := range p.rings {
		for _, seat := range r.Seats {
			w := p.workers[seat.Worker]
			_, isLost := r.lostBeats[seat.Range]
			switch {
			case p.isPresent(w) && w.Loaded == seat.Range:
				delete(r.lostBeats, seat.Range)
			case p.isLive(w) && w.Draining: // its time begins when it has stopped
				r.lostBeats[seat.Range] = p.beats
			case !p.isPresent(w) && !isLost: // so a worker that dies at each load does not hold up its ring for ever
				r.lostBeats[seat.Range] = p.beats
			}
		}
	}
}

// forget drops the workers that left longer ago than age, unless a ring still has a seat for them.
func (p *pool) forget(age time.Duration) {
	maps.DeleteFunc(p.workers, func(_ protocol.PartID, w *worker) bool {
		return w.ring == nil && !p.isLive(w) && p.beats-w.heardBeat >= wire.BeatsIn(age)
	})
}

// someReplica names one of the live workers, always the same. It is empty if there is none.
func (p *pool) someReplica() (name string) {
	for _, w := range p.workers {
		if w.isHeard && p.isLive(w) {
			name = max(name, nameOf(w.Replica))
		}
	}
	return name
}

func (p *pool) countLive() (count int) {
	for _, w := range p.workers {
		if w.isHeard && p.isLive(w) {
			count++
		}
	}
	return count
}

// seat finds each worker's ring. It drops the rings that nobody is left of, and those of which a worker has a newer order.
func (p *pool) seat() {
	for _, w := range p.workers {
		w.ring = nil
	}
	for _, r := range slices.Backward(p.sortedRings()) {
		hasMoved := func(s protocol.Seat) bool {
			w := p.workers[s.Worker]
			return w.ring != nil || w.Order.Division.IsNewerThan(r.Division)
		}
		isLive := func(s protocol.Seat) bool { return p.isLive(p.workers[s.Worker]) }
		if slices.ContainsFunc(r.Seats, hasMoved) || !slices.ContainsFunc(r.Seats, isLive) {
			delete(p.rings, r.Group)
			continue
		}
		for _, seat := range r.Seats {
			p.workers[seat.Worker].ring = r
		}
	}
}

// sortedRings lists the rings, the oldest division first.
func (p *pool) sortedRings() []*ring {
	return slices.SortedFunc(maps.Values(p.rings), func(a, b *ring) int {
		return cmp.Or(a.Epoch-b.Epoch, cmp.Compare(a.ID, b.ID))
	})
}

// members returns those of a ring's workers that are still there.
func (p *pool) members(r *ring) (members []*worker) {
	for _, seat := range r.Seats {
		if w := p.workers[seat.Worker]; p.isPresent(w) {
			members = append(members, w)
		}
	}
	return members
}

// isWhole reports whether each of a ring's seats has a worker of a known capacity.
func (p *pool) isWhole(r *ring) bool {
	return !slices.ContainsFunc(r.Seats, func(s protocol.Seat) bool {
		w := p.workers[s.Worker]
		return !p.isPresent(w) || w.Capacity == nil
	})
}

func (p *pool) rejoinTimeout(r *ring) (timeout time.Duration) {
	for _, seat := range r.Seats {
		timeout = max(timeout, p.workers[seat.Worker].RejoinTimeout)
	}
	return timeout
}

// isWaiting reports whether a ring has a worker of which it is not known yet whether it stays.
func (p *pool) isWaiting(r *ring) bool {
	return slices.ContainsFunc(r.Seats, func(s protocol.Seat) bool {
		if w := p.workers[s.Worker]; p.isPresent(w) {
			return !p.isUsable(w)
		}
		return p.beats-r.lostBeats[s.Range] < max(1, wire.BeatsIn(p.rejoinTimeout(r)))
	})
}

// orders returns those that differ from what their workers have accepted.
func (p *pool) orders() map[protocol.PartID]protocol.Order {
	orders, ofRings, isPreparing := map[protocol.PartID]protocol.Order{}, map[*ring]protocol.Order{}, false
	for _, r := range p.rings {
		keepsOld := slices.ContainsFunc(r.Seats, func(s protocol.Seat) bool { return p.workers[s.Worker].Prepared != s.Range })
		ofRings[r] = protocol.Order{Division: r.Division, KeepsOld: keepsOld, Reason: p.whyNotWhole(r)}
		isPreparing = isPreparing || keepsOld && p.isWhole(r)
	}
	isJoining := false // which may end a shortage
	for _, w := range p.workers {
		isJoining = isJoining || len(p.rings) == 0 && w.verdict == "" && p.isUsable(w)
	}
	for id, w := range p.workers {
		if !w.isHeard || !p.isLive(w) {
			continue
		}
		order := w.Order
		switch {
		case w.ring != nil && w.Draining:
			continue // it keeps its layers until it stops
		case w.ring != nil:
			order = ofRings[w.ring]
		case w.Fault != "" && w.Loaded.IsEmpty() && len(order.Division.Seats) > 0: // or it would try the layers of a seat that is gone
			order = protocol.Order{Division: p.newDivision("", nil)}
		case !p.isPresent(w) || isPreparing && !w.Loaded.IsEmpty(): // its old ring may still serve
			continue
		case w.verdict == "": // it keeps what it holds, which it may well get again
			order.Reason = cmp.Or(order.Reason, protocol.Dividing("waiting for more workers"))
		case len(order.Division.Seats) > 0:
			order = protocol.Order{Division: p.newDivision("", nil), Reason: w.verdict}
		case isJoining:
			order.Reason = protocol.Dividing("waiting for more workers")
		default:
			order.Reason = w.verdict
		}
		if order.Division.ID != w.Order.Division.ID || order.KeepsOld != w.Order.KeepsOld || order.Reason != w.Order.Reason {
			orders[id] = order
		}
	}
	return orders
}

func (p *pool) whyNotWhole(r *ring) string {
	var unprepared, unloaded string
	for _, seat := range r.Seats {
		switch w := p.workers[seat.Worker]; {
		case !p.isPresent(w) && r.shortage != "":
			return p.withStranger(r.shortage)
		case !p.isPresent(w):
			return protocol.Dividing("waiting up to %v for %s, which had layers %s", p.rejoinTimeout(r), nameOf(seat.Replica), seat.Range)
		case w.isHeard && w.Loaded != seat.Range:
			loading := protocol.Dividing("%s is loading layers %s", nameOf(seat.Replica), seat.Range)
			if w.Prepared != seat.Range {
				unprepared = loading
			}
			unloaded = loading
		}
	}
	return cmp.Or(unprepared, unloaded)
}

func (p *pool) newDivision(group string, seats []protocol.Seat) protocol.Division {
	p.epoch++
	return protocol.Division{Epoch: p.epoch, ID: wire.NewID(), Group: group, Seats: seats}
}

func nameOf(replica string) string { return wire.Clip(replica, protocol.MaxReplicaBytes) }
