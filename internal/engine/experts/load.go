package experts

import (
	"errors"
	"runtime"
	"slices"
)

// cause is why an expert is loaded.
type cause uint8

const (
	none      cause = iota
	demanded        // an open Fetch needs it
	lookedFor       // the next layer probably will
	foreseen        // a job probably will, or skipped it
	stocked         // the cache is warming, or its policy swaps
)

// speculativeReads bounds the reads ahead of demand that are under way at once,
// and so what a demand read can find ahead of it in the queue of the disk or the
// link. It is below the number of loaders, which leaves some free for demand.
const speculativeReads = 3

var errAbandoned = errors.New("the expert is no longer wanted")

// loads is the loaders' work. A load takes its slot only when a loader starts
// it, so a guess that is dropped while it waits has evicted nothing.
type loads struct {
	open       []int // started, with pieces that no loader has taken
	demanded   []int // not started; first in, first out
	lookahead  []int // not started; the likeliest first
	expected   []int // held for the next layer
	background []int // not started; first in, first out

	arriving                int  // started on demand, and not released since
	demandReads, otherReads int  // pieces being read
	paused                  bool // no load may start
	warned                  bool // about a failed read ahead of demand
}

func (l *loads) pending() bool {
	return len(l.open)+len(l.demanded)+len(l.lookahead)+len(l.background) > 0
}

// serve is the life of a loader.
func (t *tier) serve(loader int) {
	t.cache.mu.Lock()
	defer t.cache.mu.Unlock()
	for !t.stopped {
		key := t.nextLoad()
		if key == nobody {
			t.work.Wait()
			continue
		}
		e, reads := &t.entries[key], &t.loads.otherReads
		if e.pinned() {
			reads = &t.loads.demandReads
		}
		piece := t.medium.pieces(t.layer(key)) - e.unissued
		if e.unissued--; e.unissued == 0 {
			t.loads.open = remove(t.loads.open, key)
		}
		e.reading++
		*reads++
		if t.loads.pending() {
			t.work.Signal()
		}
		err := t.medium.load(loader, key, piece)
		*reads--
		e.reading--
		if t.settle(key, err); t.stopped {
			t.idle.Signal()
		}
	}
}

func remove(keys []int, key int) []int {
	return slices.DeleteFunc(keys, func(k int) bool { return k == key })
}

// nextLoad returns the expert of which a piece is to be read next, or nobody.
func (t *tier) nextLoad() int {
	l := &t.loads
	for _, key := range l.open {
		if t.entries[key].pinned() {
			return key
		}
	}
	if len(l.demanded) > 0 {
		if key := l.demanded[0]; l.arriving < t.window(t.pool(key)) && t.start(key, demanded) {
			l.demanded = slices.Delete(l.demanded, 0, 1)
			l.arriving++
			return key
		}
	}
	if !t.maySpeculate() {
		return nobody
	}
	if len(l.open) > 0 {
		return l.open[0]
	}
	if l.paused || len(l.demanded) > 0 {
		return nobody
	}
	return t.startSpeculative()
}

func (t *tier) maySpeculate() bool {
	if t.fits { // Every expert will be read anyway, and repacking is the limit: use every core.
		return t.loads.demandReads+t.loads.otherReads < min(runtime.NumCPU(), t.medium.loaders()-1)
	}
	return t.loads.demandReads == 0 && t.loads.otherReads < speculativeReads
}

// window is how many experts may be loaded ahead of their use. A prompt needs
// nearly every expert, and this bound makes it pass through a few slots.
func (t *tier) window(p *pool) int { return max(t.cache.shape.TopK, len(p.owners)/16) }

func (t *tier) startSpeculative() int {
	l := &t.loads
	for len(l.lookahead) > 0 {
		key := l.lookahead[0]
		if l.lookahead = slices.Delete(l.lookahead, 0, 1); t.absent(key) && !t.entries[key].pinned() && t.start(key, lookedFor) {
			return key
		}
	}
	for len(l.background) > 0 {
		key := l.background[0]
		e := &t.entries[key]
		e.queued, l.background = false, l.background[1:]
		why := foreseen
		if e.payer == nil {
			why = stocked
		}
		if t.absent(key) && !e.pinned() && t.start(key, why) {
			return key
		}
	}
	return nobody
}

func (t *tier) absent(key int) bool { return !t.present[key] && !t.entries[key].loading }

// start gives an absent expert a slot, if one can be had for that cause.
func (t *tier) start(key int, why cause) bool {
	p, worth := t.pool(key), t.policy.Worth()
	if len(p.free) == 0 {
		victim := t.victim(p, false)
		if victim == nobody && why == demanded {
			victim = t.victim(p, true)
		}
		if victim == nobody || (why == foreseen || why == stocked) && worth[victim] >= worth[key] {
			return false
		}
		t.vacate(victim)
	}
	e := &t.entries[key]
	e.slot, p.free = p.free[len(p.free)-1], p.free[:len(p.free)-1]
	p.owners[e.slot] = key
	e.loading, e.cause, e.err, e.unissued = true, why, nil, t.medium.pieces(t.layer(key))
	if e.unused = why == lookedFor || why == foreseen; e.unused {
		t.cache.charge(e.payer, Usage{Prefetched: 1})
	}
	t.loads.open = append(t.loads.open, key)
	return true
}

// endDemand takes an expert that was loaded on demand out of the window.
func (t *tier) endDemand(key int) {
	if e := &t.entries[key]; e.cause == demanded {
		e.cause = none
		t.loads.arriving--
	}
}

// abandon stops a load that still has pieces to start.
func (t *tier) abandon(key int) {
	if t.entries[key].unissued > 0 {
		t.settle(key, errAbandoned)
	}
}

// settle takes note of a load's error, if any, and ends the load once no loader has a piece of it.
func (t *tier) settle(key int, err error) {
	e, l := &t.entries[key], &t.loads
	if err != nil && e.err == nil {
		t.cache.noteFault(err, e.cause)
		e.err, e.unissued, l.open = err, 0, remove(l.open, key)
	}
	if e.reading > 0 || e.unissued > 0 {
		return
	}
	e.loading = false
	if t.present[key] = e.err == nil; e.err != nil {
		t.vacate(key)
	}
	switch {
	case e.err == nil || e.cause == demanded:
		for _, f := range t.fetches {
			f.settle(key, e.err)
		}
	case e.pinned(): // A guess failed, or was given up too early. Only a read on demand fails jobs.
		l.demanded = append(l.demanded, key)
	case !errors.Is(e.err, errAbandoned) && e.cause != none && !l.warned:
		l.warned = true
		t.cache.log.Warn("a read ahead of demand failed; jobs that need the expert will try again", "error", e.err)
	}
	if e.err != nil {
		t.endDemand(key)
	}
	if l.paused {
		t.idle.Signal()
	}
}

// awaitLoads returns once no slot is being written to, or with an error once a read hangs.
func (t *tier) awaitLoads() error {
	l := &t.loads
	l.paused = true
	t.work.Broadcast()
	for t.hung == nil && (l.demandReads+l.otherReads > 0 || len(l.open) > 0 && !t.stopped) {
		t.idle.Wait()
	}
	l.paused = false
	t.work.Signal()
	return t.hung
}
