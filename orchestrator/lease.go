package orchestrator

import (
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// bindLease ties a job of an open stream to the worker that holds it.
func (o *Orchestrator) bindLease(n *needs, lease *wire.Lease) error {
	switch {
	case lease == nil:
	case n.request.origin.Queued:
		return client.ErrInvalidJob.Withf("a stream's job cannot be queued")
	case !slices.Contains(stageNames(o.config.Stages[:n.stages]), wire.LeaseStage):
		return client.ErrInvalidJob.Withf("a stream's job must go through the stage %s", wire.LeaseStage)
	case lease.IsOpen():
		n.holder, n.marks = lease.Worker, nil
	}
	return nil
}

// allows reports whether a job may use a replica, as far as its stream is concerned.
func (n needs) allows(r *replica) bool {
	return n.holder == "" || r.Stage != wire.LeaseStage || r.worker.Inbox == n.holder
}

// endIfStreamIsLost fails a job whose stream's worker is gone. No other may compute the stream again, since
// its KV may have been edited. An orchestrator that has just started gives the worker time to be heard.
func (o *Orchestrator) endIfStreamIsLost(j *job) {
	if j.needs.holder != "" && o.ticks >= overdueTicks && o.worker(j.needs.holder) == nil {
		o.end(j, client.ErrStreamLost.Withf("the worker that held the stream is gone: prefill it again"))
	}
}

// leaseWorker names the worker that holds the stream which an attempt has opened, if it has.
func (a *attempt) leaseWorker() string {
	for _, r := range a.route {
		if r.Stage == wire.LeaseStage && a.job.opensStream {
			return r.worker.Inbox
		}
	}
	return ""
}
