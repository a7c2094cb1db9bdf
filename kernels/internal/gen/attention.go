package main

import (
	"bytes"
	"fmt"
	"go/format"
	"strings"

	"github.com/sluice/sluice/kernels/internal/layout"
)

const (
	scratchRowBytes = 4 * layout.ScratchRowFloats
	// More than fewQueries need the first-level cache for their scores, and so prefetch only into the second.
	fewQueries = 4
)

// pageOperand is what a product of attention reads from a page. Each is also a field of attentionRoutines in package kernels.
type pageOperand string

const (
	halves      pageOperand = "halves"
	quantKeys   pageOperand = "quantKeys"
	quantValues pageOperand = "quantValues"
)

// generateAttention writes attention's routines for an architecture, in files of their own.
func generateAttention(files map[string][]byte, arch string) error {
	var declarations, table bytes.Buffer
	for _, target := range targets()[arch] {
		f := newFile(target)
		fmt.Fprintf(&table, "case %s:\nreturn &attentionRoutines{\n%s}\n", target.name, f.attentionRoutines())
		for _, name := range f.functions {
			fmt.Fprintf(&declarations, "func %s(*attentionCall)\n", name)
		}
		files["gen_attention_"+strings.ToLower(target.name)+"_"+arch+".s"] = f.bytes()
	}
	source, err := format.Source(fmt.Appendf(nil, `%spackage kernels

		// attentionAssembly returns the routines of attention.
		func attentionAssembly(isa ISA) *attentionRoutines {
			switch isa {
			%s}
			return nil
		}

		%s`, header, &table, &declarations))
	files["gen_attention_"+arch+".go"] = source
	return err
}

// attentionRoutines writes the routines, and returns the fields of their table.
func (f *file) attentionRoutines() string {
	product, softmax, roundToWords := f.pageProduct, f.softmax, f.roundToWords
	transpose := f.transpose
	mostQueries := []int{6, 2} // whose sums fit in the registers, for one tile and for two
	if f.isNEON() {
		product, softmax, roundToWords, mostQueries = f.neonPageProduct, f.neonSoftmax, f.neonRoundToWords, []int{4}
		transpose = f.neonTranspose
	} else if f.vectorBytes == tileVectorBytes {
		mostQueries = []int{12, 12}
	}
	var fields strings.Builder
	for _, operand := range []pageOperand{halves, quantKeys, quantValues} {
		fmt.Fprintf(&fields, "%s: [2][]attentionRoutine{\n", operand)
		for i, most := range mostQueries {
			var names []string
			for queries := 1; queries <= most; queries++ {
				name := fmt.Sprintf("%s_%dx%d", operand, i+1, queries)
				names = append(names, f.function(name, func() { product(operand, i+1, queries) }))
			}
			fmt.Fprintf(&fields, "{%s},\n", strings.Join(names, ", "))
		}
		fields.WriteString("},\n")
	}
	fmt.Fprintf(&fields, "softmax: %s,\n", f.function("softmax", softmax))
	fmt.Fprintf(&fields, "roundToWords: %s,\n", f.function("roundToWords", roundToWords))
	fmt.Fprintf(&fields, "transposeHalves: %s,\n", f.function("transposeHalves", func() { transpose(halves) }))
	fmt.Fprintf(&fields, "transposeQuants: %s,\n", f.function("transposeQuants", func() { transpose(quantKeys) }))
	return fields.String()
}

// pageKernel writes one product for amd64. It keeps these values in the general registers:
//
//	SI  the tile's next step              R10  the tile's place in the first row of the output
//	DI  the distance between tiles        R11  the tile's start
//	DX  the step in the first input       R12  the first place to prefetch
//	CX  units left in the tile            R13-R15  from there to the other three
//	AX  the magnitudes of a key's group   R8   how far a unit moves R12
//	R9  tiles left
type pageKernel struct {
	*file
	operand    pageOperand
	tiles      int
	loaded     []string   // a step of each tile
	x, product string     // a step of a query, and its product where no instruction also adds
	sums       [][]string // by query, then like loaded
}

func (f *file) pageProduct(operand pageOperand, tiles, queries int) {
	k := pageKernel{f, operand, tiles, f.take(tiles * f.tileVectors()), f.take(1)[0], f.take(1)[0], nil}
	for range queries {
		k.sums = append(k.sums, f.take(len(k.loaded)))
	}
	f.asm("MOVQ attentionCall_data(BX), R11; MOVQ attentionCall_tileBytes(BX), DI; MOVQ attentionCall_tiles(BX), R9")
	f.asm("MOVQ attentionCall_out(BX), R10; MOVQ attentionCall_aheadStep(BX), R8; MOVQ attentionCall_ahead(BX), R12")
	for page := 1; page < layout.AheadPages; page++ {
		f.asm("MOVQ (attentionCall_ahead+%d)(BX), R%d; SUBQ R12, R%[2]d", 8*page, 12+page)
	}
	f.label("tile")
	f.asm("MOVQ R11, SI; MOVQ attentionCall_in(BX), DX; MOVQ attentionCall_units(BX), CX")
	switch operand {
	case halves:
		k.halvesTile()
	case quantKeys:
		k.keysTile()
	case quantValues:
		k.valuesTile()
	}
	f.asm("LEAQ (R11)(DI*%d), R11; ADDQ $%d, R10; SUBQ $%[1]d, R9; JNZ tile", tiles, tiles*tileVectorBytes)
}

func (k pageKernel) halvesTile() {
	k.eachSum(func(sum, _, _ string) { k.zero(sum) })
	k.asm("CMPB attentionCall_add(BX), $0; JEQ unit")
	k.eachSum(func(sum, out, _ string) { k.op("VMOVUPS", out, sum) })
	k.op("PCALIGN", "$32")
	k.label("unit")
	k.unit(false)
	k.asm("JNZ unit")
	k.store()
}

// keysTile sums each group as integers, and adds it to the output times its magnitude. The last group may have only one unit.
func (k pageKernel) keysTile() {
	k.label("group")
	k.asm("MOVQ SI, AX; ADDQ $%d, SI", layout.StepBytes)
	k.unit(true)
	k.asm("JZ summed")
	k.unit(false)
	k.label("summed")
	k.load("VCVTPH2PS", "0", "AX")
	k.eachSum(func(sum, _, _ string) { k.op("VCVTDQ2PS", sum, sum) })
	k.asm("CMPQ AX, R11; JNE later")
	k.eachSum(func(sum, _, magnitudes string) { k.op("VMULPS", magnitudes, sum, sum) })
	k.asm("JMP scaled")
	k.label("later")
	k.eachSum(func(sum, out, magnitudes string) { k.op("VFMADD213PS", out, magnitudes, sum) })
	k.label("scaled")
	k.store()
	k.asm("TESTQ CX, CX; JNZ group")
}

// valuesTile sums all of a page's positions as integers, and adds that to the output.
func (k pageKernel) valuesTile() {
	k.unit(true)
	k.asm("JZ summed")
	k.label("unit")
	k.unit(false)
	k.asm("JNZ unit")
	k.label("summed")
	k.eachSum(func(sum, out, _ string) {
		k.op("VCVTDQ2PS", sum, sum)
		k.op("VADDPS", out, sum, sum)
	})
	k.store()
}

// eachSum visits the sums, each with its place in the output and the register that is loaded for it.
func (k pageKernel) eachSum(visit func(sum, out, loaded string)) {
	k.macro(func([]string) {
		for query, sums := range k.sums {
			for i, sum := range sums {
				visit(sum, fmt.Sprintf("%d(R10)", query*scratchRowBytes+i*k.vectorBytes), k.loaded[i])
			}
		}
	})
}

func (k pageKernel) store() { k.eachSum(func(sum, out, _ string) { k.op("VMOVUPS", sum, out) }) }

// load widens a row of each tile with an instruction that doubles its size.
func (k pageKernel) load(instruction, offset, base string) {
	for i, register := range k.loaded {
		address := at(offset, i%k.tileVectors()*k.vectorBytes/2, base)
		if i >= k.tileVectors() {
			address += "(DI*1)"
		}
		k.op(instruction, address, register)
	}
}

// prefetch asks for as many lines of a page as a unit reads from all of them. Quants need one more, for their magnitudes.
func (k pageKernel) prefetch(page int) {
	lines, base := k.tiles*layout.UnitSteps*layout.StepBytes/cacheLineBytes/layout.AheadPages, "(R12)"
	if k.operand != halves {
		lines++
	}
	if page > 0 {
		base += fmt.Sprintf("(R%d*1)", 12+page)
	}
	instruction := "PREFETCHT0"
	if len(k.sums) > fewQueries {
		instruction = "PREFETCHT1"
	}
	for line := range lines {
		k.asm("%s %d%s", instruction, line*cacheLineBytes, base)
	}
}

// unit writes layout.UnitSteps, and counts them off CX. isFirst starts integer sums anew.
func (k pageKernel) unit(isFirst bool) {
	k.oneLine(func() {
		for step := range layout.UnitSteps {
			if every := layout.UnitSteps / layout.AheadPages; step%every == 0 {
				k.macro(func([]string) { k.prefetch(step / every) })
			}
			k.macro(func(o []string) { k.step(o[0], o[1], isFirst && step == 0) }, step*layout.StepBytes, 4*step)
		}
	})
	k.asm("ADDQ R8, R12; ADDQ $%d, SI; ADDQ $%d, DX; DECQ CX", layout.UnitSteps*layout.StepBytes, layout.UnitSteps*4)
}

func (k pageKernel) step(tileOffset, inputOffset string, isFirst bool) {
	if k.operand == halves {
		k.load("VCVTPH2PS", tileOffset, "SI")
	} else {
		k.load("VPMOVSXBW", tileOffset, "SI")
	}
	for query, sums := range k.sums {
		k.oneLine(func() {
			k.op("VBROADCASTSS", at(inputOffset, query*scratchRowBytes, "DX"), k.x)
			for i, sum := range sums {
				k.multiplyAdd(k.loaded[i], sum, isFirst)
			}
		})
	}
}

func (k pageKernel) multiplyAdd(loaded, sum string, isFirst bool) {
	switch {
	case k.operand == halves:
		k.op("VFMADD231PS", k.x, loaded, sum)
	case isFirst:
		k.op("VPMADDWD", k.x, loaded, sum)
	case k.vectorBytes == tileVectorBytes:
		k.op("VPDPWSSD", k.x, loaded, sum)
	case k.dot == layout.Quads:
		k.vexDot(vpdpwssd, k.x, loaded, sum)
	default:
		k.op("VPMADDWD", k.x, loaded, k.product)
		k.op("VPADDD", k.product, sum, sum)
	}
}
