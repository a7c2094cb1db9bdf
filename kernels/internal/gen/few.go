package main

import (
	"fmt"
	"strconv"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// turnCols is how much of a tile fewProduct takes before it turns to the next cursor.
const turnCols = 64

// farAheadBytes hides memory's latency on the processors that have AVX-512.
const farAheadBytes = 6144

// mostFewTokens leaves registers for a type's levels.
func (f *file) mostFewTokens(t *layout.Type) int {
	if t.Levels != nil && f.registers == 16 {
		return 4
	}
	return f.fewTokens
}

// fewProduct multiplies packed weights, unpacking them on the way. With so few tokens it waits for memory,
// and some cores read much faster from several places in turn than from one. So it can work on a tile of
// each of several cursors at once. DI is the first cursor's block, and AX picks the cursor's sums in the call.
func (f *file) fewProduct(t *layout.Type, tokens int) string {
	return f.function(fmt.Sprintf("product%s_1x%d", t.Name, tokens), func() {
		q := f.quantized(t, tokens)
		q.loadLevels()
		q.totals = q.inCall("totals", -tileVectorBytes, "(AX*1)")
		savedScaled := q.inCall("scaled", -tileVectorBytes, "(AX*1)")
		if hasScaledSums(t) {
			q.scaled = q.takeLikeSums(4, savedScaled)
		}
		q.takeGroupBytes()

		f.macro(func([]string) {
			for token := range tokens {
				f.rowAddress("in", token, inputRegister(token))
			}
		})
		f.zero(q.x)
		f.eachCursor("clear", func() {
			q.eachSum(func(token, vec int, _ string, _ []string) { f.op("VMOVUPS", q.x, q.totals[token][vec]) })
		})
		f.op("MOVQ", field("weights", 0), "DI")
		f.op("MOVQ", field("blocks", 0), "CX")
		f.op("XORL", "DX", "DX")
		f.label("block")
		for col := 0; col < t.BlockCols; col += turnCols {
			f.op("MOVQ", "DI", "SI")
			f.eachCursor(fmt.Sprint("turn", col), func() {
				q.turn(col, min(col+turnCols, t.BlockCols), savedScaled)
				f.op("ADDQ", field("cursorBytes", 0), "SI")
			})
		}
		f.op("ADDQ", immediate(t.BlockBytes*layout.TileRows), "DI")
		f.op("ADDQ", immediate(q.in.Bytes), "DX")
		f.op("DECQ", "CX")
		f.op("JNZ", "block")
		q.storeTotals()
	})
}

// eachCursor loops over the cursors. AX counts down, by the size of a token's sums.
func (f *file) eachCursor(label string, body func()) {
	f.op("IMUL3Q", immediate(tileVectorBytes), field("cursors", 0), "AX")
	f.label(label)
	body()
	f.op("SUBQ", immediate(tileVectorBytes), "AX")
	f.op("JNZ", label)
}

// turn takes one cursor through some columns of a block. Between turns, its scaled sums are in saved.
func (q *quantized) turn(from, to int, saved [][]string) {
	copySums := func(from, to [][]string) {
		q.eachSum(func(token, vec int, _ string, _ []string) {
			if from[token][vec] != to[token][vec] {
				q.op("VMOVUPS", from[token][vec], to[token][vec])
			}
		})
	}
	q.groupBytesRuns = nil
	if from > 0 {
		copySums(saved, q.scaled)
	}
	for col := from; col < to; col += layout.PieceCols {
		q.oneLine(func() {
			q.prefetchWeights(col)
			q.piece(col, col == 0)
		})
	}
	if to < q.t.BlockCols {
		copySums(q.scaled, saved)
	} else {
		q.oneLine(q.finish)
	}
}

// prefetchWeights writes a piece's share of the prefetches for what follows the block at SI.
func (q *quantized) prefetchWeights(col int) {
	t := q.t
	piece, pieces, blockBytes := col/layout.PieceCols, t.BlockCols/layout.PieceCols, t.BlockBytes*layout.TileRows
	switch {
	case q.vectorBytes == 64:
		q.prefetch(toL2, "SI", farAheadBytes, blockBytes, piece, pieces)
	case len(t.Quant(0)) > 1 && pieces > 1 || t.D > 0: // other blocks are read front to back, and do better with no hint
		q.prefetch(toL1, "SI", blockBytes, blockBytes, piece, pieces)
	}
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
