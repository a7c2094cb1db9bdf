package kv

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// AddState takes over the recurrent state after so many positions. It frees the state unless those end where e ends and e has
// none. Nobody holds a state: sequences copy it, and it may be evicted at any time.
func (c *Cache) AddState(e *Entry, positions int, state device.Page) {
	pages := PagesFor(positions)
	if e.State != nil || len(e.tokens) != positions-(pages-1)*PagePositions {
		c.pool.ReleaseState(state)
	} else {
		e.State, c.states[e] = state, struct{}{}
	}
	e.length = max(e.length, pages)
	c.TouchState(e)
}

// TouchState notes that an entry's state is in use.
func (c *Cache) TouchState(e *Entry) { e.stateUsedAt = c.clock }

// LastState returns the entry with the saved state that covers the longest prefix of tokens, or nil, and that prefix's length.
func (c *Cache) LastState(root Key, tokens []int32) (last *Entry, positions int) {
	for key, start := root, 0; ; start += PagePositions {
		var whole *Entry
		for _, e := range c.children[key] {
			end := start + len(e.tokens)
			if end > len(tokens) || !slices.Equal(e.tokens, tokens[start:end]) {
				continue
			}
			if e.State != nil && end > positions {
				last, positions = e, end
			}
			if len(e.tokens) == PagePositions {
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
