package cpu

import (
	"math"
	"unsafe"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// deltaJob has a task for each segment and each head. It runs twice: on the mixed heads, and then on the
// value heads, several of which read one key head.
type deltaJob struct {
	device.DeltaLayer
	out, mixed, gates, decays, rates *buffer
	spans                            []span // whole segments
	stateStart, stateFloats          int    // of the first head in the layer's state, and each head's size
	// advance takes a head's state through some rows of the batch.
	advance func(j *deltaJob, t *thread, state []float32, head, from, to int)
}

func (j *deltaJob) run(t *thread, from, to int) {
	for task := from; task < to; task++ {
		// A head's segments are neighbours, so that long and short ones are divided evenly.
		s, head := j.spans[task%len(j.spans)], task/len(j.spans)
		state, row := j.state(s.State, head), s.firstRow
		if s.Saved != nil {
			row += s.SaveAfter
			j.advance(j, t, state, head, s.firstRow, row)
			copy(j.state(s.Saved, head), state)
		}
		j.advance(j, t, state, head, row, s.firstRow+s.Rows)
	}
}

func (j *deltaJob) state(p device.Page, head int) []float32 {
	data := p.(*page).data[j.StateOffset+4*(j.stateStart+head*j.stateFloats):][:4*j.stateFloats]
	return unsafe.Slice((*float32)(unsafe.Pointer(&data[0])), j.stateFloats)
}

func (j *deltaJob) head(b *buffer, row, head int) []float32 { return b.row(row)[head*j.Dim:][:j.Dim] }

func (j *deltaJob) convolve(t *thread, history []float32, head, from, to int) {
	length := float32(1)
	if head < j.KeyHeads {
		length = float32(1 / math.Sqrt(float64(j.Dim)))
	}
	for row := from; row < to; row++ {
		x := j.head(j.mixed, row, head)
		t.Convolve(x, history, j.Convolution.(*buffer).row(head))
		if head < 2*j.KeyHeads {
			t.Normalize(x, length, device.LengthEpsilon)
		}
	}
}

func (j *deltaJob) deltaRule(t *thread, state []float32, head, from, to int) {
	bias, scale, keyHead := j.DecayBias.(*buffer).data[head], j.DecayScale.(*buffer).data[head], head%j.KeyHeads
	for ; from < to; from += len(t.steps) {
		steps := t.steps[:min(len(t.steps), to-from)]
		for i := range steps {
			row := from + i
			steps[i] = kernels.DeltaStep{
				Query: j.head(j.mixed, row, keyHead), Key: j.head(j.mixed, row, j.KeyHeads+keyHead),
				Value: j.head(j.mixed, row, 2*j.KeyHeads+head), Out: j.head(j.out, row, head),
				LogDecay: scale * softplus(j.decays.row(row)[head]+bias), RateLogit: j.rates.row(row)[head],
			}
		}
		t.DeltaRule(state, steps)
		for i := range steps {
			out, gate := steps[i].Out, j.head(j.gates, from+i, head)
			t.RMSNorm(out, out, j.Norm.(*buffer).row(0), j.NormEpsilon)
			t.SwiGLU(gate, out)
			copy(out, gate)
		}
	}
}

// softplus is ln(1 + e^x), in a form that cannot overflow.
func softplus(x float32) float32 {
	return max(x, 0) + float32(math.Log1p(math.Exp(-math.Abs(float64(x)))))
}

func (d *Device) DeltaNet(dst device.Buffer, in device.DeltaInputs, segments []device.Segment, layer device.DeltaLayer) {
	j := &d.delta
	*j = deltaJob{
		DeltaLayer: layer, out: d.written(dst), mixed: d.written(in.Mixed), gates: d.written(in.Gates),
		decays: in.Decays.(*buffer), rates: in.Rates.(*buffer), spans: split(j.spans[:0], segments, 1, math.MaxInt32),
	}
	j.advance, j.stateFloats = (*deltaJob).convolve, layer.HistoryFloats()
	d.run(j, len(j.spans)*layer.MixedHeads())
	j.advance, j.stateStart, j.stateFloats = (*deltaJob).deltaRule, layer.MixedHeads()*layer.HistoryFloats(), layer.Dim*layer.Dim
	d.run(j, len(j.spans)*layer.ValueHeads)
}
