package paging

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
)

func (t *Table) IsSharing() bool { return t.Root != kv.Key{} }

func (t *Table) StopSharing() { t.Root, t.PromptKey = kv.Key{}, kv.Key{} }

// unshared returns the key of the shared pages, and the tokens between them and position end.
func (t *Table) unshared(end int) (kv.Key, []int32) {
	key, from := t.Root, len(t.Shared)*kv.PagePositions
	if from > 0 {
		key = t.Shared[len(t.Shared)-1].Key
	}
	return key, t.Tokens[from:max(from, end)]
}

// CachedEnd returns the position up to which the prefix cache has the KV, and the state if any. It is at most end.
func (t *Table) CachedEnd(end int) int {
	if !t.pager.HasState() {
		return min(end, t.pager.Prefixes.Match(t.Root, t.Tokens))
	}
	_, positions := t.pager.Prefixes.LastState(t.Root, t.Tokens[:end])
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
		if i := len(t.Shared); i < len(t.Pages) {
			p.Pool.Release(t.Pages[i : i+1])
			t.Pages[i] = entry.Page
		} else {
			t.Pages = append(t.Pages, entry.Page)
		}
		t.Shared = append(t.Shared, entry)
		t.skipTo(len(t.Shared) * kv.PagePositions)
	}
}

// ReusePartialPage copies what the cache has of the first unshared page, up to position end.
func (t *Table) ReusePartialPage(end int) {
	start := len(t.Shared) * kv.PagePositions
	entry, positions := t.pager.Prefixes.Closest(t.unshared(len(t.Tokens)))
	positions = min(positions, end-start)
	if start+positions > t.Computed {
		t.CopyPartialPage(entry.Page, positions)
	}
}

// CopyPartialPage fills the first positions of the first unshared page.
func (t *Table) CopyPartialPage(source device.Page, positions int) {
	p, index := t.pager, len(t.Shared)
	p.model.CopyPositions(t.Pages[index], source, positions)
	if p.Pool.Mirror != nil {
		p.Pool.Mirror.Copied(t.Pages[index], source, positions)
	}
	t.skipTo(index*kv.PagePositions + positions)
}

// CopyFrom takes the KV of a table that has just computed the same tokens, and reports whether there was room for it.
func (t *Table) CopyFrom(source *Table) bool {
	end := len(t.Tokens)
	t.FreePages()
	t.ReusePages(end)
	pages := kv.PagesFor(end)
	if t.MissingPages(pages) > t.pager.Available() || t.Grow(pages) != nil {
		return false
	}
	if t.Computed < end {
		t.CopyPartialPage(source.Pages[len(t.Shared)], end%kv.PagePositions)
	}
	if t.pager.HasState() {
		t.copyState(source.state, end, source.checkpoint)
	}
	return true
}

func (t *Table) skipTo(position int) {
	if position <= t.Computed {
		return
	}
	if t.Preemptions == 0 {
		t.Cached += position - t.Computed
	}
	t.Computed = position
	t.Changed.Broadcast()
}

// share adds the pages with at least so many computed positions to the prefix cache. Nothing may be written to those again.
func (t *Table) share(leastPositions int) {
	for t.IsSharing() && t.Computed-len(t.Shared)*kv.PagePositions >= leastPositions {
		index := len(t.Shared)
		parent, tokens := t.unshared(min(t.Computed, (index+1)*kv.PagePositions))
		if t.InPasses > 0 && t.pager.Prefixes.Has(parent, tokens) {
			break // the cache's page would replace one that a pass still reads
		}
		entry := t.pager.Prefixes.Add(parent, tokens, t.Pages[index])
		if len(tokens) < kv.PagePositions {
			entry.EndTurn(len(tokens))
		}
		if index == t.PromptTokens/kv.PagePositions {
			entry.EndTurn(t.PromptTokens % kv.PagePositions)
		}
		t.Shared, t.Pages[index] = append(t.Shared, entry), entry.Page
	}
	t.shareSavedStates()
}

// leaveToCache leaves what was computed to the prefix cache, and frees the rest. A partial page stays only at the end of a
// whole answer. The end of a chunk or a preemption does not count, since other callers can move those.
func (t *Table) leaveToCache() {
	p, wholePages := t.pager, t.Computed/kv.PagePositions
	if t.IsReleased && t.Computed >= max(t.PromptTokens, len(t.Tokens)-1) {
		t.share(1)
	} else {
		t.share(kv.PagePositions)
	}
	if len(t.Shared) > 0 {
		t.shareState()
		p.Prefixes.Touch(t.Shared)
		if t.checkpoint != nil {
			p.Prefixes.TouchState(t.checkpoint)
		}
		if p.disk != nil {
			p.disk.enqueue(t.Shared[:wholePages])
		}
	}
	t.FreePages()
}

// Privatize replaces the shared pages with pages of the table's own. Every token must be computed.
func (t *Table) Privatize() error {
	p := t.pager
	p.Prefixes.Touch(t.Shared)
	// From the last page back, so that a failure leaves a path from the root.
	for i, entry := range slices.Backward(t.Shared) {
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
			t.Pages[i] = own[0]
			p.Prefixes.Release(entry)
		}
		t.Shared = t.Shared[:i]
	}
	t.IsPrivate = true
	t.StopSharing()
	return nil
}
