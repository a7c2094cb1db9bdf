package main

import (
	"slices"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// The lookups of a whole block are too much code for the cache of decoded instructions, so they are a loop over its
// pieces. Pieces lie in a block each in its own way, so their fields are first staged: copied to records of one
// form in the call. A record is some vectors with a lane for each row.
const (
	stagedIndices = 0 // up to four vectors
	stagedBits    = 4 * tileVectorBytes
	stagedScales  = 5 * tileVectorBytes // a vector for each group, as loadScales makes it
)

// stagedField is a field with an item for every cols columns. In a record, each item is one byte or two.
type stagedField struct {
	t      *layout.Type
	locate func(col int) layout.Field
	cols   int
	offset int // in a record
}

func (q *quantized) indices() stagedField {
	return stagedField{q.t, q.t.Codebook.Index, q.t.Codebook.Cols, stagedIndices}
}

// bits are the codebook's Signs or Lowered.
func (q *quantized) bits() stagedField {
	locate := q.t.Codebook.Signs
	if locate == nil {
		locate = q.t.Codebook.Lowered
	}
	return stagedField{q.t, locate, layout.SignCols, stagedBits}
}

func (s stagedField) itemBytes() int { return (s.locate(0).Width() + 7) / 8 }

// vectors returns the runs that make each vector of the piece at col, with every four items in the given order.
func (s stagedField) vectors(col int, order [4]int) (vectors [][]layout.Run) {
	var items []layout.Field
	for i := range layout.PieceCols / s.cols {
		items = append(items, s.locate(col+(i/4*4+order[i%4])*s.cols))
	}
	for lane := range slices.Chunk(items, 4/s.itemBytes()) {
		vectors = append(vectors, s.t.SideBySide(lane...))
	}
	return vectors
}

// order is that which takes the fewest runs: items that are as far apart in a lane as in the block move together.
func (s stagedField) order() [4]int {
	straight, crossed := [4]int{0, 1, 2, 3}, [4]int{0, 2, 1, 3}
	if len(s.vectors(0, crossed)[0]) < len(s.vectors(0, straight)[0]) {
		return crossed
	}
	return straight
}

// place returns the offset in a record of the vector with the item at col, and of the item in a lane.
func (s stagedField) place(col int) (vector, inLane int) {
	item := col / s.cols
	offset := (item/4*4 + s.order()[item%4]) * s.itemBytes()
	return s.offset + offset/4*tileVectorBytes, offset % 4
}

func scalesOffset(t *layout.Type, col int) int {
	return stagedScales + col%layout.PieceCols/t.GroupCols*tileVectorBytes
}

// stage fills the records of the block at SI, a field at a time. The registers that are idle meanwhile hold that
// field's constants.
func (q *quantized) stage() {
	idle := slices.Concat(q.lookedUp, slices.Concat(q.sums...), []string{q.part})
	for _, s := range []stagedField{q.indices(), q.bits()} {
		q.borrowForConstants(idle, func() {
			for col := 0; col < q.t.BlockCols; col += layout.PieceCols {
				q.oneLine(func() { q.stageField(s, col) })
			}
		})
	}
	q.borrowForConstants(idle, func() {
		for col := 0; col < q.t.BlockCols; col += q.t.GroupCols {
			q.oneLine(func() {
				q.loadScales(col)
				q.storeStaged(col, scalesOffset(q.t, col))
			})
		}
	})
}

func (q *quantized) stageField(s stagedField, col int) {
	for i, runs := range s.vectors(col, s.order()) {
		q.macro(func(o []string) {
			for vec, w := range q.weights {
				q.loadRuns(runs, o, vec, w)
			}
		}, offsets(runs)...)
		if s.offset == stagedBits {
			q.completeBits()
		} else {
			q.groupByItem(s.itemBytes())
		}
		q.storeStaged(col, s.offset+i*tileVectorBytes)
	}
}

// storeStaged stores q.weights at an offset in the record of col's piece.
func (q *quantized) storeStaged(col, offset int) {
	q.macro(func(o []string) {
		for vec, w := range q.weights {
			q.op("VMOVUPS", w, at("(call_staged+"+o[0]+")", vec*q.vectorBytes, "BX"))
		}
	}, col/layout.PieceCols*layout.StagedBytes+offset)
}

// groupByItem reorders each part of q.weights, so that the same item of its four rows lies together.
func (q *quantized) groupByItem(size int) {
	var control pattern
	for to := range partBytes {
		item, row := to/(4*size), to/size%4
		control[to/4] |= uint32(4*row+item*size+to%size) << (to % 4 * 8)
	}
	q.macro(func([]string) {
		for _, w := range q.weights {
			q.op("VPSHUFB", q.pattern(control), w, w)
		}
	})
}

// completeBits turns each byte of q.weights into eight signs, or into what is taken off an entry.
func (q *quantized) completeBits() {
	q.macro(func([]string) {
		for _, w := range q.weights {
			switch book := q.t.Codebook; {
			case book.Lowered != nil:
				q.op("VPADDB", w, w, w)
			case book.ImpliesSign():
				q.op("VPSRLD", "$4", w, q.x)
				q.logic("VPXOR", w, q.x, q.x)
				q.logic("VPAND", q.constant(0x0f0f0f0f), q.x, q.x)
				// 0x80 for each nibble with an odd number of bits
				parities := q.pattern(pattern{0x00808000, 0x80000080, 0x80000080, 0x00808000})
				if !isRegister(parities) {
					q.op("VMOVUPS", parities, q.product)
					parities = q.product
				}
				q.op("VPSHUFB", q.x, parities, q.x)
				q.logic("VPOR", q.x, w, w)
			}
		}
	})
}
