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

// hashPrompt returns the key by which duplicates of a prompt are found. It is zero if root is zero.
func hashPrompt(root kv.Key, tokens []int32) kv.Key {
	if root == (kv.Key{}) {
		return root
	}
	for page := range slices.Chunk(tokens, kv.PagePositions) {
		root = root.Next(page)
	}
	return root
}

// mayDeduplicate reports whether all that the call needs of its prompt is the KV and the last logits.
func (c *call) mayDeduplicate() bool { return c.IsFirst() && c.table.PromptKey() != kv.Key{} }

// findPrimaries chooses a primary for each prompt in progress: a call in a pass, or else the first in rank that has pages.
func (e *Engine) findPrimaries(calls []*call) {
	for _, c := range calls {
		if c.table.InPasses() > 0 {
			e.offerPrimary(c)
		}
	}
	for _, c := range calls {
		if c.table.FreePositions() > 0 {
			e.offerPrimary(c)
		}
	}
}

func (e *Engine) offerPrimary(c *call) {
	if c.mayDeduplicate() && e.primaries[c.table.PromptKey()] == nil {
		e.primaries[c.table.PromptKey()] = c
	}
}

// awaitsPrimary reports whether another call computes the prompt. Nobody waits for a primary of a worse class.
func (e *Engine) awaitsPrimary(c *call) bool {
	p := e.primaries[c.table.PromptKey()]
	return c.mayDeduplicate() && p != nil && p != c && c.table.InPasses() == 0 && rank.CompareClass(p.ticket, c.ticket) <= 0
}

// attachDuplicates finds the duplicates of the prompts that a pass has finished, before their logits are delivered.
func (e *Engine) attachDuplicates(b *batch) {
	for i, primary := range b.calls {
		if primary == nil || !primary.mayDeduplicate() || b.segments[i].Logits == 0 {
			continue
		}
		for _, c := range e.rankedCalls() {
			if c.mayDeduplicate() && !c.isAttached && c.table.InPasses() == 0 && c.table.PromptKey() == primary.table.PromptKey() {
				c.isAttached = true
				primary.duplicates = append(primary.duplicates, c)
			}
		}
	}
}

func (c *call) commitDuplicates(passErr error) {
	for _, d := range c.duplicates {
		d.usage.BatchID, d.usage.BatchSize = c.usage.BatchID, c.usage.BatchSize
		if err := cmp.Or(passErr, d.err); err != nil {
			d.end(err)
			continue
		}
		if c.err != nil || !d.table.CopyFrom(c.table) {
			d.table.CountPreemption() // d has its logits, and computes the missing KV before its next token
			d.table.RestartIfStale()
		}
		d.table.CountAllAsCached()
		d.logitsFrom = len(d.table.Tokens())
		d.decodeOrEnd()
	}
	c.duplicates = nil
}

// copyLastPromptPage copies the prompt's last, partial page from a duplicate that has already computed it. The prefix cache
// cannot supply that page until it is full or its sequence has ended.
func (e *Engine) copyLastPromptPage(c *call) {
	index, end := len(c.table.Shared()), min(c.reusable(), c.table.PromptTokens())
	if c.table.PromptKey() == (kv.Key{}) || e.pager.HasState() || end <= c.table.Computed() || end/kv.PagePositions != index {
		return
	}
	for _, other := range e.queue.Tickets {
		if other.Table.PromptKey() == c.table.PromptKey() && other.Table.Computed() >= c.table.PromptTokens() {
			c.table.CopyPartialPage(other.Table.Pages()[index], end%kv.PagePositions)
			return
		}
	}
}
