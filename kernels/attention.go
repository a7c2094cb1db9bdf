package kernels

import (
	"math"
	"slices"
	"unsafe"

	"github.com/x448/float16"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels/internal/layout"
)

const (
	// MaxQueries is the most that one Attention has.
	MaxQueries = 48
	// SpanPositions have a softmax of their own, and a query's spans are joined from first to last. Spans start at fixed
	// positions, so a query's result depends neither on the queries beside it, nor on the thread that computes a span.
	SpanPositions = 512

	// AheadPositions after a span are prefetched with it, if Pages has them.
	AheadPositions = layout.AheadPages * PagePositions

	// MaxHeadDim is the size of the largest key or value.
	MaxHeadDim = 576

	spanPages = SpanPositions / PagePositions
	// maxBundle is the most queries that go through a span together, on any instruction set.
	maxBundle = 12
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
	// Each of Pages starts with the head, and the last may be a narrow one. Pages that no query sees are not read.
	// In the others, slots that no query sees must hold finite numbers.
	Pages [][]byte
	Dims  HeadDims
	Scale float32 // of the scores; positive
	Bias  RelativeBias
}

// attentionScratch is a Core's memory for attention.
type attentionScratch struct {
	// queries are floats for KVF16, and for KVQ8 16-bit integers.
	queries [MaxQueries]scratchRow
	// These are for one span, and for a bundle, or for all queries of a latent head. Scores turn into the weights of the values.
	scores, sums    [MaxQueries]scratchRow
	valueMagnitudes [SpanPositions]uint16 // in KVQ8
	latent          latentScratch

	// The head's two parts in each of a span's pages. The first keys of the next span follow, to be prefetched.
	keys   [spanPages + layout.AheadPages][]byte
	values [spanPages][]byte

	scoreUnits [MaxQueries]float32 // what a score of 1 in scores stands for
	ones       [MaxHeadDim]uint16  // as halves
	call       attentionCall
	routines   *attentionRoutines // nil for Plain
}

func (s *attentionScratch) init(isa ISA) {
	s.routines = attentionAssembly(isa)
	for i := range s.ones {
		s.ones[i] = float16.Fromfloat32(1).Bits()
	}
}

type scratchRow [layout.ScratchRowFloats]float32

// softmax is a query's state after some positions: its largest score, and the sum of its terms relative to that.
type softmax struct{ peak, sum float32 }

// Attend computes softmax(scale * query·keys) · values for each query.
func (c *Core) Attend(a *Attention) {
	c.loadQueries(a)
	var states [MaxQueries]softmax
	for i := range a.Lengths {
		states[i] = a.begin(i)
	}
	for span, end := a.Spans(); span < end; span++ {
		c.attendSpan(a, span, func(i int, part softmax, sums []float32) { c.join(a, i, &states[i], part, sums) })
	}
	for i := range a.Lengths {
		c.finish(a, i, states[i])
	}
}

// Spans returns the first span that a query sees, and the one after the last.
func (a *Attention) Spans() (first, end int) {
	return a.first(slices.Min(a.Lengths)) / SpanPositions, round.Pieces(int(slices.Max(a.Lengths)), SpanPositions)
}

// PartialFloats is the size of what one span gives for one query: the weighted values, and a softmax.
func (d HeadDims) PartialFloats() int { return d.Value + TileRows }

// AttendSpan does one span's share of Attend, and writes PartialFloats for each query. It reads only that span's pages.
func (c *Core) AttendSpan(a *Attention, span int, partials []float32) {
	c.loadQueries(a)
	c.attendSpan(a, span, func(i int, part softmax, sums []float32) {
		partial := partials[i*a.Dims.PartialFloats():]
		copy(partial, sums)
		partial[len(sums)], partial[len(sums)+1] = part.peak, part.sum
	})
}

// JoinSpans gives query i the bits that Attend would. partials has what AttendSpan wrote for each of a.Spans, in order.
func (c *Core) JoinSpans(a *Attention, i int, partials []float32) {
	state, size := a.begin(i), a.Dims.Value
	first, end := a.Spans()
	for span := first; span < end; span++ {
		if from, to := a.seen(a.Lengths[i], a.Lengths[i], span); from < to {
			partial := partials[((span-first)*len(a.Lengths)+i)*a.Dims.PartialFloats():]
			c.join(a, i, &state, softmax{partial[size], partial[size+1]}, partial[:size])
		}
	}
	c.finish(a, i, state)
}

func (a *Attention) out(i int) []float32 {
	return a.Out[int(a.Queries.Index[i])*a.Dims.Value:][:a.Dims.Value]
}

func (a *Attention) begin(i int) softmax {
	clear(a.out(i))
	return softmax{peak: float32(math.Inf(-1))}
}

// join adds a span to what the earlier ones gave.
func (c *Core) join(a *Attention, i int, state *softmax, part softmax, sums []float32) {
	weight := float32(1)
	if part.peak > state.peak {
		correction := softmaxTerm((state.peak - part.peak) * a.Scale)
		c.Scale(a.out(i), correction)
		state.peak, state.sum = part.peak, float32(state.sum*correction)
	} else {
		weight = softmaxTerm((part.peak - state.peak) * a.Scale)
	}
	c.AddScaled(a.out(i), sums, weight)
	state.sum = fma(part.sum, weight, state.sum)
}

func (c *Core) finish(a *Attention, i int, state softmax) {
	if len(a.Sinks) > 0 {
		state.sum += softmaxTerm(fma(-state.peak, a.Scale, a.Sinks[i]))
	}
	c.Scale(a.out(i), 1/state.sum)
}

// first returns the first position that a query sees.
func (a *Attention) first(length int32) int {
	if a.Window == 0 {
		return 0
	}
	return max(0, int(length)-a.Window)
}

// seen returns the positions of a span that lie between those of two queries' lengths. from is not below to if there are none.
func (a *Attention) seen(shortest, longest int32, span int) (from, to int) {
	return max(a.first(shortest), span*SpanPositions), min(int(longest), (span+1)*SpanPositions)
}

// loadQueries checks a, and puts its queries in the form that its keys multiply.
func (c *Core) loadQueries(a *Attention) {
	require(len(a.Lengths) == len(a.Queries.Index) && len(a.Lengths) <= MaxQueries, "too many queries")
	require(slices.Min(a.Lengths) > 0, "a query sees no position")
	require(max(a.Dims.Key, a.Dims.Value) <= MaxHeadDim, "head has a wrong size")
	require(!a.Dims.IsLatent || a.Dims.Value <= a.Dims.Key && a.Dims.Value%layout.KeyGroup == 0, "latent has a wrong size")
	require(a.Bias.Extent == 0 || !a.Dims.IsLatent && a.Bias.Extent%lanes == 0, "bias does not suit the head")
	s := &c.attention
	for i := range a.Lengths {
		row := &s.queries[i]
		copy(row[:], a.Queries.row(i)[:a.Dims.Key])
		s.scoreUnits[i] = 1
		if a.Dims.Type == KVQ8 {
			padded := round.Up(a.Dims.Key, PagePositions)
			clear(row[a.Dims.Key:padded])
			s.scoreUnits[i] = s.roundToWords(row, s.ones[:padded]) * wordUnit
		}
	}
}

func (r *scratchRow) words() *[2 * layout.ScratchRowFloats]int16 {
	return (*[2 * layout.ScratchRowFloats]int16)(unsafe.Pointer(r))
}
