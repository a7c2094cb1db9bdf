package policy

import "testing"

func TestStepsFollowTheVisits(t *testing.T) {
	for loop, layers := range map[Loop][]int{
		{}: {0, 1, 2, 3}, {1, 3, 3}: {0, 1, 2, 1, 2, 1, 2, 3}, {0, 1, 2}: {0, 0, 1, 2, 3}, {2, 4, 2}: {0, 1, 2, 3, 2, 3},
	} {
		if got := loop.Steps(4); got != len(layers) {
			t.Errorf("%v has %d steps", loop, got)
		}
		var visits [4]int
		for step, layer := range layers {
			if loop.LayerAt(step) != layer || loop.Step(layer, visits[layer]) != step {
				t.Errorf("in %v, step %d is not visit %d to layer %d", loop, step, visits[layer], layer)
			}
			visits[layer]++
		}
	}
}

func TestALayerIsPassedOnlyAfterItsLastVisit(t *testing.T) {
	// Each layer has an expert that is used, and one that only shows the discount.
	p := New(Default, Config{Layers: 4, Experts: 2, Rates: []float64{0, 1, 0, 1, 0, 1, 0, 1}, Loop: Loop{1, 3, 2}})
	for _, c := range []struct{ layer, visit, passed int }{{0, 0, 0}, {1, 0, 1}, {2, 0, 1}, {1, 1, 1}, {2, 1, 2}, {3, 0, 3}} {
		p.Visit(c.visit)
		p.Use(2 * c.layer)
		for layer := range 4 {
			if isDiscounted := p.Scores()[2*layer+1] < workloadWeight; isDiscounted != (layer < c.passed) {
				t.Errorf("at visit %d to layer %d, the scores are %v", c.visit, c.layer, p.Scores())
			}
		}
	}
}
