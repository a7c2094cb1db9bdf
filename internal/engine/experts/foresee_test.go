package experts

import (
	"slices"
	"testing"
)

// The fixture's layers 0 and 2 have keys from 0 and from 8.

func TestForeseenExpertsOfAllLayersAreReadAtOnce(t *testing.T) {
	f := newFixture(t, 1)
	c := f.open(t, 14*f.slot, Options{})
	job := c.NewJob()
	layers := []Routing{route(job, true, 0, 1, 1), route(job, true, 2, 4, 5)}
	c.Foresee(layers)
	if got := presentKeys(c); !slices.Equal(got, []int{1, 12, 13}) {
		t.Errorf("present: %v", got)
	}
	for _, r := range layers {
		must(t, f.drain(t, c.Fetch(r), r))
	}
	if got := job.TakeUsage(); got.Hits != 4 || got.Misses != 0 || got.Prefetched != 3 || got.PrefetchUsed != 3 {
		t.Errorf("got %+v", got)
	}
	if slices.ContainsFunc(c.ram.entries, func(e entry) bool { return e.foreseen }) {
		t.Error("an expert is still kept for a layer that has been computed")
	}
	off := f.open(t, 14*f.slot, Options{Prefetch: Off})
	off.Foresee([]Routing{route(off.NewJob(), true, 0, 1, 2)})
	if got := presentKeys(off); got != nil {
		t.Errorf("without prefetch, the cache has %v", got)
	}
}

func TestForeseenExpertsOfAPromptAreBoundedAndOutlastTheLayersBefore(t *testing.T) {
	f := newFixture(t, 1)
	f.shape.Layers = f.shape.Layers[:3]
	c := f.open(t, 8*f.slot, Options{})
	job, all := c.NewJob(), []int32{0, 1, 2, 3, 4, 5, 6, 7}
	layers := []Routing{route(job, false, 0, all...), route(job, false, 2, all...)}
	for range 2 { // A repeat asks for no more.
		c.Foresee(layers)
		if got := presentKeys(c); !slices.Equal(got, []int{0, 1, 8, 9}) {
			t.Errorf("present: %v", got)
		}
	}
	must(t, f.drain(t, c.Fetch(layers[0]), layers[0])) // It needs as many experts as there are slots.
	if got := presentKeys(c); !slices.Contains(got, 8) || !slices.Contains(got, 9) {
		t.Errorf("after the first layer, present: %v", got)
	}
}
