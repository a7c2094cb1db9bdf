package main

import (
	"fmt"
	"strconv"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// fewProduct multiplies packed weights, unpacking them on the way. With so few tokens it waits for memory,
// and some cores read much faster from several places at once than from one. So it can work on a tile of
// each of several cursors, a block of each in turn. DI is the first cursor's block, and AX picks the cursor's
// totals in the call.
func (f *file) fewProduct(t *layout.Type, tokens int) string {
	return f.function(fmt.Sprintf("product%s_1x%d", t.Name, tokens), func() {
		q := f.quantized(t, tokens)
		q.loadTables()
		q.totals = q.inCall("totals", layout.MaxCursors*tileVectorBytes)
		for _, totals := range q.totals {
			for vec := range totals {
				totals[vec] += "(AX*1)"
			}
		}
		if hasScaledSums(t) {
			q.scaled = q.takeLikeSums(4, q.inCall("scaled", tileVectorBytes))
		}
		q.takeGroupBytes()

		f.macro(func([]string) {
			for token := range tokens {
				f.rowAddress("in", token, inputRegister(token))
			}
		})
		f.eachCursor("clear", func() { q.clear(q.totals) })
		f.op("MOVQ", field("weights", 0), "DI")
		f.op("XORL", "DX", "DX")
		q.startStreams()
		f.label("block")
		f.op("MOVQ", "DI", "SI")
		f.eachCursor("turn", func() {
			q.turn()
			f.op("ADDQ", field("cursorBytes", 0), "SI")
		})
		f.op("ADDQ", immediate(t.BlockBytes*layout.TileRows), "DI")
		f.op("ADDQ", immediate(q.in.Bytes), "DX")
		f.op("CMPQ", "DX", field("inBytes", 0))
		f.op("JLT", "block")
		q.storeTotals()
	})
}

// eachCursor loops over the cursors. AX counts down, by the size of a token's totals.
func (f *file) eachCursor(label string, body func()) {
	f.op("IMUL3Q", immediate(tileVectorBytes), field("cursors", 0), "AX")
	f.op("SUBQ", immediate(tileVectorBytes), "AX")
	f.label(label)
	body()
	f.op("SUBQ", immediate(tileVectorBytes), "AX")
	f.op("JGE", label)
}

// turn multiplies the block at SI, with prefetches spread over its steps.
func (q *quantized) turn() {
	if q.t.Codebook != nil {
		q.codebookPieces(func() { q.op("ADDQ", immediate(q.in.PieceBytes), "DX") })
		q.op("SUBQ", immediate(q.in.Piece(q.t.BlockCols)), "DX")
		q.finish()
		return
	}
	step, steps := 0, q.t.BlockCols/layout.StepCols
	if q.in.Dot == layout.Words {
		steps *= 2
	}
	q.next = func(unpack func()) {
		if step < steps {
			q.prefetchWeights(step, steps)
		}
		step++
		unpack()
	}
	for col := 0; col < q.t.BlockCols; col += layout.PieceCols {
		q.oneLine(func() { q.piece(col, col == 0) })
	}
	q.finish()
}

// storeTotals copies each cursor's totals to the output.
func (q *quantized) storeTotals() {
	q.macro(func([]string) {
		for token := range q.sums {
			q.rowAddress("out", token, inputRegister(token))
		}
	})
	q.op("XORL", "DX", "DX")
	q.eachCursor("store", func() {
		q.eachSum(func(token, vec int, _ string, _ []string) {
			q.move(q.totals[token][vec], input(token, strconv.Itoa(vec*q.vectorBytes), 0), q.x)
		})
		q.op("ADDQ", field("cursorOutBytes", 0), "DX")
	})
}
