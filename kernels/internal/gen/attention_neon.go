package main

import (
	"math"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// Attention's routines for arm64. A product keeps these values in the registers:
//
//	R1  the tile's next step          R5  the tile's place in the output    V0-V3    a step of the tile
//	R2  units left in the tile        R6  tiles left                        V4, V5   scratch
//	R3  the step in the first input   R7  the magnitudes of a key's group   V8-V11   four steps of each query
//	R4  the tile's start                                                    V16-V31  sums, by query and vector

func (f *file) neonPageProduct(operand pageOperand, _, queries int) {
	const input, sums = 8, 16
	eachSum := func(visit func(sum, vec, outOffset int)) {
		f.macro(func([]string) {
			for i := range queries * neonTileVectors {
				vec := i % neonTileVectors
				visit(sums+i, vec, i/neonTileVectors*scratchRowBytes+vec*neonBytes)
			}
		})
	}
	loadHalves := func(base string) {
		f.asm("VLD1.P 32(%s), [V4.H8, V5.H8]; FCVTL_LOW(4, 0); FCVTL_HIGH(4, 1); FCVTL_LOW(5, 2); FCVTL_HIGH(5, 3)", base)
	}
	step := func(o []string) {
		if operand == halves {
			loadHalves("R1")
			for i := range queries * neonTileVectors {
				f.asm("FMLA_LANE(%d, %s, %d, %d)", input+i/neonTileVectors, o[0], i%neonTileVectors, sums+i)
			}
			return
		}
		// V0 and V1 get the first quant of each lane's pair, and V2 and V3 the second.
		f.asm("VLD2.P 32(R1), [V4.B16, V5.B16]; SXTL_LOW(4, 0); SXTL_HIGH(4, 1); SXTL_LOW(5, 2); SXTL_HIGH(5, 3)")
		for second := range 2 {
			for i := 0; i < queries*neonTileVectors; i += 2 {
				f.asm("SMLAL_LOW(%d, 2*%s+%d, %d, %d); SMLAL_HIGH(%[1]d, 2*%[2]s+%[3]d, %[4]d, %[6]d)",
					input+i/neonTileVectors, o[0], second, 2*second+i%neonTileVectors/2, sums+i, sums+i+1)
			}
		}
	}
	unit := func() {
		for range layout.UnitSteps / 4 {
			for query := range queries {
				f.asm("FMOVQ %d(R3), F%d", query*scratchRowBytes, input+query)
			}
			f.oneLine(func() {
				for lane := range 4 {
					f.macro(step, lane)
				}
			})
			f.asm("ADD $%d, R3", neonBytes)
		}
		f.asm("SUB $1, R2")
	}

	f.asm("MOVD attentionCall_data(R0), R4; MOVD attentionCall_out(R0), R5; MOVD attentionCall_tiles(R0), R6")
	f.label("tile")
	f.asm("MOVD R4, R1; MOVD attentionCall_in(R0), R3; MOVD attentionCall_units(R0), R2")
	f.label("group")
	eachSum(func(sum, _, _ int) { f.asm("VMOVI $0, V%d.B16", sum) })
	if operand == halves {
		f.asm("MOVBU attentionCall_add(R0), R7; CBZ R7, unit")
		eachSum(func(sum, _, out int) { f.asm("FMOVQ %d(R5), F%d", out, sum) })
	}
	if operand == quantKeys {
		f.asm("MOVD R1, R7; ADD $%d, R1", layout.StepBytes)
		unit()
		f.asm("CBZ R2, summed")
		unit()
		f.label("summed")
		f.asm("CMP R4, R7")
		loadHalves("R7")
		f.asm("BNE later")
		eachSum(func(sum, vec, _ int) { f.asm("SCVTF(%d, %[1]d); FMUL(%d, %[1]d, %[1]d)", sum, vec) })
		f.asm("B scaled")
		f.label("later")
		eachSum(func(sum, vec, out int) {
			f.asm("SCVTF(%d, 4); FMOVQ %d(R5), F%[1]d; VFMLA V%[3]d.S4, V4.S4, V%[1]d.S4", sum, out, vec)
		})
		f.label("scaled")
	} else {
		f.label("unit")
		unit()
		f.asm("CBNZ R2, unit")
	}
	if operand == quantValues {
		eachSum(func(sum, _, out int) { f.asm("SCVTF(%d, %[1]d); FMOVQ %d(R5), F4; FADD(4, %[1]d, %[1]d)", sum, out) })
	}
	eachSum(func(sum, _, out int) { f.asm("FMOVQ F%d, %d(R5)", sum, out) })
	f.asm("CBNZ R2, group")
	f.asm("MOVD attentionCall_tileBytes(R0), R7; ADD R7, R4; ADD $%d, R5; SUB $1, R6; CBNZ R6, tile", tileVectorBytes)
}

// neonEachVectors loops over the row, with its next numbers in V0 to V3. R2 starts at the row too, for body to store through.
func (f *file) neonEachVectors(label string, body func()) {
	f.asm("MOVD attentionCall_out(R0), R1; MOVD R1, R2; MOVD attentionCall_length(R0), R4")
	f.label(label)
	f.asm("VLD1.P 64(R1), [V0.S4, V1.S4, V2.S4, V3.S4]")
	body()
	f.asm("SUB $%d, R4; CBNZ R4, %s", rowVectors*neonBytes/4, label)
}

// neonEach writes a line for each vector. Its arguments are the vector's register, and then the given ones.
func (f *file) neonEach(line string, args ...any) {
	f.oneLine(func() {
		for v := range rowVectors {
			f.asm(line, append([]any{v}, args...)...)
		}
	})
}

func (f *file) neonFloat(value float32, v int) {
	f.asm("MOVD $0x%x, R3; VDUP R3, V%d.S4", math.Float32bits(value), v)
}

func (f *file) neonSoftmax() {
	const (
		peak, factor, sums                 = 4, 5, 6          // and 7
		x, n, power, isMasked, series      = 8, 9, 10, 11, 12 // and 13
		least, log2E, shift, high, rest, c = 16, 17, 18, 19, 20, 21
	)
	for i, value := range append([]float32{leastExponent, math.Log2E, shifter, -ln2High, ln2High - math.Ln2}, expSeries()...) {
		f.neonFloat(value, least+i)
	}
	f.neonFloat(float32(math.Inf(-1)), peak)
	f.neonEachVectors("peaks", func() { f.asm("FMAX(1, 0, 0); FMAX(3, 2, 2); FMAX(2, 0, 0); FMAX(0, %d, %[1]d)", peak) })
	f.asm("FMAXV(%d, %[1]d); FMOVS F%[1]d, attentionCall_peak(R0); VDUP V%[1]d.S[0], V%[1]d.S4", peak)
	f.asm("FMOVS attentionCall_factor(R0), F%d; VDUP V%[1]d.S[0], V%[1]d.S4", factor)
	f.asm("VMOVI $0, V%d.B16; VMOVI $0, V%d.B16", sums, sums+1)
	f.neonEachVectors("terms", func() {
		for v := range rowVectors {
			f.asm("FSUB(%d, %d, %d); FMUL(%d, %[3]d, %[3]d); FCMGT(%[3]d, %[5]d, %[6]d)", peak, v, x, factor, least, isMasked)
			f.asm("FMUL(%d, %d, %d); FADD(%d, %[3]d, %[3]d); FSUB(%[4]d, %[3]d, %[5]d)", log2E, x, power, shift, n)
			f.asm("VFMLA V%d.S4, V%d.S4, V%d.S4; VFMLA V%d.S4, V%[2]d.S4, V%[3]d.S4", high, n, x, rest)
			sum := c
			f.oneLine(func() {
				for i := 1; i < len(expSeries()); i++ {
					f.asm("VMOV V%d.B16, V%d.B16; VFMLA V%d.S4, V%d.S4, V%[2]d.S4", c+i, series+i%2, x, sum)
					sum = series + i%2
				}
			})
			f.asm("VSHL $23, V%d.S4, V%[1]d.S4; FMUL(%[1]d, %d, %d); AND_NOT(%d, %[3]d, %[3]d); FADD(%[3]d, %[5]d, %[5]d)",
				power, sum, v, isMasked, sums+v%2)
		}
		f.asm("VST1.P [V0.S4, V1.S4, V2.S4, V3.S4], 64(R2)")
	})
	f.asm("FADD(%d, %d, 0); VEXT $8, V0.B16, V0.B16, V1.B16; FADD(1, 0, 0)", sums+1, sums)
	f.asm("VDUP V0.S[1], V1.S4; FADDS F1, F0; FMOVS F0, attentionCall_sum(R0)")
}

func (f *file) neonRoundToWords() {
	const peak, factor = 8, 9
	f.neonFloat(layout.LeastWordMagnitude, peak)
	f.neonFloat(layout.LargestWord, factor)
	f.asm("MOVD attentionCall_magnitudes(R0), R5")
	f.neonEachVectors("weights", func() {
		f.asm("VLD1.P 32(R5), [V4.H8, V5.H8]; FCVTL_HIGH(5, 7); FCVTL_LOW(5, 6); FCVTL_HIGH(4, 5); FCVTL_LOW(4, 4)")
		f.neonEach("FMUL(4+%d, %[1]d, %[1]d); FABS(%[1]d, 10); VUMAX V10.S4, V%d.S4, V%[2]d.S4", peak)
		f.asm("VST1.P [V0.S4, V1.S4, V2.S4, V3.S4], 64(R2)")
	})
	f.asm("UMAXV(%d, %[1]d); FMOVS F%[1]d, attentionCall_peak(R0); VDUP V%[1]d.S[0], V%[1]d.S4; FDIV(%[1]d, %d, %[2]d)", peak, factor)
	f.neonEachVectors("words", func() {
		f.neonEach("FMUL(%[2]d, %[1]d, %[1]d); FCVTNS(%[1]d, %[1]d)", factor)
		f.asm("VUZP1 V1.H8, V0.H8, V0.H8; VUZP1 V3.H8, V2.H8, V1.H8; VST1.P [V0.H8, V1.H8], 32(R2)")
	})
}
