package orchestrator

import (
	"context"
	"slices"
	"strings"

	"github.com/sluice/sluice/orchestrator/internal/intake"
	"github.com/sluice/sluice/orchestrator/internal/queue"
)

// maxQueuedWaiting jobs from the durable queue may wait for a model or for memory before the queue waits too.
const maxQueuedWaiting = 4

func (o *Orchestrator) startQueue() (err error) {
	if sizes := o.config.Queue; sizes != nil {
		o.queue, err = queue.Start(o.conn, forQueue{o}, queue.Config{
			Prefix: o.config.Prefix, QueueBytes: sizes.QueueBytes, ResultBytes: sizes.ResultBytes, ResultTTL: o.config.ResultTTL,
			Replicas: sizes.Replicas, Disk: sizes.Disk, OnBacklog: o.metrics.SetBacklog, Log: o.config.Log,
		})
	}
	return err
}

// forQueue implements queue.Pipeline, and keeps those methods out of the public API.
type forQueue struct{ *Orchestrator }

func (o forQueue) WaitForRoom(ctx context.Context) error {
	draining := false
	err := o.changed.Until(ctx, &o.mu, func() bool {
		draining = o.draining
		_, outcome := o.route(o.wholePipeline())
		usedBytes, limitBytes := o.allowance.Bytes()
		return draining || outcome == routed && o.line.queued < maxQueuedWaiting && usedBytes < limitBytes/2
	})
	if draining {
		return errShutdown
	}
	return err
}

func (o forQueue) Admit(job Job) (run func(context.Context) Result, release func()) {
	r := newRequest(intake.Caller{Credential: intake.Credential("queue", ""), Claim: o.allowance.Claim()}, false)
	r.origin.Queued = true
	release = func() {
		r.claim.Release()
		o.mu.Lock()
		defer o.mu.Unlock()
		o.changed.Broadcast() // for WaitForRoom
	}
	if err := o.admitJob(r, job); err != nil {
		refusal := o.refuse(job.ID, err)
		return func(context.Context) Result { return refusal }, release
	}
	return func(ctx context.Context) Result { return o.followJob(ctx, r, nil) }, release
}

func (o forQueue) Serves(model, fingerprint string) (serves, known bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, whole := range o.fingerprints(needs{}) {
		if _, outcome := o.routeModel(o.wholePipeline(), whole); outcome == noWorker {
			continue
		}
		known = true
		if fingerprint == "" {
			serves = serves || o.isNamed(whole, model)
		} else { // a job that ended at an early stage may know only the start
			serves = serves || whole == fingerprint || strings.HasPrefix(whole, fingerprint+"+")
		}
	}
	return serves, known
}

// isNamed reports whether some worker gives that name to the model with this fingerprint.
func (o *Orchestrator) isNamed(fingerprint, model string) bool {
	return slices.ContainsFunc(o.workers, func(w *worker) bool {
		return slices.ContainsFunc(w.replicas, func(r *replica) bool { return r.Model == model && r.fits(fingerprint) })
	})
}

func (o forQueue) MemoryBytes() int64 {
	_, limitBytes := o.allowance.Bytes()
	return limitBytes
}

func (o forQueue) Encode(ctx context.Context, result Result) ([]byte, error) {
	return o.encode(ctx, result, shelfQueued)
}
