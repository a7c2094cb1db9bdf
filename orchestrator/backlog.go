package orchestrator

import (
	"context"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/hooks"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// forQueue is a hooks.Pipeline. Its methods are not the Orchestrator's own, which are public.
type forQueue struct{ *Orchestrator }

func (o forQueue) SetBacklog(backlog hooks.Backlog) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.backlog = backlog
}

func (o forQueue) AdmitQueued(job Job) (wait func(context.Context) Result, release func()) {
	r := newRequest(intake.Caller{Credential: intake.Credential("queue", ""), Claim: o.allowance.Claim()}, false)
	r.origin.Queued = true
	release = func() {
		r.claim.Release()
		o.mu.Lock()
		defer o.mu.Unlock()
		o.notify() // for WaitForRoom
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

func (o *Orchestrator) currentBacklog() hooks.Backlog {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.backlog
}
