package cpu

import (
	"math"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// deltaLayer is the arguments of a DeltaNet.
type deltaLayer struct {
	device.DeltaLayer
	out, mixed, gates, decays, rates *buffer
}

func (l *deltaLayer) head(b *buffer, row, head int) []float32 { return b.row(row)[head*l.Dim:][:l.Dim] }

func (l *deltaLayer) convolve(t *thread, history []float32, head, from, to int) {
	length := float32(1)
	if head < l.KeyHeads {
		length = float32(1 / math.Sqrt(float64(l.Dim)))
	}
	for row := from; row < to; row++ {
		x := l.head(l.mixed, row, head)
		t.Convolve(x, history, l.Convolution.(*buffer).row(head), nil)
		if head < 2*l.KeyHeads {
			t.Normalize(x, length, device.LengthEpsilon)
		}
	}
}

func (l *deltaLayer) deltaRule(t *thread, state []float32, head, from, to int) {
	bias, scale, keyHead := l.DecayBias.(*buffer).data[head], l.DecayScale.(*buffer).data[head], l.KeyHead(head)
	for ; from < to; from += len(t.steps) {
		steps := t.steps[:min(len(t.steps), to-from)]
		for i := range steps {
			row := from + i
			steps[i] = kernels.DeltaStep{
				Query: l.head(l.mixed, row, keyHead), Key: l.head(l.mixed, row, l.KeyHeads+keyHead),
				Value: l.head(l.mixed, row, 2*l.KeyHeads+head), Out: l.head(l.out, row, head),
				Rate: l.rates.row(row)[head],
			}
			if l.LeastLogDecay == 0 {
				steps[i].LogDecay = scale * softplus(l.decays.row(row)[head]+bias)
			} else {
				steps[i].KeyDecays, steps[i].DecayedKey = t.gate[i*l.Dim:][:l.Dim], t.up[i*l.Dim:][:l.Dim]
				l.decayByKey(t, &steps[i], row, head)
			}
		}
		t.DeltaRule(state, steps)
		for i := range steps {
			out, gate := steps[i].Out, l.head(l.gates, from+i, head)
			t.RMSNorm(out, out, l.Norm.(*buffer).row(0), l.NormEpsilon)
			if l.HasSigmoidGate {
				t.Gate(out, gate)
			} else {
				t.SwiGLU(gate, out)
				copy(out, gate)
			}
		}
	}
}

// decayByKey fills a step's KeyDecays and DecayedKey.
func (l *deltaLayer) decayByKey(t *thread, step *kernels.DeltaStep, row, head int) {
	gates := step.DecayedKey // until the decays are known
	copy(gates, l.head(l.decays, row, head))
	t.AddScaled(gates, l.head(l.DecayBias.(*buffer), 0, head), 1)
	t.Scale(gates, -l.DecayScale.(*buffer).data[head])
	for i := range step.KeyDecays {
		step.KeyDecays[i] = l.LeastLogDecay
	}
	t.Gate(step.KeyDecays, gates)
	t.Exp(step.KeyDecays)
	copy(step.DecayedKey, step.Key)
	t.Multiply(step.DecayedKey, step.KeyDecays)
}

// DeltaNet finishes the mixed heads first, since several value heads read one key head.
func (d *Device) DeltaNet(dst device.Buffer, in device.DeltaInputs, segments []device.Segment, layer device.DeltaLayer) {
	d.delta.begin(deltaLayer{
		DeltaLayer: layer, out: d.written(dst), mixed: d.written(in.Mixed), gates: d.written(in.Gates),
		decays: in.Decays.(*buffer), rates: in.Rates.(*buffer),
	}, segments, layer.StateOffset)
	d.delta.next(d, layer.MixedHeads(), layer.HistoryFloats(), (*deltaLayer).convolve)
	d.delta.next(d, layer.ValueHeads, layer.Dim*layer.Dim, (*deltaLayer).deltaRule)
}
