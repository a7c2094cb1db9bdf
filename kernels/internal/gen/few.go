package main

import (
	"fmt"
	"strconv"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// farAheadBytes hides memory's latency on the processors that have AVX-512.
const farAheadBytes = 6144

// fewProduct multiplies packed weights, unpacking them on the way. With so few tokens it waits for memory,
// and some cores read much faster from several places at once than from one. So it can work on a tile of
// each of several cursors, a block of each in turn. DI is the first cursor's block, and AX picks the cursor's
// totals in the call.
func (f *file) fewProduct(t *layout.Type, tokens int) string {
	return f.function(fmt.Sprintf("product%s_1x%d", t.Name, tokens), func() {
		q := f.quantized(t, tokens)
		q.loadLevels()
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
	q.oneLine(q.finish)
}

const streams = 4

// hasStreams reports whether the weights are prefetched in four streams, a cache line of each in turn. A Zen 3
// needs that fine a mix to read at full speed. The streams are at CX, CX+R15, R14 and R14+R15.
func (q *quantized) hasStreams() bool { return q.vectorBytes == 32 }

// prefetchStride is the bytes of weights for each prefetch of a stream. It is at most a cache line, and divides a
// stream's share of a block.
func prefetchStride(t *layout.Type) int {
	stride := cacheLineBytes
	for t.BlockBytes*layout.TileRows/streams%stride != 0 {
		stride--
	}
	return stride
}

// prefetchStream asks for a line of stream i. After the last stream, all move on.
func (q *quantized) prefetchStream(i int) {
	q.op(toL1, [streams]string{"(CX)", "(CX)(R15*1)", "(R14)", "(R14)(R15*1)"}[i])
	if i == streams-1 {
		q.op("ADDQ", field("aheadStep", 0), "CX")
		q.op("ADDQ", field("aheadStep", 0), "R14")
	}
}

// startStreams takes the streams to call.ahead, from call.behindBytes before it.
func (q *quantized) startStreams() {
	if !q.hasStreams() {
		return
	}
	q.op("MOVQ", field("ahead", 0), "CX")
	q.op("SUBQ", field("behindBytes", 0), "CX")
	q.op("MOVQ", field("streamGaps", 0), "R15")
	q.op("MOVQ", field("streamGaps", 8), "R14")
	q.op("ADDQ", "CX", "R14")
	q.label("behind")
	q.macro(func([]string) {
		q.op("CMPQ", "CX", field("ahead", 0))
		q.op("JCC", "block")
		for i := range streams {
			q.prefetchStream(i)
		}
		q.op("JMP", "behind")
	})
}

// prefetchWeights writes share i of n of the prefetches for as many bytes as a block has.
func (q *quantized) prefetchWeights(i, n int) {
	blockBytes := q.t.BlockBytes * layout.TileRows
	if !q.hasStreams() {
		q.prefetch(toL2, "SI", farAheadBytes, blockBytes, i, n)
		return
	}
	count := blockBytes / prefetchStride(q.t)
	for k := i * count / n; k < (i+1)*count/n; k++ {
		q.macro(func([]string) { q.prefetchStream(k % streams) })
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
