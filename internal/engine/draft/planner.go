package draft

import (
	"math"
	"math/bits"
	"sort"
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
	options []option // of the last plan
	chosen  int      // among those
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

// Record takes a decode step's time, with its reads and its sampling, but without waits behind other passes. Only neighbouring steps
// are compared, since the time also drifts with the length of the sequences, the expert cache and other work on the machine.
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
//
// In a split model, each group of sequences has a planner, and others are those whose steps are in the ring.
func (p *Planner) Plan(offers []Offer, room int, others ...*Planner) {
	f := *p.fit(len(offers))
	for _, other := range others { // groups that judged rows differently would not follow each other
		theirs := other.fit(len(offers))
		f.sum, f.weight = f.sum+theirs.sum, f.weight+theirs.weight
	}
	exponent := f.exponent()
	if hadDrafts := p.chosen > 0; f.isProbe() && hadDrafts {
		room = 0
	} else if f.isProbe() {
		exponent, room = max(0, exponent-probeOptimism), min(room, probeDepth*len(offers))
	}
	p.listOptions(offers, room)
	p.chosen = 0
	best := math.Inf(-1)
	for i, o := range p.options {
		if worth := o.worthAmong(others, len(offers), exponent+exponentError); worth > best {
			p.chosen, best = i, worth
		}
	}
	for _, o := range p.options[1 : p.chosen+1] {
		offers[o.offer].Depth++
	}
}

// option is a step with some of its guesses.
type option struct {
	rows  float64
	gain  float64 // the logarithm of the product of the tokens that its sequences can expect
	offer int     // that has one more guess than in the option before
}

// listOptions begins with no guess, and adds the most promising one each time.
func (p *Planner) listOptions(offers []Offer, room int) {
	for i := range offers {
		offers[i].Depth, offers[i].trial = 0, branch{reached: 1}
	}
	o := option{rows: float64(len(offers))}
	p.options = append(p.options[:0], o)
	for range room {
		i, next := mostPromising(offers)
		if i < 0 {
			return
		}
		trial := &offers[i].trial
		o = option{o.rows + p.rows(next) - p.rows(*trial), o.gain + math.Log((1+next.accepted)/(1+trial.accepted)), i}
		p.options, *trial = append(p.options, o), next
	}
}

// lockstep is the power by which the groups' rows are averaged. No step can overtake another in a ring, so all groups go about as
// fast as the one with most rows. Only about, since times vary and the parts are not equally busy.
const lockstep = 8

// worthAmong returns the logarithm of the product of all sequences' speeds, plus a constant, if a group of so many takes the option.
// The other groups either keep to their last plans, or follow it. Without that hope, none would be the first to take more rows or
// fewer.
func (o option) worthAmong(others []*Planner, sequences int, exponent float64) float64 {
	worth := func(pick func(*Planner) int) float64 {
		gain, count, powers := o.gain, float64(sequences), math.Pow(o.rows, lockstep)
		for _, other := range others {
			theirs := other.options[pick(other)]
			gain, count, powers = gain+theirs.gain, count+other.options[0].rows, powers+math.Pow(theirs.rows, lockstep)
		}
		return gain - count*exponent*math.Log(powers)/lockstep
	}
	keep := func(p *Planner) int { return p.chosen }
	follow := func(p *Planner) int {
		return sort.Search(len(p.options)-1, func(i int) bool { return p.options[i+1].rows > o.rows })
	}
	return max(worth(keep), worth(follow))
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

// mostPromising returns the offer that gains most from one more guess, or -1, and its branch with that guess.
func mostPromising(offers []Offer) (best int, deeper branch) {
	best, most := -1, leastPromise
	for i := range offers {
		o := &offers[i]
		if o.trial.depth == len(o.Guesses) {
			continue
		}
		next := o.trial.deeper(o.Guesses[o.trial.depth])
		if promise := next.reached / (1 + o.trial.accepted); promise > most {
			best, deeper, most = i, next, promise
		}
	}
	return best, deeper
}
