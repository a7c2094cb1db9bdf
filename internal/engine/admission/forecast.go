package admission

import (
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/round"
)

// horizon is how many passes a Forecast looks ahead.
const horizon = 4096

// Growth is the KV that a sequence does not share, which grows by a position in each pass until the sequence ends.
type Growth struct {
	Positions, Passes int // now, and until its end
	Step              int // the positions that it takes at a time
	StatePages        int
}

func (g Growth) after(passes int) int {
	return round.Up(g.Positions+passes, g.Step) + g.StatePages*kv.PagePositions
}

// Forecast is the KV that some sequences will hold in each of the next passes, in positions. Since they end at different times,
// its peak is below the sum of theirs.
type Forecast struct {
	Fixed     int // what is held throughout: shared prefixes, and other work
	Sequences int

	byPass []int
	midway int // the sum of what each holds halfway to its end
}

func (f *Forecast) Reset() { *f = Forecast{byPass: f.byPass[:0]} }

func (f *Forecast) Add(g Growth) {
	for pass := range min(g.Passes, horizon) {
		if pass == len(f.byPass) {
			f.byPass = append(f.byPass, 0)
		}
		f.byPass[pass] += g.after(pass)
	}
	f.Sequences++
	f.midway += g.after(g.Passes / 2)
}

// PeakWith returns the most that would be held while one more sequence runs.
func (f *Forecast) PeakWith(g Growth) (peak int) {
	for pass := range min(g.Passes, horizon) {
		held := g.after(pass)
		if pass < len(f.byPass) {
			held += f.byPass[pass]
		}
		peak = max(peak, held)
	}
	return f.Fixed + peak
}

// MeanWith returns what a sequence would usually hold, with one more among them.
func (f *Forecast) MeanWith(g Growth) int {
	return (f.midway + g.after(g.Passes/2)) / (f.Sequences + 1)
}
