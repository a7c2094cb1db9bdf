package orchestrator

import (
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// pinToLease ties a job to the worker that holds its lease, in the stage that the lease names.
func (o *Orchestrator) pinToLease(n *needs, lease *wire.Lease) error {
	if lease == nil {
		return nil
	}
	n.pinnedStage = lease.HolderStage()
	switch {
	case n.request.origin.Queued:
		return client.ErrInvalidJob.Withf("a stream's job cannot be queued")
	case !slices.Contains(stageNames(o.config.Stages[:n.stages]), n.pinnedStage):
		return client.ErrInvalidJob.Withf("a stream's job must go through the stage %s", wire.Clip(n.pinnedStage, wire.MaxIDBytes))
	case lease.IsOpen():
		n.pinnedWorker, n.prefixHashes = lease.Worker, nil
	}
	return nil
}

// failIfLeaseIsLost fails a job whose pinned worker is gone. No other may compute the sequence again, since
// its KV may have been edited. An orchestrator that has just started gives the worker time to be heard.
func (o *Orchestrator) failIfLeaseIsLost(j *job) {
	if j.needs.pinnedWorker != "" && o.beats >= overdueBeats && o.byInbox[j.needs.pinnedWorker] == nil {
		o.fail(j, client.ErrStreamLost.Withf("the worker that held the stream is gone: prefill it again"))
	}
}

// leaseWorker returns the inbox of the worker on which an attempt opens a lease, or "" if it opens none.
func (a *attempt) leaseWorker() string {
	for _, r := range a.route {
		if r.Stage == a.job.needs.pinnedStage && a.job.needs.pinnedWorker == "" {
			return r.worker.Inbox
		}
	}
	return ""
}
