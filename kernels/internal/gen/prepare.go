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
