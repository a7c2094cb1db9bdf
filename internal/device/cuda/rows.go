//go:build cuda

package cuda

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
)

func (d *Device) Gather(dst, src device.Buffer, rows []int32) {
	from, grid := src.(*buffer), overRows(len(rows), src.Cols())
	if dst.(*buffer).whole == from.whole {
		grid.X = min(grid.X, 1) // a row must be read before it is written
	}
	launch(d, d.kernels.copyRows, grid, &copyArgs{
		dst: d.written(dst, len(rows)), src: from.first(0), from: d.list(rows, from.rows()),
		rows: int32(len(rows)), cols: int32(min(from.cols, dst.Cols())),
	})
}

func (d *Device) Embed(dst device.Buffer, table device.Matrix, tokens []int32, scale float32) {
	m := table.(*matrix)
	launch(d, m.kernels.embed, overRows(len(tokens), m.cols), &embeddingArgs{
		out: d.written(dst, len(tokens)), table: m.memory.Address(), tokens: d.list(tokens, m.rows),
		cols: int32(m.cols), scale: scale,
	})
}

func (d *Device) RMSNorm(dst, src, weights device.Buffer, rows int, epsilon float32) {
	addToChain(d, normKind, rows, src.Cols(), &normArgs{
		dst: d.written(dst, rows), src: src.(*buffer).first(rows), weights: rowsArg{data: rowAddress(weights, 0)},
		runs: int32(src.Cols() / weights.Cols()), cols: int32(weights.Cols()), epsilon: epsilon,
	})
}

func (d *Device) AddBias(x, bias device.Buffer, rows int) {
	addToChain(d, weightedSumKind, rows, bias.Cols(), &weightedSumArgs{
		dst: d.written(x, rows), src: rowsArg{data: rowAddress(bias, 0)}, few: [fewWeights]float32{1},
		keep: 1, count: 1, cols: int32(bias.Cols()),
	})
}

func (d *Device) AddWeighted(dst, src device.Buffer, count int, weights []float32, keep float32) {
	rows := len(weights) / count
	if count > 1 {
		d.flush()
	}
	args := weightedSumArgs{
		dst: d.written(dst, rows), src: src.(*buffer).first(len(weights)),
		keep: keep, count: int32(count), cols: int32(src.Cols()),
	}
	switch {
	case len(weights) <= fewWeights:
		copy(args.few[:], weights)
		args.fewStride = 1
	case slices.Equal(weights[1:], weights[:len(weights)-1]):
		args.few[0] = weights[0] // all are the same, as for a residual
	default:
		args.table = upload(d, weights)
	}
	addToChain(d, weightedSumKind, rows, src.Cols(), &args)
	if count > 1 {
		d.chain.summed = src.(*buffer).whole
	}
}

func (d *Device) Rotate(x, angles device.Buffer, rows int) {
	addToChain(d, rotationKind, rows, x.Cols(), &rotationArgs{
		x: d.written(x, rows), angles: angles.(*buffer).first(rows), cols: int32(x.Cols()), headCols: int32(angles.Cols()),
	})
}

func (d *Device) Softcap(x device.Buffer, rows int, limit float32) {
	launch(d, d.kernels.softcap, overRows(rows, x.Cols()), &capArgs{x: d.written(x, rows), cols: int32(x.Cols()), limit: limit})
}

func (d *Device) Gate(x, gates device.Buffer, rows int) { d.gate(x, gates, rows, false) }

func (d *Device) gate(x, gates device.Buffer, rows int, isSilu bool) {
	addToChain(d, gatingKind, rows, x.Cols(), &gatingArgs{
		x: d.written(x, rows), gates: gates.(*buffer).first(rows), cols: int32(x.Cols()), isSilu: flag(isSilu),
	})
}
