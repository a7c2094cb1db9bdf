package cpu

import (
	"unsafe"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// headProductJob has a task for each piece of each head's matrix. A head's input is short, so each thread prepares what it needs.
type headProductJob struct {
	device.HeadProduct
	out, in      *buffer
	weights      kernels.Matrix
	counting     []int32
	stride       int // of prepared rows
	step, pieces int // step is the matrix rows in a piece
}

func (j *headProductJob) run(t *thread, from, to int) {
	w, headRows := j.weights, j.weights.Rows/j.Heads
	inCols, outCols := j.in.cols/j.Heads, j.out.cols/j.Heads
	prepared := kernels.Rows[byte]{Data: unsafe.Slice((*byte)(unsafe.Pointer(&t.gate)), 4*len(t.gate)), Stride: j.stride}
	for from < to {
		head, piece := from/j.pieces, from%j.pieces
		count := min(to-from, j.pieces-piece)
		weights := slice(w.Slice(head*headRows, (head+1)*headRows), j.step, piece, count)
		for row := 0; row < j.Rows; row += len(prepared.Index) {
			prepared.Index = j.counting[:min(j.Rows-row, len(prepared.Data)/j.stride)]
			for i := range prepared.Index {
				in := j.in.row(j.InRow + row + i)[head*inCols:][:inCols]
				t.Prepare(w.Format, prepared.Data[i*j.stride:], in[:w.Cols])
				if piece == 0 {
					copy(j.out.row(j.OutRow + row + i)[head*outCols+headRows:], in[w.Cols:])
				}
			}
			t.multiply(j.out.rows(head*outCols+piece*j.step, j.counting[j.OutRow+row:][:len(prepared.Index)]), weights, j.Scale, prepared)
		}
		from += count
	}
}

func (d *Device) MatMulHeads(p device.HeadProduct) {
	j, w := &d.headProducts, p.Weights.(*matrix).Matrix
	d.Finish()
	*j = headProductJob{HeadProduct: p, out: d.written(p.Out), in: p.In.(*buffer), weights: w, counting: d.counting}
	j.stride = d.preparedStride(w.Format, w.Cols)
	// A head is cut only if the threads need more tasks, since each piece prepares the input again.
	headRows := w.Rows / p.Heads
	j.step = round.Up(round.Pieces(headRows, round.Pieces(tasksPerThread*len(d.threads), p.Heads)), kernels.TileRows)
	j.pieces = round.Pieces(headRows, j.step)
	d.start(j, p.Heads*j.pieces)
}
