package main

import (
	"fmt"
	"math"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// The arm64 kernels compute what the amd64 ones do. Instructions that Go's assembler lacks are macros
// of neon_arm64.h, which take register numbers.
//
//	R0  the call          R4       the cursor's weights      V0-V3    weights, then scales
//	R1  the block         R5       its offset in the output  V4-V7    scratch; V6 holds the levels
//	R2  blocks left       R8-R11   each token's input        V8-V11   each token's input
//	R3  scratch           R12-R15  each token's output       V16-V31  sums, by token and vector, and
//	R6  cursors left      R7       the codebook                       then the scaled sums if they fit
const (
	neonTileVectors, neonBytes = 4, 16
	neonInput, neonSums        = 8, 16
	neonLevels                 = 6
	neonSecondStep             = 12 // four registers, for the second step of a codebook's entries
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
		f.neonZeroSums(tokens)
		if t.Float == layout.E4M3 {
			for i, value := range []uint32{bothWords(0x80), bothWords(0x4000), math.Float32bits(layout.E4M3Factor)} {
				f.neonConstant(value, 5+i)
			}
		}
		f.neonBlocks(t, tokens, 4*t.BlockCols, func() {
			for col := range t.BlockCols {
				for token := 0; col%4 == 0 && token < tokens; token++ {
					f.asm("FMOVQ %d(R%d), F%d", 4*col, 8+token, neonInput+token)
				}
				f.macro(func(o []string) {
					if t.Float == layout.E4M3 {
						f.neonLoadE4M3(o[0], col%2 == 1)
					} else {
						f.neonLoadFloats(t.Float, o[0], 0)
					}
					eachSum(tokens, func(token, vec, sum int) {
						f.asm("FMLA_LANE(%d, %s, %d, %d)", neonInput+token, o[1], vec, sum)
					})
				}, columnOffset(t, col), col%4)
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

// neonLoadE4M3 is loadE4M3 for V0 to V3, with its constants in V5 to V7.
func (f *file) neonLoadE4M3(offset string, isOdd bool) {
	for low := 0; low < neonTileVectors; low += 2 {
		high := low + 1
		f.asm("FMOVQ %s, F%d", at(offset, low*neonBytes/2, "R1"), high)
		if isOdd {
			f.asm("VUSHR $8, V%d.H8, V%[1]d.H8", high)
		}
		f.asm("VSHL $8, V%d.H8, V%[1]d.H8; SSHR_HALVES(1, %[1]d, %[1]d)", high)
		f.asm("VADD V5.H8, V%d.H8, V4.H8; VAND V6.B16, V4.B16, V4.B16; VEOR V4.B16, V%[1]d.B16, V%[1]d.B16", high)
		f.asm("FCVTL_LOW(%d, %d); FCVTL_HIGH(%[1]d, %[1]d); FMUL(7, %[2]d, %[2]d); FMUL(7, %[1]d, %[1]d)", high, low)
	}
}

// neonProduct multiplies one tile of each cursor.
func (f *file) neonProduct(t *layout.Type, tokens int) string {
	return f.function(fmt.Sprintf("product%s_1x%d", t.Name, tokens), func() {
		in := t.Input(f.dot)
		if t.Levels != nil {
			words := levelWords(t)
			f.asm("VMOVQ $0x%016x, $0x%016x, V%d", words[0], words[1], neonLevels)
		}
		if t.Codebook != nil {
			f.asm("MOVD call_codebook(R0), R7")
			f.neonConstant(firstSigns, neonLevels)
		}
		f.asm("MOVD call_weights(R0), R4; MOVD $0, R5; MOVD call_cursors(R0), R6")
		f.label("cursor")
		f.neonRows("in", 8, tokens)
		f.neonRows("out", 12, tokens)
		f.macro(func([]string) {
			eachSum(tokens, func(token, vec, _ int) { f.asm("STP (ZR, ZR), %d(R%d)", vec*neonBytes, 12+token) })
		})
		f.neonBlocks(t, tokens, in.Bytes, func() {
			for col := 0; col < t.BlockCols; col += t.GroupCols {
				f.oneLine(func() {
					f.neonGroup(t, in, tokens, col)
					if hasScaledSums(t) {
						f.neonAddScaled(t, tokens, col)
					}
				})
				if end := col + t.GroupCols; end%t.DCols() == 0 {
					f.oneLine(func() { f.neonFloatStep(t, in, tokens, end-t.DCols()) })
				}
			}
		})
		f.asm("MOVD call_cursorBytes(R0), R3; ADD R3, R4")
		f.asm("MOVD call_cursorOutBytes(R0), R3; ADD R3, R5")
		f.asm("SUB $1, R6; CBNZ R6, cursor")
	})
}

// neonGroup sums the products of a group's quants.
func (f *file) neonGroup(t *layout.Type, in layout.Input, tokens, first int) {
	f.macro(func(o []string) {
		if in.Starts != 0 {
			f.neonFillSums(tokens, o[0])
		} else {
			f.neonZeroSums(tokens)
		}
	}, in.Piece(first)+in.Starts+first%layout.PieceCols/t.GroupCols*4)
	for col := first; col < first+t.GroupCols; col += layout.StepCols {
		if col%neonBytes == 0 {
			f.macro(func(o []string) {
				for token := range tokens {
					f.asm("FMOVQ %s(R%d), F%d", o[0], 8+token, neonInput+token)
				}
			}, in.Piece(col)+col%layout.PieceCols)
		}
		weights := f.neonQuants(t, col)
		f.macro(func(o []string) {
			eachSum(tokens, func(token, vec, sum int) {
				f.asm("SDOT_LANE(%d, %s, %d, %d)", neonInput+token, o[0], weights+vec, sum)
			})
		}, col%neonBytes/layout.StepCols)
	}
}

func (f *file) neonZeroSums(tokens int) {
	eachSum(tokens, func(_, _, sum int) { f.asm("VMOVI $0, V%d.B16", sum) })
}

// neonWithInput visits the sums, with four bytes of their token's input in V4.
func (f *file) neonWithInput(tokens int, offset string, visit func(token, vec, sum int)) {
	eachSum(tokens, func(token, vec, sum int) {
		if vec == 0 {
			f.asm("FMOVS %s(R%d), F4", offset, 8+token)
		}
		visit(token, vec, sum)
	})
}

func (f *file) neonFillSums(tokens int, offset string) {
	f.neonWithInput(tokens, offset, func(_, _, sum int) { f.asm("VDUP V4.S[0], V%d.S4", sum) })
}

// neonScaled returns the register for a sum's scaled sum. If it has none of its own, that is V7, and
// memory is its place in the call.
func neonScaled(tokens, sum int) (v int, memory string) {
	if tokens <= 2 {
		return sum + 2*neonTileVectors, ""
	}
	return 7, at("call_scaled", (sum-neonSums)*neonBytes, "R0")
}

// neonAddScaled adds the sums of col's group, times its scales, to the scaled sums.
func (f *file) neonAddScaled(t *layout.Type, tokens, col int) {
	if runs := t.Runs(t.Scale, col); runs != nil {
		f.macro(func(o []string) {
			f.neonRuns(runs, o, 0)
			zero := t.ScaleZero
			if t.OddScale {
				zero = -1
			}
			if zero != 0 {
				f.neonConstant(uint32(zero), 7)
			}
			for vec := range neonTileVectors {
				if t.SignedScale {
					f.asm("VSHL $24, V%d.S4, V%[1]d.S4; SSHR(24, %[1]d, %[1]d)", vec)
				}
				if t.OddScale {
					f.asm("VSHL $1, V%d.S4, V%[1]d.S4", vec)
				}
				if zero != 0 {
					f.asm("VSUB V7.S4, V%d.S4, V%[1]d.S4", vec)
				}
			}
		}, offsets(runs)...)
	}
	f.macro(func([]string) {
		eachSum(tokens, func(_, vec, sum int) {
			v, memory := neonScaled(tokens, sum)
			if memory != "" && col > 0 {
				f.asm("FMOVQ %s, F%d", memory, v)
			}
			switch {
			case t.Scale == nil && col > 0:
				f.asm("VADD V%d.S4, V%d.S4, V%[2]d.S4", sum, v)
			case t.Scale == nil:
				f.asm("VMOV V%d.B16, V%d.B16", sum, v)
			case col == 0:
				f.asm("IMUL(%d, %d, %d)", vec, sum, v)
			default:
				f.asm("IMLA(%d, %d, %d)", vec, sum, v)
			}
			if memory != "" {
				f.asm("FMOVQ F%d, %s", v, memory)
			}
		})
	})
}

// neonFloatStep adds the columns that share the D at col to the output.
func (f *file) neonFloatStep(t *layout.Type, in layout.Input, tokens, col int) {
	if t.HasMin() {
		f.neonMinTerms(t, in, tokens)
	}
	f.neonD(t, col)
	f.macro(func(o []string) {
		f.neonWithInput(tokens, o[0], func(token, vec, sum int) {
			v, memory := sum, ""
			if hasScaledSums(t) {
				v, memory = neonScaled(tokens, sum)
			}
			if memory != "" {
				f.asm("FMOVQ %s, F%d", memory, v)
			}
			f.asm("SCVTF(%d, %[1]d)", v)
			if t.HasMin() {
				f.asm("VFMLA V%d.S4, V%d.S4, V%d.S4", vec, v, sum)
			} else {
				f.asm("FMUL(%d, %d, %d)", vec, v, sum)
			}
			f.asm("FMOVQ %d(R%d), F7; FMLA_LANE(4, 0, %d, 7); FMOVQ F7, %[1]d(R%[2]d)", vec*neonBytes, 12+token, sum)
		})
	}, in.Scale)
}

// neonMinTerms puts what the mins add to a block's term into the sums. It adds up the groups as floats, which
// is as exact as integers at these sizes, and faster.
func (f *file) neonMinTerms(t *layout.Type, in layout.Input, tokens int) {
	if t.Min == nil {
		f.macro(func(o []string) { f.neonFillSums(tokens, o[0]) }, in.Sums)
	} else {
		f.macro(func([]string) { f.neonZeroSums(tokens) })
	}
	for group := 0; t.Min != nil && group < t.BlockCols/t.GroupCols; group++ {
		runs := t.Runs(t.Min, group*t.GroupCols)
		f.macro(func(o []string) {
			f.neonRuns(runs, o, 0)
			for vec := range neonTileVectors {
				f.asm("SCVTF(%d, %[1]d)", vec)
			}
		}, offsets(runs)...)
		f.macro(func(o []string) {
			f.neonWithInput(tokens, o[0], func(_, vec, sum int) { f.asm("FMLA_LANE(4, 0, %d, %d)", vec, sum) })
		}, in.Sums+4*group)
	}
	f.neonFactors(t, t.DMin)
	f.macro(func([]string) {
		for vec := 0; !t.AddsMin && vec < neonTileVectors; vec++ {
			f.asm("FNEG(%d, %[1]d)", vec)
		}
		eachSum(tokens, func(_, vec, sum int) { f.asm("FMUL(%d, %d, %[2]d)", vec, sum) })
	})
}

// neonQuants unpacks the step at col, and returns the first of its four registers.
func (f *file) neonQuants(t *layout.Type, col int) (first int) {
	if t.Codebook != nil {
		if col%layout.SignCols != 0 {
			return neonSecondStep
		}
		f.neonLookUp(t, col)
		return 0
	}
	runs := t.ByteRuns(t.Quant, col)
	f.macro(func(o []string) {
		f.neonRuns(runs, o, 0)
		for vec := 0; t.Levels != nil && vec < neonTileVectors; vec++ {
			f.asm("VTBL V%d.B16, [V%d.B16], V%[1]d.B16", vec, neonLevels)
		}
	}, offsets(runs)...)
	return 0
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
			f.neonRun(run, offsets[i], vec, v)
			if i > 0 {
				f.asm("VORR V4.B16, V%d.B16, V%[1]d.B16", first+vec)
			}
		}
	}
}

// neonRun puts a run of each row into a register. Its mask is in V7.
func (f *file) neonRun(run layout.Run, offset string, vec, v int) {
	f.neonUnit(run.Size, offset, vec, v)
	if run.Shift > 0 {
		f.asm("VUSHR $%d, V%d.S4, V%[2]d.S4", run.Shift, v)
	} else if run.Shift < 0 {
		f.asm("VSHL $%d, V%d.S4, V%[2]d.S4", -run.Shift, v)
	}
	if run.Mask != math.MaxUint32 {
		f.asm("VAND V7.B16, V%d.B16, V%[1]d.B16", v)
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

// neonD is loadD for V0 to V3.
func (f *file) neonD(t *layout.Type, col int) {
	if runs := t.Runs(t.Factor, col); runs == nil {
		f.neonFactors(t, t.D)
	} else {
		f.macro(func(o []string) {
			f.neonRuns(runs, o, 0)
			if t.GroupD {
				f.neonConstant(layout.E4M3NaN, 7)
			}
			for vec := range neonTileVectors {
				if t.GroupD {
					f.asm("VCMEQ V7.S4, V%d.S4, V4.S4; VAND V7.B16, V%[1]d.B16, V%[1]d.B16", vec)
					f.asm("AND_NOT(4, %d, %[1]d); VSHL $7, V%[1]d.S4, V%[1]d.S4", vec)
				}
				f.asm("VUZP1 V%d.H8, V%[1]d.H8, V%[1]d.H8; FCVTL_LOW(%[1]d, %[1]d)", vec)
			}
		}, offsets(runs)...)
	}
	if factor := factorOfD(t); factor != 1 {
		f.macro(func([]string) {
			f.neonConstant(math.Float32bits(factor), 7)
			for vec := range neonTileVectors {
				f.asm("FMUL(7, %d, %[1]d)", vec)
			}
		})
	}
}

// neonFactors loads each row's D or DMin, by its offset, into V0 to V3.
func (f *file) neonFactors(t *layout.Type, offset int) {
	f.macro(func(o []string) {
		if !t.ExponentD {
			f.neonLoadFloats(layout.F16, o[0], 0)
			return
		}
		f.neonConstant(math.Float32bits(0.5), 7)
		for vec := range neonTileVectors {
			f.neonUnit(1, o[0], vec, vec)
			f.asm("VSHL $23, V%d.S4, V%[1]d.S4; FMUL(7, %[1]d, %[1]d)", vec)
		}
	}, offset*layout.TileRows)
}
