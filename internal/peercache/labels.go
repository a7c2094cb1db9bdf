package peercache

import (
	"maps"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/wire/protocol"
)

// anchor is the page for which a label stands.
type anchor struct {
	Key   Key `json:"key"`
	Pages int `json:"pages"` // up to and with that one
}

// anchorsOf ties each label of a hint to a page of its prompt. An orchestrator has no tokenizer, so the page is estimated from the
// label's share of the text. An error only makes the label outlast its prefix by a few pages, or the other way round.
func anchorsOf(hint *protocol.PrefixHint, keys []Key) map[uint64]anchor {
	if len(keys) == 0 || len(hint.Ends) == 0 || len(hint.Ends) != len(hint.Labels) {
		return nil
	}
	anchors, wholeBytes := map[uint64]anchor{}, max(1, hint.Ends[len(hint.Ends)-1])
	for i, label := range hint.Labels {
		share := float64(hint.Ends[i]) / float64(wholeBytes)
		pages := min(max(1, int(share*float64(len(keys)))), len(keys))
		anchors[label] = anchor{keys[pages-1], pages}
	}
	return anchors
}

// passedTie is a label that goes to an heir with its conversation.
type passedTie struct {
	anchor
	Idle uint32 `json:"idle"` // jobs since its last
}

type tie struct {
	anchor
	jobs   int // that have the prefix or are computing it; while there are any, the label stays
	usedAt int // by the clock of labels
}

// labels has the labels that a worker announces. It is safe for concurrent use.
type labels struct {
	mu    sync.Mutex
	ties  map[uint64]*tie
	clock int // counts jobs
	// changes has the labels that were added (true) or dropped since the last news.
	changes    map[uint64]bool
	seq        int64
	repeatsAll bool
}

func newLabels() *labels { return &labels{ties: map[uint64]*tie{}, changes: map[uint64]bool{}} }

// tie keeps labels until release, and after that while the cache has their pages.
func (l *labels) tie(anchors map[uint64]anchor) (held []*tie) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clock++
	for label, a := range anchors {
		t := l.ties[label]
		if t == nil {
			if len(l.ties) == protocol.MaxLabels && !l.dropStalest(0) {
				continue
			}
			t = &tie{}
			l.ties[label] = t
			l.noteChange(label, true)
		}
		t.anchor, t.jobs, t.usedAt = a, t.jobs+1, l.clock
		held = append(held, t)
	}
	return held
}

// inherit adds a peer's labels at the age that they had there. They take the place only of staler ones.
func (l *labels) inherit(passed map[uint64]passedTie) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for label, p := range passed {
		t := &tie{anchor: p.anchor, usedAt: l.clock - int(p.Idle)}
		if known := l.ties[label]; known != nil {
			known.usedAt = max(known.usedAt, t.usedAt)
		} else if len(l.ties) < protocol.MaxLabels || l.dropStalest(l.staleness(t)) {
			l.ties[label] = t
			l.noteChange(label, true)
		}
	}
}

func (l *labels) release(held []*tie) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range held {
		t.jobs, t.usedAt = t.jobs-1, l.clock
	}
}

func (l *labels) has(label uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ties[label] != nil
}

// staleness is idle time over length, as in the cache. So short prompts do not push out a long conversation.
func (l *labels) staleness(t *tie) float64 {
	return float64(l.clock-t.usedAt+1) / float64(max(1, t.Pages))
}

// dropStalest drops nothing unless a label is staler than least.
func (l *labels) dropStalest(least float64) (hasDropped bool) {
	stalest, most := uint64(0), least
	for label, t := range l.ties {
		if staleness := l.staleness(t); t.jobs == 0 && staleness > most {
			stalest, most = label, staleness
		}
	}
	if most > least {
		l.drop(stalest)
	}
	return most > least
}

func (l *labels) drop(label uint64) {
	delete(l.ties, label)
	l.noteChange(label, false)
}

func (l *labels) noteChange(label uint64, isAdded bool) {
	if _, undoes := l.changes[label]; undoes {
		delete(l.changes, label)
	} else {
		l.changes[label] = isAdded
	}
}

func (l *labels) snapshot() map[uint64]tie {
	l.mu.Lock()
	defer l.mu.Unlock()
	ties := make(map[uint64]tie, len(l.ties))
	for label, t := range l.ties {
		ties[label] = *t
	}
	return ties
}

// sweep drops the labels whose pages have been evicted. cache may be nil. It is asked without the lock, which heartbeats need.
func (l *labels) sweep(cache Cache) {
	for label, seen := range l.snapshot() {
		if seen.jobs > 0 || cache != nil && cache.Holds(seen.Key) {
			continue
		}
		l.mu.Lock()
		if t := l.ties[label]; t != nil && *t == seen {
			l.drop(label)
		}
		l.mu.Unlock()
	}
}

// within returns the labels that stand for some of these pages.
func (l *labels) within(keys []Key) map[uint64]passedTie {
	l.mu.Lock()
	defer l.mu.Unlock()
	found := map[uint64]passedTie{}
	for label, t := range l.ties {
		if t.Pages >= 1 && t.Pages <= len(keys) && keys[t.Pages-1] == t.Key {
			found[label] = passedTie{t.anchor, uint32(l.clock - t.usedAt)}
		}
	}
	return found
}

func (l *labels) repeatAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.repeatsAll = true
}

func (l *labels) news() *protocol.PrefixNews {
	l.mu.Lock()
	defer l.mu.Unlock()
	news := &protocol.PrefixNews{}
	for label, isAdded := range l.changes {
		if isAdded {
			news.Added = append(news.Added, label)
		} else {
			news.Dropped = append(news.Dropped, label)
		}
	}
	if news.HasChanges() {
		l.seq++
	}
	if l.repeatsAll {
		news = &protocol.PrefixNews{Whole: true, Added: slices.Collect(maps.Keys(l.ties))}
	}
	clear(l.changes)
	news.Seq, l.repeatsAll = l.seq, false
	return news
}
