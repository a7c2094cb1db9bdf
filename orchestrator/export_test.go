package orchestrator

import (
	"context"

	"github.com/sluice/sluice/internal/hooks"
)

func (o *Orchestrator) ForQueue() hooks.Pipeline { return forQueue{o} }

// RunQueued runs a job as the durable queue does.
func (o *Orchestrator) RunQueued(ctx context.Context, job Job) Result {
	wait, release := o.ForQueue().AdmitQueued(job)
	defer release()
	return wait(ctx)
}
