package orchestrator

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// request is the jobs that one caller waits for. Orchestrator.mu guards all that changes in it.
type request struct {
	origin   client.Origin
	source   metrics.Source
	onAdmit  func() // may be nil
	priority int
	number   int // in order of admission
	claim    *allowance.Claim
	// keepsPacked says that the caller reads log-probabilities from Answer.Packed or from events, so they are never unpacked.
	streaming, keepsPacked bool
	// grammarBytes is what a worker needs once for all the jobs.
	grammarBytes int64
	grammar      grammarKey
	// id, batch and metadata go back to the caller of a single job.
	id, batch string
	metadata  json.RawMessage
	queuedAt  time.Time // by JetStream's clock; zero for a direct job

	jobs    []*job
	waiting []*job // in the order of jobs
	bound   int    // jobs that have an attempt
	open    int    // jobs that have no result
	failure *client.Error
	holdups holdups

	// fingerprint names the one model that writes all the answers. It may change while none has begun.
	fingerprint fingerprint
	hasOutput   bool
	// isModelDecided says that the name which the jobs give has been accepted.
	isModelDecided bool
	warnedOfModel  bool // the log has said that no model suits

	events     []intake.Event // that the caller has yet to take
	eventBytes int64
	wake       chan struct{} // tells the caller of events or results
}

func newRequest(caller intake.Caller, streaming bool) *request {
	return &request{
		origin: client.Origin{Request: wire.NewID(), Credential: caller.Credential},
		source: caller.Source, onAdmit: caller.OnAdmit, claim: caller.Claim, streaming: streaming, wake: make(chan struct{}, 1),
	}
}

// Allowance is the memory for all that requests bring or produce in this orchestrator. It is exported only for
// package httpapi, which claims memory for each body before reading it. Other modules cannot name its type.
func (o *Orchestrator) Allowance() *allowance.Allowance { return o.allowance }

// callerOf returns the caller that httpapi put in ctx. For a direct call from Go it makes one, whose claim release frees.
func (o *Orchestrator) callerOf(ctx context.Context) (caller intake.Caller, release func()) {
	caller = intake.CallerOf(ctx)
	if caller.Claim != nil {
		return caller, func() {}
	}
	caller.Claim, caller.Source.Trace = o.allowance.Claim(), metrics.TraceContext(wire.TraceOf(ctx))
	return caller, caller.Claim.Release
}

// Run runs a job, and returns its result, which need not fit in a message. If onDelta is not nil it
// first gets the output piece by piece. The job is cancelled if ctx ends or onDelta fails.
func (o *Orchestrator) Run(ctx context.Context, job client.Job, onDelta func(client.Delta) error) client.Result {
	caller, release := o.callerOf(ctx)
	defer release()
	r := newRequest(caller, onDelta != nil)
	if err := o.admitJob(r, job); err != nil {
		return o.refuseJob(job, err)
	}
	return o.awaitJob(ctx, r, onDelta)
}

// RunRequest is Run for several jobs. The first that fails ends the others, and its answer comes with the error. It is
// exported only for package httpapi, which runs the choices of a chat with it. Other modules cannot name its types, and call Run.
func (o *Orchestrator) RunRequest(ctx context.Context, in *intake.Request,
	emit func(intake.Event) error) ([]intake.Answer, error) {
	caller, release := o.callerOf(ctx)
	defer release()
	r := newRequest(caller, emit != nil)
	r.keepsPacked = true
	if err := o.admit(r, in); err != nil {
		return nil, o.refuseJob(client.Job{}, err).Error
	}
	o.awaitRequest(ctx, r, emit)
	if r.failure != nil {
		first := slices.IndexFunc(r.jobs, func(j *job) bool { return errors.Is(j.answer.Err(), r.failure) })
		return []intake.Answer{*r.jobs[max(0, first)].answer}, r.failure
	}
	answers := make([]intake.Answer, len(r.jobs))
	for i, j := range r.jobs {
		answers[i] = *j.answer
	}
	return answers, nil
}

// awaitJob is awaitRequest for a request of one job, and returns its result.
func (o *Orchestrator) awaitJob(ctx context.Context, r *request, onDelta func(client.Delta) error) client.Result {
	o.awaitRequest(ctx, r, func(event intake.Event) error {
		if event.FinishReason != "" {
			return nil
		}
		event.Delta.ID = r.id
		return onDelta(event.Delta)
	})
	answer := r.jobs[0].answer
	answer.Logprobs = slices.AppendSeq(slices.Grow(answer.Logprobs, answer.Packed.Len()), answer.Packed.All())
	answer.ID, answer.Batch, answer.Metadata = r.id, r.batch, r.metadata
	return answer.Result
}

// awaitRequest hands the caller a request's events, and returns when all its jobs have ended and are logged.
func (o *Orchestrator) awaitRequest(ctx context.Context, r *request, onEvent func(intake.Event) error) {
	// AfterFunc runs in its own goroutine, so the jobs are cancelled even while onEvent blocks.
	defer context.AfterFunc(ctx, func() {
		if cause, isOurs := errors.AsType[intake.Interruption](context.Cause(ctx)); isOurs {
			o.failRequest(r, cause.Cause)
		} else if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			o.failRequest(r, client.ErrDeadline.Withf("the caller's deadline passed"))
		} else {
			o.failRequest(r, client.ErrCancelled.Withf("the caller gave up"))
		}
	})()
	for open := true; open; {
		<-r.wake
		o.mu.Lock()
		events, eventBytes := r.events, r.eventBytes
		r.events, r.eventBytes, open = nil, 0, r.open > 0
		o.mu.Unlock()
		for i := 0; i < len(events) && onEvent != nil; i++ {
			if onEvent(events[i]) != nil {
				o.failRequest(r, client.ErrCancelled.Withf("the caller stopped reading"))
				onEvent = nil
			}
		}
		r.claim.Adjust(-eventBytes)
	}
	for _, j := range r.jobs {
		o.config.RequestLog.Job(*j.record)
	}
}

// failRequest fails those of a request's jobs that have not ended. Unlike fail, it takes the lock itself.
func (o *Orchestrator) failRequest(r *request, cause *client.Error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, j := range r.jobs {
		o.fail(j, cause)
	}
	o.schedule()
}
