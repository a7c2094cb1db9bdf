// Package auto divides a model's layers among the workers that have --layers auto.
//
// Each [Worker] announces what it can hold and how fast it is. The [Divider] of one orchestrator gives each a range, which the
// worker then runs as an ordinary part of package split. A heartbeat repeats the worker's last order, so any orchestrator can take
// over, and an order is sent until it is repeated.
package auto

import (
	"cmp"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/wire/protocol"
)

const (
	// A division may be this much slower than the quickest, if it uses more workers or lets more of them keep their layers.
	tolerance = 1.05
	// missingSteps is the resolution of the share of the model that a part must read from disk. Whole numbers add up exactly.
	missingSteps = 1 << 16
)

// candidate is a worker that a division may use. All ranges of this file count blocks.
type candidate struct {
	*protocol.Capacity
	had protocol.Range // what it holds, or held last; may be empty
}

// cost rates a division. Its fields are in the order of their importance.
type cost struct {
	excess  int     // layers beyond those with which their part would start
	cramped int     // the sum of the squares of each part's layers beyond those with a useful context, since the shortest is the ring's
	missing int64   // the sum of the squares of what each part must read from disk, so that they share it evenly
	slowest float64 // the seconds that one token takes in the slowest part, which set the ring's throughput
	unused  int     // workers without layers
	reloads int     // workers with other layers than they had
	spread  float64 // the sum of work times seconds, which is least when all parts take equally long
}

func (c cost) plus(o cost) cost {
	return cost{
		c.excess + o.excess, c.cramped + o.cramped, c.missing + o.missing, max(c.slowest, o.slowest),
		c.unused + o.unused, c.reloads + o.reloads, c.spread + o.spread,
	}
}

func (c cost) compareMemory(o cost) int {
	return cmp.Or(c.excess-o.excess, c.cramped-o.cramped, cmp.Compare(c.missing, o.missing))
}

// beats reports whether c fits the memory better than o, or as well and is faster by a factor.
func (c cost) beats(o cost, factor float64) bool {
	return cmp.Or(c.compareMemory(o), cmp.Compare(c.slowest*factor, o.slowest)) < 0
}

func isQuicker(a, b cost) bool { return a.beats(b, 1) }

func isSteadier(a, b cost) bool {
	return cmp.Or(a.compareMemory(b), a.unused-b.unused, a.reloads-b.reloads, cmp.Compare(a.spread, b.spread)) < 0
}

// problem is the candidates for one ring.
type problem struct {
	candidates  []candidate
	cuts        []int
	bytes, work []int64 // of all blocks before each
}

// newProblem takes from 1 to protocol.MaxParts candidates that have the same blocks.
func newProblem(candidates []candidate) *problem {
	first := candidates[0]
	p := &problem{candidates: candidates, cuts: first.Cuts, bytes: []int64{0}, work: []int64{0}}
	for i := range first.Bytes {
		p.bytes, p.work = append(p.bytes, p.bytes[i]+first.Bytes[i]), append(p.work, p.work[i]+first.WorkBytes[i])
	}
	return p
}

func (p *problem) blocks() int { return len(p.cuts) - 1 }

// costOf rates giving a range, which may be empty, to one candidate.
func (p *problem) costOf(c candidate, s protocol.Range) (own cost) {
	if s.IsEmpty() {
		return cost{unused: 1}
	}
	work := float64(p.work[s.End] - p.work[s.First])
	own.slowest = work / float64(c.BytesPerSecond)
	own.spread = work * own.slowest
	own.excess = max(0, p.cuts[s.End]-p.cuts[c.Starts[s.First]])
	if layers := p.cuts[s.End] - p.cuts[c.Serves[s.First]]; layers > 0 {
		own.cramped = layers * layers
	}
	if bytes := p.bytes[s.End] - p.bytes[c.Holds[s.First]]; bytes > 0 {
		steps := int64(math.Ceil(missingSteps * float64(bytes) / float64(p.bytes[p.blocks()])))
		own.missing = steps * steps
	}
	if s != c.had {
		own.reloads = 1
	}
	return own
}

// rate returns the cost of giving each candidate its range, and the seconds that a token takes through all of them.
func (p *problem) rate(ranges []protocol.Range) (total cost, seconds float64) {
	for i, c := range p.candidates {
		own := p.costOf(c, ranges[i])
		total, seconds = total.plus(own), seconds+own.slowest
	}
	return total, seconds
}

// divide returns a range for each candidate, so that each block is in exactly one. A candidate that would only make it worse gets
// an empty one. If the cost has an excess, the memory is too little.
func (p *problem) divide() ([]protocol.Range, cost) {
	order, quickest := p.chooseOrder()
	ranges, c, _ := p.cut(order, isSteadier, func(c cost) bool { return c.compareMemory(quickest) <= 0 && c.slowest <= quickest.slowest*tolerance })
	return ranges, c
}

// chooseOrder decides who comes after whom, which matters since blocks differ. It keeps the order that the workers had, so that few
// layers move, and then moves one worker at a time for as long as that gains.
func (p *problem) chooseOrder() (order []int, best cost) {
	place := func(i int) int {
		if had := p.candidates[i].had; !had.IsEmpty() {
			return had.First + had.End
		}
		return math.MaxInt
	}
	for i := range p.candidates {
		order = append(order, i)
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(place(a), place(b)) })
	_, best, _ = p.cut(order, isQuicker, func(cost) bool { return true })
	for hasMoved := true; hasMoved; {
		hasMoved = false
		for from := range order {
			for to := range order {
				moved := slices.Insert(slices.Delete(slices.Clone(order), from, from+1), to, order[from])
				if _, c, found := p.cut(moved, isQuicker, func(c cost) bool { return c.beats(best, tolerance) }); found {
					order, best, hasMoved = moved, c, true
				}
			}
		}
	}
	return order, best
}

// cut finds the best ranges for the candidates in one order, among those whose cost is allowed. What isAllowed refuses, it must
// refuse with more blocks too.
func (p *problem) cut(order []int, isBetter func(a, b cost) bool, isAllowed func(cost) bool) (_ []protocol.Range, _ cost, found bool) {
	// ways[n][end] is the best way to give the blocks up to end to the first n candidates.
	type way struct {
		exists bool
		first  int // of the last one's range
		cost   cost
	}
	ways := make([][]way, len(order)+1)
	for n := range ways {
		ways[n] = make([]way, p.blocks()+1)
	}
	ways[0][0].exists = true
	for n, i := range order {
		for first, before := range ways[n] {
			for end := first; before.exists && end <= p.blocks(); end++ {
				c := before.cost.plus(p.costOf(p.candidates[i], protocol.Range{First: first, End: end}))
				if !isAllowed(c) {
					break
				}
				if best := &ways[n+1][end]; !best.exists || isBetter(c, best.cost) {
					*best = way{true, first, c}
				}
			}
		}
	}
	ranges, end := make([]protocol.Range, len(order)), p.blocks()
	for n, i := range slices.Backward(order) {
		ranges[i] = protocol.Range{First: ways[n+1][end].first, End: end}
		end = ranges[i].First
	}
	whole := ways[len(order)][p.blocks()]
	return ranges, whole.cost, whole.exists
}
