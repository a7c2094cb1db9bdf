package rank

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/paging"
)

// When the pool is short of pages, the prefix cache's idle pages are evicted first. Then sequences are preempted: they give up
// their last pages, and compute those positions again later, with the same bits.

// starvationLimit is the count at which a sequence is starved. The count grows with each computed page that the sequence loses,
// and each younger sequence that ends while it waits for pages. Only the oldest sequence's count grows. Every sequence becomes
// the oldest in time, so none waits for ever.
const starvationLimit = 8

// IdleGrace is how long a sequence without a call is assumed to be between two stages. A stuck queue leaves it alone that long.
const IdleGrace = 250 * time.Millisecond

// Reserve gives a sequence pages for its tokens, and reports whether its call can go on. A prompt starts only once it has all its
// pages, unless it is starved. A prompt that was preempted later goes on in the pages that it has left.
func (q *Queue) Reserve(s *Ticket) (bool, error) {
	pool, pages := &q.pager.Pool, s.Table.PagesNeeded()
	missing := s.Table.MissingPages(pages)
	if missing <= 0 {
		return true, nil
	}
	if s.Table.Cost(pages)+q.privatePages(s) > pool.Limit || s.Table.IsPrivate() && !q.MayHoldPrivate(s, pages) {
		return false, paging.ErrNoRoom
	}
	if !q.isStuck && !s.IsStarved() {
		missing += s.SparePages
	}
	if missing > q.pager.Available() && s.Table.FreePositions() > 0 && s.Table.MissingStatePages() == 0 {
		return true, nil
	}
	if !q.reclaim(s, missing, q.keptByRank) {
		if !s.IsStarved() {
			return false, nil
		}
		if !s.Owner.IsLease { // two leases that each held some of their pages would wait for ever
			pages = min(pages, len(s.Table.Pages())+max(1, q.pager.Available()-s.Table.MissingStatePages()))
			pages = max(pages, min(s.Table.PagesNeeded(), kv.PagesFor(s.Table.Reached()+s.Table.LeastRows())))
		}
		if !q.reclaim(s, s.Table.MissingPages(pages), keptByAge) {
			return false, nil
		}
	}
	if s.Owner.IsLease {
		s.starvation = 0 // a lease may live for days, and must not go first all that time
	}
	err := s.Table.Grow(pages)
	return err == nil, err
}

// Allocate gives a sequence pages up to position end, for KV that comes from elsewhere. It never waits for memory:
// without room the sequence gets no pages, which is an error only for a private one.
func (q *Queue) Allocate(s *Ticket, end int) error {
	s.Table.ReusePages(end)
	pages := kv.PagesFor(end)
	missing := s.Table.MissingPages(pages)
	switch {
	case missing <= q.pager.Available(), !s.Table.IsPrivate() && q.reclaim(s, missing, q.keptByRank):
		return s.Table.Grow(pages)
	case s.Table.IsPrivate():
		return paging.ErrNoRoom
	}
	s.Table.Reset()
	return nil
}

// MayHoldPrivate reports whether s may hold so many private pages. A quarter of the pool is kept for other sequences.
func (q *Queue) MayHoldPrivate(s *Ticket, pages int) bool {
	return s.Table.Cost(pages)+q.privatePages(s) <= q.pager.Pool.Limit-q.pager.Pool.Limit/4
}

// privatePages counts the pages of other private sequences. They are never preempted, so s cannot get them by waiting.
func (q *Queue) privatePages(s *Ticket) (pages int) {
	for _, other := range q.Tickets {
		if other.Table.IsPrivate() && other != s {
			pages += other.Table.Cost(len(other.Table.Pages()))
		}
	}
	return pages
}

// IsStarved reports whether the sequence goes before all younger ones for pages, whatever their rank.
func (s *Ticket) IsStarved() bool { return s.starvation >= starvationLimit }

// isStalled reports whether the sequence cannot go on without more pages.
func (s *Ticket) isStalled() bool {
	usable, _ := s.Table.Uncut(s.Table.Positions())
	return !s.Table.IsComputed() && s.Table.Computed() >= usable
}

// IsMuchSmaller reports whether s, which needs so many pages, goes before a sequence of equal rank that needs others. It must
// need less than half, or the two would take pages back and forth. Queued sequences gain nothing from going first.
func (s *Ticket) IsMuchSmaller(pages, others int) bool { return !s.Owner.Queued && 2*pages < others }

// yields reports whether victim must give up pages to taker, which is missing so many.
func (q *Queue) yields(victim, taker *Ticket, missing int) bool {
	if q.isStuck && yieldsWhenStuck(victim, taker) {
		return true
	}
	if order := compareRank(taker, victim); order != 0 {
		return order < 0
	}
	held, wanted := victim.request.heldPages, taker.request.heldPages+missing
	if taker.IsMuchSmaller(wanted, held) {
		return true
	}
	// Among equals of similar size, a decoding sequence takes pages from a younger one, and a prompt takes none.
	return taker.call.IsDecoding() && taker.ID < victim.ID && (victim.isStalled() || !victim.IsMuchSmaller(held, wanted))
}

// yieldsWhenStuck is the rule for when no call can go on. It lets the first in Compare's order take pages.
func yieldsWhenStuck(victim, taker *Ticket) bool {
	goesFirst := Compare(taker, victim) < 0
	switch {
	case victim.call != nil:
		return goesFirst
	case time.Since(victim.idleSince) < IdleGrace:
		return false
	}
	// The idle victim may be waiting for the slot in a stage that a running job holds, so such a job may always take its pages.
	return !taker.call.IsFirst() || goesFirst && !victim.IsStarved()
}

// keepRule returns how many of its pages victim may keep when taker is missing so many.
type keepRule func(victim, taker *Ticket, missing int) int

func (q *Queue) keptByRank(victim, taker *Ticket, missing int) int {
	switch {
	case !q.yields(victim, taker, missing):
		return len(victim.Table.Pages())
	case victim.IsStarved() && victim.ID < taker.ID && !q.isStuck: // it gives up only empty pages
		return min(len(victim.Table.Pages()), kv.PagesFor(victim.Table.Reached()+1))
	}
	return 0
}

// keptByAge is the keepRule for a starved taker: younger sequences give up all their pages, and older ones none.
func keptByAge(victim, taker *Ticket, _ int) int {
	if victim.ID < taker.ID {
		return len(victim.Table.Pages())
	}
	return 0
}

type victim struct {
	*Ticket
	kept int
}

// reclaim preempts until so many pages are available for taker. If that cannot succeed, it takes nothing.
func (q *Queue) reclaim(taker *Ticket, missing int, keeps keepRule) bool {
	if q.pager.Available() < missing {
		q.freeSpareStates()
	}
	if q.pager.Available() >= missing {
		return true
	}
	q.noteShortage()
	victims, keptPages := q.findVictims(taker, missing, keeps)
	if q.pager.Pool.Limit-keptPages < missing {
		return false
	}
	// Preempt the worst rank first. Among equals, first one that is stalled anyway, then the request that holds most pages.
	slices.SortFunc(victims, func(a, b victim) int {
		return cmp.Or(compareRank(b.Ticket, a.Ticket), oneIf(b.isStalled())-oneIf(a.isStalled()),
			cmp.Compare(b.request.heldPages, a.request.heldPages), cmp.Compare(b.ID, a.ID))
	})
	for _, v := range victims {
		if q.pager.Available() < missing {
			q.preempt(v, missing)
		}
	}
	q.isStuck = false
	return q.pager.Available() >= missing
}

func (q *Queue) noteShortage() {
	wanted := 0
	for _, s := range q.Tickets {
		wanted += s.Table.Cost(s.Table.PagesNeeded())
	}
	for _, s := range q.Tickets {
		s.WantedPages = max(s.WantedPages, wanted)
	}
}

// freeSpareStates takes memory from speculation, before any sequence loses KV or waits. Those in a pass follow at their next step.
func (q *Queue) freeSpareStates() {
	q.pager.IsShort = true
	for _, s := range q.Tickets {
		if s.Table.InPasses() == 0 {
			s.Table.FreeSpareState()
		}
	}
}

// findVictims returns the sequences that must give up pages, and counts the pages that all keep. A shared page counts once.
func (q *Queue) findVictims(taker *Ticket, missing int, keeps keepRule) (victims []victim, keptPages int) {
	q.countHeldPages()
	defer clear(q.counted)
	lacking := 0 // the positions that kept narrow pages have no room for
	for _, s := range q.Tickets {
		kept := len(s.Table.Pages())
		if s != taker && !s.Table.IsPrivate() && !s.Owner.IsLease {
			kept = keeps(s, taker, missing)
		}
		if kept < len(s.Table.Pages()) {
			victims = append(victims, victim{s, kept})
		} else {
			lacking += kept*kv.PagePositions - s.Table.Positions()
		}
		if kept > 0 || len(s.Table.Pages()) == 0 {
			keptPages += s.Table.ExtraPages()
		}
		keptPages += max(0, kept-len(s.Table.Shared()))
		for _, entry := range s.Table.Shared()[:min(kept, len(s.Table.Shared()))] {
			q.counted[entry] = struct{}{}
		}
	}
	for i := range victims {
		// Giving up a page that another keeps frees nothing, unless a state goes with it.
		for v := &victims[i]; !q.pager.HasState() && v.kept < len(v.Table.Shared()); v.kept++ {
			if _, isKept := q.counted[v.Table.Shared()[v.kept]]; !isKept {
				break
			}
		}
	}
	victims = slices.DeleteFunc(victims, func(v victim) bool { return v.kept == len(v.Table.Pages()) })
	return victims, keptPages + len(q.counted) - lacking/kv.PagePositions
}

// countHeldPages sets each request's heldPages. A request's sequences have the same prompt, so their shared pages count once.
func (q *Queue) countHeldPages() {
	for _, first := range q.Tickets {
		if first.Turn > 0 {
			continue
		}
		own, shared := 0, 0
		for _, s := range first.request.tickets {
			own += len(s.Table.Pages()) - len(s.Table.Shared()) + s.Table.ExtraPages()
			shared = max(shared, len(s.Table.Shared()))
		}
		first.request.heldPages = own + shared
	}
}

func (q *Queue) preempt(v victim, missing int) {
	reached := v.Table.Reached()
	for len(v.Table.Pages()) > v.kept && q.pager.Available() < missing {
		pages := max(v.kept, len(v.Table.Pages())-(missing-q.pager.Available()))
		if v.Table.InPasses() > 0 && v.Table.Reached() > pages*kv.PagePositions {
			v.call.StopAt(pages * kv.PagePositions)
		}
		v.Table.CutTo(pages)
	}
	lost := reached - v.Table.Reached()
	q.log.Debug("a sequence gives up KV, which will be computed again", "tokens", len(v.Table.Tokens()), "lost", lost)
	if oldest := q.OldestCaller(); oldest != nil && v.ID <= oldest.ID {
		v.starvation += min(kv.PagesFor(lost), starvationLimit-1) // one loss alone must not starve it
	}
	v.Table.CountPreemption()
	q.Preemptions++
}
