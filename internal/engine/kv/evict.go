package kv

import "container/heap"

// Evict frees so many idle pages, or all if there are fewer.
func (c *Cache) Evict(pages int) { c.evictTo(max(0, c.Idle()-pages), false) }

// Trim frees idle pages until there are at most limit. It stops early at a page that is waiting to be saved.
func (c *Cache) Trim(limit int) { c.evictTo(limit, true) }

// Clear frees all idle pages and all states.
func (c *Cache) Clear() {
	for _, e := range c.entries {
		c.discardState(e)
		if e.users == 0 {
			c.discard(e)
		}
	}
}

// evictTo frees pages from the ends of sequences, starting with the highest staleness: idle time divided by length. So short
// requests evict each other before they evict a long conversation. A state has a staleness of its own, and so the states of
// earlier turns are freed before their pages.
//
// Staleness changes with the clock, so each call builds a new heap.
func (c *Cache) evictTo(limit int, keepsUnsaved bool) {
	if c.Idle() <= limit {
		return
	}
	queue := make(victims, 0, len(c.leaves)+len(c.states))
	for e := range c.leaves {
		queue = append(queue, victim{e, c.staleness(e, e.usedAt), false})
	}
	for e := range c.states {
		queue = append(queue, victim{e, c.staleness(e, e.stateUsedAt), true})
	}
	heap.Init(&queue)
	for c.Idle() > limit {
		v := heap.Pop(&queue).(victim)
		if keepsUnsaved && v.entry.Unsaved > 0 {
			return
		}
		if v.isState {
			c.discardState(v.entry)
			continue
		}
		c.discard(v.entry)
		parent := c.entries[v.entry.parent]
		if _, isLeaf := c.leaves[parent]; isLeaf {
			heap.Push(&queue, victim{parent, c.staleness(parent, parent.usedAt), false})
		}
	}
}

func staleness(idle, pages int) float64 { return float64(idle+1) / float64(max(1, pages)) }

func (c *Cache) staleness(e *Entry, usedAt int) float64 { return staleness(c.clock-usedAt, e.length) }

// victim is a page that may be evicted, or only its state.
type victim struct {
	entry     *Entry
	staleness float64
	isState   bool
}

// victims is a heap with the stalest on top. Among equals, a page goes before a state.
type victims []victim

func (v victims) Len() int      { return len(v) }
func (v victims) Swap(i, j int) { v[i], v[j] = v[j], v[i] }
func (v *victims) Push(x any)   { *v = append(*v, x.(victim)) }

func (v victims) Less(i, j int) bool {
	if v[i].staleness == v[j].staleness {
		return !v[i].isState && v[j].isState
	}
	return v[i].staleness > v[j].staleness
}

func (v *victims) Pop() any {
	last := (*v)[len(*v)-1]
	*v = (*v)[:len(*v)-1]
	return last
}
