package paging

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
)

func (t *Table) IsSharing() bool         { return t.root != kv.Key{} }
func (t *Table) StopSharing()            { t.root, t.promptKey = kv.Key{}, kv.Key{} }
func (t *Table) SetPromptKey(key kv.Key) { t.promptKey = key }

// unshared returns the key of the shared pages, and the symbols between them and position end.
func (t *Table) unshared(end int) (kv.Key, []int32) {
	key, from := t.root, len(t.shared)*kv.PagePositions
	if from > 0 {
		key = t.shared[len(t.shared)-1].Key
	}
	return key, t.Symbols()[from:max(from, end)]
}

// CachedEnd returns the position up to which the prefix cache has the KV, and the state if any. It is at most end.
func (t *Table) CachedEnd(end int) int {
	if !t.pager.HasState() {
		return min(end, t.pager.Prefixes.Match(t.root, t.Symbols()))
	}
	_, positions := t.pager.Prefixes.LastState(t.root, t.Symbols()[:end])
	return positions
}

// ReusePages shares the cache's next whole pages, up to position end. The table must not be in a pass.
func (t *Table) ReusePages(end int) {
	p := t.pager
	for {
		entry, positions := p.Prefixes.Closest(t.unshared(end))
		if positions < kv.PagePositions {
			return
		}
		p.Prefixes.Hold(entry)
		if i := len(t.shared); i < len(t.pages) {
			p.Pool.Release(t.pages[i : i+1])
			t.pages[i] = entry.Page
		} else {
			t.pages = append(t.pages, entry.Page)
		}
		t.shared = append(t.shared, entry)
		t.skipTo(len(t.shared) * kv.PagePositions)
	}
}

// ReusePartialPage copies what the cache has of the first unshared page, up to position end.
func (t *Table) ReusePartialPage(end int) {
	start := len(t.shared) * kv.PagePositions
	entry, positions := t.pager.Prefixes.Closest(t.unshared(len(t.tokens)))
	positions = min(positions, end-start)
	if start+positions > t.computed {
		t.CopyPartialPage(entry.Page, positions)
	}
}

// CommonTurns returns how many positions of its first unshared page the table could copy from a running one, whose page is not in
// the prefix cache yet. As there, they end with a marker. They also end before position end.
func (t *Table) CommonTurns(source *Table, end int) (positions int) {
	parent, tokens := t.unshared(min(end, (len(t.shared)+1)*kv.PagePositions))
	sourceParent, computed := source.unshared(source.computed)
	isMarker := t.pager.Prefixes.IsMarker
	if !t.IsSharing() || parent != sourceParent || isMarker == nil || t.pager.HasState() {
		return 0
	}
	for i := 0; i < min(len(tokens), len(computed)) && tokens[i] == computed[i]; i++ {
		if tokens[i] >= 0 && isMarker(tokens[i]) {
			positions = i + 1
		}
	}
	return positions
}

// CopyPartialPage fills the first positions of the first unshared page.
func (t *Table) CopyPartialPage(source device.Page, positions int) {
	p, index := t.pager, len(t.shared)
	positions = min(positions, t.Positions()-index*kv.PagePositions) // the page may be narrow
	p.model.CopyPositions(t.pages[index], source, positions)
	if p.Pool.Mirror != nil {
		p.Pool.Mirror.Copied(t.pages[index], source, positions)
	}
	t.skipTo(index*kv.PagePositions + positions)
}

// CopyFrom takes the KV of a table that has just computed the same tokens, and reports whether there was room for it.
func (t *Table) CopyFrom(source *Table) bool {
	end := len(t.tokens)
	t.FreePages()
	t.ReusePages(end)
	pages := kv.PagesFor(end)
	if t.MissingPages(pages) > t.pager.Available() || t.Grow(pages) != nil {
		return false
	}
	if t.computed < end {
		t.CopyPartialPage(source.pages[len(t.shared)], end%kv.PagePositions)
	}
	if t.pager.HasState() {
		t.copyState(source.state, end, source.nextTurnState)
	}
	return true
}

func (t *Table) skipTo(position int) {
	if position <= t.computed {
		return
	}
	if t.preemptions == 0 {
		t.cached += position - t.computed
	}
	t.computed = position
	t.Changed.Broadcast()
}

// share adds the pages with at least so many computed positions to the prefix cache. Nothing may be written to those again.
func (t *Table) share(leastPositions int) {
	for t.IsSharing() && t.computed-len(t.shared)*kv.PagePositions >= leastPositions {
		index := len(t.shared)
		parent, tokens := t.unshared(min(t.computed, (index+1)*kv.PagePositions))
		if t.inPasses > 0 && t.pager.Prefixes.Has(parent, tokens) {
			break // the cache's page would replace one that a pass still reads
		}
		if !t.pager.Pool.CountWhole(t.pages[index]) {
			break
		}
		entry := t.pager.Prefixes.Add(parent, tokens, t.pages[index])
		if len(tokens) < kv.PagePositions {
			entry.EndTurn(len(tokens))
		}
		if index == t.promptTokens/kv.PagePositions {
			entry.EndTurn(t.promptTokens % kv.PagePositions)
		}
		t.shared, t.pages[index] = append(t.shared, entry), entry.Page
	}
	t.shareSavedStates()
}

// leaveToCache leaves what was computed to the prefix cache, and frees the rest. A partial page is cached only at the end of a
// finished answer. Other callers can influence where a chunk or a preemption ends, and could use that to probe for tokens.
func (t *Table) leaveToCache() {
	p, wholePages := t.pager, t.computed/kv.PagePositions
	if t.isReleased && t.computed >= max(t.promptTokens, len(t.tokens)-1) {
		t.share(1)
	} else {
		t.share(kv.PagePositions)
	}
	if len(t.shared) > 0 {
		t.shareState()
		t.touch()
		if p.disk != nil {
			p.disk.enqueue(t.shared[:wholePages])
		}
	}
	t.FreePages()
}

// touch tells the prefix cache when the sequence has ended: now, unless it is inherited.
func (t *Table) touch() {
	cache := t.pager.Prefixes
	if t.inherited != nil {
		cache.Backdate(t.shared, *t.inherited)
		return
	}
	cache.Touch(t.shared)
	if t.nextTurnState != nil {
		cache.TouchState(t.nextTurnState)
	}
}

// Privatize replaces the shared pages with pages of the table's own. Every token must be computed.
func (t *Table) Privatize() error {
	p := t.pager
	p.Prefixes.Touch(t.shared)
	// Go from the last page back, so that after a failure the pages that are still shared are a prefix.
	for i, entry := range slices.Backward(t.shared) {
		isTaken := p.Pool.Free() == 0 && p.Prefixes.Take(entry)
		if !isTaken {
			if p.Available() == 0 {
				return ErrNoRoom
			}
			own, err := p.Grow(nil, 1)
			if err != nil {
				return err
			}
			own[0].CopyFrom(entry.Page)
			t.pages[i] = own[0]
			p.Prefixes.Release(entry)
		}
		t.shared = t.shared[:i]
	}
	t.isPrivate = true
	t.StopSharing()
	return nil
}
