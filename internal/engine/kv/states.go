package kv

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// AddState takes over the recurrent state after so many positions. It frees the state if e has one, or cannot be reused up to
// there. Nobody holds a state: sequences copy it, and it may be evicted at any time.
func (c *Cache) AddState(e *Entry, positions int, state device.Page) {
	c.putState(e, positions, state)
	e.length = max(e.length, PagesFor(positions))
	c.TouchState(e)
}

func (c *Cache) putState(e *Entry, positions int, state device.Page) {
	own := positions - (PagesFor(positions)-1)*PagePositions
	isEnd := own == len(e.tokens) || own < len(e.tokens) && e.reusable(e.tokens[:own]) == own
	if e.State != nil || !isEnd {
		c.pool.ReleaseState(state)
	} else {
		e.State, e.stateTokens, c.states[e] = state, own, struct{}{}
	}
}

// EndState returns the state after all the entry's tokens, or nil.
func (e *Entry) EndState() device.Page {
	if e.stateTokens < len(e.tokens) {
		return nil
	}
	return e.State
}

// TouchState notes that an entry's state is in use, and so its page too.
func (c *Cache) TouchState(e *Entry) { e.stateUsedAt, e.usedAt = c.clock, c.clock }

// LastState returns the entry with the saved state that covers the longest prefix of tokens, or nil, and that prefix's length.
func (c *Cache) LastState(root Key, tokens []int32) (last *Entry, positions int) {
	for key, start := root, 0; ; start += PagePositions {
		var whole *Entry
		startsWith := func(own []int32) bool {
			return start+len(own) <= len(tokens) && slices.Equal(own, tokens[start:start+len(own)])
		}
		for _, e := range c.children[key] {
			if e.State != nil && start+e.stateTokens > positions && startsWith(e.tokens[:e.stateTokens]) {
				last, positions = e, start+e.stateTokens
			}
			if len(e.tokens) == PagePositions && startsWith(e.tokens) {
				whole = e
			}
		}
		if whole == nil {
			return last, positions
		}
		key = whole.Key
	}
}

func (c *Cache) discardState(e *Entry) {
	if e.State != nil {
		c.pool.ReleaseState(e.State)
		e.State = nil
		delete(c.states, e)
	}
}

// StatePiece returns the key under which a Store keeps a page's worth of the state after k's tokens.
func (k Key) StatePiece(index int) Key { return k.Next([]int32{-1, int32(index)}) }

// StateIndex stands for a sequence's state where the index of a page is asked for.
const StateIndex = -1
