package kv

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// Keys returns the key of each whole page of tokens.
func Keys(root Key, tokens []int32) (keys []Key) {
	for ; len(tokens) >= PagePositions; tokens = tokens[PagePositions:] {
		root = root.Next(tokens[:PagePositions])
		keys = append(keys, root)
	}
	return keys
}

// Page returns nil if the cache lacks the page. The caller does not hold it, and may use it only while it has the lock.
func (c *Cache) Page(key Key) device.Page {
	if e := c.entries[key]; e != nil {
		return e.Page
	}
	return nil
}

// State is like Page, for the state after so many of the page's tokens.
func (c *Cache) State(key Key, tokens int) device.Page {
	if e := c.entries[key]; e != nil && e.stateTokens == tokens {
		return e.State
	}
	return nil
}

// Tips returns the last page of each sequence in the cache, beginning with those that would be evicted last.
func (c *Cache) Tips() (keys []Key) {
	tips := slices.DeleteFunc(slices.Collect(maps.Values(c.entries)), func(e *Entry) bool { return len(c.children[e.Key]) > 0 })
	staleness := func(e *Entry) float64 {
		if e.users > 0 {
			return 0
		}
		return c.staleness(e, e.usedAt)
	}
	slices.SortFunc(tips, func(a, b *Entry) int { return cmp.Compare(staleness(a), staleness(b)) })
	for _, e := range tips {
		keys = append(keys, e.Key)
	}
	return keys
}

// Path is the way from a root to a page.
type Path struct {
	Root   Key
	Tokens []int32
	States []int // the positions that have a saved state, in order
	Age    Age
}

// PathTo returns a path without tokens if the cache lacks the page.
func (c *Cache) PathTo(key Key) (path Path) {
	var entries []*Entry
	for e := c.entries[key]; e != nil; e = c.entries[e.parent] {
		entries, path.Root = append(entries, e), e.parent
	}
	if len(entries) > 0 {
		tip := entries[0]
		path.Age = Age{Pages: uint32(max(tip.length, len(entries)))}
		if tip.users == 0 {
			path.Age.Idle = uint32(c.clock - tip.usedAt)
		}
	}
	for _, e := range slices.Backward(entries) {
		if e.State != nil {
			path.States = append(path.States, len(path.Tokens)+e.stateTokens)
		}
		path.Tokens = append(path.Tokens, e.tokens...)
	}
	return path
}
