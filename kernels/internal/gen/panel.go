package main

import (
	"fmt"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels/internal/layout"
)

// A panel holds what quantized.next puts in registers, in that order.

// unpackAheadBytes is how far ahead unpack asks for the weights.
const unpackAheadBytes = 2048

// unpack writes call.blocks blocks at call.weights to a panel at call.out.
func (f *file) unpack(t *layout.Type) string {
	return f.function("unpack"+t.Name, func() {
		q := f.quantized(t, 0)
		q.loadLevels()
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
		for piece := range t.BlockCols / layout.PieceCols {
			f.oneLine(func() {
				f.prefetch(toL1, "SI", unpackAheadBytes, blockBytes, piece, t.BlockCols/layout.PieceCols)
				q.piece(piece*layout.PieceCols, piece == 0)
			})
		}
		f.oneLine(q.finish)
		f.op("ADDQ", immediate(blockBytes), "SI")
		f.op("ADDQ", immediate(panelBytes), "DI")
		f.op("DECQ", "CX")
		f.op("JNZ", "block")
	})
}

// manyProduct multiplies a panel. It prefetches from call.ahead on, and leaves that where it stopped.
func (f *file) manyProduct(t *layout.Type, tokens int) string {
	return f.function(fmt.Sprintf("panel%s_%d", t.Name, tokens), func() {
		q := f.quantized(t, tokens)
		if hasScaledSums(t) {
			q.scaled = q.takeLikeSums(0, q.inCall("scaled", 0, ""))
		}
		q.totals = q.takeLikeSums(0, q.inCall("totals", 0, ""))
		loadedBytes := 0
		q.next = func(func()) {
			f.macro(func(o []string) {
				for vec, w := range q.weights {
					f.op("VMOVUPS", at(o[0], vec*f.vectorBytes, "SI"), w)
				}
			}, loadedBytes)
			loadedBytes += tileVectorBytes
		}
		moveOn := func(inputOffset int) {
			f.op("ADDQ", immediate(loadedBytes), "SI")
			f.op("ADDQ", immediate(inputOffset-q.passed), "DX")
			loadedBytes = 0
		}
		pieces := t.BlockCols / layout.PieceCols
		piece := func() {
			f.macro(func([]string) {
				for range round.Pieces(t.BlockBytes*layout.TileRows/pieces, layout.PanelPrefetchBytes) {
					f.op(toL2, "(AX)")
					f.op("ADDQ", field("aheadStep", 0), "AX")
				}
			})
			f.oneLine(func() { q.piece(0, pieces == 1) })
		}
		f.product(frame{tokens: tokens, tiles: 1, totals: q.totals, scratch: q.x}, func() {
			if pieces == 1 {
				piece()
			} else {
				// Unrolled, a block would not fit the cache of decoded instructions.
				f.zero(q.x)
				q.eachSum(func(token, vec int, _ string, _ []string) { f.op("VMOVUPS", q.x, q.scaled[token][vec]) })
				f.op("MOVL", immediate(pieces), "DI")
				f.label("piece")
				piece()
				moveOn(q.in.PieceBytes)
				f.op("DECL", "DI")
				f.op("JNZ", "piece")
				q.passed = pieces * q.in.PieceBytes
			}
			f.oneLine(q.finish)
			moveOn(q.in.Bytes)
		})
		f.op("MOVQ", "AX", field("ahead", 0))
	})
}
