//go:build integration

package samebits

import (
	"bytes"
	"math"
	"os"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
	"github.com/sluice/sluice/internal/portable"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/kernels"
)

func weightTrials() map[string]trial {
	trials := map[string]trial{}
	for _, format := range kernels.Formats() {
		trials["product/"+format.String()] = product(format)
		if kind, err := quant.TypeNamed(format.String()); err == nil {
			trials["quantize/"+format.String()] = quantize(kind)
		}
	}
	for _, name := range checkpoint.Quants() {
		trials["convert/moe/"+name] = convert("moe", name)
	}
	trials["convert/llama3"] = convert("families/llama3", "q8_0") // which computes the divisors of its angles
	return trials
}

// product multiplies the weights that package kernels tests a type with, for one token, a few, and enough to take a panel.
func product(format *kernels.Format) trial {
	return func(t *testing.T, d digest, isa kernels.ISA) {
		const fixtureRows, rows, cols = 2, kernels.TileRows, 512
		fixture, err := os.ReadFile("../../../kernels/testdata/" + format.String() + ".bin")
		check(t, err)
		blocks := fixture[:len(fixture)-4*fixtureRows*cols] // their values follow
		weights := kernels.Matrix{Format: format, Rows: rows, Cols: cols, Data: make([]byte, format.PackedBytes(rows, cols))}
		format.Pack(weights.Data, bytes.Repeat(blocks, rows/fixtureRows), rows, cols)
		core, random := kernels.NewCore(isa), newRandom()
		for _, tokens := range []int{1, 3, 26} {
			index := make([]int32, tokens)
			for i := range index {
				index[i] = int32(i)
			}
			stride := core.InputBytes(format, cols)
			in := kernels.Rows[byte]{Data: make([]byte, tokens*stride), Stride: stride, Index: index}
			out := kernels.Rows[float32]{Data: make([]float32, tokens*rows), Stride: rows, Index: index}
			core.Prepare(format, in.Data, randomFloats(random, tokens*cols, 3))
			core.MatMul(out, weights, in)
			d.add(out.Data)
		}
		d.add(weights.Data)
	}
}

// quantize includes blocks so small that their scale has no inverse, as the dead rows of real models are.
func quantize(kind gguf.Type) trial {
	return func(t *testing.T, d digest, _ kernels.ISA) {
		random := newRandom()
		for _, size := range []float32{0, 1e-43, 1e-39, 1e-37, 1e-20, 1e-6, 0.02, 1, 1000} {
			values := randomFloats(random, 512, size)
			values[5] = 0
			blocks := make([]byte, kind.RowBytes(len(values)))
			check(t, quant.Quantize(kind, blocks, values))
			check(t, quant.Dequantize(kind, values, blocks))
			d.add(blocks, values)
		}
	}
}

func convert(name, quant string) trial {
	return func(t *testing.T, d digest, _ kernels.ISA) {
		file, err := os.ReadFile(testmodel.GGUF(t, name, quant))
		check(t, err)
		d.add(file)
	}
}

// elementaryFunctions compares all 64 bits, of which a model's results would show only the first half.
func elementaryFunctions(_ *testing.T, d digest, _ kernels.ISA) {
	for _, value := range randomFloats(newRandom(), 5000, 1) {
		x := float64(value)
		sin, cos := portable.Sincos(1e6 * x)
		d.add([]float64{sin, cos, portable.Exp(750 * x), portable.Log(math.Abs(x)), portable.Log1p(x), portable.Pow(5e5, x)})
	}
}
