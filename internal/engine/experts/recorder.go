package experts

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/engine/experts/trace"
)

// recorder writes the routing to traces. It has its own lock, so that a slow writer holds up no loader and no heartbeat.
type recorder struct {
	header trace.Header
	origin uint32      // of the jobs that start in this cache
	isOn   atomic.Bool // there are outputs; spares the lock while there are none

	mu      sync.Mutex // guards all below
	outputs []*traceOutput
	pending map[tokenAt]*trace.Line // the tokens whose forward pass is under way
}

type tokenAt struct {
	job      *Job
	position int
}

type traceOutput struct {
	*trace.Writer
	isMerged bool // with other workers' traces, so a job's number alone is ambiguous
}

func newRecorder(model string, shape Shape, origin uint32) *recorder {
	header := trace.Header{Model: model, Experts: shape.Experts, TopK: shape.TopK}
	if loop := shape.loop(); loop.Visits > 1 && loop.First < loop.End {
		header.Loop = loop
	}
	for _, layer := range shape.Hashed {
		header.Hashed = append(header.Hashed, shape.layersBefore(layer))
	}
	for _, layer := range shape.layout().Layers {
		header.Layers++
		header.ExpertBytes = append(header.ExpertBytes, layer.FileBytes)
	}
	return &recorder{header: header, origin: origin, pending: map[tokenAt]*trace.Line{}}
}

// Record writes the routing of every token to out as a trace, until stop is
// called. The engine loop does the writing, so out must not block for long.
func (c *Cache) Record(out io.Writer) (stop func() error, err error) { return c.record(out, false) }

// RecordForMerge is Record for a trace that is merged with other workers': its names of requests are unique among them.
func (c *Cache) RecordForMerge(out io.Writer) (stop func() error, err error) {
	return c.record(out, true)
}

// IsRecording reports whether a trace is being written.
func (c *Cache) IsRecording() bool { return c.recorder.isOn.Load() }

func (c *Cache) record(out io.Writer, isMerged bool) (stop func() error, err error) {
	if c.own.Len() == 0 {
		return nil, errors.New("the model has no experts, so there is no routing to trace")
	}
	r := c.recorder
	output := &traceOutput{trace.NewWriter(out, r.header), isMerged}
	if err := output.Flush(); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outputs = append(r.outputs, output)
	r.isOn.Store(true)
	return func() error { return r.stop(output) }, nil
}

func (r *recorder) stop(output *traceOutput) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outputs = remove(r.outputs, output)
	if len(r.outputs) == 0 {
		r.isOn.Store(false)
		clear(r.pending)
	}
	return output.Flush()
}

// observe notes one layer's routing, for the rows of the given phases.
func (r *recorder) observe(routing Routing, layer int, prefill, decode bool) {
	if !r.isOn.Load() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	topK, step := r.header.TopK, r.header.Loop.Step(layer, routing.Visit)
	for i, row := range routing.Rows {
		if len(r.outputs) == 0 || row.Decode && !decode || !row.Decode && !prefill {
			continue
		}
		at := tokenAt{row.Job, row.Position}
		if r.pending[at] == nil {
			r.pending[at] = r.header.NewLine(row.Decode, row.Token, row.Position)
		}
		r.pending[at].Experts[step] = slices.Clone(routing.Experts[i*topK:][:topK])
		r.pending[at].Weights[step] = slices.Clone(routing.Weights[i*topK:][:topK])
	}
}

// endStep writes the lines of rows, whose forward pass has ended.
func (r *recorder) endStep(rows []Row) {
	if !r.isOn.Load() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, row := range rows {
		at := tokenAt{row.Job, row.Position}
		if line := r.pending[at]; line != nil {
			delete(r.pending, at)
			for _, output := range r.outputs {
				line.Request = r.name(row.Job.id, output.isMerged)
				output.Write(line)
			}
		}
	}
	for _, output := range r.outputs {
		_ = output.Flush() // A trace must not fail jobs. The writer keeps the error for stop.
	}
}

func (r *recorder) name(id jobID, isMerged bool) string {
	if !isMerged && id.Origin == r.origin {
		return fmt.Sprintf("r%d", id.Number)
	}
	return fmt.Sprintf("r%d-%08x", id.Number, id.Origin)
}

// forget drops the lines of a job that ended in the middle of a pass.
func (r *recorder) forget(job *Job) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.pending, func(at tokenAt, _ *trace.Line) bool { return at.job == job })
}
