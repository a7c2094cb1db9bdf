package main

import "github.com/sluice/sluice/kernels/internal/layout"

// neonLookUp finds the two steps at col. The first goes to the registers from V0 on, and the second to those from
// neonSecondStep on.
func (f *file) neonLookUp(t *layout.Type, col int) {
	book := t.Codebook
	if book.Cols == layout.StepCols {
		f.neonFetch(t, col, 0)
		f.neonFetch(t, col+layout.StepCols, neonSecondStep)
	} else {
		f.neonFetch(t, col, 0)
	}
	bits, apply := book.Lowered, f.neonLower
	if book.Signs != nil {
		bits, apply = book.Signs, func(vec int) { f.neonNegate(book, vec) }
	}
	run := t.Runs(bits, col)[0]
	f.macro(func(o []string) {
		f.neonConstant(run.Mask, 7)
		for vec := range neonTileVectors {
			f.neonRun(run, o[0], vec, 4)
			apply(vec)
		}
	}, run.Offset)
}

// neonFetch puts each row's entry at col into the registers from first on. An entry of eight columns fills both steps.
func (f *file) neonFetch(t *layout.Type, col, first int) {
	runs := t.Runs(t.Codebook.Index, col)
	f.macro(func(o []string) { f.neonRuns(runs, o, first) }, offsets(runs)...)
	f.macro(func([]string) {
		for v := first; v < first+neonTileVectors; v++ {
			for lane := range 4 {
				if t.Codebook.Cols == layout.StepCols {
					f.asm("VMOV V%d.S[%d], R3; ADD R3<<2, R7, R3; VLD1 (R3), V%d.S[%[2]d]", v, lane, 4)
				} else {
					f.asm("VMOV V%d.S[%d], R3; ADD R3<<3, R7, R3; VLD1 (R3), V%d.D[%d]", v, lane, 4+lane/2, lane%2)
				}
			}
			if t.Codebook.Cols == layout.StepCols {
				f.asm("VMOV V4.B16, V%d.B16", v)
			} else {
				f.asm("VUZP1 V5.S4, V4.S4, V%d.S4; VUZP2 V5.S4, V4.S4, V%d.S4", v, neonSecondStep+v)
			}
		}
	})
}

// neonNegate negates the bytes of both steps that the signs in V4 pick. neonLevels has firstSigns.
func (f *file) neonNegate(book *layout.Codebook, vec int) {
	if book.ImpliesSign() {
		f.asm("VCNT V4.B16, V5.B16; VSHL $7, V5.B16, V5.B16; VORR V5.B16, V4.B16, V4.B16")
	}
	f.asm("VMOVI $1, V5.B16; IMUL(5, 4, 4)")
	for _, v := range []int{vec, neonSecondStep + vec} {
		if v != vec {
			f.asm("VUSHR $4, V4.B16, V4.B16")
		}
		f.asm("VCMTST V%d.B16, V4.B16, V5.B16; VEOR V5.B16, V%d.B16, V%[2]d.B16; VSUB V5.B16, V%[2]d.B16, V%[2]d.B16", neonLevels, v)
	}
}

// neonLower takes 2 off both steps in the rows whose lane of V4 is 1.
func (f *file) neonLower(vec int) {
	f.asm("VMOVI $2, V5.B16; IMUL(5, 4, 4)")
	f.asm("VSUB V4.B16, V%d.B16, V%[1]d.B16; VSUB V4.B16, V%d.B16, V%[2]d.B16", vec, neonSecondStep+vec)
}
