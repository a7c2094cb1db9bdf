//go:build cuda

package cuda

import (
	"math"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// view is the middle of a buffer whose other columns are canaries.
func (b *bench) view(rows, cols int) device.Buffer {
	return b.buffer(rows, cols+3*kernels.TileRows).Columns(kernels.TileRows, cols)
}

func TestOperationsOnRunsMatchTheirTwins(t *testing.T) {
	const rows, run = 3, 136 // more than a block's threads
	for name, work := range map[string]func(*bench){
		"combine": func(b *bench) {
			x := b.view(rows, 4*run)
			b.Combine(x, x, run, b.floats(rows*4*4), 0)
			b.Combine(x, b.view(rows, run), run, b.floats(rows*4), 0.7)
			b.Combine(b.view(rows, device.MaxRuns*8), b.view(rows, 3*8), 8, b.floats(rows*device.MaxRuns*3), 1)
			b.Write(x, slices.Repeat([]float32{float32(math.NaN())}, x.Cols()))
			b.Combine(x, b.view(1, 2*run), run, b.floats(4*2), 0)
		},
		"combine by two tables": func(b *bench) {
			const runs, rows = device.MaxRuns, stagingBytes/(4*device.MaxRuns*device.MaxRuns) + 1
			x := b.buffer(rows, runs*8)
			b.Combine(x, x, 8, b.floats(rows*runs*runs), 0)
		},
		"dot": func(b *bench) {
			const runs = blockRuns + 3
			b.Dot(b.view(rows, runs), b.view(rows, runs*run), b.view(rows, runs*run), rows)
		},
		"attend": func(b *bench) {
			for _, c := range []struct{ runs, cols int }{{1, 520}, {5, run}, {device.MaxRuns, 8}} {
				b.AttendToRuns(b.view(rows, 3*c.cols), b.view(rows, c.runs*c.cols), b.view(1, 3*c.cols), c.cols, rows)
			}
		},
		"clip": func(b *bench) {
			const cols = (blockRuns + 1) * 16
			b.Clip(b.view(rows, cols), nil, 16, rows, 4) // which about half of the runs exceed
			b.Clip(b.view(rows, 2*run), b.view(1, 2*run), run, rows, 11)
		},
		"center": func(b *bench) { b.Center(b.view(rows, run), rows) },
	} {
		t.Run(name, func(t *testing.T) { twins(t, work) })
	}
}

func TestViewsMatchTheirTwins(t *testing.T) {
	const rows, cols = 3, 64
	for name, work := range map[string]func(*bench){
		"rows": func(b *bench) {
			x := b.view(rows, cols)
			b.Embed(x, b.matrix(formatNamed("Q8_0"), 16, cols), []int32{3, 9, 1}, 1)
			b.RMSNorm(x, b.view(rows, cols), b.view(1, cols), rows, 1e-6)
			b.AddWeighted(x, b.view(2*rows, cols), 2, b.floats(2*rows), 2)
			b.Rotate(x, b.view(rows, 16), rows)
			b.Gate(x, x, rows)
		},
		"copies of an odd width": func(b *bench) {
			x := b.view(rows, 32).Columns(16, 5)
			b.Write(x, b.floats(rows*5))
			b.Gather(b.view(2, 5), x, []int32{2, 0})
			b.Write(b.buffer(rows, 5), b.read(x, 0, rows))
		},
		"products": func(b *bench) {
			weights, whole := b.matrix(formatNamed("Q8_0"), 32, cols), b.buffer(rows, 2*cols)
			multiply := func(from int) {
				b.MatMul(whole.Columns(from, cols), rows, device.Product{Out: b.view(rows, 32), Weights: weights})
			}
			multiply(0)
			multiply(cols)
			b.Gate(whole, whole, rows) // which changes the view that was last prepared
			multiply(cols)
			b.MatMulHeads(device.HeadProduct{Out: b.view(rows, 32), In: b.view(rows, 2*cols), Rows: rows, Heads: 2, Weights: weights})
		},
	} {
		t.Run(name, func(t *testing.T) { twins(t, work) })
	}
}

func TestAViewIsMadeOnce(t *testing.T) {
	whole := must(newGPU(t, testLimits()).NewBuffer(1, 64))
	if whole.Columns(16, 48).Columns(16, 8) != whole.Columns(32, 8) {
		t.Error("the same columns have two views")
	}
}
