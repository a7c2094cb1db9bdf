package main

import (
	"context"
	"os"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/wire"
)

// answerByQueue puts a file's jobs on the durable queue, and prints their results in order.
func (in *input) answerByQueue(ctx context.Context, a *app, conn *nats.Conn, prefix string) error {
	var jobs []*wire.Job
	for i := range in.entries {
		if in.entries[i].Err == nil {
			jobs = append(jobs, &in.entries[i].Job)
		}
	}
	queue.NameJobs(jobs)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	submitter, _ := queue.Submit(ctx, conn, prefix, jobs, a.log)

	var reporter progress.Reporter
	if !isTerminal(os.Stdout) { // results on the terminal are their own progress
		reporter = progress.To(os.Stderr, a.log)
	}
	task := reporter.Count("results", int64(len(jobs)))
	defer task.End()
	task.Set(0)
	var collected atomic.Int64
	var resolving sync.Mutex // many pieces at once would overflow the connection
	pipeline := client.New(conn, prefix)
	return in.answer(ctx, func(ctx context.Context, job wire.Job, _ func(wire.Delta) error) wire.Result {
		result, err := submitter.Wait(ctx, job)
		if err == nil && result.Ref != nil {
			resolving.Lock()
			result, err = pipeline.Resolve(ctx, result)
			resolving.Unlock()
		}
		if ctx.Err() != nil {
			return wire.Failure(job.ID, wire.ErrShutdown.Withf("submit was stopped; what was sent stays queued, and the same command sends the rest and collects all"))
		}
		if err != nil && result.Error == nil {
			return wire.Failure(job.ID, err)
		}
		task.Set(collected.Add(1))
		return result
	})
}
