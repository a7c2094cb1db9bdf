package experts

import (
	"errors"
	"runtime"
	"slices"

	"github.com/sluice/sluice/internal/experts/store"
)

// cause is why an expert is loaded.
type cause uint8

const (
	none      cause = iota
	demanded        // the open Fetch needs it
	lookedFor       // the next layer probably will
	foreseen        // a job probably will, or skipped it
	stocked         // the cache is warming, or its policy swaps
)

// speculativeReads bounds the reads ahead of demand that are under way at once,
// and so what a demand read can find ahead of it in the disk's queue. It is below
// the number of readers, which leaves some free for demand.
const speculativeReads = 3

var errAbandoned = errors.New("the expert is no longer wanted")

// loads is the readers' work. A load takes its slot only when a reader starts
// it, so a guess that is dropped while it waits has evicted nothing.
type loads struct {
	open       []int // started, with pieces that no reader has taken
	lookahead  []int // not started; the likeliest first
	expected   []int // held for the next layer
	background []int // not started; first in, first out

	demandReads, otherReads int  // pieces being read
	paused                  bool // no load may start
	warned                  bool // about a failed read ahead of demand
}

func (l *loads) pending() bool { return len(l.open)+len(l.lookahead)+len(l.background) > 0 }

// read is the life of a reader.
func (c *Cache) read(reader *store.Reader) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.closed {
		key := c.nextLoad()
		if key == nobody {
			c.work.Wait()
			continue
		}
		e, reads := &c.entries[key], &c.loads.otherReads
		if e.pinned {
			reads = &c.loads.demandReads
		}
		piece := c.source.Pieces(key/c.shape.Experts) - e.unissued
		if e.unissued--; e.unissued == 0 {
			c.loads.open = remove(c.loads.open, key)
		}
		e.reading++
		*reads++
		if c.loads.pending() {
			c.work.Signal()
		}
		// With room for all, each expert is read once, and may be in the page cache already.
		slot, bypassCache := c.pool(key).slot(e.slot), !c.fits

		c.mu.Unlock()
		bytes, err := reader.Read(key, piece, slot, bypassCache)
		c.mu.Lock()

		*reads--
		e.reading--
		c.charge(e.payer, Usage{BytesRead: int64(bytes)})
		c.settle(key, err)
	}
}

func remove(keys []int, key int) []int {
	return slices.DeleteFunc(keys, func(k int) bool { return k == key })
}

// nextLoad returns the expert of which a piece is to be read next, or nobody.
func (c *Cache) nextLoad() int {
	l, f := &c.loads, &c.fetch
	for _, key := range l.open {
		if c.entries[key].pinned {
			return key
		}
	}
	if len(f.unstarted) > 0 && f.err == nil {
		if key := f.unstarted[0]; f.arriving < c.window(c.pool(key)) && c.start(key, demanded) {
			f.unstarted = slices.Delete(f.unstarted, 0, 1)
			f.arriving++
			return key
		}
	}
	if !c.maySpeculate() {
		return nobody
	}
	if len(l.open) > 0 {
		return l.open[0]
	}
	if l.paused || len(f.unstarted) > 0 {
		return nobody
	}
	return c.startSpeculative()
}

func (c *Cache) maySpeculate() bool {
	if c.fits { // Every expert will be read anyway, and repacking is the limit: use every core.
		return c.loads.demandReads+c.loads.otherReads < min(runtime.NumCPU(), len(c.readers.All)-1)
	}
	return c.loads.demandReads == 0 && c.loads.otherReads < speculativeReads
}

// window is how many experts may be loaded ahead of their use. A prompt needs
// nearly every expert, and this bound makes it pass through a few slots.
func (c *Cache) window(p *pool) int { return max(c.shape.TopK, len(p.owners)/16) }

func (c *Cache) startSpeculative() int {
	l := &c.loads
	for len(l.lookahead) > 0 {
		key := l.lookahead[0]
		if l.lookahead = slices.Delete(l.lookahead, 0, 1); c.absent(key) && c.start(key, lookedFor) {
			return key
		}
	}
	for len(l.background) > 0 {
		key := l.background[0]
		e := &c.entries[key]
		e.queued, l.background = false, l.background[1:]
		why := foreseen
		if e.payer == nil {
			why = stocked
		}
		if c.absent(key) && !e.pinned && c.start(key, why) {
			return key
		}
	}
	return nobody
}

func (c *Cache) absent(key int) bool { return !c.present[key] && !c.entries[key].loading }

// start gives an absent expert a slot, if one can be had for that cause.
func (c *Cache) start(key int, why cause) bool {
	p, worth := c.pool(key), c.policy.Worth()
	if len(p.free) == 0 {
		victim := c.victim(p, false)
		if victim == nobody && why == demanded {
			victim = c.victim(p, true)
		}
		if victim == nobody || (why == foreseen || why == stocked) && worth[victim] >= worth[key] {
			return false
		}
		c.vacate(victim)
	}
	e := &c.entries[key]
	e.slot, p.free = p.free[len(p.free)-1], p.free[:len(p.free)-1]
	p.owners[e.slot] = key
	e.loading, e.cause, e.err, e.unissued = true, why, nil, c.source.Pieces(key/c.shape.Experts)
	if e.unused = why == lookedFor || why == foreseen; e.unused {
		c.charge(e.payer, Usage{Prefetched: 1})
	}
	c.loads.open = append(c.loads.open, key)
	return true
}

// abandon stops a load that still has pieces to start.
func (c *Cache) abandon(key int) {
	if c.entries[key].unissued > 0 {
		c.settle(key, errAbandoned)
	}
}

// settle takes note of a load's error, if any, and ends the load once no reader has a piece of it.
func (c *Cache) settle(key int, err error) {
	e, f := &c.entries[key], &c.fetch
	if err != nil && e.err == nil {
		e.err, e.unissued, c.loads.open = err, 0, remove(c.loads.open, key)
	}
	if e.reading > 0 || e.unissued > 0 {
		return
	}
	e.loading = false
	if c.present[key] = e.err == nil; e.err != nil {
		c.vacate(key)
	}
	switch {
	case e.err == nil && e.pinned:
		f.deliver(key)
	case e.err == nil:
	case e.pinned && e.cause == demanded:
		f.err = e.err
	case e.pinned: // A guess failed, or was given up too early. Only a read on demand fails jobs.
		f.unstarted = append(f.unstarted, key)
	case !errors.Is(e.err, errAbandoned) && e.cause != none && !c.loads.warned:
		c.loads.warned = true
		c.log.Warn("a read ahead of demand failed; jobs that need the expert will try again", "error", e.err)
	}
	if e.pinned || c.loads.paused {
		c.settled.Signal()
	}
}

// awaitLoads returns once no slot is being written to.
func (c *Cache) awaitLoads() {
	l := &c.loads
	l.paused = true
	c.work.Broadcast()
	for len(l.open)+l.demandReads+l.otherReads > 0 {
		c.settled.Wait()
	}
	l.paused = false
	c.work.Signal()
}
