package main

import "github.com/sluice/sluice/kernels/internal/layout"

const deltaRowBytes = 4 * layout.DeltaCols

// delta writes one step of the delta rule on one strip of the state: a loop that recalls the key's
// value, and one that corrects the state and reads it with the query. A scan skips the first, and so recalls zeros.
func (f *file) delta(name string, hasRowDecays bool) string {
	if f.isNEON() {
		return f.function(name, func() { f.neonDelta(hasRowDecays) })
	}
	return f.function(name, func() {
		vectors := deltaRowBytes / f.vectorBytes
		even, odd, cells, scalars := f.take(vectors), f.take(vectors), f.take(vectors), f.take(3)
		key, query, decay := scalars[0], scalars[1], scalars[2]
		vector := func(i int, base string) string { return at("0", i*f.vectorBytes, base) }
		// SI is the strip's row, AX its number, CX their count, and DX the key.
		eachRows := func(label string, rows int, body func()) {
			f.asm("MOVQ call_weights(BX), SI; XORL AX, AX")
			f.label(label)
			body()
			f.asm("ADDQ $%d, SI; ADDQ $%d, AX; CMPQ AX, CX; JLT %s", rows*deltaRowBytes, rows, label)
		}

		f.asm("MOVQ call_blocks(BX), CX; MOVQ call_recallKey(BX), DX")
		for i := range vectors {
			f.zero(even[i])
			f.zero(odd[i])
		}
		f.asm("CMPB call_recalls(BX), $0; JEQ recalled")
		eachRows("recall", 2, func() {
			for row, sums := range [][]string{even, odd} {
				f.asm("VBROADCASTSS %d(DX)(AX*4), %s", 4*row, key)
				for i, sum := range sums {
					f.op("VFMADD231PS", vector(row*vectors+i, "SI"), key, sum)
				}
			}
		})
		f.label("recalled")

		changes, outs, rate := even, odd, key
		f.asm("MOVQ call_value(BX), DI; VBROADCASTSS call_decay(BX), %s; VBROADCASTSS call_rate(BX), %s", decay, rate)
		for i, change := range changes {
			f.op("VADDPS", odd[i], even[i], change)
			f.op("VFNMADD213PS", vector(i, "DI"), decay, change)
			f.op("VMULPS", rate, change, change)
			f.zero(outs[i])
		}
		f.asm("MOVQ call_query(BX), DI; MOVQ call_ahead(BX), R8; SUBQ call_weights(BX), R8")
		f.asm("MOVQ call_key(BX), DX; MOVQ call_rowDecays(BX), R9")
		eachRows("correct", 1, func() {
			f.asm("VBROADCASTSS (DX)(AX*4), %s; VBROADCASTSS (DI)(AX*4), %s", key, query)
			if hasRowDecays {
				f.asm("VBROADCASTSS (R9)(AX*4), %s", decay)
			}
			for line := 0; line < deltaRowBytes; line += cacheLineBytes {
				f.asm("PREFETCHT0 %d(SI)(R8*1)", line)
			}
			for i, cell := range cells {
				f.op("VMULPS", vector(i, "SI"), decay, cell)
				f.op("VFMADD231PS", changes[i], key, cell)
				f.op("VMOVUPS", cell, vector(i, "SI"))
				f.op("VFMADD231PS", cell, query, outs[i])
			}
		})
		f.asm("MOVQ call_out(BX), DI")
		for i, out := range outs {
			f.op("VMOVUPS", out, vector(i, "DI"))
		}
	})
}

// neonDelta has the strip's row in R1, the rows left in R2, and the key and the query in R3 and R4.
func (f *file) neonDelta(hasRowDecays bool) {
	const (
		vectors                 = deltaRowBytes / neonBytes // a row is in V0 and up
		key, query, decay, rate = 8, 9, 10, 11
		even, odd               = 16, 24
		changes, outs           = even, odd
	)
	eachRows := func(label string, rows int, body func()) {
		f.asm("MOVD call_weights(R0), R1; MOVD call_blocks(R0), R2")
		f.label(label)
		body()
		f.asm("ADD $%d, R1; SUB $%d, R2; CBNZ R2, %s", rows*deltaRowBytes, rows, label)
	}

	for i := range vectors {
		f.asm("VMOVI $0, V%d.B16; VMOVI $0, V%d.B16", even+i, odd+i)
	}
	f.asm("MOVBU call_recalls(R0), R1; CBZ R1, recalled; MOVD call_recallKey(R0), R3")
	eachRows("recall", 2, func() {
		for row, sums := range []int{even, odd} {
			f.asm("FMOVS.P 4(R3), F%d", key)
			for i := range vectors {
				f.asm("FMOVQ %d(R1), F%d; FMLA_LANE(%d, 0, %[2]d, %[4]d)", row*deltaRowBytes+i*neonBytes, i, key, sums+i)
			}
		}
	})
	f.label("recalled")

	f.asm("MOVD call_value(R0), R4")
	f.asm("FMOVS call_decay(R0), F%d; VDUP V%[1]d.S[0], V%[1]d.S4", decay)
	f.asm("FMOVS call_rate(R0), F%d; VDUP V%[1]d.S[0], V%[1]d.S4", rate)
	for i := range vectors {
		f.asm("FADD(%d, %d, %[2]d); FMOVQ %d(R4), F%d", odd+i, even+i, i*neonBytes, i)
		f.asm("FMLS_LANE(%d, 0, %d, %d); FMUL(%d, %[3]d, %[5]d); VMOVI $0, V%d.B16", decay, even+i, i, rate, changes+i, outs+i)
	}
	f.asm("MOVD call_key(R0), R3; MOVD call_query(R0), R4; MOVD call_rowDecays(R0), R5")
	eachRows("correct", 1, func() {
		f.asm("FMOVS.P 4(R3), F%d; FMOVS.P 4(R4), F%d", key, query)
		if hasRowDecays {
			f.asm("VLD1R.P 4(R5), [V%d.S4]", decay)
		}
		for i := range vectors {
			f.asm("FMOVQ %d(R1), F%d; FMUL(%d, %[2]d, %[2]d)", i*neonBytes, i, decay)
			f.asm("FMLA_LANE(%d, 0, %d, %d); FMOVQ F%[3]d, %d(R1)", key, changes+i, i, i*neonBytes)
			f.asm("FMLA_LANE(%d, 0, %d, %d)", query, i, outs+i)
		}
	})
	f.asm("MOVD call_out(R0), R4")
	for i := range vectors {
		f.asm("FMOVQ F%d, %d(R4)", outs+i, i*neonBytes)
	}
}
