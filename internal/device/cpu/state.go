package cpu

import (
	"math"
	"unsafe"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/portable"
)

// stateJob takes the recurrent states of a layer's heads forward, with a task for each segment and each head.
type stateJob[Layer any] struct {
	layer          Layer
	spans          []span // whole segments
	offset, floats int    // of the first head in a segment's state, in bytes, and each head's size
	// advance takes a head's state through some rows of the batch.
	advance func(l *Layer, t *thread, state []float32, head, from, to int)
}

func (j *stateJob[Layer]) begin(layer Layer, segments []device.Segment, offset int) {
	j.layer, j.spans, j.offset = layer, split(j.spans[:0], segments, 1, math.MaxInt32), offset
}

// next runs the job on the next part of the layer's state, which has so many heads of that size.
func (j *stateJob[Layer]) next(d *Device, heads, floats int, advance func(*Layer, *thread, []float32, int, int, int)) {
	j.floats, j.advance = floats, advance
	d.run(j, len(j.spans)*heads)
	j.offset += 4 * heads * floats
}

func (j *stateJob[Layer]) run(t *thread, from, to int) {
	for task := from; task < to; task++ {
		// A head's segments are neighbours, so that long and short ones are divided evenly.
		s, head := j.spans[task%len(j.spans)], task/len(j.spans)
		state, row := j.state(s.State, head), s.firstRow
		if s.Saved != nil {
			row += s.SaveAfter
			j.advance(&j.layer, t, state, head, s.firstRow, row)
			copy(j.state(s.Saved, head), state)
		}
		j.advance(&j.layer, t, state, head, row, s.firstRow+s.Rows)
	}
}

func (j *stateJob[Layer]) state(p device.Page, head int) []float32 {
	data := p.(*page).data[j.offset+4*head*j.floats:][:4*j.floats]
	return unsafe.Slice((*float32)(unsafe.Pointer(&data[0])), j.floats)
}

// softplus is ln(1 + e^x), in a form that cannot overflow.
func softplus(x float32) float32 {
	return max(x, 0) + float32(portable.Log1p(portable.Exp(-math.Abs(float64(x)))))
}
