package main

import (
	"context"
	"os"
	"sync/atomic"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/progress"
)

var errSubmitStopped = client.ErrShutdown.Withf(
	"submit was stopped; what was sent stays queued, and the same command sends the rest and collects all")

// answerByQueue puts a file's jobs on the durable queue, and prints their results in order.
func (in *input) answerByQueue(ctx context.Context, a *app, pipeline *client.Client) error {
	var jobs []*client.Job
	for i := range in.entries {
		if in.entries[i].Err == nil {
			jobs = append(jobs, &in.entries[i].Job)
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	submission := pipeline.QueueAll(ctx, jobs, a.log)

	var reporter progress.Reporter
	if !isTerminal(os.Stdout) { // results on the terminal are their own progress
		reporter = progress.To(os.Stderr, a.log)
	}
	task := reporter.Count("results", int64(len(jobs)))
	defer task.End()
	task.Set(0)
	var collected atomic.Int64
	return in.answer(ctx, func(ctx context.Context, job client.Job, _ func(client.Delta) error) client.Result {
		result, _ := submission.Wait(ctx, job.ID) // the result has the error too
		if ctx.Err() != nil {
			return client.Failure(job.ID, errSubmitStopped)
		}
		task.Set(collected.Add(1))
		return result
	})
}
