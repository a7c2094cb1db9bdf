package auto

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

const (
	// A ring that gains no worker is divided again only if that makes it this much faster. Measured speeds vary less.
	worthwhile = 1.25
	// A further ring must not take more than this many times as long for a token as the others, since it would get its share of jobs.
	mostSlowdown = 2
	// searchesPerBeat keeps the heartbeats of a large fleet from waiting.
	searchesPerBeat = 4
)

// decide makes the divisions that are due. Only the deciding orchestrator calls it, after beat.
func (p *pool) decide() {
	for _, r := range p.sortedRings() {
		p.fillSeats(r)
	}
	if !p.isSettled() {
		return
	}
	for range searchesPerBeat {
		if !slices.ContainsFunc(p.sortedRings(), p.reconsider) && !p.formRing() {
			p.isUnsettled = false
			p.explain()
			return
		}
	}
}

// free lists the usable workers without a seat, those with most memory first, and those of one host together.
func (p *pool) free() []*worker {
	free := slices.DeleteFunc(slices.Collect(maps.Values(p.workers)), func(w *worker) bool { return w.ring != nil || !p.isUsable(w) })
	slices.SortFunc(free, func(a, b *worker) int {
		return cmp.Or(cmp.Compare(b.Capacity.MemoryBytes, a.Capacity.MemoryBytes), cmp.Compare(a.Host, b.Host),
			cmp.Compare(a.Replica, b.Replica), cmp.Compare(a.ID, b.ID))
	})
	return free
}

func (p *pool) mostParts() int { return min(protocol.MaxParts, len(p.cuts)-1) }

func (p *pool) blocksOf(layers protocol.Range) protocol.Range {
	first, _ := slices.BinarySearch(p.cuts[:len(p.cuts)-1], layers.First)
	end, _ := slices.BinarySearch(p.cuts[:len(p.cuts)-1], layers.End)
	return protocol.Range{First: first, End: end}
}

// likeness says how surely a worker is a restart of one that has left. Zero is not at all.
func likeness(w, left *worker) int {
	switch {
	case w.Replica == left.Replica:
		return 3
	case w.Host != left.Host || left.Capacity == nil || w.Capacity.Threads != left.Capacity.Threads:
		return 0
	case w.Capacity.MemoryBytes == left.Capacity.MemoryBytes:
		return 2
	}
	return 1
}

// hadBefore returns the layers that a worker held last, in this run or in an earlier one. Their weights are on its disk.
func (p *pool) hadBefore(w *worker) protocol.Range {
	if !w.had.IsEmpty() {
		return w.had
	}
	var best *worker
	for _, left := range p.workers {
		if !p.isPresent(left) && !left.had.IsEmpty() && likeness(w, left) > 0 &&
			(best == nil || cmp.Or(likeness(w, left)-likeness(w, best), left.heardBeat-best.heardBeat, cmp.Compare(left.ID, best.ID)) > 0) {
			best = left
		}
	}
	return cmp.Or(best, w).had
}

func (p *pool) problemOf(workers ...*worker) *problem {
	candidates := make([]candidate, len(workers))
	for i, w := range workers {
		candidates[i] = candidate{w.Capacity, p.blocksOf(p.hadBefore(w))}
	}
	return newProblem(candidates)
}

func (p *pool) costOf(w *worker, layers protocol.Range) cost {
	alone := candidate{Capacity: w.Capacity}
	return newProblem([]candidate{alone}).costOf(alone, p.blocksOf(layers))
}

// rate is for a whole ring.
func (p *pool) rate(r *ring) (total cost, seconds float64) {
	for _, seat := range r.Seats {
		own := p.costOf(p.workers[seat.Worker], seat.Range)
		total, seconds = total.plus(own), seconds+own.slowest
	}
	return total, seconds
}

// fillSeats gives the layers of a ring's lost workers to free ones at once, which disturbs no other part.
func (p *pool) fillSeats(r *ring) {
	for i, seat := range r.Seats {
		left := p.workers[seat.Worker]
		if p.isPresent(left) {
			continue
		}
		var before cost
		if left.Capacity != nil {
			before = p.costOf(left, seat.Range)
		}
		able := slices.DeleteFunc(p.free(), func(w *worker) bool {
			c := p.costOf(w, seat.Range)
			return c.excess > 0 || c.compareMemory(before) > 0 && likeness(w, left) < 2
		})
		// A restart of another of the ring's workers must wait for its own seat.
		able = slices.DeleteFunc(able, func(w *worker) bool {
			return slices.ContainsFunc(r.Seats, func(s protocol.Seat) bool {
				other := p.workers[s.Worker]
				return !p.isUsable(other) && likeness(w, other) > likeness(w, left)
			})
		})
		if len(able) > 0 {
			w := slices.MaxFunc(able, func(a, b *worker) int { return likeness(a, left) - likeness(b, left) })
			seats := slices.Clone(r.Seats)
			seats[i].Worker, seats[i].Replica = w.ID, w.Replica
			p.order(r.Group, seats, nameOf(w.Replica)+" takes the place of "+nameOf(left.Replica))
		}
	}
}

// reconsider divides a ring's layers again, if it has lost a worker for good or gains by it. It reports whether it has searched.
func (p *pool) reconsider(r *ring) (hasSearched bool) {
	members := p.members(r)
	if p.isWaiting(r) || len(members) == 0 {
		return false
	}
	if other := p.smallerRing(r, len(members)); other != nil && r.merger.isNew(slices.Concat(members, other)) {
		p.merge(r, slices.Concat(members, other))
		return true
	}
	workers := slices.Concat(members, p.free())
	workers = workers[:min(len(workers), protocol.MaxParts)]
	if !r.isNew(workers, len(members)) {
		return false
	}
	ranges, after := p.problemOf(workers...).divide()
	if after.excess > 0 {
		r.shortage = p.describeShortage(workers, after)
		return true
	}
	why := "a worker has left"
	if p.isWhole(r) {
		before, _ := p.rate(r)
		grows := len(workers)-after.unused > len(members) && !before.beats(after, tolerance)
		switch {
		case grows:
			why = "a worker has joined"
		case after.beats(before, worthwhile):
			why = "they fit the workers better"
		default:
			return true
		}
	}
	p.order(r.Group, p.seatsOf(workers, ranges), why)
	return true
}

// merge makes one ring of the members of two, if it has a use for all, or if neither works. One that it left out would form a ring again.
func (p *pool) merge(r *ring, workers []*worker) {
	areBroken := !slices.ContainsFunc(workers, func(w *worker) bool { return p.isWhole(w.ring) })
	if ranges, c := p.problemOf(workers...).divide(); c.excess == 0 && (c.unused == 0 || areBroken) {
		p.order(r.Group, p.seatsOf(workers, ranges), "two rings fit in one")
	}
}

// smallerRing returns the members of another ring that would fit into r, as after a partition has healed.
func (p *pool) smallerRing(r *ring, size int) []*worker {
	room := min(size, p.mostParts()-size)
	if room <= 0 {
		return nil
	}
	for _, other := range p.sortedRings() {
		if members := p.members(other); other != r && len(members) > 0 && len(members) <= room && !p.isWaiting(other) {
			return members
		}
	}
	return nil
}

// formRing tries to make a ring of the free workers, and reports whether it has searched.
func (p *pool) formRing() (hasSearched bool) {
	free := p.free()
	if len(free) == 0 || len(free) < p.mostParts() && slices.ContainsFunc(p.sortedRings(), p.isWaiting) {
		return false
	}
	free = free[:min(len(free), protocol.MaxParts)]
	seated := 0
	for _, r := range p.rings {
		seated += len(p.members(r))
	}
	if !p.rest.isNew(free, p.epoch, seated) {
		return false
	}
	problem := p.problemOf(free...)
	ranges, own := problem.divide()
	if own.excess > 0 {
		p.rest.shortage = p.describeShortage(free, own)
		return true
	}
	_, seconds := problem.rate(ranges)
	isFarBetter := func(r *ring) bool {
		if !p.isWhole(r) {
			return false
		}
		theirs, theirSeconds := p.rate(r)
		return theirs.compareMemory(own) < 0 || theirSeconds*mostSlowdown < seconds
	}
	if len(free)-own.unused == p.mostParts() || !slices.ContainsFunc(p.sortedRings(), isFarBetter) {
		p.order(wire.NewID(), p.seatsOf(free, ranges), "a new ring")
	}
	return true
}

// isNew reports whether the workers or the circumstances differ from those of the last search, which it then forgets.
func (t *trial) isNew(workers []*worker, circumstances ...int) bool {
	key := fmt.Sprint(circumstances)
	for _, w := range workers {
		key += fmt.Sprint(" ", w.ID, " ", w.changes)
	}
	if key == t.key {
		return false
	}
	*t = trial{key: key}
	return true
}

// explain says why the free workers are in no ring.
func (p *pool) explain() {
	verdict := p.withStranger(p.rest.shortage)
	for _, r := range p.sortedRings() {
		if p.isWhole(r) {
			verdict = protocol.PartSpare
			break
		}
		verdict = p.whyNotWhole(r)
	}
	for _, w := range p.free() {
		w.verdict = verdict
	}
}

func (p *pool) describeShortage(workers []*worker, c cost) string {
	var names, lackDisk []string
	for _, w := range workers {
		names = append(names, nameOf(w.Replica))
		if w.Capacity.LacksDisk {
			lackDisk = append(lackDisk, nameOf(w.Replica))
		}
	}
	slices.Sort(names)
	slices.Sort(lackDisk)
	lack, remedy := "memory", "raise --memory"
	if len(lackDisk) > 0 {
		lack, remedy = "disk space", "free some in the --cache-dir of "+strings.Join(lackDisk, ", ")
	}
	layers := p.cuts[len(p.cuts)-1]
	return fmt.Sprintf("too little %s: %s can hold %d of the %d layers; start another worker with --layers auto, or %s",
		lack, strings.Join(names, ", "), layers-c.excess, layers, remedy)
}

// withStranger adds to a shortage, which may be empty, a worker that was probably meant to help.
func (p *pool) withStranger(shortage string) string {
	if shortage == "" || p.stranger == "" {
		return shortage
	}
	return shortage + "; " + p.stranger
}

func (p *pool) seatsOf(workers []*worker, ranges []protocol.Range) (seats []protocol.Seat) {
	for i, s := range ranges {
		if w := workers[i]; !s.IsEmpty() {
			seats = append(seats, protocol.Seat{Range: protocol.Range{First: p.cuts[s.First], End: p.cuts[s.End]}, Worker: w.ID, Replica: w.Replica})
		}
	}
	slices.SortFunc(seats, func(a, b protocol.Seat) int { return a.First - b.First })
	return seats
}

func (p *pool) order(group string, seats []protocol.Seat, why string) {
	var parts []string
	for _, seat := range seats {
		parts = append(parts, nameOf(seat.Replica)+" "+seat.String())
		p.workers[seat.Worker].verdict = ""
	}
	p.log.Info("divided the layers", "parts", strings.Join(parts, ", "), "reason", why)
	p.adopt(p.newDivision(group, seats))
	p.seat()
}
