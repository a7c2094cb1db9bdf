package engine

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
)

// PrefixOptions size the prefix cache. The zero value is an automatic size in memory, and nothing on disk.
type PrefixOptions struct {
	IsOff     bool
	IdleBytes int64 // the most memory in pages that no sequence uses
	DiskBytes int64
	Dir       string // of the store on disk
}

// SetMarkers names the tokens after which a prompt's reuse may end, because a turn begins or ends there. So prompts
// share a system message that fills no page.
func (e *Engine) SetMarkers(isMarker func(token int32) bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.prefixes.IsMarker = isMarker
}

// rootFor returns the key under which an owner's sequences share pages, or zero if they share none. Without a prefix
// cache, those of one request still share while they run.
func (e *Engine) rootFor(owner Owner) kv.Key {
	switch {
	case e.isWaitingForRing():
	case e.idle.Most > 0:
		return kv.Root(e.release, e.info.ISA, owner.Tenant) // another release or instruction set may compute other bits
	case owner.Request != "" && len(e.info.Lossy) == 0 && !e.isTracing:
		return kv.Root(e.release, e.info.ISA, owner.Tenant, owner.Request)
	}
	return kv.Key{}
}

func (s *Sequence) isSharing() bool { return s.root != kv.Key{} }

func (s *Sequence) stopSharing() { s.root, s.promptKey = kv.Key{}, kv.Key{} }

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
		return min(end, e.prefixes.Match(s.root, s.tokens))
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
	start := len(s.shared) * kv.PagePositions
	entry, positions := s.engine.prefixes.Closest(s.unshared(len(s.tokens)))
	positions = min(positions, end-start)
	if start+positions > s.computed {
		s.copyPart(entry.Page, positions)
	}
}

// copyPart fills the first positions of the first page that is the sequence's own.
func (s *Sequence) copyPart(source device.Page, positions int) {
	e, index := s.engine, len(s.shared)
	e.model.CopyPositions(s.pages[index], source, positions)
	e.leader.copied(copyPositions, s.pages[index], source, positions)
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
		if s.inPasses > 0 && s.engine.prefixes.Has(parent, tokens) {
			break // the cache's page would replace one that a pass still reads
		}
		entry := s.engine.prefixes.Add(parent, tokens, s.pages[index])
		if len(tokens) < kv.PagePositions {
			entry.EndTurn(len(tokens))
		}
		if index == s.promptTokens/kv.PagePositions {
			entry.EndTurn(s.promptTokens % kv.PagePositions)
		}
		s.shared, s.pages[index] = append(s.shared, entry), entry.Page
	}
	s.shareStates()
}

// hasEndedTurn reports whether the sequence is over, with its whole prompt and answer computed but for the last token.
// The end of a chunk or a preemption does not count, since other callers can move those.
func (s *Sequence) hasEndedTurn() bool {
	return s.isReleased && s.computed >= max(s.promptTokens, len(s.tokens)-1)
}

// dropPages leaves what was computed to the cache, and frees the rest.
func (s *Sequence) dropPages() {
	e := s.engine
	wholePages := s.computed / kv.PagePositions
	if s.hasEndedTurn() {
		s.share(1)
	} else {
		s.share(kv.PagePositions)
	}
	if len(s.shared) > 0 {
		s.leaveState()
		e.prefixes.Touch(s.shared)
		if s.turningPoint != nil {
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
