package cpu

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// combinedCols of each run are combined at a time, so that all runs fit in a thread's scratch.
const combinedCols = kernels.PanelTokens * kernels.MaxInputCols / device.MaxRuns

func (d *Device) Combine(dst, src device.Buffer, runCols int, weights []float32, keep float32) {
	perRow := dst.Cols() / runCols * (src.Cols() / runCols)
	op := rowOp{rows: len(weights) / perRow, dst: d.written(dst), src: src.(*buffer), runCols: runCols, weights: weights, factor: keep}
	d.eachRow(op, func(j *rowOp, t *thread, row int) {
		t.combine(j.dst.row(row), j.src.row(row), j.runCols, j.weights[row*len(j.weights)/j.rows:], j.factor)
	})
}

// combine is Combine for one row.
func (t *thread) combine(dst, src []float32, runCols int, weights []float32, keep float32) {
	targets, sources := len(dst)/runCols, len(src)/runCols
	for col := 0; col < runCols; col += combinedCols {
		cols := min(combinedCols, runCols-col)
		for target := range targets {
			sum := t.gate[target*cols:][:cols]
			clear(sum)
			if keep != 0 {
				t.AddScaled(sum, dst[target*runCols+col:][:cols], keep)
			}
			for source, weight := range weights[target*sources:][:sources] {
				t.AddScaled(sum, src[source*runCols+col:][:cols], weight)
			}
		}
		for target := range targets {
			copy(dst[target*runCols+col:], t.gate[target*cols:][:cols])
		}
	}
}

func (d *Device) Dot(dst, a, b device.Buffer, rows int) {
	op := rowOp{rows: rows, dst: d.written(dst), src: a.(*buffer), other: b.(*buffer), runCols: a.Cols() / dst.Cols()}
	d.eachRow(op, func(j *rowOp, t *thread, row int) {
		for run := range j.dst.cols {
			j.dst.row(row)[run] = t.Dot(j.src.row(row)[run*j.runCols:][:j.runCols], j.other.row(row)[run*j.runCols:])
		}
	})
}

func (d *Device) AttendToRuns(dst, src, queries device.Buffer, runCols, rows int) {
	op := rowOp{rows: rows, dst: d.written(dst), src: src.(*buffer), floats: queries.(*buffer).row(0), runCols: runCols}
	d.eachRow(op, func(j *rowOp, t *thread, row int) {
		src, runs, scale := j.src.row(row), j.src.cols/j.runCols, float32(1/math.Sqrt(float64(j.runCols)))
		for col := 0; col < j.dst.cols; col += j.runCols {
			weights := t.up[:device.MaxRuns]
			clear(weights)
			for run := range runs {
				weights[run] = t.Dot(src[run*j.runCols:][:j.runCols], j.floats[col:])
			}
			peak, sum := slices.Max(weights[:runs]), float32(0)
			for run := range runs {
				weights[run] = (weights[run] - peak) * scale
			}
			t.Exp(weights)
			for _, weight := range weights[:runs] {
				sum += weight
			}
			t.Scale(weights, 1/sum)
			t.combine(j.dst.row(row)[col:][:j.runCols], src, j.runCols, weights, 0)
		}
	})
}

func (d *Device) Clip(x, scales device.Buffer, runCols, rows int, limit float32) {
	op := rowOp{rows: rows, dst: d.written(x), runCols: runCols, factor: limit}
	if scales != nil {
		op.floats = scales.(*buffer).row(0)
	}
	d.eachRow(op, func(j *rowOp, t *thread, row int) {
		if j.floats != nil {
			t.Multiply(j.dst.row(row), j.floats)
		}
		for run := range slices.Chunk(j.dst.row(row), j.runCols) {
			length := float32(math.Sqrt(float64(t.Dot(run, run))))
			t.Scale(run, min(1, j.factor/(length+device.ClipEpsilon)))
		}
	})
}

func (d *Device) Center(x device.Buffer, rows int) {
	d.eachRow(rowOp{rows: rows, dst: d.written(x)}, func(j *rowOp, _ *thread, row int) {
		values, sum := j.dst.row(row), float32(0)
		for _, value := range values {
			sum += value
		}
		mean := sum / float32(len(values))
		for i := range values {
			values[i] -= mean
		}
	})
}
