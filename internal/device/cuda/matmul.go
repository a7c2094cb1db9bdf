//go:build cuda

package cuda

import (
	"cmp"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// leastManyTokens fill enough of a block of the kernel for many. Both kernels give the same bits.
const leastManyTokens = 3*fewTokens + 1

// prepared says whose rows are in scratch.inputs. Experts that arrive one by one all use the same.
type prepared struct {
	source          *buffer
	rows, scaleCols int
}

func preparedBytes(values int) int { return round.Pieces(values, inputCols) * inputBytes }

// input is rows in both forms that products take. If it has a source, the quantized form is yet to be made.
type input struct {
	floats    rowsArg
	quantized uint64
	cols      int
	source    *buffer
	rows      int
}

// inputOf returns the first rows of b.
func (d *Device) inputOf(b *buffer, rows int) input {
	return input{b.first(rows), d.scratch.inputs.Slice(0, preparedBytes(rows*b.cols)).Address(), b.cols, b, rows}
}

// prepare makes the quantized form that the next launch needs, unless that is still there.
func (d *Device) prepare(in input, scaleCols int) {
	if d.prepared.source != in.source || d.prepared.rows < in.rows || d.prepared.scaleCols != scaleCols {
		d.prepared = prepared{in.source, in.rows, scaleCols}
		addToChain(d, preparationKind, in.rows, in.cols,
			&preparationArgs{in.quantized, in.floats, int32(in.cols), int32(scaleCols)})
	}
}

// product is one that is yet to be launched.
type product struct {
	productArg
	kernels *formatKernels
}

// addProduct completes arg with weights, and adds it to the pending products.
func (d *Device) addProduct(weights device.Matrix, scale float32, arg productArg) {
	m := weights.(*matrix)
	if int64(m.rows) > arg.outputs.stride {
		panic("cuda: a product is wider than its output")
	}
	arg.weights, arg.tiles = m.memory.Address(), int32(round.Pieces(m.rows, kernels.TileRows))
	arg.scale = cmp.Or(scale, 1)
	d.products = append(d.products, product{arg, m.kernels})
}

// kernel returns the one for p, with the tokens and tiles that a block of it takes.
func (p *product) kernel() (k kernel, tokens, tiles int) {
	if p.tokens < leastManyTokens {
		return p.kernels.few, fewTokens, 1
	}
	return p.kernels.many, manyTokens, manyTiles
}

// multiply launches the pending products. Those with the same kernel go together.
func (d *Device) multiply(in input) {
	args := productsArgs{floats: in.floats, inputs: in.quantized, cols: int64(in.cols)}
	for len(d.products) > 0 {
		if format := d.products[0].kernels; format.isQuantized && in.source != nil {
			d.prepare(in, format.scaleCols)
		}
		k, tokens, tiles := d.products[0].kernel()
		grid, left := driver.Dim{}, d.products[:0]
		for _, p := range d.products {
			if own, _, _ := p.kernel(); own != k || grid.Z == maxProducts {
				left = append(left, p)
				continue
			}
			args.each[grid.Z] = p.productArg
			grid.X = max(grid.X, round.Pieces(int(p.tokens), tokens))
			grid.Y = max(grid.Y, round.Pieces(int(p.tiles), tiles))
			grid.Z++
		}
		launch(d, k, grid, &args)
		d.products = left
	}
}

func (d *Device) MatMul(in device.Buffer, rows int, products ...device.Product) {
	for _, p := range products {
		d.addProduct(p.Weights, p.Scale, productArg{outputs: d.written(p.Out, rows), tokens: int32(rows)})
	}
	d.multiply(d.inputOf(in.(*buffer), rows))
}

// FeedForward lays the experts' hidden rows one after the other.
func (d *Device) FeedForward(dst, in device.Buffer, rows int, experts []device.Expert, activation device.Activation) {
	out, down := dst.(*buffer), experts[0].Down.(*matrix)
	lists, hiddenRows := d.uploadLists(experts, rows, out.rows())
	values := hiddenRows * down.cols
	gate := rowsArg{d.scratch.gate.Slice(0, 4*values).Address(), int64(down.cols)}
	up := rowsArg{d.scratch.up.Address(), int64(down.cols)}
	hasGate := experts[0].Gate != nil
	if !hasGate {
		up = gate
	}
	hidden := input{floats: gate, cols: down.cols}
	if down.kernels.isQuantized {
		hidden.quantized = d.scratch.hiddenInputs.Address()
	}

	first := 0
	for _, e := range experts {
		arg := productArg{in: listAt(lists, first, e.In), out: rowList{first: int64(first)}, tokens: int32(len(e.In))}
		if hasGate {
			arg.outputs, arg.bias = gate, rowAddress(activation.GateBias, e.Index)
			d.addProduct(e.Gate, e.GateScale, arg)
		}
		arg.outputs, arg.bias = up, rowAddress(activation.UpBias, e.Index)
		d.addProduct(e.Up, e.UpScale, arg)
		first += len(e.In)
	}
	d.multiply(d.inputOf(in.(*buffer), rows))

	launch(d, d.kernels.activate, overRows(hiddenRows, down.cols), &activationArgs{
		inputs: hidden.quantized, gate: gate, up: up, cols: int32(down.cols), scaleCols: int32(down.kernels.scaleCols),
		glu: activation.GLU, hasGate: flag(hasGate),
	})

	first = 0
	for _, e := range experts {
		d.addProduct(e.Down, e.DownScale, productArg{
			outputs: d.written(out, out.rows()), bias: rowAddress(activation.DownBias, e.Index),
			in: rowList{first: int64(first)}, out: listAt(lists, hiddenRows+first, e.Out), tokens: int32(len(e.In)),
		})
		first += len(e.In)
	}
	d.multiply(hidden)
	d.borrowed = d.borrowed[:0]
}

// uploadLists makes one table of all the experts' In and then all their Out, unless each is a run.
func (d *Device) uploadLists(experts []device.Expert, inRows, outRows int) (table uint64, hiddenRows int) {
	d.lists = d.lists[:0]
	areRuns := true
	for _, e := range experts {
		d.lists, areRuns = append(d.lists, e.In...), areRuns && isRun(e.In) && isRun(e.Out)
	}
	hiddenRows = len(d.lists)
	for _, e := range experts {
		d.lists = append(d.lists, e.Out[:len(e.In)]...)
	}
	requireRows(d.lists[:hiddenRows], inRows)
	requireRows(d.lists[hiddenRows:], outRows)
	if areRuns {
		return 0, hiddenRows
	}
	return upload(d, d.lists), hiddenRows
}

// listAt returns rows, which are in uploadLists' table from index on.
func listAt(table uint64, index int, rows []int32) rowList {
	if table == 0 && len(rows) > 0 {
		return rowList{first: int64(rows[0])}
	}
	return rowList{list: table + 4*uint64(index)}
}
