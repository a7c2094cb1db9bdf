package cpu

import (
	"math"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// mostRowsAlone go through the queued operations in less time than it takes to share them out.
const mostRowsAlone = 2

// rowOp does one cheap thing to each row. Each operation uses the fields that it needs.
type rowOp struct {
	do       func(j *rowOp, t *thread, row int)
	rows     int
	dst, src *buffer
	other    *buffer
	floats   []float32
	weights  []float32 // the caller's, until the operation is queued
	runCols  int
	factor   float32
	count    int // in a weighted sum: the rows of src for each of dst
	tokens   []int32
	table    kernels.Matrix
	input    input
}

func (op *rowOp) readsAcrossRowsOf(other *rowOp) bool {
	return op.count > 1 && other.dst != nil && op.src.whole == other.dst.whole
}

// rowJob has a task for each row, which takes it through a series of operations while it is in cache.
type rowJob struct {
	ops     []rowOp
	rows    int       // the most that any has
	weights []float32 // copies of those that the operations were given
}

func (j *rowJob) run(t *thread, from, to int) {
	for row := from; row < to; row++ {
		for i := range j.ops {
			if op := &j.ops[i]; row < op.rows {
				op.do(op, t, row)
			}
		}
	}
}

// eachRow queues an operation.
func (d *Device) eachRow(op rowOp, do func(j *rowOp, t *thread, row int)) {
	j := &d.queued
	for i := range j.ops {
		if j.ops[i].readsAcrossRowsOf(&op) || op.readsAcrossRowsOf(&j.ops[i]) {
			d.Finish()
			break
		}
	}
	j.weights = append(j.weights, op.weights...)
	op.weights, op.do = j.weights[len(j.weights)-len(op.weights):], do
	j.ops, j.rows = append(j.ops, op), max(j.rows, op.rows)
}

func (d *Device) runQueued() {
	j := &d.queued
	if j.rows <= mostRowsAlone {
		j.run(d.threads[0], 0, j.rows)
	} else {
		d.start(j, j.rows)
		d.join()
	}
	j.ops, j.rows, j.weights = j.ops[:0], 0, j.weights[:0]
}

func (d *Device) Write(dst device.Buffer, values []float32) {
	d.Finish()
	b := d.written(dst)
	for row := range len(values) / b.cols {
		copy(b.row(row), values[row*b.cols:])
	}
}

func (d *Device) Read(src device.Buffer, row int) []float32 {
	d.Finish()
	return d.written(src).row(row)
}

func (d *Device) RowsPerRead(device.Buffer) int { return math.MaxInt }

func (d *Device) Gather(dst, src device.Buffer, rows []int32) {
	d.Finish()
	to := d.written(dst)
	for i, row := range rows {
		copy(to.row(i), src.(*buffer).row(int(row)))
	}
}

func (d *Device) Embed(dst device.Buffer, table device.Matrix, tokens []int32, scale float32) {
	d.eachRow(rowOp{rows: len(tokens), dst: d.written(dst), table: table.(*matrix).Matrix, tokens: tokens, factor: scale},
		func(j *rowOp, t *thread, row int) {
			j.table.Row(j.dst.row(row), int(j.tokens[row]))
			t.Scale(j.dst.row(row), j.factor)
		})
	d.Finish() // The tokens are the caller's.
}

func (d *Device) RMSNorm(dst, src, weights device.Buffer, rows int, epsilon float32) {
	d.eachRow(rowOp{rows: rows, dst: d.written(dst), src: src.(*buffer), floats: weights.(*buffer).row(0), factor: epsilon},
		func(j *rowOp, t *thread, row int) {
			for col := 0; col+len(j.floats) <= j.src.cols; col += len(j.floats) {
				t.RMSNorm(j.dst.row(row)[col:], j.src.row(row)[col:][:len(j.floats)], j.floats, j.factor)
			}
		})
}

func (d *Device) AddBias(x, bias device.Buffer, rows int) {
	d.eachRow(rowOp{rows: rows, dst: d.written(x), src: bias.(*buffer)},
		func(j *rowOp, t *thread, row int) { t.AddScaled(j.dst.data[row*j.dst.stride:], j.src.data, 1) })
}

func (d *Device) Rotate(x, angles device.Buffer, rows int) {
	d.eachRow(rowOp{rows: rows, dst: d.written(x), src: angles.(*buffer)},
		func(j *rowOp, t *thread, row int) {
			for x, angles := j.dst.row(row), j.src.row(row); len(x) > 0; x = x[len(angles):] {
				t.Rotate(x[:len(angles)], angles)
			}
		})
}

func (d *Device) AddWeighted(dst, src device.Buffer, count int, weights []float32, keep float32) {
	rows := len(weights) / count
	job := rowOp{rows: rows, dst: d.written(dst), src: src.(*buffer), count: count, weights: weights, factor: keep}
	d.eachRow(job, func(j *rowOp, t *thread, row int) {
		if j.factor == 0 {
			clear(j.dst.row(row))
		} else if j.factor != 1 {
			t.Scale(j.dst.row(row), j.factor)
		}
		for i := row * j.count; i < (row+1)*j.count; i++ {
			t.AddScaled(j.dst.row(row), j.src.row(i), j.weights[i])
		}
	})
}

// Softcap cuts rows as long as a vocabulary, with their padding, into pieces that the job takes as its rows.
func (d *Device) Softcap(x device.Buffer, rows int, limit float32) {
	const pieceCols = 2 << 10
	d.Finish()
	defer d.Finish()
	values := d.written(x).data[:rows*x.(*buffer).stride]
	d.eachRow(rowOp{rows: round.Pieces(len(values), pieceCols), floats: values, factor: limit},
		func(j *rowOp, t *thread, i int) {
			t.Softcap(j.floats[i*pieceCols:min((i+1)*pieceCols, len(j.floats))], j.factor)
		})
}

func (d *Device) Gate(x, gates device.Buffer, rows int) {
	d.eachRow(rowOp{rows: rows, dst: d.written(x), src: gates.(*buffer)},
		func(j *rowOp, t *thread, row int) { t.Gate(j.dst.row(row), j.src.row(row)) })
}
