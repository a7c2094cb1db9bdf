package cpu

import (
	"slices"
	"unsafe"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

const (
	// taskBytes of weights take a few microseconds for one token: long beside taking a task, and short
	// enough that threads finish together.
	taskBytes = 32 << 10
	// tasksPerThread even out the threads' speeds. Tasks get smaller than taskBytes to reach this number.
	tasksPerThread = 4
	// mostUncopiedRows of floats are multiplied where they lie. More need rowPadding.
	mostUncopiedRows = 4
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

// pick returns the rows of all that have those numbers.
func pick(all kernels.Rows[byte], index []int32) kernels.Rows[byte] {
	all.Index = index
	return all
}

// inputs remembers the last two prepared inputs. An expert's gate and up may need one each, and experts
// that arrive from disk one by one all use the same.
type inputs struct {
	slots  [2]input
	newest int
}

func (in *inputs) forget(b *buffer) {
	for i := range in.slots {
		if source := in.slots[i].source; source != nil && source.whole == b.whole {
			in.slots[i].source = nil
		}
	}
}

// needsNoSlot tells whether prepare will return the buffer itself. Only floats take four bytes each when they are prepared.
func (d *Device) needsNoSlot(rows int, format *kernels.Format) bool {
	return rows <= mostUncopiedRows && d.threads[0].InputBytes(format, kernels.MaxInputCols) == 4*kernels.MaxInputCols
}

// prepare returns rows that are ready once the queued operations have run.
func (d *Device) prepare(source *buffer, rows int, format *kernels.Format) kernels.Rows[byte] {
	if d.needsNoSlot(rows, format) {
		data := unsafe.Slice((*byte)(unsafe.Pointer(&source.data[0])), 4*len(source.data))
		return kernels.Rows[byte]{Data: data, Stride: 4 * source.stride}
	}
	for i := range d.inputs.slots {
		if in := &d.inputs.slots[i]; in.source == source && in.rows >= rows && in.format.SameInput(format) {
			d.inputs.newest = i
			return kernels.Rows[byte]{Data: in.data, Stride: in.stride}
		}
	}
	d.inputs.newest ^= 1
	in := &d.inputs.slots[d.inputs.newest]
	*in = input{source, format, rows, d.preparedStride(format, source.cols), in.data}
	d.eachRow(rowOp{rows: rows, input: *in}, func(j *rowOp, t *thread, row int) {
		t.Prepare(j.input.format, j.input.data[row*j.input.stride:], j.input.source.row(row))
	})
	return kernels.Rows[byte]{Data: in.data, Stride: in.stride}
}

func (d *Device) preparedStride(format *kernels.Format, cols int) int {
	return round.Up(d.threads[0].InputBytes(format, cols), rowPadding) | rowPadding
}

// matMulJob has a task for each piece of each matrix, for each run of rows.
type matMulJob struct {
	index    []int32
	products []product
	pieces   int               // of all products
	formats  []*kernels.Format // one for each slot of inputs that it uses
}

type product struct {
	in           kernels.Rows[byte]
	out          *buffer
	weights      kernels.Matrix
	scale        float32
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
		t.multiply(p.out.rows(piece*p.step, index), slice(p.weights, p.step, piece, count), p.scale, pick(p.in, index))
		from += count
	}
}

// multiply takes a scale as in device.Product.
func (t *thread) multiply(out kernels.Rows[float32], weights kernels.Matrix, scale float32, in kernels.Rows[byte]) {
	t.MatMul(out, weights, in)
	if scale == 0 || scale == 1 {
		return
	}
	for _, row := range out.Index {
		t.Scale(out.Data[int(row)*out.Stride:][:round.Up(weights.Rows, kernels.TileRows)], scale)
	}
}

// slice returns count pieces of step rows, from the given one on.
func slice(m kernels.Matrix, step, piece, count int) kernels.Matrix {
	return m.Slice(piece*step, min((piece+count)*step, m.Rows))
}

// pieceRows returns the rows of m that make one task, in a job that multiplies so many rows in all.
func (d *Device) pieceRows(m kernels.Matrix, allRows int) int {
	const pair = 2 * kernels.TileRows // The kernels prefer an even number of tiles.
	pairs := min(max(1, taskBytes/m.Format.PackedBytes(pair, m.Cols)), allRows/(pair*tasksPerThread*len(d.threads)))
	return max(pairs*pair, kernels.TileRows)
}

// MatMul makes one job of as many products as there are slots for the inputs of.
func (d *Device) MatMul(in device.Buffer, rows int, products ...device.Product) {
	for len(products) > 0 {
		j, panels, allRows := d.matMuls.next(), round.Pieces(rows, kernels.PanelTokens), 0
		j.index, j.products, j.pieces, j.formats = d.counting[:rows], j.products[:0], 0, j.formats[:0]
		for ; len(products) > 0; products = products[1:] {
			weights := products[0].Weights.(*matrix).Matrix
			if !d.needsNoSlot(rows, weights.Format) && !slices.ContainsFunc(j.formats, weights.Format.SameInput) {
				if len(j.formats) == len(d.inputs.slots) {
					break
				}
				j.formats = append(j.formats, weights.Format)
			}
			prepared := d.prepare(in.(*buffer), rows, weights.Format)
			j.products = append(j.products, product{in: prepared, out: d.written(products[0].Out), weights: weights, scale: products[0].Scale})
			allRows += panels * weights.Rows
		}
		for i := range j.products {
			p := &j.products[i]
			p.step = d.pieceRows(p.weights, allRows)
			p.pieces = round.Pieces(p.weights.Rows, p.step)
			j.pieces += p.pieces
		}
		d.Finish()
		d.start(j, j.pieces*panels)
	}
}
