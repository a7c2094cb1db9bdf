package client

import (
	"context"
	"log/slog"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/wire"
)

// Queue runs a job through the durable queue, and waits for its result through any outage. If ctx ends, the job
// stays queued, and another call with the same job waits for it again, or returns its stored result. It runs
// again if it failed, was cancelled, or was answered by a model that the pipeline no longer has. A job without
// an ID gets one that is made from its content. The Result has the ID even after an error.
func (c *Client) Queue(ctx context.Context, job Job) (Result, error) {
	jobs := []*Job{&job}
	if err := job.Validate(); err != nil {
		return wire.Failure(job.ID, err), err
	}
	queue.NameJobs(jobs)
	ctx, cancel := context.WithCancel(ctx)
	submitter, sent := queue.Submit(ctx, c.conn, string(c.prefix), jobs, slog.New(slog.DiscardHandler))
	defer func() { cancel(); <-sent }()
	result, err := submitter.Wait(ctx, job)
	if err == nil {
		result, err = c.Resolve(ctx, result)
	}
	if err != nil {
		return Result{Type: wire.TypeResult, ID: job.ID, Error: codeFor(ctx, err)}, err
	}
	return result, result.Err()
}
