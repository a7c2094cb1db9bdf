package peercache

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/wire/protocol"
)

func TestALabelStandsForThePageAtItsShareOfTheText(t *testing.T) {
	keys := []Key{{1}, {2}, {3}, {4}}
	got := anchorsOf(&protocol.PrefixHint{Labels: protocol.Labels{7, 8, 9}, Ends: []int{10, 600, 1000}}, keys)
	if want := (map[uint64]anchor{7: {Key{1}, 1}, 8: {Key{2}, 2}, 9: {Key{4}, 4}}); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	for _, ends := range [][]int{nil, {1}, {-5, 0}, {1 << 62, 1}} { // from an orchestrator that is wrong
		for _, a := range anchorsOf(&protocol.PrefixHint{Labels: protocol.Labels{7, 8}, Ends: ends}, keys) {
			if a.Key != keys[a.Pages-1] {
				t.Errorf("%v gives %v", ends, a)
			}
		}
	}
}

func TestNewsAddsUpToTheLabelsThatHavePagesOrJobs(t *testing.T) {
	rng, l := rand.New(rand.NewPCG(1, 2)), newLabels()
	cache, heard, seq := &toyCache{pages: map[Key]bool{}}, map[uint64]bool{}, int64(0)
	running := map[uint64][]*tie{}
	for range 3000 {
		label := rng.Uint64N(30)
		key := Key{byte(label)}
		switch rng.IntN(6) {
		case 0:
			running[label] = append(running[label], l.tie(map[uint64]anchor{label: {key, 1}})...)
			cache.pages[key] = rng.IntN(2) == 0
		case 1, 2:
			l.release(running[label])
			delete(running, label)
		case 3:
			delete(cache.pages, key)
		case 4:
			l.repeatAll()
		default:
			l.sweep(cache)
			news := l.news()
			if news.Whole {
				clear(heard)
			} else if news.Seq != seq+int64(min(1, len(news.Added)+len(news.Dropped))) {
				t.Fatalf("%+v follows %d", news, seq)
			}
			seq = news.Seq
			for _, label := range news.Added {
				heard[label] = true
			}
			for _, label := range news.Dropped {
				delete(heard, label)
			}
			for label := range uint64(30) {
				if want := cache.pages[Key{byte(label)}] || running[label] != nil; heard[label] != want {
					t.Fatalf("label %d is announced: %v", label, heard[label])
				}
			}
			if idle := l.news(); idle.HasChanges() || idle.Whole || idle.Seq != seq {
				t.Fatalf("without a change the news is %+v", idle)
			}
		}
	}
}

func TestShortPromptsPushOutEachOtherBeforeALongConversation(t *testing.T) {
	const long, running = 1 << 20, 1<<20 + 1
	l := newLabels()
	l.release(l.tie(map[uint64]anchor{long: {Pages: 100}}))
	l.tie(map[uint64]anchor{running: {Pages: 1}})
	for label := range uint64(3 * protocol.MaxLabels) {
		l.release(l.tie(map[uint64]anchor{label: {Pages: 1}}))
	}
	news := l.news()
	if len(news.Added) != protocol.MaxLabels || len(news.Dropped) > 0 || slices.Contains(news.Added, 0) ||
		!slices.Contains(news.Added, long) || !slices.Contains(news.Added, running) {
		t.Errorf("%d labels are added, and %d dropped", len(news.Added), len(news.Dropped))
	}
}

func TestInheritedLabelsTakeThePlaceOnlyOfStalerOnes(t *testing.T) {
	const fresh, stale = 1000, 1001
	l := newLabels()
	for label := range uint64(protocol.MaxLabels) {
		l.release(l.tie(map[uint64]anchor{label: {Pages: 1}}))
	}
	l.inherit(map[uint64]passedTie{fresh: {anchor{Pages: 1}, 0}, stale: {anchor{Pages: 1}, 2 * protocol.MaxLabels}})
	if !l.has(fresh) || l.has(stale) || l.has(0) || !l.has(1) {
		t.Errorf("it has the fresh label: %v, the stale one: %v, its own oldest two: %v, %v", l.has(fresh), l.has(stale), l.has(0), l.has(1))
	}
}
