package experts

import (
	"errors"
	"runtime"
	"slices"
)

// cause is why an expert is loaded.
type cause uint8

const (
	noCause       cause = iota
	onDemand            // an open Fetch needs it
	layerPrefetch       // the next layer probably will, or a later one is known to
	jobPrefetch         // a job probably will, or skipped it
	warmUp              // the cache is warming, or its policy swaps
)

// busyReads under way keep a drive, or the link, busy. Reads ahead of demand start only below that, which bounds
// what a demand read can find ahead of it. It is below the number of loaders, which leaves some free for demand.
const busyReads = 4

var errAbandoned = errors.New("the load was cancelled")

// loads is the loaders' work. A load takes its slot only when a loader starts
// it, so a prefetch that is dropped while it waits has evicted nothing.
type loads struct {
	open       []int // started, with pieces that no loader has taken
	demanded   []int // not started; first in, first out
	known      []int // not started; in the order in which the pass needs them
	foreseen   []int // for later layers of the pass
	lookahead  []int // not started; the likeliest first
	reserved   []int // for the next layer
	background []int // not started; first in, first out

	outstanding                int  // started on demand, and not released since
	demandReads, prefetchReads int  // pieces being read
	paused                     bool // no load may start
	warned                     bool // about a failed read ahead of demand
}

func (l *loads) pending() bool {
	return len(l.open)+len(l.demanded)+len(l.known)+len(l.lookahead)+len(l.background) > 0
}

// runLoader loads pieces until the tier stops.
func (t *tier) runLoader(loader int) {
	t.cache.mu.Lock()
	defer t.cache.mu.Unlock()
	for !t.stopped {
		key := t.nextLoad()
		if key == none {
			t.work.Wait()
			continue
		}
		e, reads := &t.entries[key], &t.loads.prefetchReads
		if e.pinned() {
			reads = &t.loads.demandReads
		}
		piece := t.storage.pieces(t.layer(key)) - e.unissued
		e.unissued--
		if e.unissued == 0 {
			t.loads.open = remove(t.loads.open, key)
		}
		e.reading++
		*reads++
		if t.loads.pending() {
			t.work.Signal()
		}
		err := t.storage.load(loader, key, piece)
		*reads--
		e.reading--
		t.pieceEnded(key, err)
		if t.stopped {
			t.idle.Signal()
		}
	}
}

func remove[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

// nextLoad returns the expert of which a piece is to be read next, or none.
func (t *tier) nextLoad() int {
	l := &t.loads
	for _, key := range l.open {
		if t.entries[key].pinned() {
			return key
		}
	}
	if i := slices.IndexFunc(l.demanded, t.isForLoaders); i >= 0 {
		if key := l.demanded[i]; l.outstanding < t.maxOutstanding(t.pool(key)) && t.start(key, onDemand) {
			l.demanded = slices.Delete(l.demanded, i, i+1)
			l.outstanding++
			return key
		}
	}
	if !t.mayPrefetch() {
		return none
	}
	if len(l.open) > 0 {
		return l.open[0]
	}
	if l.paused || len(l.demanded) > 0 {
		return none
	}
	return t.startPrefetch()
}

func (t *tier) mayPrefetch() bool {
	reads := t.loads.demandReads + t.loads.prefetchReads
	if t.fits { // Every expert will be read anyway, and repacking is the limit: use every core.
		return reads < min(runtime.NumCPU(), t.storage.loaders()-1)
	}
	return reads < busyReads*t.storage.links()
}

// maxOutstanding is how many experts may be loaded ahead of their use. A prompt needs
// nearly every expert, and this bound makes it pass through a few slots.
func (t *tier) maxOutstanding(p *pool) int { return max(t.cache.shape.TopK, len(p.keys)/16) }

func (t *tier) startPrefetch() int {
	l := &t.loads
	for _, queue := range [...]*[]int{&l.known, &l.lookahead} {
		for len(*queue) > 0 {
			key := (*queue)[0]
			*queue = slices.Delete(*queue, 0, 1)
			if t.absent(key) && !t.entries[key].pinned() && t.start(key, layerPrefetch) {
				return key
			}
		}
	}
	for len(l.background) > 0 {
		key := l.background[0]
		e := &t.entries[key]
		e.queued, l.background = false, l.background[1:]
		why := jobPrefetch
		if e.requester == nil {
			why = warmUp
		}
		if t.absent(key) && !e.pinned() && t.start(key, why) {
			return key
		}
	}
	return none
}

func (t *tier) absent(key int) bool { return !t.present[key] && !t.entries[key].loading }

// start gives an absent expert a slot, if one can be had for that cause.
func (t *tier) start(key int, why cause) bool {
	p, scores := t.pool(key), t.policy.Scores()
	if len(p.free) == 0 {
		victim := t.victim(p, false)
		if victim == none && why == onDemand {
			victim = t.victim(p, true)
		}
		if victim == none || (why == jobPrefetch || why == warmUp) && scores[victim] >= scores[key] {
			return false
		}
		t.evict(victim)
	}
	e := &t.entries[key]
	e.slot, p.free = p.free[len(p.free)-1], p.free[:len(p.free)-1]
	p.keys[e.slot] = key
	e.loading, e.cause, e.err, e.unissued = true, why, nil, t.storage.pieces(t.layer(key))
	e.unused = why == layerPrefetch || why == jobPrefetch
	if e.unused {
		t.cache.charge(e.requester, Usage{Prefetched: 1})
	}
	t.loads.open = append(t.loads.open, key)
	return true
}

// endDemand takes an expert that was loaded on demand out of the outstanding ones.
func (t *tier) endDemand(key int) {
	if e := &t.entries[key]; e.cause == onDemand {
		e.cause = noCause
		t.loads.outstanding--
	}
}

// abandon stops a load that still has pieces to start.
func (t *tier) abandon(key int) {
	if t.entries[key].unissued > 0 {
		t.pieceEnded(key, errAbandoned)
	}
}

// pieceEnded takes note of a load's error, if any, and ends the load once no loader has a piece of it.
func (t *tier) pieceEnded(key int, err error) {
	e, l := &t.entries[key], &t.loads
	if err != nil && e.err == nil {
		t.cache.noteFault(err, e.cause)
		e.err, e.unissued, l.open = err, 0, remove(l.open, key)
	}
	if e.reading > 0 || e.unissued > 0 {
		return
	}
	e.loading = false
	t.present[key] = e.err == nil
	if e.err != nil {
		t.evict(key)
	}
	switch {
	case e.err == nil || e.cause == onDemand:
		for _, f := range t.fetches {
			f.loadEnded(key, e.err)
		}
	case e.pinned(): // A prefetch failed, or was cancelled too early. Only a read on demand fails jobs.
		l.demanded = append(l.demanded, key)
	case !errors.Is(e.err, errAbandoned) && e.cause != noCause && !l.warned:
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
	for t.hung == nil && (l.demandReads+l.prefetchReads > 0 || len(l.open) > 0 && !t.stopped) {
		t.idle.Wait()
	}
	l.paused = false
	t.work.Signal()
	return t.hung
}
