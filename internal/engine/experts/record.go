package experts

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sluice/sluice/internal/engine/experts/trace"
)

type recorder struct {
	*trace.Writer
	alone bool // not merged with other workers' traces, so this cache's jobs need only their numbers
}

func (r *recorder) name(job *Job) string {
	if r.alone && job.id.origin == job.cache.nextJob.origin {
		return fmt.Sprintf("r%d", job.id.number)
	}
	return fmt.Sprintf("r%d-%08x", job.id.number, job.id.origin)
}

// Record writes the routing of every token to out as a trace, until stop is
// called. The engine loop does the writing, so out must not block for long.
func (c *Cache) Record(out io.Writer) (stop func() error, err error) {
	return c.addRecorder(out, true)
}

// RecordForMerge is Record for a trace that is merged with other workers': its names of requests are unique among them.
func (c *Cache) RecordForMerge(out io.Writer) (stop func() error, err error) {
	return c.addRecorder(out, false)
}

func (c *Cache) addRecorder(out io.Writer, alone bool) (stop func() error, err error) {
	if c.own.keys() == 0 {
		return nil, errors.New("the model has no experts, so there is no routing to trace")
	}
	header := trace.Header{Layers: len(c.layout.Layers), Experts: c.shape.Experts, TopK: c.shape.TopK, Model: c.model.ModelName()}
	for _, layer := range c.layout.Layers {
		header.ExpertBytes = append(header.ExpertBytes, layer.FileBytes)
	}
	r := &recorder{trace.NewWriter(out, header), alone}
	if err := r.Flush(); err != nil {
		return nil, fmt.Errorf("write the trace: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recorders = append(c.recorders, r)
	return func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.recorders = slices.DeleteFunc(c.recorders, func(other *recorder) bool { return other == r })
		if err := r.Flush(); err != nil {
			return fmt.Errorf("write the trace: %w", err)
		}
		return nil
	}, nil
}

func (c *Cache) openTrace() error {
	if c.opts.Trace == "" {
		return nil
	}
	file, err := trace.Create(c.opts.Trace)
	if err != nil {
		return err
	}
	stop, err := c.Record(file)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	c.endTrace = func() error { return errors.Join(stop(), file.Close()) }
	return nil
}

// record notes one row's routing in one layer.
func (c *Cache) record(r Routing, i int) {
	if len(c.recorders) == 0 {
		return
	}
	row := r.Rows[i]
	line := row.Job.lines[row.Position]
	if line == nil {
		line = c.newLine(row)
	}
	layer := c.layerOf[r.Layer]
	line.Experts[layer] = slices.Clone(c.chosen(r, i))
	line.Weights[layer] = slices.Clone(r.Weights[i*c.shape.TopK:][:c.shape.TopK])
}

func (c *Cache) newLine(row Row) *trace.Line {
	layers := len(c.layout.Layers)
	line := &trace.Line{
		Phase: trace.Prefill, Token: &row.Token, Position: &row.Position,
		Experts: slices.Repeat([][]int32{{}}, layers), Weights: slices.Repeat([][]float32{{}}, layers),
	}
	if row.Decode {
		line.Phase = trace.Decode
	}
	if row.Job.lines == nil {
		row.Job.lines = map[int]*trace.Line{}
	}
	row.Job.lines[row.Position] = line
	return line
}

func (c *Cache) flushTrace(rows []Row) {
	for _, row := range rows {
		if line := row.Job.lines[row.Position]; line != nil {
			delete(row.Job.lines, row.Position)
			for _, r := range c.recorders {
				line.Request = r.name(row.Job)
				r.Write(line)
			}
		}
	}
	for _, r := range c.recorders {
		_ = r.Flush() // A trace must not fail jobs. The writer keeps the error for stop.
	}
}
