package cpu

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

const testCols, testTopK = 512, 2

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func randomValues(rng *rand.Rand, count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = (rng.Float32() - 0.5) / 4
	}
	return values
}

func randomSource(t *testing.T, rng *rand.Rand, typ gguf.Type) device.Source {
	raw := make([]byte, testCols*typ.RowBytes(testCols))
	check(t, quant.Quantize(typ, raw, randomValues(rng, testCols*testCols)))
	format, _ := kernels.FormatOf(uint32(typ))
	return device.Source{File: bytes.NewReader(raw), Format: format, Rows: testCols, Cols: testCols}
}

// computeLayers runs what a layer does, twice, and returns the hidden states. after follows each operation.
func computeLayers(t *testing.T, sources []device.Source, threads, rows int, after func(*Device)) (result []float32) {
	isa, _ := kernels.ChooseISA("")
	d, err := New(isa, threads, device.Limits{InputRows: rows, InputCols: testCols, ExpertRows: rows * testTopK, ExpertCols: testCols})
	check(t, err)
	defer func() { check(t, d.Close()) }()
	m, err := d.Load(context.Background(), sources)
	check(t, err)
	rng := rand.New(rand.NewPCG(1, 1))
	buffer := func(rows int) device.Buffer {
		b, err := d.NewBuffer(rows, testCols)
		check(t, err)
		d.Write(b, randomValues(rng, rows*testCols))
		return b
	}
	x, normed, norm, outputs := buffer(rows), buffer(rows), buffer(1), buffer(rows*testTopK)
	var products []device.Product
	for _, weights := range m {
		products = append(products, device.Product{Out: buffer(rows), Weights: weights})
	}
	add := func(src device.Buffer, count int) {
		weights := randomValues(rng, rows*count)
		d.AddWeighted(x, src, count, weights, 1)
		after(d)
		clear(weights) // The device may keep nothing of its caller's.
	}
	for range 2 {
		d.RMSNorm(normed, x, norm, rows, 1e-6)
		after(d)
		d.MatMul(normed, rows, products...)
		after(d)
		for _, p := range products {
			add(p.Out, 1)
		}
		experts := []device.Expert{{Gate: m[0], Up: m[1], Down: m[0]}, {Gate: m[0], Up: m[1], Down: m[0]}}
		for slot := range int32(rows * testTopK) {
			e := &experts[slot%testTopK]
			e.In, e.Out = append(e.In, slot/testTopK), append(e.Out, slot)
		}
		d.FeedForward(outputs, x, rows, experts, device.Activation{})
		after(d)
		clear(experts[1].Out)
		d.RMSNorm(outputs, outputs, norm, rows*testTopK, 1e-6)
		after(d)
		add(outputs, testTopK)
		d.AddBias(outputs, norm, rows*testTopK)
		after(d)
	}
	for row := range rows {
		result = append(result, d.Read(x, row)...)
	}
	return result
}

func TestOverlapAndThreadsChangeNoBit(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var sources []device.Source
	for _, typ := range []gguf.Type{gguf.Q4_K, gguf.Q8_0, gguf.F32, gguf.Q6_K} {
		sources = append(sources, randomSource(t, rng, typ))
	}
	for _, rows := range []int{1, 3, 16, 100} {
		want := computeLayers(t, sources, 1, rows, (*Device).Finish)
		for _, threads := range []int{2, 32, 67} {
			if got := computeLayers(t, sources, threads, rows, func(*Device) {}); !slices.Equal(got, want) {
				t.Errorf("%d rows differ on %d threads", rows, threads)
			}
		}
	}
}
