package orchestrator

import (
	"context"

	"github.com/sluice/sluice/internal/hooks"
	"github.com/sluice/sluice/internal/intake"
)

// forQueue is a hooks.Pipeline. Its methods are not the Orchestrator's own, which are public.
type forQueue struct{ *Orchestrator }

func (o forQueue) SetBacklog(backlog hooks.Backlog) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.backlog = backlog
}

func (o forQueue) RunQueued(ctx context.Context, job Job) Result {
	r := newRequest(intake.Caller{Credential: intake.Credential("queue", ""), Claim: o.allowance.Claim()}, false)
	defer r.claim.Release()
	r.origin.Queued = true
	return o.runJob(ctx, r, job, nil)
}

func (o forQueue) Encode(ctx context.Context, result Result) ([]byte, error) {
	return o.encode(ctx, result, shelfQueued)
}

func (o *Orchestrator) currentBacklog() hooks.Backlog {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.backlog
}
