package kernels

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/round"
)

const (
	// PagePositions is the number of positions whose keys and values lie together.
	PagePositions = 64
	// MaxQueries is the most that one Attend takes.
	MaxQueries = 24

	// The softmax is brought up to date once a span. Spans start at fixed positions, so a query's result
	// does not depend on the queries beside it.
	spanPositions = 512
	scoreStride   = spanPositions + TileRows // padded, so that rows fall into different cache sets
)

// Attention is the work of one KV head for some queries of one sequence.
type Attention struct {
	// Queries has Dims.Key values in each row. Out takes the results, in the same rows, of Dims.Value each.
	Queries Rows[float32]
	Out     []float32
	// Query i sees the positions below Lengths[i]: the last Window of them, or all if that is 0.
	Lengths []int32
	Window  int
	// Sinks is empty, or has for each query the scaled score of one more position, whose value is zero.
	Sinks []float32
	// Each of Pages starts with the head, and the last may be a narrow one.
	// Slots that no query sees must hold finite numbers.
	Pages [][]byte
	Dims  HeadDims
	Scale float32 // of the scores; positive
}

// softmax is a query's running state: its largest score, and the sum of its terms relative to that.
type softmax struct{ peak, sum float32 }

// Attend computes softmax(scale * query·keys) · values for each query.
func (c *Core) Attend(a *Attention) {
	out := Rows[float32]{a.Out, a.Dims.Value, a.Queries.Index}
	require(len(a.Lengths) == len(out.Index) && len(a.Lengths) <= MaxQueries, "too many queries")
	require(slices.Min(a.Lengths) > 0, "a query sees no position")
	a.Queries.requireWidth(a.Dims.Key)
	out.requireWidth(a.Dims.Value)

	var states [MaxQueries]softmax
	for i := range a.Lengths {
		states[i].peak = float32(math.Inf(-1))
		clear(out.row(i)[:a.Dims.Value])
	}
	length := int(slices.Max(a.Lengths))
	scores := Rows[float32]{c.scores[:], scoreStride, c.queryRows[:len(a.Lengths)]}
	for from := a.first(slices.Min(a.Lengths)) / PagePositions * PagePositions; from < length; {
		to := min(round.Up(from+1, spanPositions), length)
		c.score(a, scores, from, to, length)
		for i, end := range a.Lengths {
			terms := scores.row(i)[:round.Up(to-from, lanes)]
			if int(end) <= from || a.first(end) >= to {
				clear(terms)
				continue
			}
			mask(terms[:max(0, a.first(end)-from)])
			mask(terms[min(len(terms), int(end)-from):])
			c.update(&states[i], terms, out.row(i)[:a.Dims.Value], a.Scale)
		}
		c.addValues(a, out, scores, from, to, length)
		from = to
	}
	for i, state := range states[:len(a.Lengths)] {
		if len(a.Sinks) > 0 {
			state.sum += softmaxTerm(fma(-state.peak, a.Scale, a.Sinks[i]))
		}
		c.Scale(out.row(i)[:a.Dims.Value], 1/state.sum)
	}
}

// first returns the first position that a query sees.
func (a *Attention) first(length int32) int {
	if a.Window == 0 {
		return 0
	}
	return max(0, int(length)-a.Window)
}

func mask(scores []float32) {
	for i := range scores {
		scores[i] = float32(math.Inf(-1))
	}
}

// score multiplies the queries with the keys of positions from to to.
func (c *Core) score(a *Attention, scores Rows[float32], from, to, length int) {
	queries := Rows[byte]{asBytes(a.Queries.Data), 4 * a.Queries.Stride, a.Queries.Index}
	for position := from; position < to; position += PagePositions {
		next := a.values(from)
		if position+PagePositions < to {
			next = a.keys(position + PagePositions)
		}
		rows := min(PagePositions, length-position)
		a.Dims.width(a.keys(position), rows) // panics if the head is too short
		keys := strip{c.half, a.keys(position), 2 * TileRows * a.Dims.Key, tiles(rows), a.Dims.Key, false}
		c.multiply(Rows[float32]{scores.Data[position-from:], scores.Stride, scores.Index}, keys, queries, address(next, 0))
	}
}

// update turns a span's scores into softmax terms, and rescales what earlier spans gave.
func (c *Core) update(state *softmax, terms, out []float32, scale float32) {
	if peak := c.max(terms); peak > state.peak {
		correction := softmaxTerm((state.peak - peak) * scale)
		c.Scale(out, correction)
		state.peak, state.sum = peak, float32(state.sum*correction)
	}
	state.sum += c.expSum(terms, state.peak, scale)
}

// addValues adds the values of positions from to to, weighted by terms, to out.
func (c *Core) addValues(a *Attention, out, terms Rows[float32], from, to, length int) {
	for position := from; position < to; position += PagePositions {
		next := a.keys(min(to, length-1))
		if position+PagePositions < to {
			next = a.values(position + PagePositions)
		}
		cols := round.Up(min(PagePositions, to-position), lanes)
		width := a.Dims.width(a.keys(position), cols)
		values := strip{c.half, a.values(position), 2 * TileRows * width, a.Dims.Value / TileRows, cols, true}
		c.multiply(out, values, Rows[byte]{asBytes(terms.Data[position-from:]), 4 * terms.Stride, terms.Index}, address(next, 0))
	}
}

func (a *Attention) keys(position int) []byte { return a.Pages[position/PagePositions] }

func (a *Attention) values(position int) []byte {
	head := a.keys(position)
	return head[2*a.Dims.width(head, 1)*a.Dims.Key:]
}
