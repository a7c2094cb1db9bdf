package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/kv"
)

// When the pool is short, idle pages of the prefix cache go first. Then sequences give up pages from their ends, and
// compute those positions again later. That changes no bit.

// patience is how many setbacks make a sequence overdue. A setback is a page of its work that was lost, or a younger
// sequence that ended while it waited for pages. Only the oldest sequence counts them, and each is that in its time.
const patience = 8

// idleGrace is how long a sequence without a call is taken to be on its way from one stage to the next.
const idleGrace = 250 * time.Millisecond

// isOverdue reports whether the sequence goes before all younger ones for pages, whatever their rank.
func (s *Sequence) isOverdue() bool { return s.setbacks >= patience }

// oldestCaller returns the oldest sequence with a call, or nil.
func (e *Engine) oldestCaller() *Sequence {
	for _, s := range e.sequences {
		if s.call != nil {
			return s
		}
	}
	return nil
}

// noteOvertaking counts a sequence that has ended against an older one that waits for pages.
func (e *Engine) noteOvertaking(ended *Sequence) {
	oldest := e.oldestCaller()
	if oldest != nil && oldest.id < ended.id && len(ended.pages) > 0 && oldest.isStalled() {
		oldest.setbacks++
	}
}

// isStalled reports whether the sequence cannot go on without more pages.
func (s *Sequence) isStalled() bool {
	return !s.isComputed() && s.computed >= len(s.pages)*kv.PagePositions
}

// isMuchSmaller reports whether s, with so many pages, goes before an equal with others. Without a margin, equals
// would take pages back and forth. Among queued sequences, nobody gains from it.
func isMuchSmaller(s *Sequence, pages, others int) bool { return !s.owner.Queued && 2*pages < others }

// yields reports whether victim gives way to taker, which lacks so many pages.
func (e *Engine) yields(victim, taker *Sequence, missing int) bool {
	if e.isStuck && yieldsWhenStuck(victim, taker) {
		return true
	}
	if order := compareRank(taker, victim); order != 0 {
		return order < 0
	}
	held, wanted := victim.request.heldPages, taker.request.heldPages+missing
	if isMuchSmaller(taker, wanted, held) {
		return true
	}
	// Otherwise the older goes on decoding, and a prompt waits.
	return taker.call.isDecoding() && taker.id < victim.id && (victim.isStalled() || !isMuchSmaller(victim, held, wanted))
}

// yieldsWhenStuck lets the first in the order of service go on, when otherwise nobody could.
func yieldsWhenStuck(victim, taker *Sequence) bool {
	goesFirst := compareOrder(taker, victim) < 0
	switch {
	case victim.call != nil:
		return goesFirst
	case time.Since(victim.idleSince) < idleGrace:
		return false
	}
	// A call in mid-job may hold the very place in a stage that an idle sequence waits for.
	return !taker.call.isFirst || goesFirst && !victim.isOverdue()
}

// keptByRank returns how many of its pages victim keeps from taker, which lacks so many.
func (e *Engine) keptByRank(victim, taker *Sequence, missing int) int {
	switch {
	case !e.yields(victim, taker, missing):
		return len(victim.pages)
	case victim.isOverdue() && victim.id < taker.id && !e.isStuck: // it only lends the pages that it has not reached
		return min(len(victim.pages), kv.PagesFor(victim.computed+victim.inPasses+1))
	}
	return 0
}

// keptByAge is keptByRank for a taker that is overdue.
func keptByAge(victim, taker *Sequence, _ int) int {
	if victim.id < taker.id {
		return len(victim.pages)
	}
	return 0
}

// victim is a sequence that may lose all but its first pages.
type victim struct {
	*Sequence
	kept int
}

// reclaim preempts until so many pages are available for taker. If that cannot succeed, it takes nothing.
func (e *Engine) reclaim(taker *Sequence, missing int, keeps func(victim, taker *Sequence, missing int) int) bool {
	if e.available() >= missing {
		return true
	}
	victims, keptPages := e.findVictims(taker, missing, keeps)
	if e.pool.Limit-keptPages < missing {
		return false
	}
	// The worst rank yields. Among equals, that is one that waits anyway, or else the request that holds most.
	slices.SortFunc(victims, func(a, b victim) int {
		return cmp.Or(compareRank(b.Sequence, a.Sequence), falseFirst(b.isStalled(), a.isStalled()),
			cmp.Compare(b.request.heldPages, a.request.heldPages), cmp.Compare(b.id, a.id))
	})
	for _, v := range victims {
		if e.available() < missing {
			e.preempt(v, missing)
		}
	}
	e.isStuck = false
	return e.available() >= missing
}

// findVictims also counts the pages that stay out of reach, a shared one once.
func (e *Engine) findVictims(taker *Sequence, missing int, keeps func(victim, taker *Sequence, missing int) int) (victims []victim, keptPages int) {
	e.countHeldPages()
	defer clear(e.counted)
	for _, s := range e.sequences {
		kept := len(s.pages)
		if s != taker && !s.isPrivate && !s.owner.IsStream {
			kept = keeps(s, taker, missing)
		}
		if kept < len(s.pages) {
			victims = append(victims, victim{s, kept})
		}
		if kept > 0 || len(s.pages) == 0 {
			keptPages += s.statePages()
		}
		keptPages += max(0, kept-len(s.shared))
		for _, entry := range s.shared[:min(kept, len(s.shared))] {
			e.counted[entry] = struct{}{}
		}
	}
	for i := range victims {
		// Giving up a page that another keeps frees nothing, unless a state goes with it.
		for v := &victims[i]; !e.isRecurrent() && v.kept < len(v.shared); v.kept++ {
			if _, isKept := e.counted[v.shared[v.kept]]; !isKept {
				break
			}
		}
	}
	victims = slices.DeleteFunc(victims, func(v victim) bool { return v.kept == len(v.pages) })
	return victims, keptPages + len(e.counted)
}

// countHeldPages sets each request's heldPages. Its sequences start alike, so their shared pages count once.
func (e *Engine) countHeldPages() {
	for _, first := range e.sequences {
		if first.turn > 0 {
			continue
		}
		own, shared := 0, 0
		for _, s := range first.request.sequences {
			own += len(s.pages) - len(s.shared) + s.statePages()
			shared = max(shared, len(s.shared))
		}
		first.request.heldPages = own + shared
	}
}

// preempt takes pages from the victim's end, until so many are available or it has no more to give.
func (e *Engine) preempt(v victim, missing int) {
	reached := v.computed + v.inPasses
	for len(v.pages) > v.kept && e.available() < missing {
		v.cutTo(max(v.kept, len(v.pages)-(missing-e.available())))
	}
	lost := reached - v.computed - v.inPasses
	e.log.Debug("a sequence gives up KV, which will be computed again", "tokens", len(v.tokens), "lost", lost)
	if oldest := e.oldestCaller(); v.id <= oldest.id {
		v.setbacks += min(kv.PagesFor(lost), patience-1) // or it would take the pages back at once
	}
	v.preemptions++
}

// cutTo gives up all but the first pages. A state cannot be cut back, so if it has seen a position that goes, all
// pages go to the prefix cache, and the sequence will go on from the last state that is saved there.
func (s *Sequence) cutTo(pages int) {
	e, end := s.engine, pages*kv.PagePositions
	if s.computed+s.inPasses > end && !s.shortenPass(end) {
		s.leavePasses()
	}
	if pages >= len(s.pages) {
		return
	}
	if pages == 0 || e.isRecurrent() && s.computed > end {
		s.dropPages()
		return
	}
	shared := min(pages, len(s.shared))
	e.prefixes.Release(s.shared[shared:]...)
	e.pool.Release(s.pages[max(pages, len(s.shared)):])
	s.pages, s.shared, s.computed = s.pages[:pages], s.shared[:shared], min(s.computed, end)
	s.changed.Broadcast()
}

// shortenPass ends the sequence's share of the chunk at a position, if it can, and so saves the layers that are done.
func (s *Sequence) shortenPass(end int) bool {
	b, rows := &s.engine.prefill, end-s.computed
	if s.inPasses == 0 || rows <= 0 || s.engine.isRecurrent() {
		return false
	}
	i := b.index(s.call)
	if i < 0 || len(b.parts[i].Tokens) != s.inPasses { // some are in other parts of a ring
		return false
	}
	part := &b.parts[i]
	part.Tokens, part.Pages = part.Tokens[:rows], part.Pages[:kv.PagesFor(end)]
	part.Logits = min(rows, max(0, end-s.call.wanted))
	b.pass.Shorten(i, *part)
	s.inPasses = rows
	return true
}
