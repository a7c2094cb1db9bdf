package batch

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/console"
	"github.com/sluice/sluice/cmd/sluice/internal/journal"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
)

// Run answers the file with direct jobs. kept, unless it is nil, gives the answers that it has and takes the new ones. The
// file must then have been opened with AssignIDs. The error is not that of a job, for which see [Batch.Err].
func (b *Batch) Run(ctx context.Context, run console.RunFunc, kept *journal.Journal) error {
	d := direct{Batch: b, run: run, kept: kept}
	reusable, err := d.resume(ctx)
	if err != nil {
		return err
	}
	shown := b.Progress.Jobs(b.File.Count)
	defer shown.End()
	shown.Add(progress.Tally{Reused: reusable}, 0)
	return b.collect(ctx, b.tasks(), shown, d.ask)
}

type direct struct {
	*Batch
	run  console.RunFunc
	kept *journal.Journal
	// models has the weights that now answer each choice in the jobs.
	models map[parse.Choice]string
}

// probeFor returns a job that goes to the same model as job, and computes next to nothing.
func probeFor(job *client.Job) client.Job {
	probe := client.Job{Model: job.Model}
	switch job.Needs() {
	case client.Embed:
		probe.Embed = &client.Embedding{Input: []client.Prompt{{Text: "0"}}}
	case client.Rerank:
		probe.Rerank = &client.Ranking{Query: "0", Documents: []string{"0"}}
	case client.See:
		probe.Messages, probe.Tokenize = job.Messages, true
	default:
		probe.Prompt, probe.Raw, probe.Tokenize = client.Prompt{Text: "0"}, true, true
	}
	return probe
}

// resume finds the pipeline's models, and counts the entries that they have answered before.
func (d *direct) resume(ctx context.Context) (reusable int64, err error) {
	if d.kept == nil || !d.kept.HasEarlier() {
		return 0, nil
	}
	d.models = map[parse.Choice]string{}
	for t, err := range d.tasks() {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return 0, err
		}
		for i := range t.jobs {
			if err := d.findModel(ctx, &t.jobs[i]); err != nil {
				return 0, err
			}
		}
		a := d.recall(t) // an error comes again, when the task has its turn
		if a.isReused {
			reusable++
		}
		for i := range a.results {
			if a.results[i].Type != "" {
				d.recalled++
			}
		}
	}
	return reusable, nil
}

// findModel asks the pipeline which model answers a job, unless that is known.
func (d *direct) findModel(ctx context.Context, job *client.Job) error {
	if _, isKnown := d.models[parse.ChoiceOf(job)]; isKnown || len(d.models) >= wire.MaxModels {
		return nil
	}
	probe := d.run(ctx, probeFor(job), nil)
	// A custom stage may refuse it, and then names no model.
	if probe.Error != nil && probe.Error.Retryable {
		return fmt.Errorf("cannot tell whether the earlier answers are from this model: %w", probe.Error)
	}
	d.models[parse.ChoiceOf(job)] = journal.Model(&probe)
	return nil
}

// keyOf tells a job from any other, and from its own copies. It does not change when rows are inserted or moved.
func keyOf(t *task, i int) string {
	if t.entry.BatchLine != nil {
		return t.jobs[i].ID + " " + t.jobs[i].Hash()
	}
	return t.entry.Job.ID + " " + t.jobs[i].Hash()
}

// recall leaves the results that the journal lacks empty.
func (d *direct) recall(t *task) answer {
	a := answer{results: make([]client.Result, len(t.jobs))}
	if d.kept == nil || !d.kept.HasEarlier() {
		return a
	}
	found := 0
	for i := range t.jobs {
		result, err := d.kept.Find(keyOf(t, i), d.models[parse.ChoiceOf(&t.jobs[i])])
		if err != nil {
			return answer{err: err}
		}
		if result != nil {
			a.results[i] = *result
			found++
		}
	}
	a.isReused = found > 0 && found == len(t.jobs)
	a.isCounted = a.isReused
	return a
}

func (d *direct) ask(ctx context.Context, t *task) answer {
	a := d.recall(t)
	for i := range a.results {
		result, job := &a.results[i], t.jobs[i]
		if result.Type == "" && a.err == nil {
			if d.File.NeedsBatch || t.entry.RawID == nil {
				job.ID = "" // another file may be running jobs with the same ids
			}
			*result = d.run(ctx, job, nil)
			if d.kept != nil && isFinal(&job, result) {
				a.err = d.kept.Add(keyOf(t, i), result)
			}
		}
		result.ID, result.Batch = cmp.Or(t.jobs[i].ID, result.ID), job.Batch
	}
	return a
}

// isFinal reports whether another try has no better answer to give.
func isFinal(job *client.Job, result *client.Result) bool {
	switch {
	case result.Error != nil:
		return false
	case job.Schema() != nil && len(result.ToolCalls) == 0:
		return json.Valid([]byte(result.Text))
	case result.FinishReason == client.FinishLength: // by the job's own limit, or by a context that may grow
		return job.MaxTokens != nil && result.Usage != nil && result.Usage.CompletionTokens >= *job.MaxTokens
	}
	return true
}
