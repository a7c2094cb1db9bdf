package cpu

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// group is an expert with at most kernels.PanelTokens of its rows.
type group struct {
	gate, up, down                kernels.Matrix
	gateScale, upScale, downScale float32
	index                         int
	in, hidden, out               []int32
}

func (g *group) hasGate() bool { return g.gate.Format != nil }

// hiddenRows are those between an expert's up and down matrices.
type hiddenRows struct {
	prepared []byte
	// In a batch of few rows, a block that is prepared as one would be too large a task. Its pieces then meet in floats.
	floats []float32
	counts []atomic.Int32 // by block of a group's first row: the columns that have arrived
}

// sharedFloats is the size of hiddenRows.floats. A batch with more has enough blocks for any number of threads.
func sharedFloats(l device.Limits) int { return min(l.ExpertRows*l.ExpertCols, 256<<10) }

// feedForwardJob is the two jobs of a FeedForward, and what they share.
type feedForwardJob struct {
	device.Activation
	groups       []group
	indexes      []int32 // that the groups' in and out lie in
	gateIn, upIn kernels.Rows[byte]
	hidden       kernels.Rows[byte]
	counting     []int32

	gateUp gateUpJob
	down   downJob
}

// gateUpJob computes the hidden rows, and prepares them for the down matrices while they are in cache.
type gateUpJob struct {
	*feedForwardJob
	shared       *hiddenRows // nil if each task is a whole block
	step, pieces int         // step is the hidden columns in a piece
}

func (j *gateUpJob) run(t *thread, from, to int) {
	for from < to {
		g, piece := &j.groups[from/j.pieces], from%j.pieces
		count := min(to-from, j.pieces-piece, len(t.gate)/(len(g.in)*j.step))
		firstCol, cols := piece*j.step, count*j.step
		hidden := j.activate(t, g, piece, count)
		if j.shared == nil {
			j.prepare(t, g, hidden, cols, firstCol, cols)
		} else {
			j.gather(t, g, hidden, firstCol, cols)
		}
		from += count
	}
}

// activate returns count pieces of each of a group's hidden rows, from the given one on.
func (j *gateUpJob) activate(t *thread, g *group, piece, count int) []float32 {
	cols := count * j.step
	project := func(dst []float32, weights kernels.Matrix, scale float32, in kernels.Rows[byte], bias device.Buffer) []float32 {
		out := kernels.Rows[float32]{Data: dst[:len(g.in)*cols], Stride: cols, Index: j.counting[:len(g.in)]}
		t.multiply(out, slice(weights, j.step, piece, count), scale, pick(in, g.in))
		t.addBias(out, bias, g.index, piece*j.step, cols)
		return out.Data
	}
	if !g.hasGate() {
		up := project(t.up[:], g.up, g.upScale, j.upIn, j.UpBias)
		t.SquaredReLU(up)
		return up
	}
	gate := project(t.gate[:], g.gate, g.gateScale, j.gateIn, j.GateBias)
	up := project(t.up[:], g.up, g.upScale, j.upIn, j.UpBias)
	t.applyGLU(gate, up, j.GLU)
	return gate
}

// prepare takes whole blocks of a group's hidden rows, which lie stride apart in values.
func (j *gateUpJob) prepare(t *thread, g *group, values []float32, stride, firstCol, cols int) {
	hidden := j.hidden.Data[t.InputBytes(g.down.Format, firstCol):]
	for i, row := range g.hidden {
		t.Prepare(g.down.Format, hidden[int(row)*j.hidden.Stride:], values[i*stride:][:cols])
	}
}

// gather takes any columns of a group's hidden rows. The thread that completes a block prepares it.
func (j *gateUpJob) gather(t *thread, g *group, values []float32, firstCol, cols int) {
	width, blockCols := g.up.Rows, g.down.Format.InputCols()
	start := int(g.hidden[0]) * width
	for i := range g.hidden {
		copy(j.shared.floats[start+i*width+firstCol:], values[i*cols:][:cols])
	}
	for block := firstCol - firstCol%blockCols; block < firstCol+cols; block += blockCols {
		count := &j.shared.counts[(start+block)/kernels.ColsMultiple]
		added := min(block+blockCols, firstCol+cols) - max(block, firstCol)
		if int(count.Add(int32(added))) == blockCols {
			count.Store(0)
			j.prepare(t, g, j.shared.floats[start+block:], width, block, blockCols)
		}
	}
}

// addBias adds cols values of an expert's bias, from the given one on, to each row.
func (t *thread) addBias(rows kernels.Rows[float32], bias device.Buffer, expert, from, cols int) {
	for i := 0; bias != nil && i < len(rows.Index); i++ {
		t.AddScaled(rows.Data[int(rows.Index[i])*rows.Stride:], bias.(*buffer).row(expert)[from:][:cols], 1)
	}
}

type downJob struct {
	*feedForwardJob
	out          *buffer
	step, pieces int // step is the matrix rows in a piece
}

func (j *downJob) run(t *thread, from, to int) {
	for from < to {
		g, piece := &j.groups[from/j.pieces], from%j.pieces
		count := min(to-from, j.pieces-piece)
		out, weights := j.out.rows(piece*j.step, g.out), slice(g.down, j.step, piece, count)
		t.multiply(out, weights, g.downScale, pick(j.hidden, g.hidden))
		t.addBias(out, j.DownBias, g.index, piece*j.step, weights.Rows)
		from += count
	}
}

// setGroups copies what it needs of the experts, and returns how many rows they have.
func (j *feedForwardJob) setGroups(experts []device.Expert) (rows int) {
	j.groups, j.indexes = j.groups[:0], j.indexes[:0]
	keep := func(index []int32) []int32 {
		j.indexes = append(j.indexes, index...)
		return j.indexes[len(j.indexes)-len(index):]
	}
	for _, e := range experts {
		var gate kernels.Matrix
		if e.Gate != nil {
			gate = e.Gate.(*matrix).Matrix
		}
		for from := 0; from < len(e.In); from += kernels.PanelTokens {
			to := min(from+kernels.PanelTokens, len(e.In))
			j.groups = append(j.groups, group{
				gate, e.Up.(*matrix).Matrix, e.Down.(*matrix).Matrix, e.GateScale, e.UpScale, e.DownScale,
				e.Index, keep(e.In[from:to]), j.counting[rows:][:to-from], keep(e.Out[from:to]),
			})
			rows += to - from
		}
	}
	return rows
}

func (d *Device) FeedForward(dst, in device.Buffer, rows int, experts []device.Expert, activation device.Activation) {
	d.StartFeedForward(dst, in, rows, experts, activation)
	d.EndFeedForward()
}

// StartFeedForward sets the other threads going. EndFeedForward must be the device's next call.
func (d *Device) StartFeedForward(dst, in device.Buffer, rows int, experts []device.Expert, activation device.Activation) {
	j := d.feedForwards.next()
	j.Activation, j.counting = activation, d.counting
	hiddenRows, first := j.setGroups(experts), &j.groups[0]
	if first.hasGate() {
		j.gateIn = d.prepare(in.(*buffer), rows, first.gate.Format)
	}
	j.upIn = d.prepare(in.(*buffer), rows, first.up.Format)
	j.hidden = kernels.Rows[byte]{Data: d.hidden.prepared, Stride: d.preparedStride(first.down.Format, first.down.Cols)}

	width := first.up.Rows
	j.gateUp = gateUpJob{feedForwardJob: j, step: first.down.Format.InputCols()}
	step := min(d.pieceRows(first.up, len(j.groups)*width), kernels.ColsMultiple)
	if step < j.gateUp.step && hiddenRows*width <= len(d.hidden.floats) {
		j.gateUp.shared, j.gateUp.step = &d.hidden, step
	}
	j.gateUp.pieces = width / j.gateUp.step
	d.Finish()
	d.start(&j.gateUp, len(j.groups)*j.gateUp.pieces)

	step = d.pieceRows(first.down, len(j.groups)*first.down.Rows)
	j.down = downJob{j, d.written(dst), step, round.Pieces(first.down.Rows, step)}
}

func (d *Device) EndFeedForward() {
	j := d.feedForwards.current()
	d.join()
	d.start(&j.down, len(j.groups)*j.down.pieces)
	if d.isBorrowing {
		d.join()
	}
	d.lent, d.isBorrowing = d.lent[:0], false
}
