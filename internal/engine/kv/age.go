package kv

import "github.com/sluice/sluice/internal/device"

// Age is what decides when a sequence is evicted. It goes with a sequence from one worker's cache to another's.
type Age struct {
	Idle  uint32 // sequences that have ended since it did
	Pages uint32 // its length
}

func (a Age) staleness() float64 { return staleness(int(a.Idle), int(a.Pages)) }

// Backdate is Touch for a sequence from another cache. It ages no other sequence, and makes no page staler than it was.
func (c *Cache) Backdate(path []*Entry, age Age) {
	for _, e := range path {
		if e.length == 0 || age.staleness() < c.staleness(e, e.usedAt) {
			e.usedAt, e.length = c.clock-int(age.Idle), int(age.Pages)
		}
	}
}

// AddOldState is AddState for a sequence from another cache.
func (c *Cache) AddOldState(e *Entry, positions int, state device.Page, age Age) {
	if e.State == nil {
		e.stateUsedAt = c.clock - int(age.Idle)
	}
	c.putState(e, positions, state)
}

// Staler returns how many idle pages would be evicted before a sequence of this age. Its own pages, those of keys, do not count.
func (c *Cache) Staler(age Age, keys []Key) (pages int) {
	own := map[Key]bool{}
	for _, key := range keys {
		own[key] = true
	}
	evictedChildren := map[Key]int{}
	goesFirst := func(e *Entry) bool {
		return e.users == 0 && !own[e.Key] && evictedChildren[e.Key] == len(c.children[e.Key]) && c.staleness(e, e.usedAt) > age.staleness()
	}
	for e := range c.leaves {
		for ; e != nil && goesFirst(e); e = c.entries[e.parent] {
			evictedChildren[e.parent]++
			pages++
		}
	}
	for e := range c.states {
		if c.staleness(e, e.stateUsedAt) > age.staleness() {
			pages += c.pool.StatePages
		}
	}
	return pages
}
