package main

import (
	"fmt"
	"math"
	"strconv"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// prepare quantizes call.blocks runs of InputCols floats at call.in to records at call.out. It uses
// AVX2 alone on every instruction set: it is a small share of any product.
func (f *file) prepare(t *layout.Type) string {
	return f.function("prepare"+t.Name, func() {
		in := t.Input(f.dot)
		f.op("MOVQ", field("in", 0), "SI")
		f.op("MOVQ", field("out", 0), "DI")
		f.op("MOVQ", field("blocks", 0), "CX")
		f.op("MOVQ", "$0x0703060205010400", "AX") // undoes the lane order of two packs
		f.op("VMOVQ", "AX", "X7")
		f.op("VPMOVZXBD", "X7", "Y7")
		f.label("block")
		f.macro(func(o []string) { f.quantizeBlock(o[0]) }, in.Scale)
		if in.Dot == layout.Words {
			f.op("VPSRAW", "$8", "Y0", "Y1")
			f.op("VPSLLW", "$8", "Y0", "Y0")
			f.op("VPSRAW", "$8", "Y0", "Y0")
			f.op("VMOVUPS", "Y0", "(DI)")
			f.op("VMOVUPS", "Y1", "32(DI)")
		} else {
			f.op("VMOVUPS", "Y0", "(DI)")
			f.storeGroupSums(t, in)
		}
		f.op("ADDQ", immediate(4*layout.InputCols), "SI")
		f.op("ADDQ", immediate(in.Bytes), "DI")
		f.op("DECQ", "CX")
		f.op("JNZ", "block")
	})
}

// quantizeBlock stores the scale and leaves the 32 quants in Y0. It compares magnitudes as integers,
// so that a NaN reaches the scale and is not lost.
func (f *file) quantizeBlock(scaleOffset string) {
	f.op("VMOVUPS", f.inMemory(math.Float32bits(layout.LeastMagnitude)), "Y4")
	for i := range 4 {
		x := fmt.Sprint("Y", i)
		f.op("VMOVUPS", at(strconv.Itoa(32*i), 0, "SI"), x)
		f.op("VPAND", f.inMemory(math.MaxInt32), x, "Y5")
		f.op("VPMAXSD", "Y5", "Y4", "Y4")
	}
	f.op("VPERM2I128", "$1", "Y4", "Y4", "Y5")
	f.op("VPMAXSD", "Y5", "Y4", "Y4")
	f.foldHalves("VPMAXSD", "Y4", "Y5")
	f.op("VMULSS", f.inMemory(math.Float32bits(1.0/127)), "X4", "X5")
	f.op("VMOVSS", "X5", at(scaleOffset, 0, "DI"))
	f.op("VMOVUPS", f.inMemory(math.Float32bits(127)), "Y5")
	f.op("VDIVPS", "Y4", "Y5", "Y4")
	for i := range 4 {
		x := fmt.Sprint("Y", i)
		f.op("VMULPS", "Y4", x, x)
		f.op("VCVTPS2DQ", x, x)
	}
	f.op("VPACKSSDW", "Y1", "Y0", "Y0")
	f.op("VPACKSSDW", "Y3", "Y2", "Y2")
	f.op("VPACKSSWB", "Y2", "Y0", "Y0")
	f.op("VPERMD", "Y0", "Y7", "Y0")
}

// foldHalves combines the four lanes of each 128-bit half, into all four.
func (f *file) foldHalves(combine, register, scratch string) {
	for _, order := range []string{"$0x4e", "$0xb1"} {
		f.op("VPSHUFD", order, register, scratch)
		f.op(combine, scratch, register, register)
	}
}

// storeGroupSums derives each group's four bytes of layout.Input from the quants in Y0.
func (f *file) storeGroupSums(t *layout.Type, in layout.Input) {
	f.op("VMOVUPS", f.inMemory(0x01010101), "Y1")
	f.op("VPMADDUBSW", "Y0", "Y1", "Y0")
	f.foldHalves("VPADDW", "Y0", "Y1")
	if t.GroupCols == layout.InputCols {
		f.op("VPERM2I128", "$1", "Y0", "Y0", "Y1")
		f.op("VPADDW", "Y1", "Y0", "Y0")
	}
	minusZero := f.inMemory(uint32(uint16(-t.Zero)) * 0x00010001)
	switch {
	case t.HasMin():
		f.op("VPMADDWD", f.inMemory(0x00010001), "Y0", "Y0")
		f.op("VCVTDQ2PS", "Y0", "Y0")
	case in.Dot == layout.Quads:
		f.op("VPMADDWD", minusZero, "Y0", "Y0")
	default:
		f.op("VPMULLW", minusZero, "Y0", "Y0")
	}
	f.op("VMOVSS", "X0", at(strconv.Itoa(in.Sums), 0, "DI"))
	if t.GroupCols < layout.InputCols {
		f.op("VEXTRACTI128", "$1", "Y0", "X0")
		f.op("VMOVSS", "X0", at(strconv.Itoa(in.Sums+4), 0, "DI"))
	}
}

// neonPrepare is prepare for arm64.
func (f *file) neonPrepare(t *layout.Type) string {
	return f.function("prepare"+t.Name, func() {
		in := t.Input(f.dot)
		f.asm("MOVD call_in(R0), R1; MOVD call_out(R0), R4; MOVD call_blocks(R0), R2")
		f.neonConstant(math.Float32bits(layout.LeastMagnitude), 16)
		f.neonConstant(math.Float32bits(1.0/127), 17)
		f.neonConstant(math.Float32bits(127), 18)
		f.neonConstant(uint32(-t.Zero), 19)
		f.neonConstant(0x01010101, 20)
		f.label("block")
		f.macro(func(o []string) { f.neonQuantizeBlock(o[0]) }, in.Scale)
		for group := 0; in.Sums != 0 && group < layout.InputCols/t.GroupCols; group++ {
			f.asm("VMOVI $0, V2.B16")
			for half := group * t.GroupCols / neonBytes; half < (group+1)*t.GroupCols/neonBytes; half++ {
				f.asm("SDOT_LANE(20, 0, %d, 2)", half)
			}
			f.asm("VADDV V2.S4, V2")
			if t.HasMin() {
				f.asm("SCVTF(2, 2)")
			} else {
				f.asm("IMUL(19, 2, 2)")
			}
			f.asm("FMOVS F2, %d(R4)", in.Sums+4*group)
		}
		f.asm("ADD $%d, R4; SUB $1, R2; CBNZ R2, block", in.Bytes)
	})
}

// neonQuantizeBlock stores the scale and the quants, and leaves those in V0 and V1.
func (f *file) neonQuantizeBlock(scaleOffset string) {
	f.asm("VLD1.P 64(R1), [V0.S4, V1.S4, V2.S4, V3.S4]; VLD1.P 64(R1), [V4.S4, V5.S4, V6.S4, V7.S4]")
	f.asm("VMOV V16.B16, V8.B16")
	for v := range 8 {
		f.asm("FABS(%d, 9); VUMAX V9.S4, V8.S4, V8.S4", v)
	}
	f.asm("UMAXV(8, 8); FMULS F17, F8, F9; FMOVS F9, %s(R4); FDIVS F8, F18, F8; VDUP V8.S[0], V8.S4", scaleOffset)
	for v := range 8 {
		f.asm("FMUL(8, %d, %[1]d); FCVTNS(%[1]d, %[1]d)", v)
	}
	for v := range 4 {
		f.asm("VUZP1 V%d.H8, V%d.H8, V%d.H8", 2*v+1, 2*v, v)
	}
	f.asm("VUZP1 V1.B16, V0.B16, V0.B16; VUZP1 V3.B16, V2.B16, V1.B16; VST1 [V0.B16, V1.B16], (R4)")
}
