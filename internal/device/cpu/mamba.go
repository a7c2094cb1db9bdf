package cpu

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// mambaLayer is the arguments of a Mamba.
type mambaLayer struct {
	device.MambaLayer
	out, mixed, gates, steps *buffer
}

func (l *mambaLayer) convolve(t *thread, history []float32, run, from, to int) {
	first := run * l.StateDim
	weights, bias := l.Convolution.(*buffer).row(run), l.ConvolutionBias.(*buffer).data[first:][:l.StateDim]
	for row := from; row < to; row++ {
		t.Convolve(l.mixed.row(row)[first:][:l.StateDim], history, weights, bias)
	}
}

func (l *mambaLayer) scan(t *thread, state []float32, head, from, to int) {
	bias, scale, skip := l.StepBias.(*buffer).data[head], l.DecayScale.(*buffer).data[head], l.Skip.(*buffer).data[head]
	own := func(b *buffer, row int) []float32 { return b.row(row)[head*l.HeadDim:][:l.HeadDim] }
	firstB := l.Inner() + head/(l.Heads/l.Groups)*l.StateDim
	firstC := firstB + l.Groups*l.StateDim
	for ; from < to; from += len(t.steps) {
		steps := t.steps[:min(len(t.steps), to-from)]
		for i := range steps {
			row := from + i
			mixed, step := l.mixed.row(row), softplus(l.steps.row(row)[head]+bias)
			steps[i] = kernels.DeltaStep{
				Query: mixed[firstC:][:l.StateDim], Key: mixed[firstB:][:l.StateDim],
				Value: own(l.mixed, row), Out: own(l.out, row), LogDecay: scale * step, Rate: step,
			}
		}
		t.Scan(state, steps)
		for i := range steps {
			t.AddScaled(steps[i].Out, steps[i].Value, skip)
		}
	}
}

// run gates and normalizes the scan's outputs, with a task for each row and each group.
func (l *mambaLayer) run(t *thread, from, to int) {
	cols := l.Inner() / l.Groups
	for task := from; task < to; task++ {
		row, group := task/l.Groups, task%l.Groups
		out, gated := l.out.row(row)[group*cols:][:cols], l.gates.row(row)[group*cols:][:cols]
		t.SwiGLU(gated, out)
		t.RMSNorm(out, gated, l.Norm.(*buffer).row(group), l.NormEpsilon)
	}
}

func (d *Device) Mamba(dst device.Buffer, in device.MambaInputs, segments []device.Segment, layer device.MambaLayer) {
	d.mamba.begin(mambaLayer{
		MambaLayer: layer, out: d.written(dst), mixed: d.written(in.Mixed), gates: d.written(in.Gates), steps: in.Steps.(*buffer),
	}, segments, layer.StateOffset)
	d.mamba.next(d, layer.Channels()/layer.StateDim, (kernels.ConvolutionTaps-1)*layer.StateDim, (*mambaLayer).convolve)
	d.mamba.next(d, layer.Heads, layer.StateDim*layer.HeadDim, (*mambaLayer).scan)

	rows := 0
	for _, s := range segments {
		rows += s.Skip + s.Rows
	}
	d.run(&d.mamba.layer, rows*layer.Groups)
}
