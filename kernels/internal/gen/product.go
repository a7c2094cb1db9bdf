package main

import (
	"fmt"
	"strconv"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels/internal/layout"
)

// A frame keeps these values in the general registers:
//
//	AX  the next address to prefetch    SI      the weights' current block
//	BX  the call                        DI      scratch
//	CX  blocks left in this tile        R8-R15  each token's input
//	DX  the offset into every input

const cacheLineBytes = 64

// The prefetch instructions, by the cache that they fill.
const (
	toL1 = "PREFETCHT0"
	toL2 = "PREFETCHT1"
)

// frame is what surrounds a product of floats: a loop over tiles, around a loop over blocks.
type frame struct {
	tokens, tiles int        // computed at once
	totals        [][]string // by token, then by vector
	blockBytes    int        // how far a block moves SI,
	inputBytes    int        // DX,
	prefetchBytes int        // and AX
}

func inputRegister(token int) string { return "R" + strconv.Itoa(8+token) }

func input(token int, offset string, more int) string {
	return at(offset, more, inputRegister(token)) + "(DX*1)"
}

func (f *file) product(p frame, block func()) {
	for token := range p.tokens {
		f.rowAddress("in", token, inputRegister(token))
		f.rowAddress("out", token, "AX")
		f.op("MOVQ", "AX", field("outs", 8*token))
	}
	f.op("MOVQ", field("ahead", 0), "AX")
	f.op("MOVQ", field("weights", 0), "SI")
	f.op("MOVQ", "SI", field("tile", 0))

	f.label("tile")
	f.eachTotal(p, false, func(total, _ string) { f.zero(total) })
	f.op("MOVQ", field("tile", 0), "SI")
	f.op("MOVQ", field("blocks", 0), "CX")
	f.op("XORL", "DX", "DX")
	f.op("MOVQ", field("tileBytes", 0), "DI")

	f.op("PCALIGN", "$32")
	f.label("block")
	block()
	f.op("ADDQ", immediate(p.prefetchBytes), "AX")
	f.op("ADDQ", immediate(p.blockBytes), "SI")
	f.op("ADDQ", immediate(p.inputBytes), "DX")
	f.op("DECQ", "CX")
	f.op("JNZ", "block")

	f.op("IMUL3Q", immediate(p.tiles), field("tileBytes", 0), "DI")
	f.op("ADDQ", "DI", field("tile", 0))
	f.eachTotal(p, true, func(total, out string) { f.op("VMOVUPS", total, out) })
	for token := range p.tokens {
		f.op("ADDQ", immediate(p.tiles*tileVectorBytes), field("outs", 8*token))
	}
	f.op("SUBQ", immediate(p.tiles), field("tiles", 0))
	f.op("JNZ", "tile")
}

func (f *file) rowAddress(side string, token int, register string) {
	f.op("MOVQ", field(side+"Rows", 0), "DI")
	f.rowAt(side, token, register)
}

// rowAt is rowAddress for the row numbers at DI.
func (f *file) rowAt(side string, token int, register string) {
	f.op("MOVLQSX", at(strconv.Itoa(4*token), 0, "DI"), register)
	f.op("IMULQ", field(side+"Stride", 0), register)
	f.op("ADDQ", field(side, 0), register)
}

// eachTotal visits the totals, each with its place in the output if withOutput is set.
func (f *file) eachTotal(p frame, withOutput bool, visit func(total, out string)) {
	f.macro(func([]string) {
		for token, totals := range p.totals {
			if withOutput {
				f.op("MOVQ", field("outs", 8*token), "DI")
			}
			for i, total := range totals {
				visit(total, at(strconv.Itoa(i*f.vectorBytes), 0, "DI"))
			}
		}
	})
}

func isRegister(operand string) bool { return operand[0] == 'Y' || operand[0] == 'Z' }

func (f *file) move(from, to, scratch string) {
	if !isRegister(from) && !isRegister(to) {
		f.op("VMOVUPS", from, scratch)
		from = scratch
	}
	f.op("VMOVUPS", from, to)
}

// prefetch writes piece i of n of the prefetches that cover size bytes from base+offset.
// Spread out, they do not stall.
func (f *file) prefetch(instruction, base string, offset, size, i, n int) {
	lines := round.Pieces(size, cacheLineBytes)
	for line := i * lines / n; line < (i+1)*lines/n; line++ {
		f.op(instruction, at(strconv.Itoa(offset+line*cacheLineBytes), 0, base))
	}
}

func (f *file) takeEach(tokens, vectors int) [][]string {
	registers := make([][]string, tokens)
	for token := range registers {
		registers[token] = f.take(vectors)
	}
	return registers
}

// floatProduct multiplies unquantized weights: one fused multiply-add for each column, in order.
// Two tiles at once give few tokens enough independent sums to hide that instruction's latency.
func (f *file) floatProduct(t *layout.Type, tiles, tokens int) string {
	return f.function(fmt.Sprintf("product%s_%dx%d", t.Name, tiles, tokens), func() {
		weights, x := f.take(tiles*f.tileVectors()), f.take(1)[0]
		blockBytes := t.BlockBytes * layout.TileRows
		columnBytes := blockBytes / t.BlockCols
		p := frame{tokens, tiles, f.takeEach(tokens, len(weights)), blockBytes, 4 * t.BlockCols, tiles * blockBytes}
		column := func(o []string) {
			for i, w := range weights {
				address := at(o[0], i%f.tileVectors()*columnBytes/f.tileVectors(), "SI")
				if i >= f.tileVectors() {
					address += "(DI*1)"
				}
				f.loadFloats(t.Float, address, w)
			}
			for token, totals := range p.totals {
				f.op("VBROADCASTSS", input(token, o[1], 0), x)
				for i, w := range weights {
					f.op("VFMADD231PS", x, w, totals[i])
				}
			}
		}
		f.product(p, func() {
			for col := range t.BlockCols {
				f.prefetch(toL1, "AX", 0, p.prefetchBytes, col, t.BlockCols)
				f.macro(column, col*columnBytes, 4*col)
			}
		})
	})
}

func (f *file) loadFloats(encoding layout.Float, address, register string) {
	switch encoding {
	case layout.F16:
		f.op("VCVTPH2PS", address, register)
	case layout.BF16:
		f.op("VPMOVZXWD", address, register)
		f.op("VPSLLD", "$16", register, register)
	default:
		f.op("VMOVUPS", address, register)
	}
}
