package main

import (
	"github.com/sluice/sluice/kernels/internal/layout"
)

// quantized writes the arithmetic that all quantized types share. A block gives two exact integers,
//
//	scaled = the sum over its groups of scale * (the sum of quant*input)
//	mins   = the sum over its groups of min * (the sum of input)
//
// and then takes one floating-point step:
//
//	total += (scaled*D - mins*DMin) * inputScale
type quantized struct {
	*file
	t  *layout.Type
	in layout.Input

	// next fills weights with what the arithmetic needs next. unpack gets that from the block at SI.
	next func(unpack func())
	// passed is how far DX has moved into the input's record.
	passed int

	weights    []string // a step's quants, a group's scales, and so on
	x, product string
	levels     string
	lookedUp   []string // an even step's levels, which the odd one uses again, or the second step of a codebook's entries
	part       string   // where entries are put together

	groupBytes     []string // if there are registers to spare: the scales or mins of four groups
	groupBytesRuns []layout.Run

	// By token, then by vector. Only the sums are always in registers.
	sums, scaled, totals [][]string
}

func (f *file) quantized(t *layout.Type, tokens int) *quantized {
	return &quantized{
		file: f, t: t, in: t.Input(f.dot), next: func(unpack func()) { unpack() },
		weights: f.take(f.tileVectors()), x: f.take(1)[0], product: f.take(1)[0], sums: f.takeEach(tokens, f.tileVectors()),
	}
}

// loadTables prepares for the lookups of a type with levels or a codebook.
func (q *quantized) loadTables() {
	q.loadLevels()
	q.loadCodebook()
}

// hasScaledSums reports whether a type needs them apart from the sums. Otherwise one group's sum serves.
func hasScaledSums(t *layout.Type) bool { return joinsGroups(t) || t.HasMin() }

// joinsGroups reports whether a floating-point step takes several groups.
func joinsGroups(t *layout.Type) bool { return t.DCols() > t.GroupCols }

// eachSum writes a macro that visits the sums. It takes offsets in the input's record.
func (q *quantized) eachSum(visit func(token, vec int, sum string, o []string), offsets ...int) {
	for i := range offsets {
		offsets[i] -= q.passed
	}
	q.macro(func(o []string) {
		for token, sums := range q.sums {
			for vec, sum := range sums {
				visit(token, vec, sum, o)
			}
		}
	}, offsets...)
}

// withInput visits the sums, with four bytes of their token's input in every lane of q.x.
func (q *quantized) withInput(offset int, visit func(token, vec int, sum string)) {
	q.eachSum(func(token, vec int, sum string, o []string) {
		if vec == 0 {
			q.op("VBROADCASTSS", input(token, o[0], 0), q.x)
		}
		visit(token, vec, sum)
	}, offset)
}

// A step multiplies one vector of quants for each row. With Words, it takes two to cover StepCols
// columns: the even ones and the odd ones.
type step struct {
	col   int
	isOdd bool
}

// piece sums the products of the piece at col. If isFirst, the scaled sums start with it.
func (q *quantized) piece(col int, isFirst bool) {
	for first := col; first < col+layout.PieceCols; first += q.in.SumCols {
		if q.in.Starts != 0 {
			q.eachSum(func(token, _ int, sum string, o []string) {
				q.op("VBROADCASTSS", input(token, o[0], 0), sum)
			}, q.in.Piece(col)+q.in.Starts+(first-col)/q.in.SumCols*4)
		}
		for c := first; c < first+q.in.SumCols; c += layout.StepCols {
			offset := q.in.Piece(col) + c - col
			q.next(func() { q.loadQuants(step{col: c}) })
			q.multiply(q.in.Dot, offset, c == first && q.in.Starts == 0)
			if q.in.Dot == layout.Words {
				q.next(func() { q.loadQuants(step{col: c, isOdd: true}) })
				q.multiply(q.in.Dot, offset+layout.PieceCols, false)
			}
		}
		if q.t.Codebook != nil {
			q.next(func() { q.loadStagedScales(first) })
		} else if q.t.Scale != nil {
			q.next(func() { q.loadScales(first) })
		}
		q.addScaled(isFirst && first == col)
		if q.t.GroupD {
			q.floatStep(first)
		}
	}
}

// multiply adds the products of q.weights with each token's input to its sums. If isFirst, they start with it.
func (q *quantized) multiply(dot layout.Dot, offset int, isFirst bool) {
	if isFirst && (dot == layout.Quads || q.vectorBytes == 64) {
		q.eachSum(func(_, _ int, sum string, _ []string) { q.zero(sum) })
	}
	if q.vectorBytes == 64 {
		name := map[layout.Dot]string{layout.Quads: "VPDPBUSD.BCST", layout.Words: "VPDPWSSD.BCST"}[dot]
		q.eachSum(func(token, vec int, sum string, o []string) { q.op(name, input(token, o[0], 0), q.weights[vec], sum) }, offset)
		return
	}
	multiply, add := "VPMADDUBSW", "VPADDW"
	if dot == layout.Words {
		multiply, add = "VPMADDWD", "VPADDD"
	}
	q.withInput(offset, func(token, vec int, sum string) {
		switch {
		case dot == layout.Quads:
			q.vexDot(vpdpbusd, q.x, q.weights[vec], sum)
		case isFirst:
			q.op(multiply, q.x, q.weights[vec], sum)
		case vec == 0:
			q.op(multiply, q.x, q.weights[vec], q.product)
		default:
			q.op(multiply, q.x, q.weights[vec], q.x)
			q.op(add, q.product, q.sums[token][0], q.sums[token][0])
			q.op(add, q.x, sum, sum)
		}
	})
}

// addScaled widens the sums, multiplies them with the scales in q.weights, and adds them to the scaled sums.
func (q *quantized) addScaled(isFirst bool) {
	q.eachSum(func(_, vec int, sum string, _ []string) {
		switch {
		case q.in.Dot == layout.Pairs && q.t.Scale == nil:
			q.op("VPMADDWD", q.constant(bothWords(1)), sum, sum)
		case q.in.Dot == layout.Pairs:
			q.op("VPMADDWD", q.weights[vec], sum, sum)
		case q.t.Scale != nil:
			q.op("VPMULLD", q.weights[vec], sum, sum)
		}
	})
	if !hasScaledSums(q.t) {
		return
	}
	q.eachSum(func(token, vec int, sum string, _ []string) {
		switch scaled := q.scaled[token][vec]; {
		case isFirst:
			q.op("VMOVUPS", sum, scaled)
		case isRegister(scaled):
			q.op("VPADDD", sum, scaled, scaled)
		default:
			q.op("VPADDD", scaled, sum, sum)
			q.op("VMOVUPS", sum, scaled)
		}
	})
}

// finish takes a block's floating-point step, unless its groups have taken their own.
func (q *quantized) finish() {
	if !q.t.GroupD {
		q.oneLine(func() { q.floatStep(0) })
	}
}

// floatStep adds the columns that share the D at col to the totals.
func (q *quantized) floatStep(col int) {
	if q.t.HasMin() {
		q.minTerms()
	}
	q.next(func() { q.loadD(col) })
	q.eachSum(func(token, vec int, sum string, _ []string) {
		switch {
		case q.t.HasMin():
			q.op("VCVTDQ2PS", q.scaled[token][vec], q.product)
			q.op(map[bool]string{true: "VFMADD231PS", false: "VFMSUB231PS"}[q.t.AddsMin], q.weights[vec], q.product, sum)
		case hasScaledSums(q.t):
			q.op("VCVTDQ2PS", q.scaled[token][vec], sum)
		default:
			q.op("VCVTDQ2PS", sum, sum)
		}
	})
	if !q.t.HasMin() {
		q.eachSum(func(_, vec int, sum string, _ []string) { q.op("VMULPS", q.weights[vec], sum, sum) })
	}
	q.withInput(q.in.Scale, func(token, vec int, sum string) {
		if total := q.totals[token][vec]; isRegister(total) {
			q.op("VFMADD231PS", q.x, sum, total)
		} else {
			q.op("VFMADD213PS", total, q.x, sum)
			q.op("VMOVUPS", sum, total)
		}
	})
}

// minTerms puts mins*DMin into the sums.
func (q *quantized) minTerms() {
	if q.t.Min == nil {
		q.next(func() { q.loadFactors(q.t.DMin) })
		q.withInput(q.in.Sums, func(_, vec int, sum string) { q.op("VMULPS", q.weights[vec], q.x, sum) })
		return
	}
	for group := 0; group < q.t.BlockCols/q.t.GroupCols; group += 2 {
		q.next(func() { q.loadMins(group * q.t.GroupCols) })
		q.multiply(layout.Words, q.in.Sums+group*q.in.SumBytes, group == 0)
	}
	q.next(func() { q.loadFactors(q.t.DMin) })
	q.eachSum(func(_, vec int, sum string, _ []string) {
		q.op("VCVTDQ2PS", sum, sum)
		q.op("VMULPS", q.weights[vec], sum, sum)
	})
}

// clear zeroes scaled sums or totals.
func (q *quantized) clear(places [][]string) {
	q.eachSum(func(token, vec int, _ string, _ []string) {
		if isRegister(places[token][vec]) {
			q.zero(places[token][vec])
			return
		}
		if token == 0 && vec == 0 {
			q.zero(q.x)
		}
		q.op("VMOVUPS", q.x, places[token][vec])
	})
}

// inCall returns places in one of the call's arrays of sums, which has tokenBytes for each token.
func (q *quantized) inCall(array string, tokenBytes int) [][]string {
	places := make([][]string, len(q.sums))
	for token := range places {
		for vec := range q.tileVectors() {
			places[token] = append(places[token], field(array, token*tokenBytes+vec*q.vectorBytes))
		}
	}
	return places
}

// takeLikeSums returns a register for each sum if spare more stay free, and otherwise the given places.
func (q *quantized) takeLikeSums(spare int, otherwise [][]string) [][]string {
	if q.free() < len(q.sums)*q.tileVectors()+spare {
		return otherwise
	}
	return q.takeEach(len(q.sums), q.tileVectors())
}

// takeGroupBytes reserves q.groupBytes if that leaves registers for the commonest masks.
func (q *quantized) takeGroupBytes() {
	if q.t.Scale != nil && q.t.Codebook == nil && q.free() >= q.tileVectors()+2 {
		q.groupBytes = q.take(q.tileVectors())
	}
	q.pinCodebookConstants()
}
