package engine

import "github.com/sluice/sluice/internal/kv"

// reserve gives the sequence of that age pages for all its tokens, and reports whether its call can go
// on. When the pool is short, newer sequences give up theirs, the newest first. If that would not be
// enough, it takes nothing and the call waits.
//
// A sequence in mid-job may also take the pages of older ones that are idle. They may be waiting for a
// place in the very stage that this one occupies.
func (e *Engine) reserve(age int) bool {
	s := e.sequences[age]
	pages := kv.PagesFor(len(s.tokens))
	missing := pages - len(s.pages)
	if missing <= 0 {
		return true
	}
	if total := pages + e.privatePages(s); total > e.pool.Limit || s.isPrivate && total > e.privateLimit() {
		s.call.end(ErrNoRoom)
		return false
	}
	mayYield := func(other int) bool {
		victim := e.sequences[other]
		return !victim.isPrivate && (other > age || victim.call == nil && !s.call.isFirst)
	}
	reachable := e.pool.Free()
	for other, victim := range e.sequences {
		if mayYield(other) {
			reachable += len(victim.pages)
		}
	}
	if reachable < missing {
		return false
	}
	for other := len(e.sequences) - 1; e.pool.Free() < missing; other-- {
		if victim := e.sequences[other]; mayYield(other) && len(victim.pages) > 0 {
			e.log.Debug("a sequence gives up its KV, and will be computed again", "tokens", len(victim.tokens))
			e.prefill.drop(victim.call)
			victim.dropPages()
			victim.preemptions++
			e.preemptions++
		}
	}
	if err := e.grow(s, pages); err != nil {
		s.call.end(err)
		return false
	}
	return true
}

// grow borrows the memory from the expert cache before it takes the pages.
func (e *Engine) grow(s *Sequence, pages int) (err error) {
	e.resizeCache(e.pool.Used() + pages - len(s.pages))
	s.pages, err = e.pool.Grow(s.pages, pages)
	return err
}

// resizeCache gives the expert cache what so many KV pages leave.
func (e *Engine) resizeCache(kvPages int) {
	budget := &e.info.Budget
	if bytes := min(budget.CacheBytes, budget.SharedBytes-e.kvBytes(kvPages)); e.cache != nil && bytes != e.cacheBytes {
		e.cacheBytes = bytes
		e.cache.Resize(bytes)
	}
}
