package property

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestEveryRunDrawsTheSameCases(t *testing.T) {
	var runs [2][]uint64
	for i := range runs {
		Check(t, func(t *rapid.T) { runs[i] = append(runs[i], rapid.Uint64().Draw(t, "n")) })
	}
	if len(runs[0]) == 0 || !slices.Equal(runs[0], runs[1]) {
		t.Errorf("one run drew %v, and the next %v", runs[0], runs[1])
	}
}
