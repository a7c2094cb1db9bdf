package main

import "github.com/sluice/sluice/kernels/internal/layout"

// loadQuants unpacks one step of the block at SI into q.weights.
func (q *quantized) loadQuants(s step) {
	runs := q.t.StepRuns(s.col)
	q.macro(func(o []string) {
		for part, w := range q.weights {
			q.loadRuns(runs, o, part, w)
			switch {
			case q.in.Dot == layout.Words:
				if !s.isOdd {
					q.op("VPSLLW", "$8", w, w)
				}
				q.op("VPSRAW", "$8", w, w)
			case q.t.SignedQuant:
				q.logic("VPXOR", q.constant(0x80808080), w, w)
			}
		}
	}, offsets(runs)...)
}

// loadFactors puts the block's half-precision factor at offset, times the group's integer if the type
// has one, into registers.
func (q *quantized) loadFactors(offset int, integer func(group int) layout.Field, group int, isSigned bool, registers []string) {
	var runs []layout.Run
	if integer != nil {
		runs = q.t.Runs(integer(group))
	}
	q.macro(func(o []string) {
		for part, register := range registers {
			q.op("VCVTPH2PS", at(o[len(runs)], part*q.vectorBytes/2, "SI"), register)
			if runs == nil {
				continue
			}
			if isSigned {
				q.op("VMOVUPS", at(o[0], part*q.vectorBytes, "SI"), q.x)
				q.shiftRight(runs[0].Shift-24, q.x)
				q.op("VPSRAD", "$24", q.x, q.x)
			} else {
				q.loadRuns(runs, o, part, q.x)
			}
			q.op("VCVTDQ2PS", q.x, q.x)
			q.op("VMULPS", q.x, register, register)
		}
	}, append(offsets(runs), offset*layout.TileRows)...)
}

func (q *quantized) loadRuns(runs []layout.Run, offsets []string, part int, result string) {
	for i, run := range runs {
		register := result
		if i > 0 {
			register = q.product
		}
		q.op("VMOVUPS", at(offsets[i], part*q.vectorBytes, "SI"), register)
		q.shiftRight(run.Shift, register)
		if run.Mask != ^uint32(0) {
			q.logic("VPAND", q.constant(run.Mask), register, register)
		}
		if i > 0 {
			q.logic("VPOR", register, result, result)
		}
	}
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
