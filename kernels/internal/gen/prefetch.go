package main

import "github.com/sluice/sluice/kernels/internal/layout"

// How fewProduct asks for its weights.
const (
	// farAheadBytes hides memory's latency on the processors that have AVX-512.
	farAheadBytes = 6144
	// streams are what the others have instead.
	streams = 4
)

// hasStreams reports whether the weights are prefetched in four streams, a cache line of each in turn. A Zen 3
// needs that fine a mix to read at full speed. The streams are at CX, CX+R15, R14 and R14+R15.
func (q *quantized) hasStreams() bool { return q.vectorBytes == 32 && q.t.Codebook == nil }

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
