package kernels

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/kernels/internal/layout"
)

// beyondCaches is more than any processor's last cache holds for one core.
const beyondCaches = 256 << 20

// tiled repeats pattern over memory that the caches cannot hold, so that a benchmark reads as decode does.
func tiled(b *testing.B, pattern []byte) [][]byte {
	arena, err := memory.Map(beyondCaches)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = memory.Unmap(arena) })
	var copies [][]byte
	for ; len(arena) >= len(pattern); arena = arena[len(pattern):] {
		copies = append(copies, arena[:copy(arena, pattern)])
	}
	return copies
}

func fastestCore() *Core {
	isa, _ := ChooseISA("auto")
	return NewCore(isa)
}

// BenchmarkMatMul multiplies matrices of the size of Granite's experts on one core.
func BenchmarkMatMul(b *testing.B) {
	const rows, cols = 512, 1024
	c, rng := fastestCore(), rand.New(rand.NewPCG(1, 1))
	for _, typ := range layout.Types() {
		b.Run(typ.Name, func(b *testing.B) {
			f, _ := FormatOf(typ.ID)
			w := pack(f, randomWeights(rng, f, rows, cols, func() byte { return byte(rng.Uint32()) }), rows, cols)
			copies := tiled(b, w.Data)
			for _, tokens := range []int{1, 2, 4, 8, 16, 96} {
				in := prepare(c, f, randomFloats(rng, tokens*cols), cols)
				out := Rows[float32]{make([]float32, tokens*rows), rows, in.Index}
				b.Run(fmt.Sprint(tokens), func(b *testing.B) {
					b.SetBytes(int64(len(w.Data)))
					for i := 0; b.Loop(); i++ {
						c.MatMul(out, Matrix{f, rows, cols, copies[i%len(copies)]}, in)
					}
					b.ReportMetric(2*rows*cols*float64(tokens*b.N)/float64(b.Elapsed()), "GOP/s")
				})
			}
		})
	}
}

func BenchmarkPack(b *testing.B) {
	const rows, cols = 512, 1024
	for _, typ := range layout.Types() {
		f, _ := FormatOf(typ.ID)
		raw := bytes.Repeat([]byte{1}, f.PackedBytes(rows, cols))
		packed := make([]byte, len(raw))
		b.Run(typ.Name, func(b *testing.B) {
			b.SetBytes(int64(len(raw)))
			for b.Loop() {
				f.Pack(packed, raw, rows, cols)
			}
		})
	}
}

// BenchmarkDeltaRule takes heads of Qwen3.5's size through one position, as decode does, and through many.
func BenchmarkDeltaRule(b *testing.B) {
	const dim = 128
	c, rng := fastestCore(), rand.New(rand.NewPCG(1, 1))
	states := tiled(b, asBytes(randomFloats(rng, dim*dim)))
	for _, count := range []int{1, MaxDeltaSteps} {
		steps := randomSteps(rng, dim, dim, count)
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				c.DeltaRule(unsafe.Slice((*float32)(unsafe.Pointer(&states[i%len(states)][0])), dim*dim), steps)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/step")
		})
	}
}
