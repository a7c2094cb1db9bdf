package draft

import (
	"math"
	"time"
)

// MaxHeadDepth is the most guesses that a prediction head makes for a step. Each takes a run of its own.
const MaxHeadDepth = 4

const (
	// firstHeadChance is assumed until a head has been scored. Later guesses rest on the head's own hidden state, so they are
	// taken to be worse than a sequence's first ones.
	firstHeadChance, laterHeadFactor = 0.8, 0.85
	// A head that does not pay is still probed, with this share of the time. It may borrow the time of so many steps, so that
	// a few misses in a row do not silence it.
	probeShare, probeCredit = 0.01, 1.0
	// dearestProbe, in steps, keeps one run that was held up from putting off the next for long.
	dearestProbe = 2
	// costMemory is what is left of the time of earlier runs after each later one.
	costMemory = 0.75
)

// HeadPlanner decides how often a prediction head runs before a step. Other sources' guesses are free unless they get a row, but
// the head's cost its time in any case.
type HeadPlanner struct {
	odds Odds    // of first guesses, in all sequences
	cost float64 // of a run, in nanoseconds; zero before the first
	debt float64 // the time of probes that later steps have not made up for, in steps
}

// HeadGuesses are a head's last guesses for a sequence, and how such guesses have fared.
type HeadGuesses struct {
	Run []Guess

	length       int     // of the sequence, before the run
	prior        float32 // of a first guess
	first, later Odds
}

// Begin scores the last run against the tokens that have come since, also if it got no rows, and starts an empty one.
func (h *HeadPlanner) Begin(g *HeadGuesses, tokens []int32) {
	for i, isRight := 0, true; isRight && i < min(len(g.Run), len(tokens)-g.length); i++ {
		isRight = g.Run[i].Token == tokens[g.length+i]
		if i > 0 {
			g.later.Record(isRight)
			continue
		}
		g.first.Record(isRight)
		h.odds.Record(isRight)
	}
	g.Run, g.length, g.prior = g.Run[:0], len(tokens), h.odds.Chance(firstHeadChance)
}

// Add appends the head's next token to the run.
func (g *HeadGuesses) Add(token int32) { g.Run = append(g.Run, Guess{token, g.chance(len(g.Run))}) }

func (g *HeadGuesses) chance(index int) float32 {
	first := g.first.Chance(g.prior)
	if index == 0 {
		return first
	}
	return g.later.Chance(laterHeadFactor * first)
}

// expect returns what a run of that depth would give.
func (g *HeadGuesses) expect(depth int) branch {
	b := branch{reached: 1}
	for index := range depth {
		b = b.deeper(Guess{Chance: g.chance(index)})
	}
	return b
}

// CanBeat reports whether the head promises more than the guesses that the sequence has for free.
func (g *HeadGuesses) CanBeat(others []Guess) bool {
	return g.expect(MaxHeadDepth).accepted > float64(Expected(others))
}

// Depth returns how many guesses the head should make for each of some sequences, in a step of so many. It weighs them as
// [Planner.Plan] does, with the head's time added to the step's.
func (h *HeadPlanner) Depth(p *Planner, some []*HeadGuesses, sequences int) (depth int) {
	if len(some) == 0 || p.last.took <= 0 {
		return 0
	}
	if h.cost == 0 {
		return 1
	}
	f, count := p.fit(sequences), float64(sequences)
	exponent := f.exponent()
	plainStep := float64(p.last.took) * math.Pow(float64(p.last.sequences)/float64(p.last.rows), exponent)
	share, best := h.cost/plainStep, 0.0
	for runs := 1; runs <= MaxHeadDepth; runs++ {
		gain, rows := 0.0, count
		for _, g := range some {
			b := g.expect(runs)
			gain, rows = gain+math.Log(1+b.accepted), rows+p.rows(b)
		}
		if net := gain - count*math.Log(math.Pow(rows/count, exponent+exponentError)+float64(runs)*share); net > best {
			depth, best = runs, net
		}
	}
	h.debt = max(0, h.debt-probeShare)
	credit := probeCredit
	if f.isProbe() { // these go first, since the planner needs guesses to measure what rows cost
		credit *= 2
	}
	if depth == 0 && h.debt < credit {
		h.debt += min(share, dearestProbe)
		return 1
	}
	return depth
}

// Record takes the time of a run, with its reads. The mean falls faster than it rises, since a run can be held up but not sped up.
func (h *HeadPlanner) Record(took time.Duration) {
	if h.cost == 0 {
		h.cost = float64(took)
	}
	h.cost = min(costMemory*h.cost+(1-costMemory)*float64(took), 1.5*float64(took))
}
