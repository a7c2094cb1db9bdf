package cpu

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

const (
	// taskBytes of weights take a few microseconds for one token: long beside taking a task, and short
	// enough that threads finish together.
	taskBytes = 32 << 10
	// rowPadding puts prepared rows into different cache sets.
	rowPadding = 64
)

// input is a buffer's rows, prepared for one format.
type input struct {
	source *buffer
	format *kernels.Format
	rows   int
	stride int
	data   []byte
}

func (in *input) pick(index []int32) kernels.Rows[byte] {
	return kernels.Rows[byte]{Data: in.data, Stride: in.stride, Index: index}
}

// inputs remembers the last two prepared inputs. An expert's gate and up may need one each, and experts
// that arrive from disk one by one all use the same.
type inputs struct {
	slots  [2]input
	newest int
}

func (in *inputs) forget(b *buffer) {
	for i := range in.slots {
		if in.slots[i].source == b {
			in.slots[i].source = nil
		}
	}
}

func (d *Device) prepare(source *buffer, rows int, format *kernels.Format) *input {
	for i := range d.inputs.slots {
		if in := &d.inputs.slots[i]; in.source == source && in.rows >= rows && in.format.SameInput(format) {
			d.inputs.newest = i
			return in
		}
	}
	d.inputs.newest ^= 1
	in := &d.inputs.slots[d.inputs.newest]
	*in = input{source, format, rows, d.preparedStride(format, source.cols), in.data}
	d.eachRow(rowJob{rows: rows, input: in}, func(j *rowJob, t *thread, row int) {
		t.Prepare(j.input.format, j.input.data[row*j.input.stride:], j.input.source.row(row))
	})
	return in
}

func (d *Device) preparedStride(format *kernels.Format, cols int) int {
	return round.Up(d.threads[0].InputBytes(format, cols), rowPadding) | rowPadding
}

// matMulJob has a task for each piece of each matrix, for each run of rows.
type matMulJob struct {
	in       *input
	index    []int32
	products []product
	pieces   int // of all products
}

type product struct {
	out          *buffer
	weights      kernels.Matrix
	step, pieces int // step is the matrix rows in a piece
}

func (j *matMulJob) run(t *thread, from, to int) {
	for from < to {
		index := j.index[from/j.pieces*kernels.PanelTokens:]
		index = index[:min(len(index), kernels.PanelTokens)]
		piece, which := from%j.pieces, 0
		for ; piece >= j.products[which].pieces; which++ {
			piece -= j.products[which].pieces
		}
		p := &j.products[which]
		count := min(to-from, p.pieces-piece)
		t.MatMul(p.out.rows(piece*p.step, index), slice(p.weights, p.step, piece, count), j.in.pick(index))
		from += count
	}
}

// slice returns count pieces of step rows, from the given one on.
func slice(m kernels.Matrix, step, piece, count int) kernels.Matrix {
	return m.Slice(piece*step, min((piece+count)*step, m.Rows))
}

// MatMul runs neighbouring products whose formats take the same input as one job.
func (d *Device) MatMul(in device.Buffer, rows int, products ...device.Product) {
	j := &d.matMul
	for len(products) > 0 {
		format := products[0].Weights.(*matrix).Format
		j.in, j.index, j.products, j.pieces = d.prepare(in.(*buffer), rows, format), d.counting[:rows], j.products[:0], 0
		for ; len(products) > 0 && products[0].Weights.(*matrix).Format.SameInput(format); products = products[1:] {
			weights := products[0].Weights.(*matrix).Matrix
			step := rowsWithin(weights, taskBytes)
			if weights.Rows <= step {
				step = kernels.TileRows // a router: small, but every other thread waits for it
			}
			j.products = append(j.products, product{d.written(products[0].Out), weights, step, round.Pieces(weights.Rows, step)})
			j.pieces += round.Pieces(weights.Rows, step)
		}
		d.run(j, j.pieces*round.Pieces(rows, kernels.PanelTokens))
	}
}
