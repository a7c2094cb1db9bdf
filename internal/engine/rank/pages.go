package rank

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/paging"
)

// When the pool is short, idle pages of the prefix cache go first. Then sequences give up pages from their ends, and
// compute those positions again later. That changes no bit.

// starvationLimit is the count at which a sequence is starved. It counts the pages of its work that were lost, and the
// younger sequences that ended while it waited for pages. Only the oldest sequence counts, and each becomes the oldest.
const starvationLimit = 8

// IdleGrace is how long a sequence without a call is taken to be on its way from one stage to the next.
const IdleGrace = 250 * time.Millisecond

// Reserve gives a sequence pages for its tokens, and reports whether its call can go on. A prompt starts only with
// all its pages, unless it is starved. One that has lost its last pages goes on with those that are left.
func (q *Queue) Reserve(s *Entry) (bool, error) {
	pool, pages := &q.pager.Pool, kv.PagesFor(len(s.Tokens))
	missing := s.MissingPages(pages)
	if missing <= 0 {
		return true, nil
	}
	if pages+pool.StatePages+q.privatePages(s) > pool.Limit || s.IsPrivate && !q.MayPin(s, pages) {
		return false, paging.ErrNoRoom
	}
	if missing > q.pager.Available() && s.Room() > 0 && s.MissingStatePages() == 0 {
		return true, nil
	}
	if !q.reclaim(s, missing, q.keptByRank) {
		if !s.IsStarved() {
			return false, nil
		}
		if !s.IsLease { // two leases that each held some of their pages would wait for ever
			pages = len(s.Pages) + max(1, q.pager.Available()-s.MissingStatePages())
		}
		if !q.reclaim(s, s.MissingPages(pages), keptByAge) {
			return false, nil
		}
	}
	if s.IsLease {
		s.starvation = 0 // it may live for days
	}
	err := s.Grow(pages)
	return err == nil, err
}

// Allocate gives a sequence pages up to position end, for KV that comes from elsewhere. It never waits for memory:
// without room the sequence gets no pages, which is an error only for a private one.
func (q *Queue) Allocate(s *Entry, end int) error {
	s.ReusePages(end)
	pages := kv.PagesFor(end)
	missing := s.MissingPages(pages)
	switch {
	case missing <= q.pager.Available(), !s.IsPrivate && q.reclaim(s, missing, q.keptByRank):
		return s.Grow(pages)
	case s.IsPrivate:
		return paging.ErrNoRoom
	}
	s.Reset()
	return nil
}

// MayPin reports whether s may hold so many private pages. A quarter of the pool is kept for plain jobs.
func (q *Queue) MayPin(s *Entry, pages int) bool {
	return pages+q.privatePages(s) <= q.pager.Pool.Limit-q.pager.Pool.Limit/4
}

// privatePages counts the pages that no call of s can get, however long it waits.
func (q *Queue) privatePages(s *Entry) (pages int) {
	for _, other := range q.Entries {
		if other.IsPrivate && other != s {
			pages += len(other.Pages)
		}
	}
	return pages
}

// IsStarved reports whether the sequence goes before all younger ones for pages, whatever their rank.
func (s *Entry) IsStarved() bool { return s.starvation >= starvationLimit }

// isStalled reports whether the sequence cannot go on without more pages.
func (s *Entry) isStalled() bool {
	return !s.IsComputed() && s.Computed >= len(s.Pages)*kv.PagePositions
}

// IsMuchSmaller reports whether s, with so many pages, goes before an equal with others. Without a margin, equals
// would take pages back and forth. Among queued sequences, nobody gains from it.
func (s *Entry) IsMuchSmaller(pages, others int) bool { return !s.Queued && 2*pages < others }

func (q *Queue) yields(victim, taker *Entry, missing int) bool {
	if q.IsStuck && yieldsWhenStuck(victim, taker) {
		return true
	}
	if order := compareRank(taker, victim); order != 0 {
		return order < 0
	}
	held, wanted := victim.request.heldPages, taker.request.heldPages+missing
	if taker.IsMuchSmaller(wanted, held) {
		return true
	}
	// Otherwise the older goes on decoding, and a prompt waits.
	return taker.Call.IsDecoding() && taker.ID < victim.ID && (victim.isStalled() || !victim.IsMuchSmaller(held, wanted))
}

// yieldsWhenStuck lets the first in the order of service go on, when otherwise nobody could.
func yieldsWhenStuck(victim, taker *Entry) bool {
	goesFirst := Compare(taker, victim) < 0
	switch {
	case victim.Call != nil:
		return goesFirst
	case time.Since(victim.IdleSince) < IdleGrace:
		return false
	}
	// A call in mid-job may hold the very place in a stage that an idle sequence waits for.
	return !taker.Call.IsFirst() || goesFirst && !victim.IsStarved()
}

// keepRule returns how many of its pages victim keeps from taker, which lacks so many.
type keepRule func(victim, taker *Entry, missing int) int

func (q *Queue) keptByRank(victim, taker *Entry, missing int) int {
	switch {
	case !q.yields(victim, taker, missing):
		return len(victim.Pages)
	case victim.IsStarved() && victim.ID < taker.ID && !q.IsStuck: // it only lends the pages that it has not reached
		return min(len(victim.Pages), kv.PagesFor(victim.Reached()+1))
	}
	return 0
}

// keptByAge is the rule for a taker that is starved.
func keptByAge(victim, taker *Entry, _ int) int {
	if victim.ID < taker.ID {
		return len(victim.Pages)
	}
	return 0
}

type victim struct {
	*Entry
	kept int
}

// reclaim preempts until so many pages are available for taker. If that cannot succeed, it takes nothing.
func (q *Queue) reclaim(taker *Entry, missing int, keeps keepRule) bool {
	if q.pager.Available() >= missing {
		return true
	}
	victims, keptPages := q.findVictims(taker, missing, keeps)
	if q.pager.Pool.Limit-keptPages < missing {
		return false
	}
	// The worst rank yields. Among equals, that is one that waits anyway, or else the request that holds most.
	slices.SortFunc(victims, func(a, b victim) int {
		return cmp.Or(compareRank(b.Entry, a.Entry), falseFirst(b.isStalled(), a.isStalled()),
			cmp.Compare(b.request.heldPages, a.request.heldPages), cmp.Compare(b.ID, a.ID))
	})
	for _, v := range victims {
		if q.pager.Available() < missing {
			q.preempt(v, missing)
		}
	}
	q.IsStuck = false
	return q.pager.Available() >= missing
}

// findVictims also counts the pages that stay out of reach, a shared one once.
func (q *Queue) findVictims(taker *Entry, missing int, keeps keepRule) (victims []victim, keptPages int) {
	q.countHeldPages()
	defer clear(q.counted)
	for _, s := range q.Entries {
		kept := len(s.Pages)
		if s != taker && !s.IsPrivate && !s.IsLease {
			kept = keeps(s, taker, missing)
		}
		if kept < len(s.Pages) {
			victims = append(victims, victim{s, kept})
		}
		if kept > 0 || len(s.Pages) == 0 {
			keptPages += s.StatePages()
		}
		keptPages += max(0, kept-len(s.Shared))
		for _, entry := range s.Shared[:min(kept, len(s.Shared))] {
			q.counted[entry] = struct{}{}
		}
	}
	for i := range victims {
		// Giving up a page that another keeps frees nothing, unless a state goes with it.
		for v := &victims[i]; !q.pager.HasState() && v.kept < len(v.Shared); v.kept++ {
			if _, isKept := q.counted[v.Shared[v.kept]]; !isKept {
				break
			}
		}
	}
	victims = slices.DeleteFunc(victims, func(v victim) bool { return v.kept == len(v.Pages) })
	return victims, keptPages + len(q.counted)
}

// countHeldPages sets each request's heldPages. Its sequences start alike, so their shared pages count once.
func (q *Queue) countHeldPages() {
	for _, first := range q.Entries {
		if first.Turn > 0 {
			continue
		}
		own, shared := 0, 0
		for _, s := range first.request.entries {
			own += len(s.Pages) - len(s.Shared) + s.StatePages()
			shared = max(shared, len(s.Shared))
		}
		first.request.heldPages = own + shared
	}
}

func (q *Queue) preempt(v victim, missing int) {
	reached := v.Reached()
	for len(v.Pages) > v.kept && q.pager.Available() < missing {
		pages := max(v.kept, len(v.Pages)-(missing-q.pager.Available()))
		if v.InPasses > 0 && v.Reached() > pages*kv.PagePositions {
			v.Call.StopAt(pages * kv.PagePositions)
		}
		v.CutTo(pages)
	}
	lost := reached - v.Reached()
	q.log.Debug("a sequence gives up KV, which will be computed again", "tokens", len(v.Tokens), "lost", lost)
	if v.ID <= q.OldestCaller().ID {
		v.starvation += min(kv.PagesFor(lost), starvationLimit-1) // or it would take the pages back at once
	}
	v.Preemptions++
}
