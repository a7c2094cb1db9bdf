package engine

import (
	"cmp"
	"slices"
)

// request is the live sequences that take their turns as one, oldest first.
type request struct {
	sequences []*Sequence
	heldPages int // see countHeldPages
}

// enrol makes s the youngest sequence of its request.
func (e *Engine) enrol(s *Sequence) {
	name := s.owner.Request
	s.request = e.requests[name]
	if s.request == nil {
		s.request = &request{}
	}
	if name != "" {
		e.requests[name] = s.request
	}
	s.turn = len(s.request.sequences)
	s.request.sequences = append(s.request.sequences, s)
}

// withdraw moves up the younger sequences of the request.
func (e *Engine) withdraw(s *Sequence) {
	r := s.request
	r.sequences = slices.Delete(r.sequences, s.turn, s.turn+1)
	for _, younger := range r.sequences[s.turn:] {
		younger.turn--
	}
	if len(r.sequences) == 0 {
		delete(e.requests, s.owner.Request)
	}
}

// compareClass puts direct sequences before queued ones, and then the lower priority first.
func compareClass(a, b *Sequence) int {
	return cmp.Or(falseFirst(a.owner.Queued, b.owner.Queued), cmp.Compare(a.owner.Priority, b.owner.Priority))
}

// compareRank orders by class, and then by the turn within the request.
func compareRank(a, b *Sequence) int { return cmp.Or(compareClass(a, b), cmp.Compare(a.turn, b.turn)) }

// compareOrder is the order of service: by rank, and then by age.
func compareOrder(a, b *Sequence) int { return cmp.Or(compareRank(a, b), cmp.Compare(a.id, b.id)) }

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// rankedCalls returns the calls in progress in the order of service. The list is the loop's, and lasts until it asks
// again. Only the loop ends calls, so the list stays valid while the lock is given up.
func (e *Engine) rankedCalls() []*call {
	clear(e.ranked)
	e.ranked = e.ranked[:0]
	for _, s := range e.sequences {
		if s.call != nil {
			e.ranked = append(e.ranked, s.call)
		}
	}
	slices.SortFunc(e.ranked, func(a, b *call) int { return compareOrder(a.sequence, b.sequence) })
	return e.ranked
}
