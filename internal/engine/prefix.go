package engine

import (
	"github.com/sluice/sluice/internal/kv"
)

// PrefixOptions size the prefix cache. The zero value is an automatic size in memory, and nothing on disk.
type PrefixOptions struct {
	IsOff     bool
	IdleBytes int64 // the most memory in pages that no sequence uses
	DiskBytes int64
	Dir       string // of the store on disk
}

func (s *Sequence) isSharing() bool { return s.root != kv.Key{} }

func (s *Sequence) stopSharing() { s.root = kv.Key{} }

// unshared returns the key of the shared pages, and the tokens between them and position end.
func (s *Sequence) unshared(end int) (kv.Key, []int32) {
	key, from := s.root, len(s.shared)*kv.PagePositions
	if from > 0 {
		key = s.shared[len(s.shared)-1].Key
	}
	return key, s.tokens[from:max(from, end)]
}

// reusable returns the position up to which the cache may stand in: logits come only from computing, and
// a pass needs a token.
func (c *call) reusable() int { return min(c.wanted, len(c.sequence.tokens)-1) }

// cachedEnd returns the position up to which the cache can stand in now, which is at most end.
func (s *Sequence) cachedEnd(end int) int {
	e := s.engine
	if !e.isRecurrent() {
		return e.prefixes.Match(s.root, s.tokens[:end])
	}
	_, positions := e.prefixes.LastState(s.root, s.tokens[:end])
	return positions
}

// pendingAfterReuse returns how many tokens would be left to compute if the call started now.
func (c *call) pendingAfterReuse() int {
	s := c.sequence
	return len(s.tokens) - max(s.computed, s.cachedEnd(c.reusable()))
}

// reusePages shares the cache's next whole pages, up to position end. The sequence must not be in a pass.
func (s *Sequence) reusePages(end int) {
	e := s.engine
	for {
		entry, positions := e.prefixes.Closest(s.unshared(end))
		if positions < kv.PagePositions {
			return
		}
		e.prefixes.Hold(entry)
		if i := len(s.shared); i < len(s.pages) {
			e.pool.Release(s.pages[i : i+1])
			s.pages[i] = entry.Page
		} else {
			s.pages = append(s.pages, entry.Page)
		}
		s.shared = append(s.shared, entry)
		s.skipTo(len(s.shared) * kv.PagePositions)
	}
}

// reusePart copies what the cache has of the first page that is the sequence's own, up to position end.
func (s *Sequence) reusePart(end int) {
	e, index := s.engine, len(s.shared)
	entry, positions := e.prefixes.Closest(s.unshared(end))
	if index*kv.PagePositions+positions <= s.computed {
		return
	}
	e.model.CopyPositions(s.pages[index], entry.Page, positions)
	e.leader.copied(copyPositions, s.pages[index], entry.Page, positions)
	s.skipTo(index*kv.PagePositions + positions)
}

func (s *Sequence) skipTo(position int) {
	if position <= s.computed {
		return
	}
	if s.preemptions == 0 {
		s.cached += position - s.computed
	}
	s.computed = position
	s.changed.Broadcast()
}

// share offers other sequences the pages with at least so many computed positions. Nothing may be
// written to those again.
func (s *Sequence) share(leastPositions int) {
	for s.isSharing() && s.computed-len(s.shared)*kv.PagePositions >= leastPositions {
		index := len(s.shared)
		parent, tokens := s.unshared(min(s.computed, (index+1)*kv.PagePositions))
		if _, known := s.engine.prefixes.Closest(parent, tokens); known == len(tokens) && s.inPasses > 0 {
			break // the cache's page would replace one that a pass still reads
		}
		entry := s.engine.prefixes.Add(parent, tokens, s.pages[index])
		s.shared, s.pages[index] = append(s.shared, entry), entry.Page
	}
	s.shareStates()
}

// dropPages leaves what was computed to the cache, and frees the rest.
func (s *Sequence) dropPages() {
	e := s.engine
	wholePages := s.computed / kv.PagePositions
	if s.share(1); len(s.shared) > 0 {
		s.leaveState()
		if e.prefixes.Touch(s.shared); s.turningPoint != nil {
			e.prefixes.TouchState(s.turningPoint)
		}
		e.disk.enqueue(s.shared[:wholePages])
	}
	s.forgetPages()
}

func (s *Sequence) forgetPages() {
	s.engine.prefixes.Release(s.shared...)
	s.engine.pool.Release(s.pages[len(s.shared):])
	s.forgetStates()
	s.pages, s.shared, s.computed = nil, nil, 0
	s.changed.Broadcast()
}
