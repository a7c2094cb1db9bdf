package ring

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/metrics"
)

// slot is a page without memory. Like a device's, it comes back under a new number once it was freed.
type slot struct {
	device.Page
	index int
}

func TestCommandsRebuildEachTableFromWhatChanged(t *testing.T) {
	const slots = 6
	property.Check(t, func(t *rapid.T) {
		leader, theirs, sent := NewLeader(), tables{}, map[uint64]model.Segment{}
		for index := range slots {
			leader.Added(slot{index: index}, false)
		}
		anyPage := rapid.Map(rapid.IntRange(0, slots-1), func(index int) device.Page { return slot{index: index} })
		anySequence := rapid.Uint64Range(1, 3)
		// deliver returns how many pages and spans it has carried.
		deliver := func(t *rapid.T) (carried int) {
			m, err := decode(encode(leader.TakeCommands(0), nil), metrics.Edge{})
			if err != nil {
				t.Fatal(err)
			}
			for _, c := range m.Commands {
				switch {
				case c.Kind == setPages && theirs.hasRoomFor(c, 1000), c.Kind == setSpans:
					theirs.apply(c)
				case c.Kind == endSequence:
					delete(theirs, c.Target)
				}
				carried += len(c.Pages) + len(c.Spans)
			}
			return carried
		}
		t.Repeat(map[string]func(*rapid.T){
			"pass": func(t *rapid.T) {
				id := anySequence.Draw(t, "sequence")
				kept := sent[id].Pages[:rapid.IntRange(0, len(sent[id].Pages)).Draw(t, "kept")]
				s := model.Segment{Pages: slices.Concat(kept, rapid.SliceOfN(anyPage, 1, 3).Draw(t, "added"))}
				s.Spans = slices.Repeat([]model.Span{{Rows: 1}}, rapid.IntRange(0, 2).Draw(t, "spans"))
				sent[id] = s
				leader.NewPass([]model.Segment{s}, func(int) uint64 { return id })
				deliver(t)
				isSame := func(number uint64, page device.Page) bool { return number == leader.numbers[page] }
				if got := theirs[id]; !slices.EqualFunc(got.pages[:len(s.Pages)], s.Pages, isSame) || !slices.Equal(got.spans, s.Spans) {
					t.Fatalf("a follower has %v for %v", got, s)
				}
				leader.NewPass([]model.Segment{s}, func(int) uint64 { return id })
				if carried := deliver(t); carried > 0 {
					t.Fatalf("%d pages and spans were sent again", carried)
				}
			},
			"reuse a page": func(t *rapid.T) {
				page := anyPage.Draw(t, "page")
				leader.Freed(page)
				leader.Added(page, false)
			},
			"end": func(t *rapid.T) {
				id := anySequence.Draw(t, "sequence")
				leader.End(id)
				delete(sent, id)
				deliver(t)
			},
			"": func(t *rapid.T) {
				if got, want := slices.Sorted(maps.Keys(leader.tables)), slices.Sorted(maps.Keys(sent)); !slices.Equal(got, want) {
					t.Fatalf("the leader has tables for %v, want %v", got, want)
				}
			},
		})
	})
}

func TestATableHasNoGapsAndALimit(t *testing.T) {
	known := tables{1: {pages: []uint64{7, 8}}}
	for _, c := range []struct {
		command
		want bool
	}{
		{command{Target: 1, Kept: 2, Pages: []uint64{9}}, true},
		{command{Target: 1, Kept: 2, Pages: []uint64{9, 10}}, false},
		{command{Target: 1, Kept: -1}, false},
		{command{Target: 2, Kept: 1}, false},
	} {
		if got := known.hasRoomFor(c.command, 3); got != c.want {
			t.Errorf("%+v gives %v", c.command, got)
		}
	}
}
