package encoder

import (
	"context"
	"iter"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

const (
	// tasksPerThread even out the threads' speeds.
	tasksPerThread = 4
	// mostTaskCols of a product are still in the cache when their bias and activation are applied.
	mostTaskCols = 128
)

// pass takes some sequences through the transformer. Once its context has ended, its operations do nothing.
type pass struct {
	*transformer
	buffers
	ctx       context.Context
	threads   Threads
	sequences []sequence
	rows      int
	counting  [chunkRows]int32              // 0, 1, 2, ...
	inputs    [chunkRows][]float32          // of the products that are being computed
	rotate    func(head []float32, row int) // nil if queries and keys are not rotated
}

// newPass starts a pass whose sequences have these lengths, and lie one after the other in x.
func (e *encoder) newPass(ctx context.Context, threads Threads, lengths ...int) (p *pass, err error) {
	if e.weights.mapping == nil {
		return nil, errNotLoaded
	}
	p = &pass{transformer: &e.transformer, ctx: ctx, threads: threads}
	positions := 0
	for _, length := range lengths {
		positions += storedPositions(length)
	}
	p.buffers, err = e.scratch.buffers(p.transformer, positions)
	if err != nil {
		return nil, err
	}
	for i := range p.counting {
		p.counting[i] = int32(i)
	}
	p.placeSequences(lengths)
	return p, nil
}

func (p *pass) run(tasks int, do func(core *kernels.Core, task int)) {
	if p.ctx.Err() == nil {
		p.threads.RunTasks(tasks, do)
	}
}

// eachRow shares out rows in runs. A run of a whole tile keeps two threads from storing keys in one cache line.
func (p *pass) eachRow(rows int, do func(core *kernels.Core, row int)) {
	step := min(kernels.TileRows, round.Pieces(rows, p.threads.Threads()))
	p.run(round.Pieces(rows, step), func(core *kernels.Core, task int) {
		for row := task * step; row < min(rows, (task+1)*step); row++ {
			do(core, row)
		}
	})
}

// chunks cuts rows into runs of like length, and yields the first row and the length of each.
func chunks(rows int) iter.Seq2[int, int] {
	return func(yield func(first, count int) bool) {
		step := round.Pieces(rows, round.Pieces(rows, chunkRows))
		for first := 0; first < rows && yield(first, min(step, rows-first)); first += step {
		}
	}
}

// product asks for out = then(in · weightsᵀ + bias).
type product struct {
	out     grid
	weights *linear
	then    func(core *kernels.Core, values []float32) // gets any run of a row's values; may be nil
}

// source gives a row of a product's input. It may compute the row, and must leave room for padding after it.
type source func(core *kernels.Core, row int) []float32

func (g grid) source(_ *kernels.Core, row int) []float32 { return g.row(row) }

// project computes products of the same rows, of at most one chunk. It calls in once for each row. A single product
// may write over its input.
func (p *pass) project(rows int, in source, products ...product) {
	for done := 0; done < len(products); {
		first, sharing := products[done].weights, 1
		for _, next := range products[done+1:] {
			if first.input != nil || next.weights.input != nil || !first.Format.SameInput(next.weights.Format) {
				break
			}
			sharing++
		}
		prepared := kernels.Rows[byte]{Data: p.prepared, Stride: paddedBytes(first.Cols)}
		p.eachRow(rows, func(core *kernels.Core, row int) {
			if done == 0 {
				p.inputs[row] = in(core, row)
			}
			first.prepare(core, prepared.Data[row*prepared.Stride:][:prepared.Stride], p.inputs[row])
		})
		p.multiply(rows, prepared, products[done:done+sharing])
		done += sharing
	}
}

// prepare puts x in the form that the matrix multiplies. dst has room for x as floats.
func (l *linear) prepare(core *kernels.Core, dst []byte, x []float32) {
	x = x[:l.Cols]
	clear(x[l.inCols:])
	if l.input == nil {
		core.Prepare(l.Format, dst, x)
		return
	}
	// Another matrix may need x with other bounds, so it is clamped in copies.
	var piece [kernels.MaxInputCols]float32
	for from := 0; from < len(x); from += len(piece) {
		clamped := piece[:copy(piece[:], x[from:])]
		l.input.clamp(core, clamped)
		core.Prepare(l.Format, dst[core.InputBytes(l.Format, from):], clamped)
	}
}

// multiply has a task for each panel of rows and each run of a product's columns.
func (p *pass) multiply(rows int, in kernels.Rows[byte], products []product) {
	panels, allCols := round.Pieces(rows, kernels.PanelTokens), 0
	for _, product := range products {
		allCols += product.weights.Rows
	}
	const pair = 2 * kernels.TileRows // The kernels prefer an even number of tiles.
	step := min(mostTaskCols, round.Up(round.Pieces(panels*allCols, tasksPerThread*p.threads.Threads()), pair))
	pieces, panelRows := 0, round.Pieces(rows, panels)
	for _, product := range products {
		pieces += round.Pieces(product.weights.Rows, step)
	}
	p.run(panels*pieces, func(core *kernels.Core, task int) {
		in, panel, from := in, task/pieces, task%pieces*step
		in.Index = p.counting[panel*panelRows : min(rows, (panel+1)*panelRows)]
		for _, product := range products {
			if from < product.weights.Rows {
				product.compute(core, in, from, min(from+step, product.weights.Rows))
				return
			}
			from -= round.Up(product.weights.Rows, step)
		}
	})
}

// compute fills some columns of the rows that in has.
func (p product) compute(core *kernels.Core, in kernels.Rows[byte], from, to int) {
	l := p.weights
	core.MatMul(kernels.Rows[float32]{Data: p.out.data[from:], Stride: p.out.stride, Index: in.Index}, l.Slice(from, to), in)
	for _, row := range in.Index {
		values := p.out.data[int(row)*p.out.stride:][from:to]
		if l.bias != nil {
			core.AddScaled(values, l.bias.values[l.firstBias:][from:to], 1)
		}
		if l.output != nil {
			l.output.clamp(core, values)
		}
		if p.then != nil {
			p.then(core, values)
		}
	}
}

func erfGELU(core *kernels.Core, values []float32)  { core.GELU(values, kernels.ErfGELU) }
func tanhGELU(core *kernels.Core, values []float32) { core.GELU(values, kernels.TanhGELU) }
