package engine

import (
	"context"

	"github.com/sluice/sluice/internal/engine/kv"
)

// reserve gives a sequence pages for its tokens, and reports whether its call can go on. A prompt starts only with
// all its pages, unless it is overdue. One that has lost its end goes on with those that are left.
func (e *Engine) reserve(s *Sequence) bool {
	pages := kv.PagesFor(len(s.tokens))
	missing := s.missingPages(pages)
	if missing <= 0 {
		return true
	}
	total := pages + e.pool.StatePages + e.privatePages(s)
	if total > e.pool.Limit || s.isPrivate && total > e.privateLimit() {
		s.call.end(ErrNoRoom)
		return false
	}
	switch {
	case missing <= e.available():
	case s.room() > 0 && s.missingStatePages() == 0:
		return true
	case e.reclaim(s, missing, e.keptByRank):
	case !s.isOverdue():
		return false
	default:
		if !s.owner.IsStream { // two streams that each held a part would wait for ever
			pages = len(s.pages) + max(1, e.available()-s.missingStatePages())
		}
		if !e.reclaim(s, s.missingPages(pages), keptByAge) {
			return false
		}
	}
	if s.owner.IsStream {
		s.setbacks = 0 // it may live for days
	}
	if err := e.grow(s, pages); err != nil {
		s.call.end(err)
		return false
	}
	return true
}

// reservePrompt is reserve with the help of the prefix cache.
func (e *Engine) reservePrompt(s *Sequence) bool {
	c := s.call
	if s.inPasses > 0 {
		return true
	}
	if len(s.pages) == 0 {
		c.noteBranch()
	}
	end := s.cachedEnd(c.reusable())
	isStarting := len(s.pages) == 0 || c.isFirst && c.usage.BatchID == 0
	s.reusePages(end)
	if !e.reserve(s) {
		if isStarting || s.isStateStale() { // it must not keep memory from those that it waits for
			s.forgetPages()
			s.cached = 0
		}
		return false
	}
	s.reusePart(end)
	s.reuseTwinsPart(c.reusable())
	s.restoreState()
	if s.isStateStale() { // the state made room for the pages
		s.restartIfStale()
		return e.reservePrompt(s)
	}
	return true
}

// missingPages returns how many more the sequence must take, to have so many pages and its state.
func (s *Sequence) missingPages(pages int) int { return pages - len(s.pages) + s.missingStatePages() }

// room returns how many more positions passes can take up in the pages that the sequence has.
func (s *Sequence) room() int { return len(s.pages)*kv.PagePositions - s.computed - s.inPasses }

// available returns the number of pages that can be had at no sequence's cost.
func (e *Engine) available() int { return e.pool.Free() + e.prefixes.Idle() }

// takePages gives a sequence pages up to position end, for KV that comes from elsewhere. It returns how
// many the prefix cache had. It never waits for memory, so the others may be missing.
func (s *Sequence) takePages(ctx context.Context, end int) (shared int, err error) {
	if err := s.submit(&call{ctx: ctx, wanted: end}, func() error { return nil }); err != nil {
		return 0, err
	}
	err = s.locked(func() error {
		shared = len(s.shared)
		return nil
	})
	return shared, err
}

// givePages is the loop's side of takePages.
func (e *Engine) givePages(s *Sequence, end int) error {
	s.reusePages(end)
	pages := kv.PagesFor(end)
	missing := s.missingPages(pages)
	switch {
	case missing <= e.available(), !s.isPrivate && e.reclaim(s, missing, e.keptByRank):
		return e.grow(s, pages)
	case s.isPrivate:
		return ErrNoRoom
	}
	s.forgetPages()
	s.cached = 0
	return nil
}

// grow takes pages, and the state if the sequence lacks one. They must be available.
func (e *Engine) grow(s *Sequence, pages int) (err error) {
	e.makeRoom(pages - len(s.pages))
	if s.pages, err = e.pool.Grow(s.pages, pages); err == nil && s.missingStatePages() > 0 {
		s.state, err = e.newState()
	}
	return err
}

// makeRoom takes the memory for so many more pages from the two caches, and gives the expert cache what is left.
// It may give up the lock. Only the loop takes pages, so none stop being available meanwhile.
func (e *Engine) makeRoom(pages int) {
	e.trimIdle(pages)
	e.prefixes.Evict(pages - e.pool.Free())
	e.leaveToKV(e.kvBytes(e.pool.Used() + pages))
}
