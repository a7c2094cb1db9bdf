package main

import (
	"fmt"
	"math"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// prepare quantizes call.blocks blocks of floats at call.in to records at call.out. It uses AVX2 alone on
// every instruction set: it is a small share of any product.
func (f *file) prepare(t *layout.Type) string {
	return f.function("prepare"+t.Name, func() {
		in := t.Input(f.dot)
		f.op("MOVQ", field("in", 0), "SI")
		f.op("MOVQ", field("out", 0), "DI")
		f.op("MOVQ", field("blocks", 0), "CX")
		f.op("MOVQ", "$0x0703060205010400", "AX") // undoes the lane order of two packs
		f.op("VMOVQ", "AX", "X7")
		f.op("VPMOVZXBD", "X7", "Y7")
		f.op("VMOVUPS", f.inMemory(math.MaxInt32), "Y6")
		f.label("block")
		f.findScale(t.BlockCols, in.Scale)
		for col := 0; col < t.BlockCols; col += layout.PieceCols {
			f.macro(func(o []string) {
				f.quantizePiece(o[0])
				f.storePiece(t, in, o[1], o[2])
			}, 4*col, in.Piece(col), in.Sums+col/t.GroupCols*in.SumBytes)
		}
		f.op("ADDQ", immediate(4*t.BlockCols), "SI")
		f.op("ADDQ", immediate(in.Bytes), "DI")
		f.op("DECQ", "CX")
		f.op("JNZ", "block")
	})
}

// findScale stores a block's scale, and leaves its inverse in Y4. It compares magnitudes as integers, so
// that a NaN reaches the scale and is not lost.
func (f *file) findScale(cols, scaleOffset int) {
	f.op("VMOVUPS", f.inMemory(math.Float32bits(layout.LeastMagnitude)), "Y4")
	for col := 0; col < cols; col += layout.PieceCols {
		f.macro(func(o []string) {
			for i := range 4 {
				f.op("VPAND", at(o[0], 32*i, "SI"), "Y6", "Y5")
				f.op("VPMAXSD", "Y5", "Y4", "Y4")
			}
		}, 4*col)
	}
	f.macro(func(o []string) {
		f.op("VPERM2I128", "$1", "Y4", "Y4", "Y5")
		f.op("VPMAXSD", "Y5", "Y4", "Y4")
		f.foldHalves("VPMAXSD", "Y4", "Y5")
		f.op("VMULSS", f.inMemory(math.Float32bits(1.0/127)), "X4", "X5")
		f.op("VMOVSS", "X5", at(o[0], 0, "DI"))
		f.op("VMOVUPS", f.inMemory(math.Float32bits(127)), "Y5")
		f.op("VDIVPS", "Y4", "Y5", "Y4")
	}, scaleOffset)
}

// quantizePiece leaves a piece's quants in Y0.
func (f *file) quantizePiece(offset string) {
	for i := range 4 {
		x := fmt.Sprint("Y", i)
		f.op("VMULPS", at(offset, 32*i, "SI"), "Y4", x)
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

// storePiece stores the quants in Y0, and the starts or sums that layout.Input wants for their groups.
func (f *file) storePiece(t *layout.Type, in layout.Input, piece, sums string) {
	if in.Dot == layout.Words {
		f.op("VPSRAW", "$8", "Y0", "Y1")
		f.op("VPSLLW", "$8", "Y0", "Y0")
		f.op("VPSRAW", "$8", "Y0", "Y0")
		f.op("VMOVUPS", "Y0", at(piece, 0, "DI"))
		f.op("VMOVUPS", "Y1", at(piece, layout.PieceCols, "DI"))
		return
	}
	f.op("VMOVUPS", "Y0", at(piece, 0, "DI"))
	f.op("VMOVUPS", f.inMemory(0x01010101), "Y1")
	f.op("VPMADDUBSW", "Y0", "Y1", "Y0")
	sumCols := in.SumCols
	if t.HasMin() {
		sumCols = t.GroupCols
	}
	f.op("VPSHUFD", "$0xb1", "Y0", "Y1")
	f.op("VPADDW", "Y1", "Y0", "Y0")
	if sumCols >= 16 {
		f.op("VPSHUFD", "$0x4e", "Y0", "Y1")
		f.op("VPADDW", "Y1", "Y0", "Y0")
	}
	if sumCols == layout.PieceCols {
		f.op("VPERM2I128", "$1", "Y0", "Y0", "Y1")
		f.op("VPADDW", "Y1", "Y0", "Y0")
	}
	switch {
	case t.HasMin():
		f.op("VPMADDWD", f.inMemory(bothWords(1)), "Y0", "Y0")
	case in.Dot == layout.Quads:
		f.op("VPMADDWD", f.inMemory(bothWords(-t.Zero)), "Y0", "Y0")
	default:
		f.op("VPMULLW", f.inMemory(bothWords(-t.Zero)), "Y0", "Y0")
	}
	if in.SumBytes == 4 {
		f.op("VCVTDQ2PS", "Y0", "Y0")
	}
	for group := range layout.PieceCols / sumCols {
		if group*sumCols == 16 {
			f.op("VEXTRACTI128", "$1", "Y0", "X0")
		}
		switch in.SumBytes {
		case 2:
			f.op("VPEXTRW", "$0", "X0", at(sums, 2*group, "DI"))
		case 4:
			f.op("VMOVSS", "X0", at(sums, 4*group, "DI"))
		default:
			f.op("VPEXTRD", immediate(group*sumCols%16/4), "X0", at(piece, in.Starts+4*group, "DI"))
		}
	}
}

// bothWords returns a lane with value in each half.
func bothWords(value int) uint32 { return uint32(uint16(value)) * 0x00010001 }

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
		f.neonFindScale(t.BlockCols, in.Scale)
		for col := 0; col < t.BlockCols; col += layout.PieceCols {
			f.macro(func(o []string) {
				f.neonQuantizePiece(o[0])
				f.neonStoreSums(t, in, o[0], o[1])
			}, in.Piece(col), in.Sums+col/t.GroupCols*in.SumBytes)
		}
		f.asm("ADD $%d, R4; SUB $1, R2; CBNZ R2, block", in.Bytes)
	})
}

// neonLoadPiece loads V0 to V7, and moves the pointer on.
func (f *file) neonLoadPiece(pointer string) {
	f.asm("VLD1.P 64(%s), [V0.S4, V1.S4, V2.S4, V3.S4]; VLD1.P 64(%[1]s), [V4.S4, V5.S4, V6.S4, V7.S4]", pointer)
}

// neonFindScale stores a block's scale, and leaves its inverse in V8.
func (f *file) neonFindScale(cols, scaleOffset int) {
	f.asm("MOVD R1, R5; VMOV V16.B16, V8.B16")
	for range cols / layout.PieceCols {
		f.macro(func([]string) {
			f.neonLoadPiece("R5")
			for v := range 8 {
				f.asm("FABS(%d, 9); VUMAX V9.S4, V8.S4, V8.S4", v)
			}
		})
	}
	f.asm("UMAXV(8, 8); FMULS F17, F8, F9; FMOVS F9, %d(R4); FDIVS F8, F18, F8; VDUP V8.S[0], V8.S4", scaleOffset)
}

// neonQuantizePiece stores a piece's quants, and leaves them in V0 and V1.
func (f *file) neonQuantizePiece(piece string) {
	f.neonLoadPiece("R1")
	for v := range 8 {
		f.asm("FMUL(8, %d, %[1]d); FCVTNS(%[1]d, %[1]d)", v)
	}
	for v := range 4 {
		f.asm("VUZP1 V%d.H8, V%d.H8, V%d.H8", 2*v+1, 2*v, v)
	}
	f.asm("VUZP1 V1.B16, V0.B16, V0.B16; VUZP1 V3.B16, V2.B16, V1.B16")
	f.asm("FMOVQ F0, %s; FMOVQ F1, %s", at(piece, 0, "R4"), at(piece, neonBytes, "R4"))
}

// neonStoreSums stores the starts or sums that layout.Input wants for the groups in V0 and V1.
func (f *file) neonStoreSums(t *layout.Type, in layout.Input, piece, sums string) {
	for group := 0; (in.Starts != 0 || t.HasMin()) && group < layout.PieceCols/t.GroupCols; group++ {
		f.asm("VMOVI $0, V2.B16")
		for half := group * t.GroupCols / neonBytes; half < (group+1)*t.GroupCols/neonBytes; half++ {
			f.asm("SDOT_LANE(20, 0, %d, 2)", half)
		}
		f.asm("VADDV V2.S4, V2")
		if t.HasMin() {
			f.asm("SCVTF(2, 2); FMOVS F2, %s", at(sums, 4*group, "R4"))
		} else {
			f.asm("IMUL(19, 2, 2); FMOVS F2, %s", at(piece, in.Starts+4*group, "R4"))
		}
	}
}
