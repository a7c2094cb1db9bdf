package cpu

import (
	"math"
	"unsafe"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
)

// convolutionCols is the channels in a task, whose weights and history stay in the first-level cache.
const convolutionCols = 256

// convolutionJob has a task for each segment and each run of channels.
type convolutionJob struct {
	device.Convolution
	dst, src *buffer
	spans    []span // whole segments
	runCols  int
}

func (j *convolutionJob) run(t *thread, from, to int) {
	for task := from; task < to; task++ {
		s, run := j.spans[task%len(j.spans)], task/len(j.spans)
		for i := range s.Rows {
			j.convolve(t, s.State, run, s.firstRow+i, s.Position+i)
			if s.Saved != nil && i+1 == s.SaveAfter {
				for slot := range j.Slots {
					copy(j.slot(s.Saved, run, slot), j.slot(s.State, run, slot))
				}
			}
		}
	}
}

// channels returns a run's part of a row.
func (j *convolutionJob) channels(row []float32, run int) []float32 {
	return row[run*j.runCols : min((run+1)*j.runCols, len(row))]
}

func (j *convolutionJob) slot(state device.Page, run, position int) []float32 {
	data := state.(*page).data[j.StateOffset+4*j.src.cols*(position%j.Slots):][:4*j.src.cols]
	return j.channels(unsafe.Slice((*float32)(unsafe.Pointer(&data[0])), j.src.cols), run)
}

func (j *convolutionJob) convolve(t *thread, state device.Page, run, row, position int) {
	in, out := j.channels(j.src.row(row), run), j.channels(j.dst.row(row), run)
	copy(j.slot(state, run, position), in)
	copy(out, in)
	t.Scale(out, j.Skip)
	for back := min(j.Taps-1, position/j.Dilation); back >= 0; back-- {
		earlier := j.slot(state, run, position-back*j.Dilation)
		t.AddProduct(out, earlier, j.Weights.(*buffer).data[(j.Taps-1-back)*j.src.cols+run*j.runCols:])
		if j.HeadWeights != nil {
			t.AddScaled(out, earlier, j.HeadWeights.(*buffer).row(row)[run*j.Taps+back])
		}
	}
	t.Scale(out, j.Scale)
	if j.IsActivated {
		t.Gate(out, out)
	}
}

func (d *Device) Convolve(dst, src device.Buffer, segments []device.Segment, c device.Convolution) {
	j := &d.convolutions
	*j = convolutionJob{c, d.written(dst), src.(*buffer), split(j.spans[:0], segments, 1, math.MaxInt32), convolutionCols}
	if c.HeadWeights != nil {
		j.runCols = j.src.cols / (c.HeadWeights.Cols() / c.Taps)
	}
	tasks, rows := len(j.spans)*round.Pieces(j.src.cols, j.runCols), 0
	for _, s := range segments {
		rows += s.Rows
	}
	if rows > mostRowsAlone {
		d.run(j, tasks)
		return
	}
	d.Finish()
	j.run(d.threads[0], 0, tasks)
}
