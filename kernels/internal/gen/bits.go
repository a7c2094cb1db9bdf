package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// loadQuants unpacks one step of the block at SI into q.weights.
func (q *quantized) loadQuants(s step) {
	if q.t.Codebook != nil {
		q.lookUpQuants(s.col)
		return
	}
	runs := q.t.ByteRuns(q.t.Quant, s.col)
	q.macro(func(o []string) {
		for vec, w := range q.weights {
			bytes := w
			if q.lookedUp != nil {
				bytes = q.lookedUp[vec]
			}
			if !s.isOdd || q.lookedUp == nil {
				q.loadRuns(runs, o, vec, bytes)
				if q.t.Levels != nil {
					q.op("VPSHUFB", bytes, q.levels, bytes)
				}
			}
			switch {
			case q.in.Dot == layout.Words && s.isOdd:
				q.op("VPSRAW", "$8", bytes, w)
			case q.in.Dot == layout.Words:
				q.op("VPSLLW", "$8", bytes, w)
				q.op("VPSRAW", "$8", w, w)
			case q.t.SignedQuant:
				q.logic("VPXOR", q.constant(0x80808080), w, w)
			}
		}
	}, offsets(runs)...)
}

// factorOfD is what D is multiplied with once it has been widened from a half.
func factorOfD(t *layout.Type) float32 {
	if t.GroupD {
		return t.DFactor() * layout.E4M3Factor
	}
	return t.DFactor()
}

// loadD puts each row's D at col into q.weights.
func (q *quantized) loadD(col int) {
	factor := factorOfD(q.t)
	if runs := q.t.Runs(q.t.Factor, col); runs == nil {
		q.loadFactors(q.t.D)
	} else {
		q.macro(func(o []string) {
			for vec, w := range q.weights {
				q.loadRuns(runs, o, vec, w)
				if q.t.GroupD {
					q.groupDToHalves(w)
				}
				q.halvesToFloats(w)
			}
		}, offsets(runs)...)
	}
	q.macro(func([]string) {
		for vec := 0; factor != 1 && vec < len(q.weights); vec++ {
			q.op("VMULPS", q.constant(math.Float32bits(factor)), q.weights[vec], q.weights[vec])
		}
	})
}

// groupDToHalves turns the byte in each lane into the half with the same exponent and mantissa, or into 0 for NaN.
func (q *quantized) groupDToHalves(w string) {
	q.op("VPSLLD", "$7", w, w)
	q.logic("VPXOR", q.constant(layout.E4M3NaN<<7), w, q.x)
	q.op("VPSLLD", "$7", q.x, q.x) // 0 for NaN, and otherwise above any result
	q.logic("VPAND", q.constant(0x7f<<7), w, w)
	q.op("VPMINUD", q.x, w, w)
}

// halvesToFloats widens the half in each lane.
func (q *quantized) halvesToFloats(w string) {
	if q.vectorBytes == 64 {
		q.op("VPMOVDW", w, "Y"+w[1:])
		q.op("VCVTPH2PS", "Y"+w[1:], w)
		return
	}
	q.op("VPACKUSDW", w, w, w)
	q.op("VPERMQ", "$8", w, w)
	q.op("VCVTPH2PS", "X"+w[1:], w)
}

// loadFactors puts each row's D or DMin, by its offset, into q.weights.
func (q *quantized) loadFactors(offset int) {
	q.macro(func(o []string) {
		for vec, w := range q.weights {
			if !q.t.ExponentD {
				q.op("VCVTPH2PS", at(o[0], vec*q.vectorBytes/2, "SI"), w)
				continue
			}
			q.loadUnit(1, o[0], vec, w)
			q.op("VPSLLD", "$23", w, w)
			q.op("VMULPS", q.constant(math.Float32bits(0.5)), w, w)
		}
	}, offset*layout.TileRows)
}

// loadScales puts the scales of col's group into q.weights: in both halves of a lane if they multiply
// 16-bit sums, and otherwise in the whole lane.
func (q *quantized) loadScales(col int) {
	from, i := q.loadGroupBytes(q.t.Scale, col)
	low, high := [4]int{i, none, none, none}, [4]int{none, none, none, i}
	shift, bits, subtract, zero := "VPSRAD", 24, "VPSUBD", uint32(q.t.ScaleZero)
	if q.in.Dot == layout.Pairs {
		low, high = [4]int{i, none, i, none}, [4]int{none, i, none, i}
		shift, bits, subtract, zero = "VPSRAW", 8, "VPSUBW", bothWords(q.t.ScaleZero)
	}
	q.macro(func([]string) {
		for vec, w := range q.weights {
			if q.t.SignedScale {
				q.shuffleBytes(high, from[vec], w)
				q.op(shift, immediate(bits), w, w)
			} else {
				q.shuffleBytes(low, from[vec], w)
			}
			if zero != 0 {
				q.op(subtract, q.constant(zero), w, w)
			}
		}
	})
}

// loadMins puts the mins of col's group and the next one into the halves of each lane of q.weights.
func (q *quantized) loadMins(col int) {
	if len(q.groupByteRuns(q.t.Min, col)) == 0 {
		panic(q.t.Name + " does not have its mins in neighbouring bytes")
	}
	from, i := q.loadGroupBytes(q.t.Min, col)
	q.macro(func([]string) {
		for vec, w := range q.weights {
			q.shuffleBytes([4]int{i, none, i + 1, none}, from[vec], w)
		}
	})
}

// loadGroupBytes returns registers in whose lanes the byte at index is a field of col's group. It unpacks
// four groups at once if it can, and keeps them for the next call if it has q.groupBytes.
func (q *quantized) loadGroupBytes(field func(col int) layout.Field, col int) (registers []string, index int) {
	runs, index := q.groupByteRuns(field, col), col/q.t.GroupCols%4
	if runs == nil {
		runs, index = q.t.Runs(field, col), 0
	}
	registers = q.weights
	if q.groupBytes != nil {
		registers = q.groupBytes
		if slices.Equal(runs, q.groupBytesRuns) {
			return registers, index
		}
		q.groupBytesRuns = runs
	}
	q.macro(func(o []string) {
		for vec, register := range registers {
			q.loadRuns(runs, o, vec, register)
			if q.t.OddScale {
				q.op("VPADDB", register, register, register)
				q.logic("VPOR", q.constant(fourBytes(1)), register, register)
			}
		}
	}, offsets(runs)...)
	return registers, index
}

// groupByteRuns returns the runs that put a field of four groups, col's among them, in a lane's four bytes.
// It returns nil if those do not lie in neighbouring bytes.
func (q *quantized) groupByteRuns(field func(col int) layout.Field, col int) []layout.Run {
	first := col - col%(4*q.t.GroupCols)
	for i := range 4 {
		want := q.t.Runs(field, first)
		for k := range want {
			want[k].Shift += 8 * i
		}
		if !slices.Equal(q.t.Runs(field, first+i*q.t.GroupCols), want) {
			return nil
		}
	}
	return q.t.ByteRuns(field, first)
}

// none is the place of no byte, for which shuffleBytes gives zero.
const none = 0x80

// shuffleBytes makes each lane out of its own bytes at the given places.
func (q *quantized) shuffleBytes(places [4]int, from, to string) {
	var control pattern
	for lane := range control {
		for i, place := range places {
			control[lane] |= uint32(place+4*lane) << (8 * i)
		}
	}
	q.op("VPSHUFB", q.pattern(control), from, to)
}

func (q *quantized) loadRuns(runs []layout.Run, offsets []string, vec int, result string) {
	for i, run := range runs {
		register := result
		if i > 0 {
			register = q.product
		}
		if run.Mask == math.MaxUint32 {
			q.loadUnit(run.Size, offsets[i], vec, register)
			continue
		}
		mask := q.constant(run.Mask)
		if run.Size == 4 && run.Shift == 0 && isRegister(mask) {
			q.logic("VPAND", at(offsets[i], vec*q.vectorBytes, "SI"), mask, register)
		} else {
			q.loadUnit(run.Size, offsets[i], vec, register)
			q.shiftRight(run.Shift, register)
			if i > 0 && q.vectorBytes == 64 {
				q.op("VPTERNLOGD", "$0xf8", mask, register, result) // result |= register & mask
				continue
			}
			q.logic("VPAND", mask, register, register)
		}
		if i > 0 {
			q.logic("VPOR", register, result, result)
		}
	}
}

// loadUnit widens each row's unit to a lane.
func (q *quantized) loadUnit(size int, offset string, vec int, register string) {
	load := map[int]string{1: "VPMOVZXBD", 2: "VPMOVZXWD", 4: "VMOVUPS"}[size]
	q.op(load, at(offset, vec*q.vectorBytes*size/4, "SI"), register)
}

// loadLevels reserves a register for the type's levels, if it has any, and fills each 16 bytes with them.
func (q *quantized) loadLevels() {
	if q.t.Levels == nil {
		return
	}
	q.levels = q.take(1)[0]
	if q.in.Dot == layout.Words {
		q.lookedUp = q.take(q.tileVectors())
	}
	low := "X" + q.levels[1:]
	for i, half := range levelWords(q.t) {
		q.op("MOVQ", fmt.Sprintf("$0x%016x", half), "AX")
		if i == 0 {
			q.op("VMOVQ", "AX", low)
		} else {
			q.op("VPINSRQ", "$1", "AX", low, low)
		}
	}
	if q.vectorBytes == 64 {
		q.op("VSHUFI32X4", "$0", q.levels, q.levels, q.levels)
	} else {
		q.op("VINSERTI128", "$1", low, q.levels, q.levels)
	}
}

func levelWords(t *layout.Type) (words [2]uint64) {
	for i, level := range t.Levels {
		words[i/8] |= uint64(uint8(level)) << (i % 8 * 8)
	}
	return words
}

func (q *quantized) shiftRight(bits int, register string) {
	if bits > 0 {
		q.op("VPSRLD", immediate(bits), register, register)
	} else if bits < 0 {
		q.op("VPSLLD", immediate(-bits), register, register)
	}
}

func offsets(runs []layout.Run) (offsets []int) {
	for _, run := range runs {
		offsets = append(offsets, run.Offset)
	}
	return offsets
}
