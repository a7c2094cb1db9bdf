package orchestrator

import "testing"

func TestAPauseIsAGapFarBeyondTheOthers(t *testing.T) {
	for name, c := range map[string]struct {
		outputsMS     []int64
		retryAfter    int // outputs
		endMS, wantMS int64
	}{
		"in the middle":     {outputsMS: []int64{9000, 9020, 14_020, 14_040, 14_060}, endMS: 14_060, wantMS: 5000},
		"until a timeout":   {outputsMS: []int64{10, 30, 50, 70}, endMS: 3070, wantMS: 3000},
		"a slow model":      {outputsMS: []int64{10, 2000, 4000, 9000, 11_000}, endMS: 11_000},
		"a brief one":       {outputsMS: []int64{10, 11, 12, 13, 900}, endMS: 900},
		"too few to tell":   {outputsMS: []int64{10, 5000}, endMS: 5000},
		"a retry is no one": {outputsMS: []int64{10, 20, 30, 40, 5000, 5010}, retryAfter: 4, endMS: 5010},
	} {
		var line timeline
		for i, at := range c.outputsMS {
			line.output(at * ms)
			if i+1 == c.retryAfter {
				line.interrupt(false)
			}
		}
		line.end(true, c.endMS*ms)
		if got := line.gaps.pauseMS(); got != float64(c.wantMS) {
			t.Errorf("%s: %v ms", name, got)
		}
	}
}
