//go:build cuda

package cuda

import (
	"math"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/round"
)

// overRuns is the grid of a kernel in which a team of threads takes each run.
func overRuns(rows, runs int) driver.Dim {
	return driver.Dim{X: rows, Y: round.Pieces(runs, blockRuns)}
}

// Combine takes as many rows at a time as one table has weights for.
func (d *Device) Combine(dst, src device.Buffer, runCols int, weights []float32, keep float32) {
	targets, sources := dst.Cols()/runCols, src.Cols()/runCols
	if targets > device.MaxRuns {
		panic("cuda: too many runs to combine")
	}
	perRow := targets * sources
	rows, wave := len(weights)/perRow, stagingBytes/(4*perRow)
	d.written(dst, rows)
	for from := 0; from < rows; from += wave {
		to := min(from+wave, rows)
		launch(d, d.kernels.combine, overChannels(to-from, runCols), &combinationArgs{
			dst: dst.(*buffer).between(from, to), src: src.(*buffer).between(from, to), weights: upload(d, weights[from*perRow:to*perRow]),
			targets: int32(targets), sources: int32(sources), runCols: int32(runCols), keep: keep,
		})
	}
}

func (d *Device) Dot(dst, a, b device.Buffer, rows int) {
	launch(d, d.kernels.dotRuns, overRuns(rows, dst.Cols()), &runProductsArgs{
		dst: d.written(dst, rows), x: a.(*buffer).first(rows), y: b.(*buffer).first(rows),
		runs: int32(dst.Cols()), runCols: int32(a.Cols() / dst.Cols()),
	})
}

func (d *Device) AttendToRuns(dst, src, queries device.Buffer, runCols, rows int) {
	runs := src.Cols() / runCols
	if runs > device.MaxRuns {
		panic("cuda: too many runs to attend to")
	}
	launch(d, d.kernels.attendToRuns, driver.Dim{X: rows, Y: dst.Cols() / runCols}, &runAttentionArgs{
		dst: d.written(dst, rows), src: src.(*buffer).first(rows), queries: rowAddress(queries, 0),
		runs: int32(runs), runCols: int32(runCols), scale: float32(1 / math.Sqrt(float64(runCols))),
	})
}

func (d *Device) Clip(x, scales device.Buffer, runCols, rows int, limit float32) {
	runs := x.Cols() / runCols
	launch(d, d.kernels.clip, overRuns(rows, runs), &clippingArgs{
		x: d.written(x, rows), scales: rowAddress(scales, 0), runs: int32(runs), runCols: int32(runCols),
		limit: limit, epsilon: device.ClipEpsilon,
	})
}

func (d *Device) Center(x device.Buffer, rows int) {
	launch(d, d.kernels.center, driver.Dim{X: rows}, &centeringArgs{x: d.written(x, rows), cols: int64(x.Cols())})
}
