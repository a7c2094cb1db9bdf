package cpu

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// rowsPerTask makes a decode step's cheap operations one task, which wakes no other thread.
const rowsPerTask = 8

// rowJob does one cheap thing to each row. Each operation uses the fields that it needs.
type rowJob struct {
	do       func(j *rowJob, t *thread, row int)
	rows     int
	dst, src *buffer
	floats   []float32
	factor   float32
	count    int
	tokens   []int32
	table    kernels.Matrix
	input    *input
}

func (j *rowJob) run(t *thread, from, to int) {
	for row := from * rowsPerTask; row < min(j.rows, to*rowsPerTask); row++ {
		j.do(j, t, row)
	}
}

func (d *Device) eachRow(j rowJob, do func(j *rowJob, t *thread, row int)) {
	d.rowJob, d.rowJob.do = j, do
	d.run(&d.rowJob, round.Pieces(j.rows, rowsPerTask))
}

func (d *Device) Write(dst device.Buffer, values []float32) {
	b := d.written(dst)
	for row := range len(values) / b.cols {
		copy(b.row(row), values[row*b.cols:])
	}
}

func (d *Device) Read(src device.Buffer, row int) []float32 { return d.written(src).row(row) }

func (d *Device) Gather(dst, src device.Buffer, rows []int32) {
	to := d.written(dst)
	for i, row := range rows {
		copy(to.row(i), src.(*buffer).row(int(row)))
	}
}

func (d *Device) Embed(dst device.Buffer, table device.Matrix, tokens []int32, scale float32) {
	d.eachRow(rowJob{rows: len(tokens), dst: d.written(dst), table: table.(*matrix).Matrix, tokens: tokens, factor: scale},
		func(j *rowJob, t *thread, row int) {
			j.table.Row(j.dst.row(row), int(j.tokens[row]))
			t.Scale(j.dst.row(row), j.factor)
		})
}

func (d *Device) RMSNorm(dst, src, weights device.Buffer, rows int, epsilon float32) {
	d.eachRow(rowJob{rows: rows, dst: d.written(dst), src: src.(*buffer), floats: weights.(*buffer).row(0), factor: epsilon},
		func(j *rowJob, t *thread, row int) {
			for col := 0; col < j.src.cols; col += len(j.floats) {
				t.RMSNorm(j.dst.row(row)[col:], j.src.row(row)[col:][:len(j.floats)], j.floats, j.factor)
			}
		})
}

func (d *Device) AddBias(x, bias device.Buffer, rows int) {
	d.eachRow(rowJob{rows: rows, dst: d.written(x), src: bias.(*buffer)},
		func(j *rowJob, t *thread, row int) { t.AddScaled(j.dst.data[row*j.dst.stride:], j.src.data, 1) })
}

func (d *Device) Rotate(x, angles device.Buffer, rows int) {
	d.eachRow(rowJob{rows: rows, dst: d.written(x), src: angles.(*buffer)},
		func(j *rowJob, t *thread, row int) {
			for x, angles := j.dst.row(row), j.src.row(row); len(x) > 0; x = x[len(angles):] {
				t.Rotate(x[:len(angles)], angles)
			}
		})
}

func (d *Device) AddWeighted(dst, src device.Buffer, count int, weights []float32, keep float32) {
	rows := len(weights) / count
	job := rowJob{rows: rows, dst: d.written(dst), src: src.(*buffer), count: count, floats: weights, factor: keep}
	d.eachRow(job, func(j *rowJob, t *thread, row int) {
		if j.factor == 0 {
			clear(j.dst.row(row))
		} else if j.factor != 1 {
			t.Scale(j.dst.row(row), j.factor)
		}
		for i := row * j.count; i < (row+1)*j.count; i++ {
			t.AddScaled(j.dst.row(row), j.src.row(i), j.floats[i])
		}
	})
}

// Softcap cuts rows as long as a vocabulary, with their padding, into pieces that the job takes as its rows.
func (d *Device) Softcap(x device.Buffer, rows int, limit float32) {
	const pieceCols = 2 << 10
	values := d.written(x).data[:rows*x.(*buffer).stride]
	d.eachRow(rowJob{rows: round.Pieces(len(values), pieceCols), floats: values, factor: limit},
		func(j *rowJob, t *thread, i int) {
			t.Softcap(j.floats[i*pieceCols:min((i+1)*pieceCols, len(j.floats))], j.factor)
		})
}

func (d *Device) Gate(x, gates device.Buffer, rows int) {
	d.eachRow(rowJob{rows: rows, dst: d.written(x), src: gates.(*buffer)},
		func(j *rowJob, t *thread, row int) { t.Gate(j.dst.row(row), j.src.row(row)) })
}
