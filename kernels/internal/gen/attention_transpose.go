package main

import "github.com/sluice/sluice/kernels/internal/layout"

// The routines of this file are attentionScratch.transpose in package kernels. They cut a block of 16 numbers of 16 positions into
// four squares, whose rows have 16 bytes. A square of halves has eight rows. One of quants has four, and its elements are two
// numbers of two positions, whose middle bytes change places.

const squareRowBytes = 16

func squareRows(operand pageOperand) int {
	if operand == halves {
		return 8
	}
	return 4
}

// interleave transposes a square in the first registers: each round interleaves the rows of its first half with those of its second.
// It needs as many registers again, and returns the one in which the result starts.
func (f *file) interleave(rows int, zip func(first, second, low, high int)) (result int) {
	for width := 1; width < rows; width *= 2 {
		f.oneLine(func() {
			for i := range rows / 2 {
				zip(result+i, result+i+rows/2, rows-result+2*i, rows-result+2*i+1)
			}
		})
		result = rows - result
	}
	return result
}

// transpose takes two squares at a time, one in each half of its registers. It also prefetches the block of the next group.
func (f *file) transpose(operand pageOperand) {
	rows, unit := squareRows(operand), map[pageOperand]string{halves: "WD", quantKeys: "DQ"}[operand]
	blockBytes := 2 * rows * layout.StepBytes
	f.asm("MOVQ attentionCall_data(BX), SI; MOVQ attentionCall_out(BX), DI; MOVQ attentionCall_tiles(BX), CX")
	f.label("block")
	for side := range 2 {
		for row := range rows {
			at := row*layout.StepBytes + side*squareRowBytes
			f.asm("VMOVDQU %d(SI), X%d; VINSERTI128 $1, %d(SI), Y%[2]d, Y%[2]d", at, row, at+blockBytes/2)
		}
		result := f.interleave(rows, func(first, second, low, high int) {
			f.asm("VPUNPCKL%s Y%d, Y%d, Y%d; VPUNPCKH%[1]s Y%[2]d, Y%[3]d, Y%[5]d", unit, second, first, low, high)
		})
		for row := range rows {
			if operand != halves {
				f.asm("VPSHUFB %s, Y%d, Y%[2]d", f.patternInMemory(pattern{0x03010200, 0x07050604, 0x0b090a08, 0x0f0d0e0c}), result+row)
			}
			f.asm("VMOVDQU Y%d, %d(DI)", result+row, (side*rows+row)*layout.StepBytes)
		}
	}
	f.oneLine(func() {
		for line := 0; line < blockBytes; line += cacheLineBytes {
			f.asm("PREFETCHT1 %d(SI)", 2*blockBytes+line)
		}
	})
	f.asm("ADDQ attentionCall_tileBytes(BX), SI; ADDQ $%d, DI; DECQ CX; JNZ block", blockBytes)
}

func (f *file) neonTranspose(operand pageOperand) {
	const byteOrder = 16
	rows, unit := squareRows(operand), map[pageOperand]string{halves: "H8", quantKeys: "S4"}[operand]
	f.asm("MOVD attentionCall_data(R0), R1; MOVD attentionCall_out(R0), R2; MOVD attentionCall_tiles(R0), R4")
	f.asm("MOVD attentionCall_tileBytes(R0), R5")
	if operand != halves {
		f.asm("MOVD $0x0705060403010200, R3; VMOV R3, V%d.D[0]; MOVD $0x0f0d0e0c0b090a08, R3; VMOV R3, V%[1]d.D[1]", byteOrder)
	}
	f.label("block")
	for square := range 4 {
		down, across := square/2, square%2
		for row := range rows {
			f.asm("FMOVQ %d(R1), F%d", (down*rows+row)*layout.StepBytes+across*squareRowBytes, row)
		}
		result := f.interleave(rows, func(first, second, low, high int) {
			f.asm("VZIP1 V%[2]d.%[1]s, V%[3]d.%[1]s, V%[4]d.%[1]s; VZIP2 V%[2]d.%[1]s, V%[3]d.%[1]s, V%[5]d.%[1]s",
				unit, second, first, low, high)
		})
		for row := range rows {
			if operand != halves {
				f.asm("VTBL V%d.B16, [V%d.B16], V%[2]d.B16", byteOrder, result+row)
			}
			f.asm("FMOVQ F%d, %d(R2)", result+row, (across*rows+row)*layout.StepBytes+down*squareRowBytes)
		}
	}
	f.asm("ADD R5, R1; ADD $%d, R2; SUB $1, R4; CBNZ R4, block", 2*rows*layout.StepBytes)
}
