package main

import (
	"fmt"
	"strconv"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// Entries of a codebook are fetched one at a time, with the index in a general register, because gathers are slow on
// many processors. That leaves registers for three tokens.
const (
	recordRegister   = "R11"
	indexRegister    = "R12"
	codebookRegister = "R13"
	indicesRegister  = "R14"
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
	q.part = "X" + q.take(1)[0][1:]
}

// codebookPieces goes through the pieces of the block at SI, and calls moveOn after each.
func (q *quantized) codebookPieces(moveOn func()) {
	for col := 0; col < q.t.BlockCols; col += layout.PieceCols {
		q.oneLine(func() { q.stage(col) })
	}
	pieces := q.t.BlockCols / layout.PieceCols
	pieceBytes := q.t.BlockBytes * layout.TileRows / pieces
	q.clear(q.scaled)
	q.op("LEAQ", field("staged", 0), recordRegister)
	q.op("LEAQ", at(strconv.Itoa(unpackAheadBytes), 0, "SI"), aheadRegister)
	q.op("PCALIGN", "$32")
	q.label("piece")
	q.oneLine(func() { q.prefetch(toL1, aheadRegister, 0, pieceBytes, 0, 1) })
	q.oneLine(func() { q.piece(0, false) })
	moveOn()
	q.op("ADDQ", immediate(pieceBytes), aheadRegister)
	q.op("ADDQ", immediate(layout.StagedBytes), recordRegister)
	q.op("LEAQ", field("staged", pieces*layout.StagedBytes), indexRegister)
	q.op("CMPQ", recordRegister, indexRegister)
	q.op("JNZ", "piece")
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
	if q.t.Codebook.Cols == layout.StepCols {
		q.fetchStep(col, q.weights)
		q.fetchStep(col+layout.StepCols, q.lookedUp)
	} else {
		q.fetchSteps(col)
	}
	q.applyBits(col)
}

// loadStagedScales puts the scales of col's group into q.weights.
func (q *quantized) loadStagedScales(col int) {
	q.macro(func(o []string) {
		for vec, w := range q.weights {
			q.op("VMOVUPS", at(o[0], vec*q.vectorBytes, recordRegister), w)
		}
	}, stagedScales+col/q.t.GroupCols*tileVectorBytes)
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
// The four indices take one load, since loads are what limits the lookups.
func (q *quantized) eachFourRows(col int, visit func(vec, part int, nextEntry func() string)) {
	vector, inLane := q.indices().place(col)
	size, parts := q.indices().itemBytes(), q.vectorBytes/partBytes
	q.macro(func(o []string) {
		for i := range layout.TileRows / 4 {
			row := 0
			visit(i/parts, i%parts, func() string {
				if row == 0 {
					q.op([...]string{1: "MOVL", 2: "MOVQ"}[size], at(o[0], i*partBytes, recordRegister), indicesRegister)
				} else {
					q.op("SHRQ", immediate(8*size), indicesRegister)
				}
				index := indicesRegister
				row++
				if row < 4 {
					index = indexRegister
					q.op([...]string{1: "MOVBLZX", 2: "MOVWLZX"}[size], indicesRegister, index)
				}
				return fmt.Sprintf("(%s)(%s*%d)", codebookRegister, index, q.t.Codebook.Cols)
			})
		}
	}, vector+4*inLane)
}

// fillPart has fill make one part of a register. The first part clears the others.
func (q *quantized) fillPart(register string, part int, fill func(x string)) {
	if part == 0 {
		fill("X" + register[1:])
		return
	}
	fill(q.part)
	q.op(map[int]string{32: "VINSERTI128", 64: "VINSERTI32X4"}[q.vectorBytes], immediate(part), q.part, register, register)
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

// applyBits turns the entries of the two steps at col into quants.
func (q *quantized) applyBits(col int) {
	vector, i := q.bits().place(col)
	q.macro(func([]string) {
		for vec := range q.tileVectors() {
			q.op("VMOVUPS", at(strconv.Itoa(vector), vec*q.vectorBytes, recordRegister), q.product)
			q.shuffleBytes([4]int{i, i, i, i}, q.product, q.product)
			if q.t.Codebook.Signs != nil {
				q.negate(firstSigns, q.weights[vec])
				q.negate(secondSigns, q.lookedUp[vec])
			} else {
				q.op("VPSUBB", q.product, q.weights[vec], q.weights[vec])
				q.op("VPSUBB", q.product, q.lookedUp[vec], q.lookedUp[vec])
			}
		}
	})
}

// negate negates the bytes of w where q.product has one of bits, and adds Zero.
func (q *quantized) negate(bits uint32, w string) {
	if q.vectorBytes == 64 {
		q.op("VPTESTMB", q.constant(bits), q.product, "K1")
		q.op("VPSUBB", w, q.constant(0), "K1", w)
	} else {
		q.op("VPAND", q.constant(bits), q.product, q.x)
		q.op("VPADDB", q.constant(0x7f7f7f7f), q.x, q.x) // negative if the bit is set, and never 0
		q.op("VPSIGNB", q.x, w, w)
	}
	q.op("VPADDB", q.constant(fourBytes(q.t.Zero)), w, w)
}

func fourBytes(value int) uint32 { return uint32(value) * 0x01010101 }
