package main

import (
	"fmt"
	"math"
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
		column := func(o []string, col int) {
			for tile := range tiles {
				address := func(more int) string { return at(o[0], more, "SI") + [...]string{"", "(DI*1)"}[tile] }
				registers := weights[tile*f.tileVectors():][:f.tileVectors()]
				if t.Float == layout.E4M3 {
					f.loadE4M3(address(0), col%2 == 1, registers, x)
					continue
				}
				for vec, w := range registers {
					f.loadFloats(t.Float, address(vec*columnBytes/f.tileVectors()), w)
				}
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
				f.macro(func(o []string) { column(o, col) }, columnOffset(t, col), 4*col)
			}
		})
	})
}

// columnOffset returns where the units that hold a column of floats lie in a tile's block.
func columnOffset(t *layout.Type, col int) int {
	start, _ := t.Unit(col * t.BlockBytes / t.BlockCols)
	return start * layout.TileRows
}

// loadE4M3 widens the even or odd byte of each row's unit, by way of a half. The sign, shifted right by one,
// fills the top bit of the half's exponent. Adding one to the magnitude flips that bit only for NaN, so what is
// left there after the exclusive or makes the half a NaN too.
func (f *file) loadE4M3(address string, isOdd bool, registers []string, scratch string) {
	halves, carries, constant := "Y"+registers[0][1:], "Y"+scratch[1:], f.constant
	if f.vectorBytes == 64 {
		constant = f.inMemory // its registers are out of reach of 256-bit instructions
	}
	f.op("VMOVUPS", address, halves)
	if isOdd {
		f.op("VPAND", constant(0xff00ff00), halves, halves)
	} else {
		f.op("VPSLLW", "$8", halves, halves)
	}
	f.op("VPSRAW", "$1", halves, halves)
	f.op("VPADDW", constant(bothWords(0x80)), halves, carries)
	f.op("VPAND", constant(bothWords(0x4000)), carries, carries)
	f.op("VPXOR", carries, halves, halves)
	if f.vectorBytes == 32 {
		f.op("VEXTRACTI128", "$1", halves, "X"+registers[1][1:])
	}
	for _, w := range registers {
		f.op("VCVTPH2PS", map[int]string{32: "X", 64: "Y"}[f.vectorBytes]+w[1:], w)
		f.op("VMULPS", f.constant(math.Float32bits(layout.E4M3Factor)), w, w)
	}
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
