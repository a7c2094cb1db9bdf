package model

import (
	"slices"
	"testing"
)

func TestSkippingLeavesTheBestGroupsOnlyForTheBestOfTheOthers(t *testing.T) {
	logits := []float32{0, 1, -9, 3, 4, 2} // the last group is the best
	b := &binder{Model: &Model{Config: Config{Experts: len(logits), TopK: 2}}}
	rule := scoredRule{scoring: bySoftmax, groups: 3, groupsUsed: 1, scale: 1}.bind(b)
	for missing, want := range map[int][]int32{0: {4, 5}, 3: {4, 5}, 4: {3, 5}, 5: {4, 3}} {
		chosen, absent := make([]int32, 2), make([]bool, len(logits))
		absent[missing] = true
		rule.route(chosen, make([]float32, 2), logits, absent)
		if !slices.Equal(chosen, want) {
			t.Errorf("without expert %d it chose %v, want %v", missing, chosen, want)
		}
	}
}
