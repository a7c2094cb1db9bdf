package main

import (
	"fmt"
	"math"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// The routines of this file go through one row. softmax computes the bits of softmaxTerm in package kernels,
// in fewer steps, since no exponent is above 0.
const (
	leastExponent = -60
	ln2High       = 0.693359375
	// Adding shifter rounds a float to an integer, and leaves that in the low bits with an exponent's bias.
	shifter = 3<<22 + 127
	// rowVectors are computed side by side, because each is a long chain of steps that wait for one another.
	rowVectors = 4
)

// expSeries returns the coefficients of e^r, from that of r^6 down.
func expSeries() []float32 { return []float32{1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1} }

func (f *file) floatInMemory(value float32) string { return f.inMemory(math.Float32bits(value)) }

// eachVectors loops over the row in SI, whose length is in CX. AX counts the numbers, and body gets the next vectors' places.
func (f *file) eachVectors(label string, body func(places []string)) {
	var places []string
	for i := range rowVectors {
		places = append(places, fmt.Sprintf("%d(SI)(AX*4)", i*f.vectorBytes))
	}
	f.asm("XORL AX, AX")
	f.label(label)
	body(places)
	f.asm("ADDQ $%d, AX; CMPQ AX, CX; JLT %s", rowVectors*f.vectorBytes/4, label)
}

// foldLanes combines the eight lanes of a Y register into its first, in the order of fold in package kernels.
func (f *file) foldLanes(combine, register, scratch string) {
	register, scratch = register[1:], scratch[1:]
	f.asm("VEXTRACTF128 $1, Y%s, X%s; %s X%[2]s, X%[1]s, X%[1]s", register, scratch, combine)
	for _, order := range []string{"$0x4e", "$0xb1"} {
		f.asm("VPSHUFD %s, X%s, X%s; %s X%[3]s, X%[2]s, X%[2]s", order, register, scratch, combine)
	}
}

// foldPeaks combines all lanes of the registers, stores the result as the call's peak, and leaves it in each lane of the first.
func (f *file) foldPeaks(combine string, registers []string) {
	first, scratch := registers[0], registers[1]
	for _, register := range registers[1:] {
		f.op(combine, register, first, first)
	}
	if f.vectorBytes == tileVectorBytes {
		f.asm("VEXTRACTF64X4 $1, %s, Y%s; %s Y%[2]s, Y%[4]s, Y%[4]s", first, scratch[1:], combine, first[1:])
	}
	f.foldLanes(combine, first, scratch)
	f.asm("VMOVSS X%s, attentionCall_peak(BX); VBROADCASTSS X%[1]s, %s", first[1:], first)
}

// softmax is attentionScratch.softmax in package kernels.
func (f *file) softmax() {
	x, powers, series, others := f.take(rowVectors), f.take(rowVectors), f.take(rowVectors), f.take(4)
	peak, factor, sum, scratch := others[0], others[1], others[2], others[3]
	each := func(write func(i int)) {
		f.oneLine(func() {
			for i := range rowVectors {
				write(i)
			}
		})
	}
	// with loads a constant once for all the vectors.
	with := func(constant float32, write func(i int)) {
		f.op("VMOVUPS", f.floatInMemory(constant), scratch)
		each(write)
	}

	f.asm("MOVQ attentionCall_out(BX), SI; MOVQ attentionCall_length(BX), CX")
	each(func(i int) { f.op("VMOVUPS", "(SI)", x[i]) })
	f.eachVectors("peaks", func(places []string) { each(func(i int) { f.op("VMAXPS", places[i], x[i], x[i]) }) })
	f.foldPeaks("VMAXPS", x)
	f.asm("VMOVUPS %s, %s; VBROADCASTSS attentionCall_factor(BX), %s", x[0], peak, factor)
	f.zero(sum)

	f.eachVectors("terms", func(places []string) {
		each(func(i int) {
			f.asm("VMOVUPS %s, %s; VSUBPS %s, %[2]s, %[2]s; VMULPS %[4]s, %[2]s, %[2]s", places[i], x[i], peak, factor)
		})
		with(leastExponent-1, func(i int) { f.op("VMAXPS", x[i], scratch, x[i]) }) // keeps a NaN, and a masked score's series finite
		with(math.Log2E, func(i int) { f.op("VMULPS", scratch, x[i], powers[i]) })
		with(shifter, func(i int) {
			f.asm("VADDPS %s, %s, %[2]s; VSUBPS %[1]s, %[2]s, %[3]s", scratch, powers[i], series[i])
		})
		each(func(i int) { f.powerOfTwo(x[i], powers[i], scratch) })
		with(-ln2High, func(i int) { f.op("VFMADD231PS", scratch, series[i], x[i]) })
		with(ln2High-math.Ln2, func(i int) { f.op("VFMADD231PS", scratch, series[i], x[i]) })
		with(expSeries()[0], func(i int) { f.op("VMOVAPS", scratch, series[i]) })
		for _, coefficient := range expSeries()[1:] {
			with(coefficient, func(i int) { f.op("VFMADD213PS", scratch, x[i], series[i]) })
		}
		each(func(i int) {
			f.op("VMULPS", powers[i], series[i], series[i])
			f.asm("VMOVUPS %s, %s; VADDPS Y%s, Y%s, Y%[4]s", series[i], places[i], series[i][1:], sum[1:])
			if f.vectorBytes == tileVectorBytes { // the sum has eight lanes on every instruction set
				f.asm("VEXTRACTF64X4 $1, %s, Y%s; VADDPS Y%[2]s, Y%[3]s, Y%[3]s", series[i], scratch[1:], sum[1:])
			}
		})
	})
	f.foldLanes("VADDPS", sum, scratch)
	f.asm("VMOVSS X%s, attentionCall_sum(BX)", sum[1:])
}

// powerOfTwo turns power, a shifted n, into 2^n, or into 0 where the exponent x is too small.
func (f *file) powerOfTwo(x, power, scratch string) {
	const notLess = "$5" // which holds for a NaN
	if f.vectorBytes == tileVectorBytes {
		f.asm("VCMPPS %s, %s, %s, K1; VPSLLD.Z $23, %s, K1, %[4]s", notLess, f.floatInMemory(leastExponent), x, power)
		return
	}
	f.asm("VCMPPS %s, %s, %s, %s", notLess, f.floatInMemory(leastExponent), x, scratch)
	f.asm("VPSLLD $23, %s, %[1]s; VANDPS %s, %[1]s, %[1]s", power, scratch)
}

// roundToWords is attentionScratch.roundToWords in package kernels. Like that, it compares sizes as integers.
func (f *file) roundToWords() {
	x, peaks := f.take(rowVectors), f.take(rowVectors)
	sizeBits := f.constant(math.MaxInt32)
	words := func(i int, base string) string { return fmt.Sprintf("%d(%s)(AX*2)", i*f.vectorBytes/2, base) }

	f.asm("MOVQ attentionCall_out(BX), SI; MOVQ attentionCall_length(BX), CX; MOVQ attentionCall_magnitudes(BX), DX")
	for _, peak := range peaks {
		f.op("VMOVUPS", f.floatInMemory(layout.LeastWordMagnitude), peak)
	}
	f.eachVectors("weights", func(places []string) {
		for i, place := range places {
			f.asm("VCVTPH2PS %s, %s; VMULPS %s, %[2]s, %[2]s; VMOVUPS %[2]s, %[3]s", words(i, "DX"), x[i], place)
			f.logic("VPAND", sizeBits, x[i], x[i])
			f.op("VPMAXUD", x[i], peaks[i], peaks[i])
		}
	})
	f.foldPeaks("VPMAXUD", peaks)
	factor := peaks[1]
	f.asm("VMOVUPS %s, %s; VDIVPS %s, %[2]s, %[2]s", f.floatInMemory(layout.LargestWord), factor, peaks[0])
	f.eachVectors("words", func(places []string) {
		for i, place := range places {
			f.asm("VMULPS %s, %s, %s; VCVTPS2DQ %[3]s, %[3]s", place, factor, x[i])
		}
		for i := range x {
			if f.vectorBytes == tileVectorBytes {
				f.op("VPMOVSDW", x[i], words(i, "SI"))
			} else if i%2 == 0 {
				f.asm("VPACKSSDW %s, %s, %[2]s; VPERMQ $0xd8, %[2]s, %[2]s; VMOVUPS %[2]s, %[3]s", x[i+1], x[i], words(i, "SI"))
			}
		}
	})
}
