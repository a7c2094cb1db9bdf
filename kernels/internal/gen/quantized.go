package main

import (
	"fmt"
	"strconv"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// quantized writes the inner loop that all quantized types share. For each group it sums the products
// of quants as exact integers, and then takes one floating-point step:
//
//	total += (sum*scale - min*inputSum) * inputScale
type quantized struct {
	*file
	t  *layout.Type
	in layout.Input

	weights    []string // a step's quants, and then the group's scales
	x, product string
	sums       [][]string // by token, then by vector
	totals     [][]string
}

func (f *file) quantized(t *layout.Type, tokens int) *quantized {
	return &quantized{
		file: f, t: t, in: t.Input(f.hasQuads),
		weights: f.take(f.parts()), x: f.take(1)[0], product: f.take(1)[0], sums: f.takeEach(tokens, f.parts()),
	}
}

// frame places the totals, in registers if they fit and else in the call.
func (q *quantized) frame(blockCols, blockBytes, prefetchBytes int) frame {
	tokens := len(q.sums)
	if q.free() >= tokens*q.parts() {
		q.totals = q.takeEach(tokens, q.parts())
	} else {
		q.totals = make([][]string, tokens)
		for i := range tokens * q.parts() {
			q.totals[i/q.parts()] = append(q.totals[i/q.parts()], field("totals", i*q.vectorBytes))
		}
	}
	return frame{tokens, 1, q.totals, q.x, blockBytes, blockCols / layout.InputCols * q.in.Bytes, prefetchBytes}
}

// A step multiplies one vector of quants for each row. With Words, it takes two to cover StepCols
// columns: the even ones and the odd ones.
type step struct {
	col   int
	isOdd bool
}

func (q *quantized) steps(group int) (steps []step) {
	for col := group * q.t.GroupCols; col < (group+1)*q.t.GroupCols; col += layout.StepCols {
		steps = append(steps, step{col: col})
		if q.in.Dot == layout.Words {
			steps = append(steps, step{col: col, isOdd: true})
		}
	}
	return steps
}

// record returns the offset of the input record that holds col.
func (q *quantized) record(col int) int { return col / layout.InputCols * q.in.Bytes }

func (q *quantized) groupSum(col int) int {
	return q.record(col) + q.in.Sums + col%layout.InputCols/q.t.GroupCols*4
}

// multiply adds the products of q.weights with each token's input to its sums.
func (q *quantized) multiply(s step) {
	isFirst := s.col%q.t.GroupCols == 0 && !s.isOdd
	if hasStart := q.t.Zero != 0 && q.in.Dot != layout.Words; isFirst && (hasStart || q.in.Dot == layout.Quads) {
		q.startSums(s.col, hasStart)
		isFirst = false
	}
	offset := q.record(s.col) + s.col%layout.InputCols
	if s.isOdd {
		offset += layout.InputCols
	}
	multiply, add := "VPMADDUBSW", "VPADDW"
	if q.in.Dot == layout.Words {
		multiply, add = "VPMADDWD", "VPADDD"
	}
	q.macro(func(o []string) {
		for token, sums := range q.sums {
			if q.vectorBytes == 64 {
				q.op("VPDPBUSD.BCST", input(token, o[0], 0), q.weights[0], sums[0])
				continue
			}
			q.op("VBROADCASTSS", input(token, o[0], 0), q.x)
			for i, w := range q.weights {
				switch {
				case q.in.Dot == layout.Quads:
					q.vexDotQuads(q.x, w, sums[i])
				case isFirst:
					q.op(multiply, q.x, w, sums[i])
				default:
					q.op(multiply, q.x, w, q.product)
					q.op(add, q.product, sums[i], sums[i])
				}
			}
		}
	}, offset)
}

func (q *quantized) startSums(col int, fromInput bool) {
	q.macro(func(o []string) {
		for token, sums := range q.sums {
			for _, sum := range sums {
				if fromInput {
					q.op("VBROADCASTSS", input(token, o[0], 0), sum)
				} else {
					q.zero(sum)
				}
			}
		}
	}, q.groupSum(col))
}

// vexDotQuads writes VPDPBUSD as AVX-VNNI encodes it. Go's assembler knows only the AVX-512 form.
func (q *quantized) vexDotQuads(signed, unsigned, sum string) {
	number := func(register string) uint32 {
		n, _ := strconv.Atoi(register[1:])
		return uint32(n)
	}
	rm, vvvv, reg := number(signed), number(unsigned), number(sum)
	prefix := 0xc4 | (0xe2^reg>>3<<7^rm>>3<<5)<<8 | (0x7d^vvvv<<3)<<16 | 0x50<<24
	q.op("LONG", fmt.Sprintf("$0x%08x; BYTE $0x%02x", prefix, 0xc0|reg&7<<3|rm&7))
}

// finish takes a group's floating-point step, with its scales in q.weights.
func (q *quantized) finish(group int, mins []string) {
	col := group * q.t.GroupCols
	q.macro(func(o []string) {
		for token, sums := range q.sums {
			q.op("VBROADCASTSS", input(token, o[0], 0), q.x)
			if q.t.Min != nil {
				q.op("VBROADCASTSS", input(token, o[1], 0), q.product)
			}
			for i, sum := range sums {
				if q.in.Dot == layout.Pairs {
					q.op("VPMADDWD", q.constant(0x00010001), sum, sum)
				}
				q.op("VCVTDQ2PS", sum, sum)
				q.op("VMULPS", q.weights[i], sum, sum)
				if q.t.Min != nil {
					q.op("VFNMADD231PS", mins[i], q.product, sum)
				}
				if total := q.totals[token][i]; isRegister(total) {
					q.op("VFMADD231PS", q.x, sum, total)
				} else {
					q.op("VFMADD213PS", total, q.x, sum)
					q.op("VMOVUPS", sum, total)
				}
			}
		}
	}, q.record(col)+q.in.Scale, q.groupSum(col))
}

func (q *quantized) takeMins() []string {
	if q.t.Min == nil {
		return nil
	}
	return q.take(q.parts())
}

// walkPacked unpacks a packed block into registers, and calls back after each step and each group.
func (q *quantized) walkPacked(mins []string, afterStep func(step), afterGroup func(group int)) {
	groups := q.t.BlockCols / q.t.GroupCols
	for group := range groups {
		steps := q.steps(group)
		for i, s := range steps {
			q.prefetch(q.t.BlockBytes*layout.TileRows, group*len(steps)+i, groups*len(steps))
			q.loadQuants(s)
			afterStep(s)
		}
		q.loadFactors(q.t.D, q.t.Scale, group, q.t.SignedScale, q.weights)
		if mins != nil {
			q.loadFactors(q.t.DMin, q.t.Min, group, false, mins)
		}
		afterGroup(group)
	}
}

// fewProduct multiplies packed weights, unpacking them on the way.
func (f *file) fewProduct(t *layout.Type, tokens int) string {
	return f.function(fmt.Sprintf("product%s_1x%d", t.Name, tokens), func() {
		q := f.quantized(t, tokens)
		mins := q.takeMins()
		blockBytes := t.BlockBytes * layout.TileRows
		f.product(q.frame(t.BlockCols, blockBytes, blockBytes), func() {
			q.walkPacked(mins, q.multiply, func(group int) { q.finish(group, mins) })
		})
	})
}

// unpack writes what walkPacked puts in registers to a panel at call.out, one vector after another.
func (f *file) unpack(t *layout.Type) string {
	return f.function("unpack"+t.Name, func() {
		q := f.quantized(t, 0)
		mins := q.takeMins()
		panelBytes := 0
		store := func(registers []string) {
			f.macro(func(o []string) {
				for i, register := range registers {
					f.op("VMOVUPS", register, at(o[0], i*f.vectorBytes, "DI"))
				}
			}, panelBytes)
			panelBytes += tileVectorBytes
		}
		f.op("MOVQ", field("weights", 0), "SI")
		f.op("MOVQ", field("ahead", 0), "AX")
		f.op("MOVQ", field("out", 0), "DI")
		f.op("MOVQ", field("blocks", 0), "CX")
		f.label("block")
		q.walkPacked(mins, func(step) { store(q.weights) }, func(int) {
			store(q.weights)
			if mins != nil {
				store(mins)
			}
		})
		f.op("ADDQ", immediate(t.BlockBytes*layout.TileRows), "SI")
		f.op("ADDQ", immediate(t.BlockBytes*layout.TileRows), "AX")
		f.op("ADDQ", immediate(panelBytes), "DI")
		f.op("DECQ", "CX")
		f.op("JNZ", "block")
	})
}

// manyProduct multiplies a panel. Its blocks have InputCols columns.
func (f *file) manyProduct(t *layout.Type) string {
	return f.function("panel"+t.Name, func() {
		q := f.quantized(t, f.manyTokens)
		groups := layout.InputCols / t.GroupCols
		vectors := len(q.steps(0)) + 1
		if t.Min != nil {
			vectors++
		}
		offset := 0
		next := func() (addresses []string) {
			for range f.parts() {
				addresses = append(addresses, at(strconv.Itoa(offset), 0, "SI"))
				offset += f.vectorBytes
			}
			return addresses
		}
		load := func() {
			for i, address := range next() {
				f.op("VMOVUPS", address, q.weights[i])
			}
		}
		f.product(q.frame(layout.InputCols, groups*vectors*tileVectorBytes, cacheLineBytes), func() {
			f.op("PREFETCHT1", "(AX)")
			for group := range groups {
				for _, s := range q.steps(group) {
					load()
					q.multiply(s)
				}
				load()
				var mins []string
				if t.Min != nil {
					mins = next()
				}
				q.finish(group, mins)
			}
		})
	})
}
