// Package batch answers a file of jobs, directly or through the durable queue, and writes the results in the file's order.
// Its memory does not grow with the file.
package batch

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/cmd/sluice/internal/results"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/wire/outputs"
	"github.com/sluice/sluice/internal/wire/protocol"
)

const maxModels = 8

// Batch is one run over a file.
type Batch struct {
	File *jobsfile.File
	Name string // the batch of the jobs that name none
	// IsNamedByUser makes Name the batch of the other jobs too.
	IsNamedByUser bool
	Concurrency   int
	Format        results.Format
	Out           io.Writer
	Progress      progress.Reporter
	// Written, if set, is called with each new result once it is in Out. Its output is left out.
	Written func(client.Result)

	// Tally counts the entries in Out, but for those that an interruption has ended.
	Tally        progress.Tally
	firstFailure *client.Error
	recalled     int64    // answers that the journal had
	badAnswers   int64    // failures of jobs that have an answer
	cutOff       int64    // answers that did not fail for it
	models       []string // that have answered, up to maxModels
}

// Err says that jobs have failed, if any has.
func (b *Batch) Err() error {
	if b.firstFailure == nil {
		return nil
	}
	return fmt.Errorf("%d of %d jobs failed, the first with %w", b.Tally.Failed, b.File.Count, b.firstFailure)
}

// HeapBytes bounds the memory that Run takes for the file: a pass over it, the tasks that are held, and the copies that are
// made of its largest job as that is read and written.
func (b *Batch) HeapBytes() int64 {
	const copies = 6
	largest := int64(b.File.LargestBytes)
	return min(b.File.Count*largest, jobsfile.PassBytes+maxHeldBytes) + copies*largest
}

// task is an entry on its way.
type task struct {
	entry jobsfile.Entry
	// jobs are as they are sent. There are several only for a batch line, and none if refusal is set.
	jobs    []client.Job
	refusal error
	tickets []ticket // of queued jobs
}

// answer is what the pipeline, or an earlier run, has made of a task's jobs.
type answer struct {
	results  []client.Result
	isReused bool
	// isCounted says that the progress has it among the reused already.
	isCounted bool
	err       error // ends the run
}

// tasks makes a pass over the file.
func (b *Batch) tasks() iter.Seq2[*task, error] {
	return func(yield func(*task, error) bool) {
		for entry, err := range b.File.Entries() {
			if !yield(b.newTask(entry), err) {
				return
			}
		}
	}
}

func (b *Batch) newTask(entry jobsfile.Entry) *task {
	t := &task{entry: entry, refusal: cmp.Or(entry.Cause, b.Format.Check(&entry))}
	switch {
	case t.refusal != nil:
	case entry.BatchLine != nil:
		t.jobs = slices.Clone(entry.BatchLine.Jobs)
	default:
		t.jobs = []client.Job{entry.Job}
		t.jobs[0].ID = b.idOf(&entry)
	}
	for i := range t.jobs {
		job := &t.jobs[i]
		if b.IsNamedByUser && job.Batch != "" && job.Batch != b.Name {
			warning := fmt.Sprintf("batch %q is overridden by --batch %q", job.Batch, b.Name)
			t.entry.Warnings, job.Batch = append(slices.Clip(entry.Warnings), warning), b.Name
		}
		job.Batch, job.Stream = cmp.Or(job.Batch, b.Name), false
	}
	return t
}

// idOf names an entry without an id by its place, so that an edited job replaces the earlier one in its batch.
func (b *Batch) idOf(entry *jobsfile.Entry) string {
	switch {
	case entry.RawID != nil || entry.BatchLine != nil:
	case b.File.Table != nil:
		return fmt.Sprintf("row %d", entry.Line)
	case b.Name != "":
		return fmt.Sprintf("job %d", entry.Index+1) // a line may have several
	}
	return entry.Job.ID
}

// written is a task's row, which waits for its turn.
type written struct {
	results.Row
	count     progress.Tally
	isCutOff  bool
	model     string
	summaries []client.Result
	err       error
}

// collect writes the row of each task, whose jobs it gives to ask.
func (b *Batch) collect(
	ctx context.Context, tasks iter.Seq2[*task, error], shown *progress.Jobs, ask func(context.Context, *task) answer,
) error {
	rows, err := b.Format.Start(b.Out)
	if err != nil {
		return err
	}
	work := func(ctx context.Context, t *task) (written, int) {
		var a answer
		if t.refusal == nil {
			a = ask(ctx, t)
		} else {
			a.results = []client.Result{protocol.Failure(b.idOf(&t.entry), t.refusal)}
		}
		w := b.encode(ctx, t, a)
		ended, ran := w.count, w.count.Done()
		if a.isReused || t.refusal != nil {
			ran = 0
		}
		if a.isCounted {
			ended.Reused--
		}
		shown.Add(ended, ran)
		return w, len(w.Bytes)
	}
	err = inOrder(ctx, tasks, b.Concurrency, work, func(w written) error { return b.write(rows, w) })
	return cmp.Or(err, ctx.Err(), rows.Close())
}

func (b *Batch) encode(ctx context.Context, t *task, a answer) (w written) {
	if a.err != nil {
		return written{err: a.err}
	}
	for i := range a.results {
		result := &a.results[i]
		result.Metadata = t.entry.Job.Metadata
		w.model, w.isCutOff = result.Model, w.isCutOff || results.CutOff(result) != ""
		if b.Written != nil && !a.isReused {
			summary := *result
			outputs.SetResult(&summary, client.Output{})
			w.summaries = append(w.summaries, summary)
		}
	}
	w.Row, w.err = b.Format.Encode(&t.entry, a.results)
	switch {
	case w.Failure != nil && ctx.Err() != nil:
	case w.Failure != nil:
		w.count.Failed = 1
	case a.isReused:
		w.count.Reused = 1
	default:
		w.count.New = 1
	}
	return w
}

func (b *Batch) write(rows io.Writer, w written) error {
	if w.err != nil {
		return w.err
	}
	if _, err := rows.Write(w.Bytes); err != nil {
		return err
	}
	b.Tally.Add(w.count)
	if w.count.Failed > 0 {
		b.firstFailure = cmp.Or(b.firstFailure, w.Failure)
		if w.Failure.Code == results.ErrBadAnswer.Code {
			b.badAnswers++
		}
	} else if w.isCutOff {
		b.cutOff++
	}
	if w.model != "" && len(b.models) < maxModels && !slices.Contains(b.models, w.model) {
		b.models = append(b.models, w.model)
	}
	for _, summary := range w.summaries {
		b.Written(summary)
	}
	return nil
}
