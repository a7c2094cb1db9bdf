package orchestrator

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/sluice/sluice/internal/wire/protocol"
)

// The penalties that cost adds to a replica's load, which is about 0 to 1. Each outweighs all below it.
const (
	costUnreliable    = 16 // it failed this job, or its announcement is overdue
	costOtherNumerics = 8
	costAllSlotsBusy  = 4
	costOtherHost     = 2 // hand-offs are large
	costOtherProcess  = 1
	// A replica that has seen the prompt's prefix is preferred while it has up to this many more jobs than another.
	prefixBonusJobs = 2.5

	overdueBeats = 3 // of silence make a worker's announcement overdue
)

// A search compares the replicas of a pool, or the rings, until their worth adds up to worthOfSample: 16 that could start the job at
// once, or 256 that could queue it. The best of so many has nearly the least load of all, and takes no longer to find in a larger fleet.
const worthOfQueue, worthOfSlot, worthOfSample = 1, 16, 256

// worthOf takes the cost of a replica, or of a route, that has room.
func worthOf(cost float64) int {
	if cost < costAllSlotsBusy {
		return worthOfSlot
	}
	return worthOfQueue
}

// search finds the cheapest replica for one stage of a route.
type search struct {
	*router
	needs    *needs
	model    target
	stage    string
	ring     protocol.PartID // on which the stage must run; empty for none
	previous *replica        // of the stage before; nil for the first
	holders  []*worker       // that have the prompt's prefix

	best       *replica
	leastCost  float64
	outcome    routeOutcome
	hasContext bool
}

// run looks at the replicas that the stage may use. leader is the worker that leads the ring.
func (s *search) run(leader *worker) {
	s.outcome = noWorker
	switch {
	case s.previous != nil && s.previous.worker.KeepsJobs && s.previous.worker.replica(s.stage) != nil:
		s.weighWorker(s.previous.worker)
	case s.needs.pinnedStage == s.stage && s.byInbox[s.needs.pinnedWorker] != nil:
		s.weighWorker(s.byInbox[s.needs.pinnedWorker])
	case s.ring != "":
		s.weighWorker(leader)
	default:
		s.samplePools()
	}
}

func (s *search) samplePools() {
	isPartial := false
	for _, p := range s.pools {
		if p.key.stage == s.stage && !p.key.isOnRing && s.hasModel(p.replicas[0]) {
			isPartial = sample(p.replicas, s.weigh) || isPartial
		}
	}
	if !isPartial {
		return
	}
	// A sample would miss the few that cost less for what they hold, or for where they are.
	for _, w := range s.holders {
		s.weighWorker(w)
	}
	if s.previous != nil && s.previous.Fingerprint != "" && s.best.Fingerprint != "" {
		s.weighWorker(s.previous.worker)
		sample(s.byHost[s.previous.worker.Host], s.weighWorker)
	}
}

// sample weighs a list's entries until it has enough, and reports whether it has left any out. It begins a long list at a random
// place, so that orchestrators, which know little of each other's latest choices, do not all pick the same.
func sample[V any](list []V, weigh func(V) (worth int)) (isPartial bool) {
	start, worth := 0, 0
	if len(list) > worthOfSample/worthOfSlot {
		start = rand.IntN(len(list))
	}
	for i := range list {
		if worth >= worthOfSample {
			return true
		}
		worth += weigh(list[(start+i)%len(list)])
	}
	return false
}

// hasModel has the same answer for all replicas of a pool.
func (s *search) hasModel(r *replica) bool {
	return r.fingerprintFor(s.needs.choice.Ability).fits(s.model.weights) && s.mayServe(r, s.model.name)
}

func (s *search) weighWorker(w *worker) (worth int) {
	r := w.replica(s.stage)
	if r == nil || w.lost != "" || r.Part != s.ring || !s.hasModel(r) {
		return 0
	}
	return s.weigh(r)
}

// weigh compares a replica that has the model with the best so far.
func (s *search) weigh(r *replica) (worth int) {
	if !s.needs.allows(r) || r.state() != "" || s.lacksSight(r, s.needs) {
		return 0
	}
	room := s.roomOn(r, s.needs)
	s.outcome, s.hasContext = min(s.outcome, room), s.hasContext || r.Context > 0
	if room != routed {
		return 0
	}
	cost := s.cost(r)
	if s.best == nil || cost < s.leastCost {
		s.best, s.leastCost = r, cost
	}
	return worthOf(cost)
}

func (s *search) cost(r *replica) float64 {
	n, previous, w, jobs := s.needs, s.previous, r.worker, float64(r.bound+r.foreign)
	cost := 0.0
	if w == n.avoid || s.beats-w.heardBeat >= overdueBeats {
		cost += costUnreliable
	}
	if n.numerics != "" && r.Numerics != "" && r.Numerics != n.numerics {
		cost += costOtherNumerics
	}
	if jobs >= float64(cmp.Or(r.Concurrency, r.Capacity)) {
		cost += costAllSlotsBusy
	}
	if (previous == nil || r.Fingerprint != "") && slices.Contains(s.holders, w) {
		jobs -= prefixBonusJobs
	}
	handsOffKV := previous != nil && previous.Fingerprint != "" && r.Fingerprint != "" && previous.worker != w
	if handsOffKV && previous.worker.Host == w.Host {
		cost += costOtherProcess
	} else if handsOffKV {
		cost += costOtherHost
	}
	return cost + jobs/float64(max(1, r.Capacity))
}

// roomOn says whether a replica can take the job now.
func (rt *router) roomOn(r *replica, n *needs) routeOutcome {
	switch {
	case r.full || !rt.hasSlot(r, n, r.bound) && (!n.mayPreempt || !r.Ranked || !rt.hasSlot(r, n, r.jobsAhead(n.request))):
		return noRoom
	case !rt.hasMemory(r.worker, n):
		return noMemory
	}
	return routed
}

// hasSlot reports whether a replica has a free slot while this orchestrator has that many jobs on it. Each orchestrator may
// always fill its even share of the slots, or a busy peer that refills each slot at once would starve it.
func (rt *router) hasSlot(r *replica, n *needs, jobs int) bool {
	capacity := n.capacityOf(r)
	return jobs+r.foreign < capacity || jobs < max(1, capacity/(len(rt.peers)+1))
}

// jobsAhead counts the jobs on a replica that would run before a request's next job, in the wait queue's order.
func (r *replica) jobsAhead(next *request) (ahead int) {
	turn := r.requests[next]
	for other, jobs := range r.requests {
		switch rank := compareRank(other, next); {
		case rank < 0:
			ahead += jobs
		case rank == 0:
			ahead += min(jobs, turn+1)
		}
	}
	return ahead
}
