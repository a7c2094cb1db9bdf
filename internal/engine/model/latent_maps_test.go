package model

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
	"github.com/sluice/sluice/kernels"
)

func TestHeadsAreTransposedFromAnyTypeAndInAnyPieces(t *testing.T) {
	const heads, rows, headRows, cols, start = 3, 32, 48, 256, 64
	rng, values := rand.New(rand.NewPCG(1, 1)), make([]float32, heads*headRows*cols)
	for _, kind := range []gguf.Type{gguf.F16, gguf.Q8_0, gguf.Q4_K, gguf.Q6_K, gguf.MXFP4} {
		for i := range values {
			values[i] = float32(rng.NormFloat64())
		}
		data := encode(kind, values)
		check(quant.Dequantize(kind, values, data))
		format, _ := kernels.FormatOf(uint32(kind))
		both := fileMatrix{Tensor: gguf.Tensor{Offset: start, Bytes: int64(len(data))}, format: format, cols: cols}
		file := transposedHeads{bytes.NewReader(append(make([]byte, start), data...)), both, heads, rows, gguf.F32}
		raw, got := make([]byte, 4*heads*rows*cols), make([]float32, heads*rows*cols)
		for from, to := 0, 0; from < len(raw); from = to {
			to = min(len(raw), from+1+rng.IntN(len(raw)/2))
			must(file.ReadAt(raw[from:to], int64(from)))
		}
		check(quant.Dequantize(gguf.F32, got, raw))
		for i, weight := range got {
			head, col, row := i/(rows*cols), i/rows%cols, i%rows
			if want := values[(head*headRows+row)*cols+col]; max(weight-want, want-weight) > 1e-5 {
				t.Fatalf("%s: head %d has %g in row %d and column %d, want %g", kind, head, weight, row, col, want)
			}
		}
	}
}

// BenchmarkTransposeHead reads one of the 7,808 heads of DeepSeek V3 from an attn_kv_b.
func BenchmarkTransposeHead(b *testing.B) {
	const rows, cols = 128, 512
	rng, values := rand.New(rand.NewPCG(1, 1)), make([]float32, rows*cols)
	for i := range values {
		values[i] = float32(rng.NormFloat64())
	}
	for _, kind := range []gguf.Type{gguf.Q4_K, gguf.Q8_0} {
		format, _ := kernels.FormatOf(uint32(kind))
		file := transposedHeads{bytes.NewReader(encode(kind, values)), fileMatrix{format: format, cols: cols}, 1, rows, gguf.F16}
		b.Run(kind.String(), func(b *testing.B) {
			for dst := make([]byte, 2*rows*cols); b.Loop(); {
				must(file.ReadAt(dst, 0))
			}
		})
	}
}
