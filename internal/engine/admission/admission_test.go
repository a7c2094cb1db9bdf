package admission

import "testing"

const mib = 1 << 20

// granite has the sizes of Granite 3.1 1B-A400M in Q8_0.
func granite(sharedBytes int64) Costs {
	return Costs{
		WeightBytes: 131 * mib, ExpertBytes: 1224 * mib, ExpertShare: 0.25,
		CacheBytes: min(sharedBytes, 1224*mib), SharedBytes: sharedBytes,
	}
}

func TestKVTakesMemoryFromExpertsOnlyWhereThatSavesReads(t *testing.T) {
	for name, c := range map[string]struct {
		costs           Costs
		eachBytes       int64
		places          int
		atLeast, atMost int
	}{
		"most experts are read anyway":          {granite(430 * mib), 4 * mib, 100, 95, 100},
		"all fit, with room for 50 jobs":        {granite(1424 * mib), 4 * mib, 256, 40, 50},
		"all just fit, and the prompts are big": {granite(1324 * mib), 100 * mib, 12, 1, 1},
		"memory to spare":                       {granite(16000 * mib), 4 * mib, 256, 64, 200},
		"a dense model":                         {Costs{WeightBytes: 1000 * mib, SharedBytes: 1000 * mib}, mib, 256, 32, 64},
	} {
		if got := c.costs.BestBatch(c.places, c.eachBytes, 0); got < c.atLeast || got > c.atMost {
			t.Errorf("%s: %d run together, want %d to %d", name, got, c.atLeast, c.atMost)
		}
	}
}

func TestAForecastCountsOnlyWhatIsHeldAtOnce(t *testing.T) {
	f := Forecast{Fixed: 64}
	f.Add(Growth{Positions: 100, Passes: 2, Step: 16}) // 112, and then nothing
	if got, want := f.PeakWith(Growth{Positions: 10, Passes: 50, Step: 16}), 64+112+16; got != want {
		t.Errorf("the peak is %d, want %d", got, want)
	}
	if got, want := f.PeakWith(Growth{Positions: 10, Passes: 200, Step: 64, StatePages: 1}), 64+256+64; got != want {
		t.Errorf("with a long answer and a state, the peak is %d, want %d", got, want)
	}
}

func TestAnAnswersLengthIsGuessedFromLongerOnesWithASimilarLimit(t *testing.T) {
	var l Lengths
	l.Record(10, 1000)
	l.Record(30, 1000)
	l.Record(5, 5)
	for _, c := range []struct{ tokens, limit, want int }{
		{0, 900, 20}, {10, 900, 30}, {30, 900, 64}, {100, 900, 200}, {600, 900, 900}, {0, 8, 5}, {0, 32, 32}, {0, 200, 64},
	} {
		if got := l.Guess(c.tokens, c.limit); got != c.want {
			t.Errorf("after %d of at most %d tokens, the guess is %d, want %d", c.tokens, c.limit, got, c.want)
		}
	}
}
