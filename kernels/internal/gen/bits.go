package main

import (
	"fmt"
	"math"
	"strconv"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// loadQuants unpacks one step of the block at SI into q.weights.
func (q *quantized) loadQuants(s step) {
	runs := q.t.StepRuns(s.col)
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

// loadScales puts D times the scale of col's group into registers.
func (q *quantized) loadScales(col int, registers []string) {
	if q.t.ExponentD {
		for vec, register := range registers {
			q.loadUnit(1, strconv.Itoa(q.t.D*layout.TileRows), vec, register)
			q.op("VPSLLD", "$23", register, register)
			q.op("VMULPS", q.constant(math.Float32bits(0.5)), register, register)
		}
		return
	}
	q.loadFactors(q.t.D, q.t.Runs(q.t.Scale, col), registers, func() {
		if q.t.SignedScale {
			q.op("VPSLLD", "$24", q.x, q.x)
			q.op("VPSRAD", "$24", q.x, q.x)
		}
		if q.t.ScaleZero != 0 {
			q.op("VPSUBD", q.constant(uint32(q.t.ScaleZero)), q.x, q.x)
		}
	})
}

// loadFactors puts the block's half-precision factor at offset into registers, times the integer that
// runs locate, if any. adjust may change that integer in q.x.
func (q *quantized) loadFactors(offset int, runs []layout.Run, registers []string, adjust func()) {
	q.macro(func(o []string) {
		for vec, register := range registers {
			q.op("VCVTPH2PS", at(o[len(runs)], vec*q.vectorBytes/2, "SI"), register)
			if runs != nil {
				q.loadRuns(runs, o, vec, q.x)
				adjust()
				q.op("VCVTDQ2PS", q.x, q.x)
				q.op("VMULPS", q.x, register, register)
			}
		}
	}, append(offsets(runs), offset*layout.TileRows)...)
}

func (q *quantized) loadRuns(runs []layout.Run, offsets []string, vec int, result string) {
	for i, run := range runs {
		register := result
		if i > 0 {
			register = q.product
		}
		q.loadUnit(run.Size, offsets[i], vec, register)
		q.shiftRight(run.Shift, register)
		if run.Mask != math.MaxUint32 {
			q.logic("VPAND", q.constant(run.Mask), register, register)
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
