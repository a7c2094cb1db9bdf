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
	levels     string
	lookedUp   []string   // an even step's levels, which the odd one uses again
	sums       [][]string // by token, then by vector
	totals     [][]string
}

func (f *file) quantized(t *layout.Type, tokens int) *quantized {
	return &quantized{
		file: f, t: t, in: t.Input(f.dot),
		weights: f.take(f.tileVectors()), x: f.take(1)[0], product: f.take(1)[0], sums: f.takeEach(tokens, f.tileVectors()),
	}
}

// frame places the totals, in registers if they fit and else in the call.
func (q *quantized) frame(blockBytes int) frame {
	tokens := len(q.sums)
	if q.free() >= tokens*q.tileVectors() {
		q.totals = q.takeEach(tokens, q.tileVectors())
	} else {
		q.totals = make([][]string, tokens)
		for i := range tokens * q.tileVectors() {
			q.totals[i/q.tileVectors()] = append(q.totals[i/q.tileVectors()], field("totals", i*q.vectorBytes))
		}
	}
	return frame{tokens, 1, q.totals, q.x, blockBytes, q.in.Bytes, cacheLineBytes}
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
			switch {
			case q.in.Dot == layout.Quads:
				q.vexDotQuads(q.x, q.weights[0], sums[0])
				q.vexDotQuads(q.x, q.weights[1], sums[1])
			case isFirst:
				q.op(multiply, q.x, q.weights[0], sums[0])
				q.op(multiply, q.x, q.weights[1], sums[1])
			default:
				q.op(multiply, q.x, q.weights[0], q.product)
				q.op(multiply, q.x, q.weights[1], q.x)
				q.op(add, q.product, sums[0], sums[0])
				q.op(add, q.x, sums[1], sums[1])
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
			if q.t.HasMin() {
				q.op("VBROADCASTSS", input(token, o[1], 0), q.product)
			}
			for i, sum := range sums {
				if q.in.Dot == layout.Pairs {
					q.op("VPMADDWD", q.constant(0x00010001), sum, sum)
				}
				q.op("VCVTDQ2PS", sum, sum)
				q.op("VMULPS", q.weights[i], sum, sum)
				if q.t.HasMin() {
					q.op(map[bool]string{true: "VFMADD231PS", false: "VFNMADD231PS"}[q.t.AddsMin], mins[i], q.product, sum)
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
	if !q.t.HasMin() {
		return nil
	}
	return q.take(q.tileVectors())
}

// unpackGroup unpacks a group of the block at SI into registers, and calls back after each step. It leaves
// the scales in q.weights.
func (q *quantized) unpackGroup(group int, mins []string, afterStep func(step)) {
	for _, s := range q.steps(group) {
		q.loadQuants(s)
		afterStep(s)
	}
	q.loadScales(group*q.t.GroupCols, q.weights)
	if mins != nil {
		q.loadFactors(q.t.DMin, q.t.Runs(q.t.Min, group*q.t.GroupCols), mins, func() {})
	}
}

// farAheadBytes hides memory's latency on the processors that have AVX-512.
const farAheadBytes = 6144

// prefetchWeights writes a group's piece of the prefetches for what follows the block at SI.
func (q *quantized) prefetchWeights(group int) {
	t := q.t
	groups, blockBytes := t.BlockCols/t.GroupCols, t.BlockBytes*layout.TileRows
	switch {
	case q.vectorBytes == 64:
		q.prefetch(toL2, "SI", farAheadBytes, blockBytes, group, groups)
	case len(t.Quant(0)) > 1 && groups > 2 || t.D > 0: // other blocks are read front to back, and do better with no hint
		q.prefetch(toL1, "SI", blockBytes, blockBytes, group, groups)
	}
}

// cursorCols is how much of a tile fewProduct takes before it turns to the next cursor.
const cursorCols = 64

// fewProduct multiplies packed weights, unpacking them on the way, and adds to the output. With so few
// tokens it waits for memory, and some cores read much faster from several places in turn than from one.
// So it can work on a tile of each of several cursors at once. AX is the cursor's offset in the output, and
// R12-R15 point to each token's.
func (f *file) fewProduct(t *layout.Type, tokens int) string {
	return f.function(fmt.Sprintf("product%s_1x%d", t.Name, tokens), func() {
		q := f.quantized(t, tokens)
		mins := q.takeMins()
		q.loadLevels()
		q.totals = make([][]string, tokens)
		out := func(token int) string { return "R" + strconv.Itoa(12+token) }
		for token := range tokens {
			f.rowAddress("in", token, "R"+strconv.Itoa(8+token))
			f.rowAddress("out", token, out(token))
			for vec := range f.tileVectors() {
				q.totals[token] = append(q.totals[token], at(strconv.Itoa(vec*f.vectorBytes), 0, out(token))+"(AX*1)")
			}
		}
		f.op("MOVQ", field("weights", 0), "DI")
		f.op("MOVQ", field("blocks", 0), "CX")
		f.op("XORL", "DX", "DX")
		f.label("block")
		groups, blockBytes := t.BlockCols/t.GroupCols, t.BlockBytes*layout.TileRows
		for col := 0; col < t.BlockCols; col += cursorCols {
			f.op("MOVQ", "DI", "SI")
			f.op("XORL", "AX", "AX")
			f.label(fmt.Sprint("cursor", col))
			for group := col / t.GroupCols; group < min(groups, (col+cursorCols)/t.GroupCols); group++ {
				f.oneLine(func() {
					q.prefetchWeights(group)
					q.unpackGroup(group, mins, q.multiply)
					q.finish(group, mins)
				})
			}
			f.op("ADDQ", field("cursorBytes", 0), "SI")
			f.op("ADDQ", field("cursorOutBytes", 0), "AX")
			f.op("CMPQ", "AX", field("cursorsOutBytes", 0))
			f.op("JLT", fmt.Sprint("cursor", col))
		}
		f.op("ADDQ", immediate(blockBytes), "DI")
		f.op("ADDQ", immediate(q.record(t.BlockCols)), "DX")
		f.op("DECQ", "CX")
		f.op("JNZ", "block")
	})
}

// unpack writes what unpackGroup puts in registers to a panel at call.out, one vector after another.
func (f *file) unpack(t *layout.Type) string {
	return f.function("unpack"+t.Name, func() {
		q := f.quantized(t, 0)
		mins := q.takeMins()
		q.loadLevels()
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
		for group := range t.BlockCols / t.GroupCols {
			f.oneLine(func() {
				f.prefetch(toL1, "AX", 0, t.BlockBytes*layout.TileRows, group, t.BlockCols/t.GroupCols)
				q.unpackGroup(group, mins, func(step) { store(q.weights) })
				store(q.weights)
				if mins != nil {
					store(mins)
				}
			})
		}
		f.op("ADDQ", immediate(t.BlockBytes*layout.TileRows), "SI")
		f.op("ADDQ", immediate(t.BlockBytes*layout.TileRows), "AX")
		f.op("ADDQ", immediate(panelBytes), "DI")
		f.op("DECQ", "CX")
		f.op("JNZ", "block")
	})
}

// manyProduct multiplies a panel. Its blocks have InputCols columns.
func (f *file) manyProduct(t *layout.Type, tokens int) string {
	return f.function(fmt.Sprintf("panel%s_%d", t.Name, tokens), func() {
		q := f.quantized(t, tokens)
		groups := layout.InputCols / t.GroupCols
		vectors := len(q.steps(0)) + 1
		if t.HasMin() {
			vectors++
		}
		offset := 0
		next := func() (addresses []string) {
			for range f.tileVectors() {
				addresses = append(addresses, at(strconv.Itoa(offset), 0, "SI"))
				offset += f.vectorBytes
			}
			return addresses
		}
		load := func() {
			f.macro(func(o []string) {
				for i, w := range q.weights {
					f.op("VMOVUPS", at(o[0], i*f.vectorBytes, "SI"), w)
				}
			}, offset)
			next()
		}
		f.product(q.frame(groups*vectors*tileVectorBytes), func() {
			f.op(toL2, "(AX)")
			for group := range groups {
				f.oneLine(func() {
					for _, s := range q.steps(group) {
						load()
						q.multiply(s)
					}
				})
				load()
				var mins []string
				if t.HasMin() {
					mins = next()
				}
				q.finish(group, mins)
			}
		})
	})
}
