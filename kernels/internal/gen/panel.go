package main

import (
	"fmt"
	"strconv"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// A panel holds what quantized.next puts in registers, in that order.

// unpackAheadBytes is how far ahead unpack asks for the weights.
const unpackAheadBytes = 2048

// unpack writes call.blocks blocks at call.weights to a panel at call.out.
func (f *file) unpack(t *layout.Type) string {
	return f.function("unpack"+t.Name, func() {
		q := f.quantized(t, 0)
		q.loadTables()
		q.takeGroupBytes()
		blockBytes, panelBytes := t.BlockBytes*layout.TileRows, 0
		q.next = func(unpack func()) {
			unpack()
			f.macro(func(o []string) {
				for vec, w := range q.weights {
					f.op("VMOVUPS", w, at(o[0], vec*f.vectorBytes, "DI"))
				}
			}, panelBytes)
			panelBytes += tileVectorBytes
		}
		f.op("MOVQ", field("weights", 0), "SI")
		f.op("MOVQ", field("out", 0), "DI")
		f.op("MOVQ", field("blocks", 0), "CX")
		f.label("block")
		pieces, passedBytes := t.BlockCols/layout.PieceCols, 0
		if t.Codebook != nil {
			q.codebookPieces(func() { f.op("ADDQ", immediate(panelBytes), "DI") })
			passedBytes, panelBytes = pieces*panelBytes, 0
		}
		for piece := 0; t.Codebook == nil && piece < pieces; piece++ {
			f.oneLine(func() {
				f.prefetch(toL1, "SI", unpackAheadBytes, blockBytes, piece, pieces)
				q.piece(piece*layout.PieceCols, piece == 0)
			})
		}
		q.finish()
		if layout.PanelCols/t.BlockCols*(passedBytes+panelBytes) > layout.PanelBytes {
			panic("a panel of " + t.Name + " does not fit")
		}
		f.op("ADDQ", immediate(blockBytes), "SI")
		f.op("ADDQ", immediate(panelBytes), "DI")
		f.op("DECQ", "CX")
		f.op("JNZ", "block")
	})
}

// manyProduct multiplies a panel with call.runs runs of tokens. It prefetches from call.ahead on, which is in
// AX, and leaves that where it stopped.
func (f *file) manyProduct(t *layout.Type, tokens int) string {
	return f.function(fmt.Sprintf("panel%s_%d", t.Name, tokens), func() {
		q := f.quantized(t, tokens)
		if hasScaledSums(t) {
			q.scaled = q.takeLikeSums(0, q.inCall("scaled", tileVectorBytes))
		}
		q.totals = q.takeLikeSums(0, q.inCall("totals", tileVectorBytes))

		f.op("MOVQ", field("ahead", 0), "AX")
		f.op("MOVQ", "$0", field("passed", 0))
		f.label("run")
		f.op("CMPB", field("add", 0), "$0")
		f.op("JNE", "resume")
		q.clear(q.totals)
		f.op("JMP", "start")
		f.label("resume")
		q.eachOutput(func(total, out string) { f.move(out, total, q.x) })
		f.label("start")
		q.pointAtRun("in")
		f.op("MOVQ", field("weights", 0), "SI")
		f.op("MOVQ", field("blocks", 0), "CX")
		f.op("PCALIGN", "$32")
		f.label("block")
		q.panelBlock()
		f.op("DECQ", "CX")
		f.op("JNZ", "block")
		q.eachOutput(func(total, out string) { f.move(total, out, q.x) })
		f.op("ADDQ", immediate(4*tokens), field("passed", 0))
		f.op("DECQ", field("runs", 0))
		f.op("JNZ", "run")
		f.op("MOVQ", "AX", field("ahead", 0))
	})
}

// pointAtRun points each token's register at its row of one side, and clears DX.
func (q *quantized) pointAtRun(side string) {
	q.macro(func([]string) {
		q.op("MOVQ", field(side+"Rows", 0), "DI")
		q.op("ADDQ", field("passed", 0), "DI")
		for token := range q.sums {
			q.rowAt(side, token, inputRegister(token))
		}
		q.op("XORL", "DX", "DX")
	})
}

// eachOutput visits the totals with their places in the output.
func (q *quantized) eachOutput(visit func(total, out string)) {
	q.pointAtRun("out")
	q.eachSum(func(token, vec int, _ string, _ []string) {
		visit(q.totals[token][vec], input(token, strconv.Itoa(vec*q.vectorBytes), 0))
	})
}

// panelBlock multiplies the panel's block at SI, and moves SI and DX on.
func (q *quantized) panelBlock() {
	loadedBytes := 0
	q.next = func(func()) {
		q.macro(func(o []string) {
			for vec, w := range q.weights {
				q.op("VMOVUPS", at(o[0], vec*q.vectorBytes, "SI"), w)
			}
		}, loadedBytes)
		loadedBytes += tileVectorBytes
	}
	moveOn := func(inputOffset int) {
		q.op("ADDQ", immediate(loadedBytes), "SI")
		q.op("ADDQ", immediate(inputOffset-q.passed), "DX")
		loadedBytes = 0
	}
	pieces := q.t.BlockCols / layout.PieceCols
	piece := func(col int, isFirst bool) {
		q.macro(func([]string) {
			for range q.planFor(q.t).piecePrefetches {
				q.op(toL2, "(AX)")
				q.op("ADDQ", field("aheadStep", 0), "AX")
			}
		})
		q.oneLine(func() { q.piece(col, isFirst) })
	}
	if pieces <= 2 {
		for i := range pieces {
			piece(i*layout.PieceCols, i == 0)
		}
	} else {
		// Unrolled, a block would not fit the cache of decoded instructions.
		q.clear(q.scaled)
		q.op("MOVL", immediate(pieces), "DI")
		q.label("piece")
		piece(0, false)
		moveOn(q.in.PieceBytes)
		q.op("DECL", "DI")
		q.op("JNZ", "piece")
		q.passed = pieces * q.in.PieceBytes
	}
	q.finish()
	moveOn(q.in.Bytes)
	q.passed = 0
}
