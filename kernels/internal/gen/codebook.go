package main

import (
	"fmt"
	"strconv"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// Entries of a codebook are fetched one at a time, with the index in a general register, because gathers are slow on
// many processors. That takes AX and CX, which wait in R12 and R14 meanwhile. R8 to R10 are left for three tokens.
const (
	recordRegister   = "R11"
	codebookRegister = "R13"
	aheadRegister    = "R15"
)

// partBytes of a vector have the lanes of four rows.
const partBytes = 16

// loadCodebook reserves what the lookups need, if the type has any.
func (q *quantized) loadCodebook() {
	if q.t.Codebook == nil {
		return
	}
	q.op("MOVQ", field("codebook", 0), codebookRegister)
	q.lookedUp = q.take(q.tileVectors())
	q.part = q.take(1)[0]
}

// codebookPieces goes through the pieces of the block at SI, and calls moveOn after each.
func (q *quantized) codebookPieces(moveOn func()) {
	q.stage()
	pieces := q.t.BlockCols / layout.PieceCols
	pieceBytes := q.t.BlockBytes * layout.TileRows / pieces
	q.clear(q.scaled)
	q.op("LEAQ", field("staged", 0), recordRegister)
	q.op("LEAQ", at(strconv.Itoa(unpackAheadBytes), 0, "SI"), aheadRegister)
	q.asm("MOVQ AX, R12; MOVQ CX, R14")
	q.op("PCALIGN", "$32")
	q.label("piece")
	q.oneLine(func() { q.prefetch(toL1, aheadRegister, 0, pieceBytes, 0, 1) })
	if len(q.sums) == 1 && q.in.Dot == layout.Pairs && q.t.Codebook.Signs != nil {
		q.pieceWithSignedInput()
	} else {
		q.oneLine(func() { q.piece(0, false) })
	}
	moveOn()
	q.op("ADDQ", immediate(pieceBytes), aheadRegister)
	q.op("ADDQ", immediate(layout.StagedBytes), recordRegister)
	q.op("LEAQ", field("staged", pieces*layout.StagedBytes), "AX")
	q.op("CMPQ", recordRegister, "AX")
	q.op("JNZ", "piece")
	q.asm("MOVQ R12, AX; MOVQ R14, CX")
}

// lookUpQuants puts a step of the staged piece into q.weights. It finds two steps at once, and keeps the second in
// q.lookedUp.
func (q *quantized) lookUpQuants(col int) {
	if col > 0 {
		q.weights, q.lookedUp = q.lookedUp, q.weights
	}
	if col%layout.SignCols != 0 {
		return
	}
	q.fetch(col)
	q.applyBits(col)
}

// pieceWithSignedInput is piece for one token. It gives the signs to the input, so that no Zero is added and
// taken off again.
func (q *quantized) pieceWithSignedInput() {
	inputs := q.sums[0]
	for col := 0; col < layout.PieceCols; col += layout.SignCols {
		q.fetch(col)
		q.macro(func([]string) {
			for step, x := range inputs {
				q.op("VBROADCASTSS", input(0, strconv.Itoa(col+step*layout.StepCols), 0), x)
			}
			for vec, sum := range q.weights {
				q.loadBits(col, vec)
				for step, w := range []string{sum, q.lookedUp[vec]} {
					q.negate([...]uint32{firstSigns, secondSigns}[step], inputs[step], q.x)
					q.op("VPMADDUBSW", q.x, w, w)
				}
				q.op("VPADDW", q.lookedUp[vec], sum, sum)
				q.op("VPMADDWD", q.inRecord(scalesOffset(q.t, col), vec), sum, sum)
				q.op("VPADDD", sum, q.scaled[0][vec], q.scaled[0][vec])
			}
		})
	}
}

// inRecord addresses a part of a vector of the staged piece.
func (q *quantized) inRecord(offset, vec int) string {
	return at(strconv.Itoa(offset), vec*q.vectorBytes, recordRegister)
}

// fetch puts the entries of the two steps at col into q.weights and q.lookedUp.
func (q *quantized) fetch(col int) {
	if q.t.Codebook.Cols == layout.StepCols {
		q.fetchStep(col, q.weights)
		q.fetchStep(col+layout.StepCols, q.lookedUp)
	} else {
		q.fetchSteps(col)
	}
}

// loadStagedScales puts the scales of col's group into q.weights.
func (q *quantized) loadStagedScales(col int) {
	q.macro(func([]string) {
		for vec, w := range q.weights {
			q.op("VMOVUPS", q.inRecord(scalesOffset(q.t, col), vec), w)
		}
	})
}

// fetchStep fills each lane with its row's entry of four columns.
func (q *quantized) fetchStep(col int, registers []string) {
	q.eachFourRows(col, func(vec, part int, nextEntry func() string) {
		q.fillPart(registers[vec], part, func(x string) {
			q.op("VMOVD", nextEntry(), x)
			for lane := 1; lane < 4; lane++ {
				q.op("VPINSRD", immediate(lane), nextEntry(), x, x)
			}
		})
	})
}

// fetchSteps divides each row's entry of eight columns between q.weights and q.lookedUp.
func (q *quantized) fetchSteps(col int) {
	q.eachFourRows(col, func(vec, part int, nextEntry func() string) {
		for _, register := range []string{q.x, q.product} {
			q.fillPart(register, part, func(x string) {
				q.op("VMOVQ", nextEntry(), x)
				q.op("VMOVHPS", nextEntry(), x, x)
			})
		}
		if part == q.vectorBytes/partBytes-1 {
			q.op("VSHUFPS", "$0x88", q.product, q.x, q.weights[vec])
			q.op("VSHUFPS", "$0xdd", q.product, q.x, q.lookedUp[vec])
		}
	})
}

// eachFourRows visits the parts of a tile's vectors. nextEntry returns the address of the next row's entry at col.
func (q *quantized) eachFourRows(col int, visit func(vec, part int, nextEntry func() string)) {
	vector, inLane := q.indices().place(col)
	size, parts := q.indices().itemBytes(), q.vectorBytes/partBytes
	q.macro(func(o []string) {
		for i := range layout.TileRows / 4 {
			// Four indices take one load, since loads are scarcer than shifts.
			q.op([...]string{1: "MOVL", 2: "MOVQ"}[size], at(o[0], i*partBytes, recordRegister), "CX")
			row := -1
			visit(i/parts, i%parts, func() string {
				row++
				return fmt.Sprintf("(%s)(%s*%d)", codebookRegister, q.nextIndex(row, size), q.t.Codebook.Cols)
			})
		}
	}, vector+4*inLane)
}

// nextIndex returns a register with the i-th of the four indices in CX, which have size bytes and are taken in order.
func (q *quantized) nextIndex(i, size int) string {
	if i > 0 && i*size%2 == 0 {
		q.op("SHRQ", "$16", "CX")
	}
	switch {
	case size == 1:
		q.op("MOVBLZX", [...]string{"CX", "CH"}[i%2], "AX")
	case i < 3:
		q.op("MOVWLZX", "CX", "AX")
	default:
		return "CX"
	}
	return "AX"
}

// fillPart has fill make one part of a register. The first part clears the others.
func (q *quantized) fillPart(register string, part int, fill func(x string)) {
	if part == 0 {
		fill("X" + register[1:])
		return
	}
	x := "X" + q.part[1:]
	fill(x)
	q.op(map[int]string{32: "VINSERTI128", 64: "VINSERTI32X4"}[q.vectorBytes], immediate(part), x, register, register)
}

// The bits of a byte of signs that belong to the columns of its two steps.
const firstSigns, secondSigns = 0x08040201, 0x80402010

// pinCodebookConstants gives the registers that are left to the constants that every step uses.
func (q *quantized) pinCodebookConstants() {
	if q.t.Codebook != nil && q.t.Codebook.Signs != nil {
		for _, value := range []uint32{firstSigns, secondSigns, 0x7f7f7f7f, fourBytes(q.t.Zero)} {
			q.constant(value)
		}
	}
}

// loadBits fills each lane of q.product with its row's byte of signs at col, or with what is taken off its entry.
func (q *quantized) loadBits(col, vec int) {
	vector, i := q.bits().place(col)
	q.op("VMOVUPS", q.inRecord(vector, vec), q.product)
	q.shuffleBytes([4]int{i, i, i, i}, q.product, q.product)
}

// applyBits turns the entries of the two steps at col into quants.
func (q *quantized) applyBits(col int) {
	q.macro(func([]string) {
		for vec := range q.tileVectors() {
			q.loadBits(col, vec)
			for step, w := range []string{q.weights[vec], q.lookedUp[vec]} {
				if q.t.Codebook.Signs == nil {
					q.op("VPSUBB", q.product, w, w)
					continue
				}
				bits := [...]uint32{firstSigns, secondSigns}[step]
				if q.vectorBytes == 64 {
					q.op("VPTESTMB", q.constant(bits), q.product, "K1")
					q.op("VPSUBB", w, q.constant(0), "K1", w)
				} else {
					q.negate(bits, w, w)
				}
				q.op("VPADDB", q.constant(fourBytes(q.t.Zero)), w, w)
			}
		}
	})
}

// negate copies bytes, and negates those where q.product has one of bits. It is for 256-bit vectors.
func (q *quantized) negate(bits uint32, from, to string) {
	q.op("VPAND", q.constant(bits), q.product, q.x)
	q.op("VPADDB", q.constant(0x7f7f7f7f), q.x, q.x) // negative if the bit is set, and never 0
	q.op("VPSIGNB", q.x, from, to)
}

func fourBytes(value int) uint32 { return uint32(value) * 0x01010101 }
