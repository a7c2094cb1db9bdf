package engine

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/engine/kv"
)

// Twins are first calls with the same tenant and prompt, such as the choices of a chat. One, the maker, computes the
// prompt while the others wait without pages. Each then samples from a copy of the maker's logits, shares its whole
// pages, and copies its last page and its state.

// twin is a call that takes the result of another's pass.
type twin struct {
	call   *call
	answer answer
}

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

// canTwin reports whether all that the call needs of its prompt is the KV and the last logits.
func (c *call) canTwin() bool { return c.isFirst && c.sequence.promptKey != kv.Key{} }

// findMakers chooses a maker for each prompt that is under way: one in a pass, or else the best that has pages.
func (e *Engine) findMakers(calls []*call) {
	for _, c := range calls {
		if c.sequence.inPasses > 0 {
			e.noteMaker(c)
		}
	}
	for _, c := range calls {
		if c.sequence.room() > 0 {
			e.noteMaker(c)
		}
	}
}

func (e *Engine) noteMaker(c *call) {
	key := c.sequence.promptKey
	if c.canTwin() && e.makers[key] == nil {
		e.makers[key] = c.sequence
	}
}

// awaitsTwin reports whether another call computes the prompt. Nobody waits for a maker of a worse class.
func (e *Engine) awaitsTwin(c *call) bool {
	s := c.sequence
	maker := e.makers[s.promptKey]
	return c.canTwin() && maker != nil && maker != s && s.inPasses == 0 && compareClass(maker, s) <= 0
}

// gatherTwins finds the twins of the prompts that a pass has finished, before their logits are delivered.
func (e *Engine) gatherTwins(b *batch) {
	for i, maker := range b.calls {
		if maker == nil || !maker.canTwin() || b.parts[i].Logits == 0 {
			continue
		}
		for _, c := range e.rankedCalls() {
			s := c.sequence
			if c.canTwin() && !c.isGathered && s.inPasses == 0 && s.promptKey == maker.sequence.promptKey {
				c.isGathered = true
				maker.twins = append(maker.twins, twin{call: c})
			}
		}
	}
}

// settleTwins ends or continues the twins, given how the maker's pass went.
func (c *call) settleTwins(passErr, ownErr error) {
	for _, t := range c.twins {
		t.call.usage.BatchID, t.call.usage.BatchSize = c.usage.BatchID, c.usage.BatchSize
		if err := cmp.Or(passErr, t.answer.err); err != nil {
			t.call.end(err)
			continue
		}
		s := t.call.sequence
		if ownErr != nil || !s.copyFrom(c.sequence) {
			s.preemptions++ // it has its logits, and computes what it lacks when that is needed
			s.restartIfStale()
		}
		s.cached, t.call.wanted = len(s.tokens), len(s.tokens)
		t.call.proceed(t.answer)
	}
	c.twins = nil
}

// copyFrom gives s the KV of a maker that has just computed their prompt, and reports whether there was room for it.
func (s *Sequence) copyFrom(maker *Sequence) bool {
	e, end := s.engine, len(s.tokens)
	s.forgetPages()
	s.reusePages(end)
	pages := kv.PagesFor(end)
	if s.missingPages(pages) > e.available() || e.grow(s, pages) != nil {
		return false
	}
	if s.computed < end {
		s.copyPart(maker.pages[len(s.shared)], end%kv.PagePositions)
	}
	if e.isRecurrent() {
		s.state.CopyFrom(maker.state)
		e.leader.copied(copyState, s.state, maker.state, 0)
		s.stateAt, s.turningPoint = end, maker.turningPoint
	}
	return true
}

// reuseTwinsPart copies the prompt's last page, up to position end, from a twin that is past it. The prefix cache gets
// that page only when it is full or its sequence has ended.
func (s *Sequence) reuseTwinsPart(end int) {
	e, index := s.engine, len(s.shared)
	end = min(end, s.promptTokens)
	if s.promptKey == (kv.Key{}) || e.isRecurrent() || end <= s.computed || end/kv.PagePositions != index {
		return
	}
	i := slices.IndexFunc(e.sequences, func(other *Sequence) bool {
		return other.promptKey == s.promptKey && other.computed >= s.promptTokens
	})
	if i >= 0 {
		s.copyPart(e.sequences[i].pages[index], end%kv.PagePositions)
	}
}
