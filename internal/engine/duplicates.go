package engine

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/rank"
)

// Duplicates are first calls with the same tenant and prompt, such as the choices of a chat. One, the primary, computes the
// prompt while the others wait without pages. Each then samples from a copy of the primary's logits, shares its whole
// pages, and copies its last page and its state.

// promptKey names a prompt under a root. It is zero if the root is.
func promptKey(root kv.Key, tokens []int32) kv.Key {
	if root == (kv.Key{}) {
		return root
	}
	for page := range slices.Chunk(tokens, kv.PagePositions) {
		root = root.Next(page)
	}
	return root
}

// mayDeduplicate reports whether all that the call needs of its prompt is the KV and the last logits.
func (c *call) mayDeduplicate() bool { return c.IsFirst() && c.PromptKey != kv.Key{} }

// findPrimaries chooses a primary for each prompt that is under way: one in a pass, or else the best that has pages.
func (e *Engine) findPrimaries(calls []*call) {
	for _, c := range calls {
		if c.InPasses > 0 {
			e.offerPrimary(c)
		}
	}
	for _, c := range calls {
		if c.Room() > 0 {
			e.offerPrimary(c)
		}
	}
}

func (e *Engine) offerPrimary(c *call) {
	if c.mayDeduplicate() && e.primaries[c.PromptKey] == nil {
		e.primaries[c.PromptKey] = c
	}
}

// awaitsPrimary reports whether another call computes the prompt. Nobody waits for a primary of a worse class.
func (e *Engine) awaitsPrimary(c *call) bool {
	p := e.primaries[c.PromptKey]
	return c.mayDeduplicate() && p != nil && p != c && c.InPasses == 0 && rank.CompareClass(p.Entry, c.Entry) <= 0
}

// attachDuplicates finds the duplicates of the prompts that a pass has finished, before their logits are delivered.
func (e *Engine) attachDuplicates(b *batch) {
	for i, primary := range b.calls {
		if primary == nil || !primary.mayDeduplicate() || b.segments[i].Logits == 0 {
			continue
		}
		for _, c := range e.rankedCalls() {
			if c.mayDeduplicate() && !c.isAttached && c.InPasses == 0 && c.PromptKey == primary.PromptKey {
				c.isAttached = true
				primary.duplicates = append(primary.duplicates, c)
			}
		}
	}
}

func (c *call) settleDuplicates(passErr error) {
	for _, d := range c.duplicates {
		d.usage.BatchID, d.usage.BatchSize = c.usage.BatchID, c.usage.BatchSize
		if err := cmp.Or(passErr, d.err); err != nil {
			d.end(err)
			continue
		}
		if c.err != nil || !d.CopyFrom(c.Table) {
			d.Preemptions++ // it has its logits, and computes what it lacks when that is needed
			d.RestartIfStale()
		}
		d.Cached, d.logitsFrom = len(d.Tokens), len(d.Tokens)
		d.proceed()
	}
	c.duplicates = nil
}

// copyLastPromptPage copies the prompt's last page from a duplicate that is past it. The prefix cache gets
// that page only when it is full or its sequence has ended.
func (e *Engine) copyLastPromptPage(c *call) {
	index, end := len(c.Shared), min(c.reusable(), c.PromptTokens)
	if c.PromptKey == (kv.Key{}) || e.pager.HasState() || end <= c.Computed || end/kv.PagePositions != index {
		return
	}
	for _, other := range e.queue.Entries {
		if other.PromptKey == c.PromptKey && other.Computed >= c.PromptTokens {
			c.CopyPartialPage(other.Pages[index], end%kv.PagePositions)
			return
		}
	}
}
