package cpu

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// group is an expert with at most kernels.PanelTokens of its rows.
type group struct {
	gate, up, down  kernels.Matrix
	index           int
	in, hidden, out []int32
}

// gateUpJob computes the hidden rows, and prepares them for the down matrices while they are in cache.
type gateUpJob struct {
	device.Activation
	groups       []group
	gateIn, upIn *input
	hidden       kernels.Rows[byte]
	counting     []int32
}

// taskCols is the piece of an expert's hidden row that one task computes and prepares.
func (j *gateUpJob) taskCols() int { return j.groups[0].down.Format.InputCols() }

func (j *gateUpJob) pieces() int { return j.groups[0].gate.Rows / j.taskCols() }

func (j *gateUpJob) run(t *thread, from, to int) {
	taskCols := j.taskCols()
	for from < to {
		g, piece := &j.groups[from/j.pieces()], from%j.pieces()
		count := min(to-from, j.pieces()-piece, len(t.gate)/(len(g.in)*taskCols))
		cols := count * taskCols
		gate := kernels.Rows[float32]{Data: t.gate[:len(g.in)*cols], Stride: cols, Index: j.counting[:len(g.in)]}
		up := kernels.Rows[float32]{Data: t.up[:], Stride: cols, Index: gate.Index}
		t.MatMul(gate, slice(g.gate, taskCols, piece, count), j.gateIn.pick(g.in))
		t.MatMul(up, slice(g.up, taskCols, piece, count), j.upIn.pick(g.in))
		t.addBias(gate, j.GateBias, g.index, piece*taskCols, cols)
		t.addBias(up, j.UpBias, g.index, piece*taskCols, cols)
		if j.GateLimit != 0 {
			limitGate(gate.Data, up.Data, j.GateLimit)
		}
		if j.IsGELU {
			t.GeGLU(gate.Data, up.Data)
		} else {
			t.SwiGLU(gate.Data, up.Data)
		}
		hidden := j.hidden.Data[t.InputBytes(g.down.Format, piece*taskCols):]
		for i, row := range g.hidden {
			t.Prepare(g.down.Format, hidden[int(row)*j.hidden.Stride:], gate.Data[i*cols:][:cols])
		}
		from += count
	}
}

// addBias adds cols values of an expert's bias, from the given one on, to each row.
func (t *thread) addBias(rows kernels.Rows[float32], bias device.Buffer, expert, from, cols int) {
	for i := 0; bias != nil && i < len(rows.Index); i++ {
		t.AddScaled(rows.Data[int(rows.Index[i])*rows.Stride:], bias.(*buffer).row(expert)[from:][:cols], 1)
	}
}

// limitGate changes gate and up so that SwiGLU gives the form of device.Activation.GateLimit.
func limitGate(gate, up []float32, limit float32) {
	const steepness = 1.702
	for i, g := range gate {
		gate[i], up[i] = min(g, limit)*steepness, (max(-limit, min(up[i], limit))+1)*(1/steepness)
	}
}

type downJob struct {
	*gateUpJob
	out          *buffer
	step, pieces int // step is the matrix rows in a piece
}

func (j *downJob) run(t *thread, from, to int) {
	for from < to {
		g, piece := &j.groups[from/j.pieces], from%j.pieces
		count := min(to-from, j.pieces-piece)
		hidden := kernels.Rows[byte]{Data: j.hidden.Data, Stride: j.hidden.Stride, Index: g.hidden}
		out, weights := j.out.rows(piece*j.step, g.out), slice(g.down, j.step, piece, count)
		t.MatMul(out, weights, hidden)
		t.addBias(out, j.DownBias, g.index, piece*j.step, weights.Rows)
		from += count
	}
}

func (d *Device) FeedForward(dst, in device.Buffer, rows int, experts []device.Expert, activation device.Activation) {
	j := &d.gateUp
	j.Activation, j.groups, j.counting = activation, j.groups[:0], d.counting
	hidden := d.counting
	for _, e := range experts {
		for from := 0; from < len(e.In); from += kernels.PanelTokens {
			to := min(from+kernels.PanelTokens, len(e.In))
			j.groups = append(j.groups, group{
				e.Gate.(*matrix).Matrix, e.Up.(*matrix).Matrix, e.Down.(*matrix).Matrix,
				e.Index, e.In[from:to], hidden[:to-from], e.Out[from:to],
			})
			hidden = hidden[to-from:]
		}
	}
	d.borrowed = d.borrowed[:0]

	first := &j.groups[0]
	j.gateIn = d.prepare(in.(*buffer), rows, first.gate.Format)
	j.upIn = d.prepare(in.(*buffer), rows, first.up.Format)
	j.hidden.Stride = d.preparedStride(first.down.Format, first.down.Cols)
	d.run(j, len(j.groups)*j.pieces())

	step := rowsWithin(first.down, taskBytes)
	d.down = downJob{j, d.written(dst), step, round.Pieces(first.down.Rows, step)}
	d.run(&d.down, len(j.groups)*d.down.pieces)
}
