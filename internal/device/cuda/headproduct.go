//go:build cuda

package cuda

import (
	"github.com/sluice/sluice/internal/device"
)

// MatMulHeads takes as many rows at a time as scratch.partials can hold in quantized form.
func (d *Device) MatMulHeads(p device.HeadProduct) {
	d.written(p.Out, p.OutRow+p.Rows)
	wave := d.scratch.partials.Len() / preparedBytes(p.Heads*p.Weights.(*matrix).cols)
	if in, out := p.In.(*buffer), p.Out.(*buffer); in.cols != in.stride || out.cols != out.stride {
		wave = 1 // in a view, only the heads of one row lie evenly apart
	}
	for left := p.Rows; left > 0; left -= wave {
		p.Rows = min(wave, left)
		d.multiplyHeads(p)
		p.InRow, p.OutRow = p.InRow+wave, p.OutRow+wave
	}
}

// multiplyHeads sees each head of a row as a row of its own, and makes a product of each head's matrix with every Heads-th of those.
func (d *Device) multiplyHeads(p device.HeadProduct) {
	all, parts := p.Weights.(*matrix), p.Rows*p.Heads
	byHead := func(b device.Buffer, row int) rowsArg {
		return rowsArg{b.(*buffer).between(row, row+p.Rows).data, int64(b.Cols() / p.Heads)}
	}
	in, out := input{floats: byHead(p.In, p.InRow), cols: all.cols}, byHead(p.Out, p.OutRow)
	if all.kernels.isQuantized {
		in.quantized = d.scratch.partials.Address()
		d.flush() // these rows are not those of the chain
		addToChain(d, preparationKind, parts, in.cols,
			&preparationArgs{in.quantized, in.floats, int32(in.cols), int32(all.kernels.scaleCols)})
	}
	d.lists = d.lists[:0]
	for i := range parts {
		d.lists = append(d.lists, int32(i%p.Rows*p.Heads+i/p.Rows))
	}
	var table uint64
	if p.Rows > 1 {
		table = upload(d, d.lists)
	}
	one, bytes := matrix{kernels: all.kernels, rows: all.rows / p.Heads, cols: all.cols}, all.Bytes()/p.Heads
	for head := range p.Heads {
		rows := listAt(table, head*p.Rows, d.lists[head*p.Rows:])
		one.memory = all.memory.Slice(head*bytes, (head+1)*bytes)
		d.addProduct(&one, p.Scale, productArg{outputs: out, in: rows, out: rows, tokens: int32(p.Rows)})
	}
	d.multiply(in)
	if rest := int(in.floats.stride) - all.cols; rest > 0 {
		out.data, in.floats.data = out.data+4*uint64(one.rows), in.floats.data+4*uint64(all.cols)
		launch(d, d.kernels.copyRows, overRows(parts, rest), &copyArgs{dst: out, src: in.floats, rows: int32(parts), cols: int32(rest)})
	}
}
