package main

import (
	"fmt"
	"math"
	"strconv"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// The arm64 kernels compute what the amd64 ones do. Instructions that Go's assembler lacks are macros
// of neon_arm64.h, which take register numbers.
//
//	R0  the call          R4       the cursor's weights      V0-V3    weights, then scales
//	R1  the block         R5       its offset in the output  V4-V7    scratch; V6 holds the levels
//	R2  blocks left       R8-R11   each token's input        V8-V11   each token's input
//	R3  scratch           R12-R15  each token's output       V12-V15  mins
//	                                                         V16-V31  sums, by token and vector
const (
	neonTileVectors, neonBytes    = 4, 16
	neonInput, neonMins, neonSums = 8, 12, 16
	neonLevels                    = 6
)

// neonRows points base and the registers after it at each token's row, plus the offset in R5 for outputs.
func (f *file) neonRows(side string, base, tokens int) {
	f.macro(func([]string) {
		f.asm("MOVD call_%sRows(R0), R1; MOVD call_%[1]sStride(R0), R2; MOVD call_%[1]s(R0), R3", side)
		if side == "out" {
			f.asm("ADD R5, R3")
		}
		for token := range tokens {
			f.asm("MOVW %d(R1), R%d; MADD R2, R3, R%[2]d, R%[2]d", 4*token, base+token)
		}
	})
}

// neonBlocks loops over a tile's blocks, from R4 on.
func (f *file) neonBlocks(t *layout.Type, tokens, inputBytes int, block func()) {
	f.asm("MOVD R4, R1; MOVD call_blocks(R0), R2")
	f.label("block")
	block()
	f.asm("ADD $%d, R1", t.BlockBytes*layout.TileRows)
	for token := range tokens {
		f.asm("ADD $%d, R%d", inputBytes, 8+token)
	}
	f.asm("SUB $1, R2; CBNZ R2, block")
}

func eachSum(tokens int, visit func(token, vec, sum int)) {
	for i := range tokens * neonTileVectors {
		visit(i/neonTileVectors, i%neonTileVectors, neonSums+i)
	}
}

// neonFloatProduct multiplies one tile of unquantized weights.
func (f *file) neonFloatProduct(t *layout.Type, tokens int) string {
	return f.function(fmt.Sprintf("product%s_1x%d", t.Name, tokens), func() {
		f.asm("MOVD call_weights(R0), R4; MOVD $0, R5")
		f.neonRows("in", 8, tokens)
		f.neonRows("out", 12, tokens)
		eachSum(tokens, func(_, _, sum int) { f.asm("VMOVI $0, V%d.B16", sum) })
		f.asm("MOVBU call_add(R0), R3; CBZ R3, start")
		eachSum(tokens, func(token, vec, sum int) { f.asm("FMOVQ %d(R%d), F%d", vec*neonBytes, 12+token, sum) })
		f.label("start")
		f.neonBlocks(t, tokens, 4*t.BlockCols, func() {
			for col := range t.BlockCols {
				for token := 0; col%4 == 0 && token < tokens; token++ {
					f.asm("FMOVQ %d(R%d), F%d", 4*col, 8+token, neonInput+token)
				}
				f.macro(func(o []string) {
					f.neonLoadFloats(t.Float, o[0], 0)
					eachSum(tokens, func(token, vec, sum int) {
						f.asm("FMLA_LANE(%d, %s, %d, %d)", neonInput+token, o[1], vec, sum)
					})
				}, col*t.BlockBytes/t.BlockCols*layout.TileRows, col%4)
			}
		})
		eachSum(tokens, func(token, vec, sum int) { f.asm("FMOVQ F%d, %d(R%d)", sum, vec*neonBytes, 12+token) })
	})
}

// neonLoadFloats loads a float for each row into four registers from first on.
func (f *file) neonLoadFloats(encoding layout.Float, offset string, first int) {
	for vec := 0; vec < neonTileVectors; vec += 2 {
		low, high := first+vec, first+vec+1
		if encoding == layout.F32 {
			f.asm("FMOVQ %s, F%d; FMOVQ %s, F%d", at(offset, vec*neonBytes, "R1"), low, at(offset, (vec+1)*neonBytes, "R1"), high)
			continue
		}
		widen := map[layout.Float]string{layout.F16: "FCVTL", layout.BF16: "SHLL"}[encoding]
		f.asm("FMOVQ %s, F%d; %s_LOW(%[2]d, %[4]d); %[3]s_HIGH(%[2]d, %[2]d)", at(offset, vec*neonBytes/2, "R1"), high, widen,
			low)
	}
}

// neonProduct multiplies one tile of each cursor, and adds to the output.
func (f *file) neonProduct(t *layout.Type, tokens int) string {
	return f.function(fmt.Sprintf("product%s_1x%d", t.Name, tokens), func() {
		in := t.Input(f.dot)
		if t.Levels != nil {
			words := levelWords(t)
			f.asm("VMOVQ $0x%016x, $0x%016x, V%d", words[0], words[1], neonLevels)
		}
		f.asm("MOVD call_weights(R0), R4; MOVD $0, R5")
		f.label("cursor")
		f.neonRows("in", 8, tokens)
		f.neonRows("out", 12, tokens)
		f.neonBlocks(t, tokens, t.BlockCols/layout.InputCols*in.Bytes, func() {
			for col := 0; col < t.BlockCols; col += t.GroupCols {
				f.oneLine(func() { f.neonGroup(t, in, tokens, col) })
			}
		})
		f.asm("MOVD call_cursorBytes(R0), R3; ADD R3, R4")
		f.asm("MOVD call_cursorOutBytes(R0), R3; ADD R3, R5")
		f.asm("MOVD call_cursorsOutBytes(R0), R3; CMP R3, R5; BLT cursor")
	})
}

func (f *file) neonGroup(t *layout.Type, in layout.Input, tokens, first int) {
	record := first / layout.InputCols * in.Bytes
	groupSum := record + in.Sums + first%layout.InputCols/t.GroupCols*4
	f.macro(func(o []string) {
		eachSum(tokens, func(token, vec, sum int) {
			switch {
			case in.Sums == 0 || t.HasMin():
				f.asm("VMOVI $0, V%d.B16", sum)
			case vec == 0:
				f.asm("FMOVS %s(R%d), F4", o[0], 8+token)
				fallthrough
			default:
				f.asm("VDUP V4.S[0], V%d.S4", sum)
			}
		})
	}, groupSum)
	for col := first; col < first+t.GroupCols; col += layout.StepCols {
		if col%neonBytes == 0 {
			f.macro(func(o []string) {
				for token := range tokens {
					f.asm("FMOVQ %s(R%d), F%d", o[0], 8+token, neonInput+token)
				}
			}, record+col%layout.InputCols)
		}
		f.neonQuants(t, col)
		f.macro(func(o []string) {
			eachSum(tokens, func(token, vec, sum int) { f.asm("SDOT_LANE(%d, %s, %d, %d)", neonInput+token, o[0], vec, sum) })
		}, col%neonBytes/layout.StepCols)
	}
	f.neonScales(t, first)
	f.macro(func(o []string) {
		eachSum(tokens, func(token, vec, sum int) {
			if vec == 0 {
				f.asm("FMOVS %s(R%d), F4; FMOVS %s(R%[2]d), F5", o[0], 8+token, o[1])
			}
			f.asm("SCVTF(%d, %[1]d); FMUL(%d, %[1]d, %[1]d)", sum, vec)
			if t.HasMin() {
				f.asm("%s_LANE(5, 0, %d, %d)", map[bool]string{true: "FMLA", false: "FMLS"}[t.AddsMin], neonMins+vec, sum)
			}
			f.asm("FMOVQ %d(R%d), F7; FMLA_LANE(4, 0, %d, 7); FMOVQ F7, %[1]d(R%[2]d)", vec*neonBytes, 12+token, sum)
		})
	}, record+in.Scale, groupSum)
}

func (f *file) neonQuants(t *layout.Type, col int) {
	runs := t.StepRuns(col)
	f.macro(func(o []string) {
		f.neonRuns(runs, o, 0)
		for vec := 0; t.Levels != nil && vec < neonTileVectors; vec++ {
			f.asm("VTBL V%d.B16, [V%d.B16], V%[1]d.B16", vec, neonLevels)
		}
	}, offsets(runs)...)
}

// neonRuns puts a field of each row into four registers from first on.
func (f *file) neonRuns(runs []layout.Run, offsets []string, first int) {
	for i, run := range runs {
		if run.Mask != math.MaxUint32 {
			f.neonConstant(run.Mask, 7)
		}
		for vec := range neonTileVectors {
			v := first + vec
			if i > 0 {
				v = 4
			}
			f.neonUnit(run.Size, offsets[i], vec, v)
			if run.Shift > 0 {
				f.asm("VUSHR $%d, V%d.S4, V%[2]d.S4", run.Shift, v)
			} else if run.Shift < 0 {
				f.asm("VSHL $%d, V%d.S4, V%[2]d.S4", -run.Shift, v)
			}
			if run.Mask != math.MaxUint32 {
				f.asm("VAND V7.B16, V%d.B16, V%[1]d.B16", v)
			}
			if i > 0 {
				f.asm("VORR V4.B16, V%d.B16, V%[1]d.B16", first+vec)
			}
		}
	}
}

// neonUnit widens each row's unit to a lane.
func (f *file) neonUnit(size int, offset string, vec, v int) {
	f.asm("%s %s, F%d", map[int]string{1: "FMOVS", 2: "FMOVD", 4: "FMOVQ"}[size], at(offset, 4*vec*size, "R1"), v)
	if size == 1 {
		f.asm("VUXTL V%d.B8, V%[1]d.H8", v)
	}
	if size <= 2 {
		f.asm("VUXTL V%d.H4, V%[1]d.S4", v)
	}
}

func (f *file) neonConstant(value uint32, v int) {
	if low := value & 0xff; value == low*0x01010101 {
		f.asm("VMOVI $%d, V%d.B16", low, v)
	} else {
		f.asm("MOVD $0x%x, R3; VDUP R3, V%d.S4", value, v)
	}
}

// neonScales loads a group's scales and mins. The input registers are free by then.
func (f *file) neonScales(t *layout.Type, col int) {
	factors := func(offset int, runs []layout.Run, first int, adjust func(v int)) {
		f.macro(func(o []string) {
			f.neonLoadFloats(layout.F16, o[len(runs)], first)
			f.neonRuns(runs, o, neonInput)
			for vec := 0; runs != nil && vec < neonTileVectors; vec++ {
				adjust(neonInput + vec)
				f.asm("SCVTF(%d, %[1]d); FMUL(%[1]d, %d, %[2]d)", neonInput+vec, first+vec)
			}
		}, append(offsets(runs), offset*layout.TileRows)...)
	}
	if t.ExponentD {
		f.neonConstant(math.Float32bits(0.5), 7)
		for vec := range neonTileVectors {
			f.neonUnit(1, strconv.Itoa(t.D*layout.TileRows), vec, vec)
			f.asm("VSHL $23, V%d.S4, V%[1]d.S4; FMUL(7, %[1]d, %[1]d)", vec)
		}
		return
	}
	factors(t.D, t.Runs(t.Scale, col), 0, func(v int) {
		if t.SignedScale {
			f.asm("VSHL $24, V%d.S4, V%[1]d.S4; SSHR(24, %[1]d, %[1]d)", v)
		}
		if t.ScaleZero != 0 {
			f.neonConstant(uint32(t.ScaleZero), 7)
			f.asm("VSUB V7.S4, V%d.S4, V%[1]d.S4", v)
		}
	})
	if t.HasMin() {
		factors(t.DMin, t.Runs(t.Min, col), neonMins, func(int) {})
	}
}
