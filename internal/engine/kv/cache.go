package kv

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// Key names the KV of a run of tokens from a sequence's start. It is a chain of SHA-256 hashes, one for
// each page, so no prompt can be made to get the KV of another.
type Key [sha256.Size]byte

// Root is the key of no tokens. Sequences share pages only if their roots are made of the same strings.
func Root(fields ...string) Key {
	text := []byte{0} // Next starts with 1, so a root never equals a page's key
	for _, field := range fields {
		text = append(binary.LittleEndian.AppendUint64(text, uint64(len(field))), field...)
	}
	return sha256.Sum256(text)
}

// Next returns the key after one more page of tokens, or part of one.
func (k Key) Next(tokens []int32) Key {
	var buffer [1 + len(k) + 4*PagePositions]byte
	text := append(append(buffer[:0], 1), k[:]...)
	for _, token := range tokens {
		text = binary.LittleEndian.AppendUint32(text, uint32(token))
	}
	return sha256.Sum256(text)
}

// Entry is a page in a Cache. Nobody may write to it.
type Entry struct {
	Key  Key
	Page device.Page // nil once it has left the cache
	// State is a recurrent model's state after the page's tokens, or after a picture that ends among them, if that was saved and is
	// still kept.
	State device.Page
	// Unsaved counts pending writes to disk. While it is above zero, Trim keeps the page, though Evict does not.
	Unsaved int

	parent Key
	index  int     // among the parent's children
	tokens []int32 // fewer than PagePositions at the end of a sequence
	turns  uint64  // bit n says that a turn ended after n of the tokens
	users  int
	// Of the last sequence that used the page: the cache's clock when it ended, and its length in pages.
	usedAt, length int
	stateUsedAt    int
	stateTokens    int // how many of tokens State has seen
}

// HasManyUsers reports whether more than one sequence holds the page.
func (e *Entry) HasManyUsers() bool { return e.users > 1 }

// EndTurn lets the page be reused up to so many of its positions, where a message, a prompt or a whole sequence ended.
func (e *Entry) EndTurn(positions int) { e.turns |= 1 << positions }

// reusable returns how many of the page's positions a sequence with these tokens may reuse: all, or up to the end of a turn.
func (e *Entry) reusable(tokens []int32) int {
	n := 0
	for n < len(tokens) && n < len(e.tokens) && tokens[n] == e.tokens[n] {
		n++
	}
	if n == PagePositions {
		return n
	}
	return max(0, bits.Len64(e.turns&(2<<n-1))-1)
}

// Cache finds pages by the tokens that led to them. The pages form trees, in which a sequence holds one path from a root. A page
// that nobody holds is idle, and stays until its memory is needed. The caller does the locking.
//
// A client can tell a hit from a miss. If a match could end at any token, it could guess another client's prompt token by token.
// So only whole pages and whole turns match, and a page is never reused for a shorter one that merely starts alike.
//
// A negative number among the tokens stands for a row of a picture.
type Cache struct {
	// IsMarker, if set, recognizes the tokens with which a template begins and ends turns. A message's text cannot produce one.
	IsMarker func(token int32) bool

	pool     *Pool
	entries  map[Key]*Entry
	children map[Key][]*Entry
	idle     int                 // pages
	leaves   map[*Entry]struct{} // idle, and without children
	states   map[*Entry]struct{}
	clock    int // sequences that have ended
}

func NewCache(pool *Pool) *Cache {
	return &Cache{
		pool: pool, entries: map[Key]*Entry{}, children: map[Key][]*Entry{},
		leaves: map[*Entry]struct{}{}, states: map[*Entry]struct{}{},
	}
}

// Idle returns the number of pages that nobody holds, plus the pages that saved states count as. The pool counts all as used.
func (c *Cache) Idle() int { return c.idle + len(c.states)*c.pool.StatePages }

// Closest returns the child of parent of which tokens can reuse the most positions, and how many. It is nil if none matches.
func (c *Cache) Closest(parent Key, tokens []int32) (closest *Entry, positions int) {
	for _, e := range c.children[parent] {
		if n := e.reusable(tokens); n > positions {
			closest, positions = e, n
		}
	}
	return closest, positions
}

// Match returns how many of the first tokens have reusable KV in the cache.
func (c *Cache) Match(root Key, tokens []int32) (positions int) {
	for key := root; ; {
		e, n := c.Closest(key, tokens[positions:])
		positions += n
		if n < PagePositions {
			return positions
		}
		key = e.Key
	}
}

// Prefix says what a Cache has of the whole pages of some tokens.
type Prefix struct {
	Pages, HeldPages int // in the cache, and how many of those some sequence holds
	Next             Key // of the first whole page that the cache lacks; zero if there is none
}

// Prefix is cheaper than Match, since it leaves out partial pages.
func (c *Cache) Prefix(root Key, tokens []int32) (p Prefix) {
	for key := root; root != (Key{}) && len(tokens) >= PagePositions; tokens = tokens[PagePositions:] {
		key = key.Next(tokens[:PagePositions])
		e := c.entries[key]
		if e == nil {
			p.Next = key
			break
		}
		p.Pages++
		p.HeldPages += min(e.users, 1)
	}
	return p
}

// Has reports whether there is a page of exactly these tokens after parent.
func (c *Cache) Has(parent Key, tokens []int32) bool { return c.entries[parent.Next(tokens)] != nil }

// Add takes over the page with the KV of tokens, which follow parent, and returns its entry, held once. If the cache has those
// tokens already, it frees page and returns the existing entry.
func (c *Cache) Add(parent Key, tokens []int32, page device.Page) *Entry {
	key := parent.Next(tokens)
	if known := c.entries[key]; known != nil {
		c.pool.Release([]device.Page{page})
		c.Hold(known)
		return known
	}
	e := &Entry{Key: key, Page: page, parent: parent, index: len(c.children[parent]), tokens: slices.Clone(tokens), users: 1}
	for i, token := range tokens {
		if c.IsMarker != nil && token >= 0 && c.IsMarker(token) {
			e.EndTurn(i + 1)
		}
	}
	c.entries[key], c.children[parent] = e, append(c.children[parent], e)
	delete(c.leaves, c.entries[parent])
	return e
}

// Hold keeps a page in the cache until Release.
func (c *Cache) Hold(e *Entry) {
	if e.users == 0 {
		c.idle--
		delete(c.leaves, e)
	}
	e.users++
}

// Release ends one Hold or Add of each entry.
func (c *Cache) Release(entries ...*Entry) {
	for _, e := range entries {
		e.users--
		if e.users == 0 {
			c.idle++
			c.noteIfLeaf(e)
		}
	}
}

// noteIfLeaf makes e, which may be nil, a candidate for eviction if it is idle and has no children.
func (c *Cache) noteIfLeaf(e *Entry) {
	if e != nil && e.users == 0 && len(c.children[e.Key]) == 0 {
		c.leaves[e] = struct{}{}
	}
}

// Touch notes that a sequence with these pages has just ended.
func (c *Cache) Touch(path []*Entry) {
	c.clock++
	for _, e := range path {
		e.usedAt, e.length = c.clock, len(path)
	}
}

// Take removes a page from the cache and gives it to the caller, unless someone else also holds it.
func (c *Cache) Take(e *Entry) bool {
	if e.users > 1 {
		return false
	}
	c.remove(e)
	return true
}

// discard frees an idle page.
func (c *Cache) discard(e *Entry) {
	c.pool.Release([]device.Page{e.Page})
	c.idle--
	c.remove(e)
}

func (c *Cache) remove(e *Entry) {
	siblings := c.children[e.parent]
	last := len(siblings) - 1
	siblings[last].index = e.index
	siblings[e.index] = siblings[last]
	siblings[last] = nil
	c.children[e.parent] = siblings[:last]
	if last == 0 {
		delete(c.children, e.parent)
		c.noteIfLeaf(c.entries[e.parent])
	}
	delete(c.entries, e.Key)
	delete(c.leaves, e)
	c.discardState(e)
	e.Page = nil
}
