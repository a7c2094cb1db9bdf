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
	aheadRegister    = "R14"
	piecesRegister   = "R15"
)

// loadCodebook reserves what the lookups need, if the type has any.
func (q *quantized) loadCodebook() {
	if q.t.Codebook == nil {
		return
	}
	q.op("MOVQ", field("codebook", 0), codebookRegister)
	q.lookedUp = q.take(q.tileVectors())
	if q.vectorBytes == 64 {
		q.upperHalf = q.take(1)[0]
	}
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
	q.op("MOVL", immediate(pieces), piecesRegister)
	q.op("PCALIGN", "$32")
	q.label("piece")
	q.oneLine(func() { q.prefetch(toL1, aheadRegister, 0, pieceBytes, 0, 1) })
	q.oneLine(func() { q.piece(0, false) })
	moveOn()
	q.op("ADDQ", immediate(pieceBytes), aheadRegister)
	q.op("ADDQ", immediate(layout.StagedBytes), recordRegister)
	q.op("DECL", piecesRegister)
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

// indexOffset returns where row 0's index at col lies in a record.
func (q *quantized) indexOffset(col int) int {
	vector, inLane := q.indices().place(col)
	return vector + inLane
}

// fetchStep fills each lane with its row's entry of four columns.
func (q *quantized) fetchStep(col int, registers []string) {
	q.macro(func(o []string) {
		for vec, register := range registers {
			q.fetch(register, o[0], func(i int) int { return vec*q.vectorBytes/4 + i })
		}
	}, q.indexOffset(col))
}

// fetchSteps divides each row's entry of eight columns between q.weights and q.lookedUp.
func (q *quantized) fetchSteps(col int) {
	q.macro(func(o []string) {
		for vec := range q.tileVectors() {
			// Each 16 bytes of a result take two rows from either source.
			for half, register := range []string{q.x, q.product} {
				q.fetch(register, o[0], func(i int) int { return vec*q.vectorBytes/4 + i/2*4 + 2*half + i%2 })
			}
			q.op("VSHUFPS", "$0x88", q.product, q.x, q.weights[vec])
			q.op("VSHUFPS", "$0xdd", q.product, q.x, q.lookedUp[vec])
		}
	}, q.indexOffset(col))
}

// fetch fills a register with entries, of which the i-th is that of row(i). Each is blended in from a load that
// starts as far before the entry as its place does in the register.
func (q *quantized) fetch(register, indexOffset string, row func(i int) int) {
	size := q.t.Codebook.Cols
	for i := range q.vectorBytes / size {
		q.op([...]string{1: "MOVBLZX", 2: "MOVWLZX"}[q.indices().itemBytes()], at(indexOffset, 4*row(i), recordRegister), indexRegister)
		number, place := register[1:], i*size%32
		if i*size >= 32 {
			number = q.upperHalf[1:]
		}
		entry := fmt.Sprintf("(%s)(%s*%d)", codebookRegister, indexRegister, size)
		mask := immediate((1<<(size/4) - 1) << (place / 4))
		switch {
		case place == 0:
			q.op(map[int]string{4: "VMOVD", 8: "VMOVQ"}[size], entry, "X"+number)
		case place < 16:
			q.op("VPBLENDD", mask, fmt.Sprint(-place, entry), "X"+number, "X"+number)
		default:
			q.op("VPBLENDD", mask, fmt.Sprint(-place, entry), "Y"+number, "Y"+number)
		}
	}
	if q.vectorBytes == 64 {
		q.op("VINSERTI64X4", "$1", "Y"+q.upperHalf[1:], register, register)
	}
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
