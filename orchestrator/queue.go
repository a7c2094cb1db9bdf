package orchestrator

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/footprint"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/intake"
	"github.com/sluice/sluice/orchestrator/internal/queue"
)

// While maxQueuedWaiting jobs from the durable queue wait for one ability of a model, no more such jobs are taken.
const maxQueuedWaiting = 4

func (o *Orchestrator) startQueue() (err error) {
	if sizes := o.config.Queue; sizes != nil {
		o.queue, err = queue.Start(o.conn, forQueue{o}, queue.Config{
			Prefix: o.config.Prefix, QueueBytes: sizes.QueueBytes, ResultBytes: sizes.ResultBytes, ResultTTL: o.config.ResultTTL,
			Replicas: sizes.Replicas, FreeBytes: sizes.FreeBytes, OnBacklog: o.metrics.SetBacklog, Log: o.config.Log,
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
		usedBytes, limitBytes := o.allowance.Bytes()
		return draining || usedBytes < limitBytes/2 && slices.ContainsFunc(o.router.candidates(parse.Choice{}), o.hasRoom)
	})
	if draining {
		return errShutdown
	}
	return err
}

func (o forQueue) hasRoom(model string) bool {
	_, outcome := o.router.routeNamed(o.router.wholePipeline(model), model)
	return outcome == routed && (o.waiting.queued < maxQueuedWaiting || len(o.backlog(o.router.plainest(model))) < maxQueuedWaiting)
}

// backlog lists the jobs from the durable queue that wait for one ability of one model.
func (o forQueue) backlog(c parse.Choice) (jobs []*job) {
	for _, r := range o.waiting.requests {
		if j := r.waiting[0]; r.origin.Queued && o.router.resolve(j.needs.choice) == c {
			jobs = append(jobs, j)
		}
	}
	return jobs
}

func (o forQueue) Resolve(c parse.Choice) parse.Choice {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.router.resolve(c)
}

func (o forQueue) WouldBlock(c parse.Choice) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	// Without workers one job is enough. The wait may be long, and a few jobs with images can fill the memory.
	backlog := o.backlog(c)
	if len(backlog) < maxQueuedWaiting && !slices.ContainsFunc(backlog, o.router.lacksWorkers) {
		return false
	}
	return slices.ContainsFunc(o.router.served(), func(model string) bool { return o.router.plainest(model) != c })
}

func (o forQueue) Context(model string) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.describe(o.router.nameFor(parse.Choice{Name: model})).Context
}

func (o forQueue) ShareNames(stored []string) (all []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, name := range stored {
		o.catalog.remember(name)
	}
	return append(o.catalog.suiting(""), o.config.ModelNames...)
}

func (o forQueue) Admit(job client.Job, queuedAt time.Time, trace wire.Trace) (run func(context.Context) client.Result, release func()) {
	r := newRequest(intake.Caller{Credential: intake.Credential("queue", ""), Claim: o.allowance.Claim()}, false)
	r.origin.Queued, r.queuedAt = true, queuedAt
	r.source = metrics.Source{Route: metrics.RouteQueue, Trace: metrics.TraceContext(trace)}
	release = func() {
		r.claim.Release()
		o.mu.Lock()
		defer o.mu.Unlock()
		o.changed.Broadcast() // for WaitForRoom
	}
	if err := o.admitJob(r, job); err != nil {
		refusal := o.refuseJob(job, err)
		if !queue.PutsOff(err) {
			o.Refused(refusal)
		}
		return func(context.Context) client.Result { return refusal }, release
	}
	return func(ctx context.Context) client.Result { return o.awaitJob(ctx, r, nil) }, release
}

func (o forQueue) Refused(result client.Result) {
	o.reportRefusal(metrics.Source{Route: metrics.RouteQueue}, result)
}

func (o forQueue) ReadLarge(ctx context.Context, sizeBytes int64, open func() io.Reader) (body []byte, release func(), err error) {
	claim := o.allowance.Claim()
	// What the job's shape adds is known only once it is read. If that finds no room, wait for all of it without the job.
	for neededBytes := footprint.LeastToParse(sizeBytes); ; claim.Release() {
		if err := bringWhenFree(ctx, claim, neededBytes); err != nil {
			return nil, nil, err
		}
		body := make([]byte, sizeBytes)
		if _, err := io.ReadFull(open(), body); err != nil {
			claim.Release()
			return nil, nil, err
		}
		neededBytes = footprint.ToParse(body)
		if claim.Bring(neededBytes-claim.Bytes()) == nil {
			return body, claim.Release, nil
		}
	}
}

// bringWhenFree waits until a claim can grow, unless it never could.
func bringWhenFree(ctx context.Context, claim *allowance.Claim, bytes int64) error {
	var refusal *client.Error
	err := wait.Retry(ctx, func() bool {
		refusal = claim.Bring(bytes)
		return refusal == nil || !refusal.Retryable
	})
	if err == nil && refusal != nil {
		return refusal
	}
	return err
}

func (o forQueue) Serves(name, fingerprint string) (serves, known bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	served := o.router.servedFingerprints()
	if fingerprint != "" {
		weights := parseFingerprint(fingerprint)
		serves = weights.images == ""
		for r := range o.kinds {
			serves = serves || weights.fits(r.fingerprintFor(client.See))
		}
		weights.images = ""
		return serves && slices.ContainsFunc(served, weights.fits), len(served) > 0
	}
	for r := range o.kinds {
		serves = serves || r.Model == name && slices.ContainsFunc(served, r.fingerprint.fits)
	}
	return serves, len(served) > 0
}

func (o forQueue) HasPeers() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.peers) > 0
}

func (o forQueue) MemoryBytes() int64 {
	_, limitBytes := o.allowance.Bytes()
	return limitBytes
}

func (o forQueue) Encode(ctx context.Context, result client.Result) ([]byte, error) {
	return o.store.encode(ctx, result, inQueuedBucket)
}
