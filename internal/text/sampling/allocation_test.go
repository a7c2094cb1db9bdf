//go:build !race

// Under the race detector a sync.Pool drops what it is given, so allocations say nothing.

package sampling

import (
	"testing"
)

func TestNoAllocationPerToken(t *testing.T) {
	logits := normalLogits(5000, 4)
	for name, set := range modes {
		sampler := New(set, nil, nil)
		if n := testing.AllocsPerRun(10, func() { next(t, sampler, logits) }); n != 0 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}
