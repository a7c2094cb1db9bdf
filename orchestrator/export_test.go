package orchestrator

import (
	"context"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/queue"
)

func (o *Orchestrator) ForQueue() queue.Pipeline { return forQueue{o} }

// RunQueued runs a job as the durable queue does.
func (o *Orchestrator) RunQueued(ctx context.Context, job client.Job) client.Result {
	wait, release := o.ForQueue().Admit(job, time.Time{}, wire.Trace{})
	defer release()
	return wait(ctx)
}

func (o *Orchestrator) Ready() bool { return o.Health().Serving }

func (o *Orchestrator) SetUploadSilence(d time.Duration) {
	o.front.uploads.mu.Lock()
	defer o.front.uploads.mu.Unlock()
	o.front.uploads.silence = d
}

func (o *Orchestrator) WaitingJobs() int {
	direct, queued := o.openJobs()
	return direct.Waiting + queued.Waiting
}
