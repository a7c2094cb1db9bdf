package main

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// Entries of a codebook are fetched one at a time, with the index in a general register, because gathers are slow on
// many processors. Indices that are not whole bytes are first put together in vectors, and staged in the call.

const (
	indexRegister    = "R12"
	codebookRegister = "R13"
)

// signOrder says which byte of a staged lane has each of a piece's four sets of signs. Those that lie two bytes
// apart in a block stay so, and move together.
var signOrder = [4]int{0, 2, 1, 3}

// loadCodebook reserves what the lookups need, if the type has any.
func (q *quantized) loadCodebook() {
	book := q.t.Codebook
	if book == nil {
		return
	}
	q.op("MOVQ", field("codebook", 0), codebookRegister)
	q.lookedUp = q.take(q.tileVectors())
	if q.vectorBytes == 64 {
		q.upperHalf = q.take(1)[0]
	}
	if book.Lowered != nil {
		q.lowered = q.take(q.tileVectors())
	}
}

// lookUpQuants puts the step at col into q.weights. It finds two steps at once, and keeps the second in q.lookedUp.
func (q *quantized) lookUpQuants(col int) {
	if col%layout.SignCols != 0 {
		q.weights, q.lookedUp = q.lookedUp, q.weights
		return
	}
	if col == 0 {
		q.stage(0)
	} else {
		q.weights, q.lookedUp = q.lookedUp, q.weights // back again, so that all entries share their macros
	}
	if next := col + layout.PieceCols; col%layout.PieceCols == 0 && next < q.t.BlockCols {
		q.stage(next) // a piece ahead, so that no lookup waits for the stores
	}
	if q.t.Codebook.Cols == layout.StepCols {
		q.fetchStep(col, q.weights)
		q.fetchStep(col+layout.StepCols, q.lookedUp)
	} else {
		q.fetchSteps(col)
	}
	if q.t.Codebook.Signs != nil {
		q.applySigns(col)
	} else {
		q.applyLowered(col)
	}
}

// hasByteIndices reports whether indices can be read straight from the block.
func (q *quantized) hasByteIndices() bool { return q.t.Codebook.Index(0).Width() == 8 }

// stage stores the indices and signs of the piece at col in the call, unless they are whole bytes already.
func (q *quantized) stage(col int) {
	book := q.t.Codebook
	store := func(runs []layout.Run, array string, offset int, finish func()) {
		q.macro(func(o []string) {
			for vec := range q.tileVectors() {
				q.loadRuns(runs, o[1:], vec, q.x)
				finish()
				q.op("VMOVUPS", q.x, at("(call_"+array+"+"+o[0]+")", vec*q.vectorBytes, "BX"))
			}
		}, append([]int{offset}, offsets(runs)...)...)
	}
	for c := col; !q.hasByteIndices() && c < col+layout.PieceCols; c += book.Cols {
		if offset := q.stagedIndex(c); offset%tileVectorBytes == 0 {
			store(q.indexPair(c, q.pairDistance()), "indices", offset, func() {})
		}
	}
	if book.ImpliesSign() {
		var fields [4]layout.Field
		for i, place := range signOrder {
			fields[place] = book.Signs(col + i*layout.SignCols)
		}
		store(q.t.SideBySide(fields[:]...), "signs", col/layout.PieceCols*tileVectorBytes, q.addImpliedSigns)
	}
}

// indexPair returns the runs that put the index at col, and that of the entry distance further on, in a lane.
func (q *quantized) indexPair(col, distance int) []layout.Run {
	book := q.t.Codebook
	return q.t.SideBySide(book.Index(col), book.Index(col+distance*book.Cols))
}

// pairDistance is how many entries apart the two indices of a staged lane are. It is what takes the fewest runs.
func (q *quantized) pairDistance() int {
	if len(q.indexPair(0, 2)) < len(q.indexPair(0, 1)) {
		return 2
	}
	return 1
}

// stagedIndex returns the offset in call.indices of row 0's index at col.
func (q *quantized) stagedIndex(col int) int {
	entry, distance := col/q.t.Codebook.Cols, q.pairDistance()
	return (entry/(2*distance)*distance+entry%distance)*tileVectorBytes + entry/distance%2*2
}

// addImpliedSigns sets the top bit of each byte of q.x that has an odd number of bits.
func (q *quantized) addImpliedSigns() {
	q.op("VPSRLD", "$4", q.x, q.product)
	q.logic("VPXOR", q.x, q.product, q.product)
	q.logic("VPAND", q.inMemory(0x0f0f0f0f), q.product, q.product)
	parities := q.weights[0]
	q.op("VMOVUPS", q.patternInMemory(pattern{0x00808000, 0x80000080, 0x80000080, 0x00808000}), parities)
	q.op("VPSHUFB", q.product, parities, q.product)
	q.logic("VPOR", q.product, q.x, q.x)
}

// indexOffset returns where row 0's index at col lies: in the block at SI, or in call.indices.
func (q *quantized) indexOffset(col int) int {
	if !q.hasByteIndices() {
		return q.stagedIndex(col)
	}
	run := q.t.Runs(q.t.Codebook.Index, col)[0]
	return run.Offset + run.Shift/8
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
		if q.hasByteIndices() {
			q.op("MOVBLZX", at(indexOffset, 4*row(i), "SI"), indexRegister)
		} else {
			q.op("MOVWLZX", at("(call_indices+"+indexOffset+")", 4*row(i), "BX"), indexRegister)
		}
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

// applySigns turns the entries of the two steps at col into Zero plus or minus them.
func (q *quantized) applySigns(col int) {
	run := q.t.Runs(q.t.Codebook.Signs, col)[0]
	offset, place := run.Offset, run.Shift/8
	if q.t.Codebook.ImpliesSign() {
		offset, place = col/layout.PieceCols*tileVectorBytes, signOrder[col%layout.PieceCols/layout.SignCols]
	}
	q.macro(func(o []string) {
		for vec := range q.tileVectors() {
			signs := at(o[0], vec*q.vectorBytes, "SI")
			if q.t.Codebook.ImpliesSign() {
				signs = at("(call_signs+"+o[0]+")", vec*q.vectorBytes, "BX")
			}
			q.op("VMOVUPS", signs, q.product)
			q.shuffleBytes([4]int{place, place, place, place}, q.product, q.product)
			q.negate(firstSigns, q.weights[vec])
			q.negate(secondSigns, q.lookedUp[vec])
		}
	}, offset)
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

// applyLowered takes 2 off the entries of the two steps at col, in the rows that say so.
func (q *quantized) applyLowered(col int) {
	lowered := q.t.Codebook.Lowered
	if col == 0 || !slices.Equal(lowered(col), lowered(col-layout.SignCols)) {
		run := q.t.Runs(lowered, col)[0]
		run.Shift, run.Mask = run.Shift-1, 2
		q.macro(func(o []string) {
			for vec, register := range q.lowered {
				q.loadRuns([]layout.Run{run}, o, vec, register)
				q.shuffleBytes([4]int{}, register, register)
			}
		}, run.Offset)
	}
	q.macro(func([]string) {
		for vec, register := range q.lowered {
			q.op("VPSUBB", register, q.weights[vec], q.weights[vec])
			q.op("VPSUBB", register, q.lookedUp[vec], q.lookedUp[vec])
		}
	})
}

func fourBytes(value int) uint32 { return uint32(value) * 0x01010101 }
