package draft

import (
	"math"
	"math/bits"
	"time"
)

// Offer is one sequence's part in a decode step.
type Offer struct {
	Guesses []Guess
	Depth   int // how many of the guesses get a row; set by Plan

	trial branch
}

// branch is an offer at some depth.
type branch struct {
	depth    int
	reached  float64 // the chance that all of its guesses are right
	accepted float64 // how many are, on average
}

func (b branch) deeper(g Guess) branch {
	reached := b.reached * float64(g.Chance)
	return branch{b.depth + 1, reached, b.accepted + reached}
}

// Planner chooses the depth of drafts from what rows have recently cost.
//
// It takes a step's time to grow as a power of its rows. The exponent is near 0 where rows share all weights, about 0.6 where they
// share some experts, and 1 where each row reads its own from disk or the arithmetic is the limit. At 1, no draft can gain.
type Planner struct {
	// Replays says that after a wrong guess, the right ones before it are computed again, as with a recurrent state.
	Replays bool

	fits [batchClasses]fit
	last struct {
		sequences, rows int
		took            time.Duration
	}
	hadDrafts bool // in the last plan
}

// Batches of 1, 2 to 3, 4 to 7 sequences and so on each have their own exponent.
const batchClasses = 8

func (p *Planner) fit(sequences int) *fit {
	return &p.fits[min(bits.Len(uint(sequences)), batchClasses)-1]
}

// fit is a weighted mean of measured exponents.
type fit struct {
	sum, weight float64
	steps       int
}

const (
	priorExponent = 0.75
	priorWeight   = 0.5 // about that of one step of two rows beside a step of one
	// A step that was held up can give any exponent. The limits are wide, so that noise does not pull the mean inwards.
	leastExponent, mostExponent = -0.5, 2
	// What is left of a measurement after each later one, and after each step.
	sampleMemory, stepMemory = 0.9, 0.995
	// Steps that are all alike measure nothing. So one in probePeriod has no drafts if the last had some, and otherwise hopes
	// for an exponent that is lower by probeOptimism, with probeDepth drafts at most.
	probePeriod, probeOptimism, probeDepth = 64, 0.3, 2
	// exponentError is added in plans, so that noise alone does not make drafts seem to gain.
	exponentError = 0.06
)

func (f *fit) exponent() float64 {
	return max(0, (f.sum+priorExponent*priorWeight)/(f.weight+priorWeight))
}

func (f *fit) isProbe() bool { return f.steps%probePeriod == 1 }

func (f *fit) forget(memory float64) { f.sum, f.weight = f.sum*memory, f.weight*memory }

// Record takes a decode step's time, with its reads and its sampling. Only neighbouring steps are compared, since the time also
// drifts with the length of the sequences, the expert cache and other work on the machine.
func (p *Planner) Record(sequences, rows int, took time.Duration) {
	f := p.fit(sequences)
	f.steps++
	f.forget(stepMemory)
	if p.last.sequences == sequences && p.last.rows != rows && min(took, p.last.took) > 0 {
		moreRows, moreTime := math.Log(float64(rows)/float64(p.last.rows)), math.Log(float64(took)/float64(p.last.took))
		f.forget(sampleMemory)
		f.sum += moreRows * moreRows * min(max(moreTime/moreRows, leastExponent), mostExponent)
		f.weight += moreRows * moreRows
	}
	p.last.sequences, p.last.rows, p.last.took = sequences, rows, took
}

// Plan sets each offer's Depth, with at most room guesses in all. It seeks the highest product of the sequences' speeds, so that
// one cannot gain a little at a large cost to the others. The first rows cost most, so it looks past those that do not pay.
func (p *Planner) Plan(offers []Offer, room int) {
	for i := range offers {
		offers[i].Depth, offers[i].trial = 0, branch{reached: 1}
	}
	f, hadDrafts := p.fit(len(offers)), p.hadDrafts
	exponent, isProbe := f.exponent(), f.isProbe()
	p.hadDrafts = false
	if isProbe && hadDrafts {
		return
	} else if isProbe {
		exponent, room = max(0, exponent-probeOptimism), min(room, probeDepth*len(offers))
	}
	plainRows := float64(len(offers))
	slowdown := plainRows * (exponent + exponentError)
	gain, rows, best := 0.0, plainRows, 0.0 // gains are logarithms
	for range room {
		o, next := mostPromising(offers)
		if o == nil {
			return
		}
		gain += math.Log((1 + next.accepted) / (1 + o.trial.accepted))
		rows += p.rows(next) - p.rows(o.trial)
		o.trial = next
		if net := gain - slowdown*math.Log(rows/plainRows); net > best {
			best, p.hadDrafts = net, true
			for i := range offers {
				offers[i].Depth = offers[i].trial.depth
			}
		}
	}
}

// rows returns what a branch costs on average, with its replays in the next step.
func (p *Planner) rows(b branch) float64 {
	if p.Replays {
		return float64(b.depth) + b.accepted - float64(b.depth)*b.reached
	}
	return float64(b.depth)
}

// leastPromise ends the search at guesses that would speed their sequence up by less than this.
const leastPromise = 0.01

// mostPromising returns the offer that gains most from one more guess, and its branch with that guess.
func mostPromising(offers []Offer) (best *Offer, deeper branch) {
	most := leastPromise
	for i := range offers {
		o := &offers[i]
		if o.trial.depth == len(o.Guesses) {
			continue
		}
		next := o.trial.deeper(o.Guesses[o.trial.depth])
		if promise := next.reached / (1 + o.trial.accepted); promise > most {
			best, deeper, most = o, next, promise
		}
	}
	return best, deeper
}
