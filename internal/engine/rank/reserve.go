package rank

import (
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/paging"
)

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
	for _, other := range q.entries {
		if other.IsPrivate && other != s {
			pages += len(other.Pages)
		}
	}
	return pages
}
