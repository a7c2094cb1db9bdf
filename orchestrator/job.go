package orchestrator

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// job is an admitted job. Until it ends, it is in the wait queue or has an attempt. Orchestrator.mu guards all that
// changes in it.
type job struct {
	ID      string
	request *request
	index   int // among the request's jobs
	encoded *encodedJob

	seed           int64
	date           string
	timeoutSeconds *float64
	streamStats    bool
	listsPrompt    bool // it has echo or prompt_logprobs

	needs needs
	timer *time.Timer // for timeout_s

	attempt       *attempt
	model         string   // of its latest attempt
	unsettled     *attempt // given up, and waiting for its reports
	noWorkerBeats int
	dividingBeats int // without a worker too, but while its model's layers were being divided
	// failures counts attempts that ended in a dead or stalled worker, and losses those that lost a message.
	failures, losses int
	setback          metrics.Setback // the last

	output output
	// claimedBytes is the memory claimed for the output. A job whose output once found no room must claim reserveBytes to start.
	claimedBytes, reserveBytes int64
	vectorsFit                 bool // checkVectors has accepted the job

	// errorStage is the stage whose own message the job fails with. Such a message may quote the job.
	errorStage string

	admitted time.Time
	timeline timeline
	attempts []metrics.Attempt // that are over
	// These are for a job that fails: the size of its prompt if a stage has said it, and the tokens that have arrived.
	promptTokens, cachedTokens, outputTokens int
	failure                                  *client.Error
	failedNS                                 int64

	lossy []string
	// encoderNumerics is to the encoder what needs.numerics is to the pipeline, which may run on another kind of device.
	encoderNumerics string
	nextSeq         int // of its deltas
	answer          *intake.Answer
	record          *metrics.Request // set with answer
}

// startTimeout starts the timer of timeout_s, unless it is running. For a queued job it is first called when the job gets
// workers, so that time in a backlog cannot fail the job.
func (o *Orchestrator) startTimeout(j *job) {
	if j.timeoutSeconds != nil && j.timer == nil {
		timeout := time.Duration(*j.timeoutSeconds * float64(time.Second))
		j.timer = time.AfterFunc(timeout, func() {
			o.failRequest(j.request, client.ErrDeadline.Withf("the job ran past its timeout of %v", timeout))
		})
	}
}

func (o *Orchestrator) failDirectJobs(cause *client.Error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, j := range o.jobs {
		if !j.request.origin.Queued {
			o.fail(j, cause)
		}
	}
}

// fail fails a job, unless it has ended, and cancels the other jobs of its request. A job that has workers gets its result when
// they have reported.
func (o *Orchestrator) fail(j *job, cause *client.Error) {
	if j.hasEnded() {
		return
	}
	j.failure, j.failedNS = protocol.AsError(cause, client.ErrStageFailed), o.clock.Now()
	o.forget(j)
	r := j.request
	isFirst := r.failure == nil
	r.failure = cmp.Or(r.failure, j.failure)
	useful := j.timeline.end(j.attempt != nil, j.failedNS)
	if a := j.attempt; a != nil {
		a.endNS, a.useful = j.failedNS, useful
		o.giveUp(a)
	} else {
		o.waiting.remove(j)
		r.holdups.note(metrics.Holdup{}, j.failedNS)
		o.settle(j)
		record := j.newRecord()
		record.Model = cmp.Or(j.model, o.router.awaitedBy(j.needs.choice))
		o.answerFailure(j, record)
	}
	for i := 0; isFirst && i < len(r.jobs); i++ {
		o.fail(r.jobs[i], client.ErrCancelled.Withf("another job of its request ended with %s", cause.Code))
	}
}

func (j *job) hasEnded() bool { return j.failure != nil || j.answer != nil }

// forget frees the id of a job that has ended.
func (o *Orchestrator) forget(j *job) {
	if j.timer != nil {
		j.timer.Stop()
	}
	delete(o.jobs, j.ID)
	o.finishedIDs[o.finishedCount%len(o.finishedIDs)] = j.ID
	o.finishedCount++
}

// answer is the one place where a job gets its result.
func (o *Orchestrator) answer(j *job, answer intake.Answer) {
	j.answer, j.output = &answer, output{}
	r := j.request
	r.open--
	if r.streaming && answer.Error == nil {
		r.events = append(r.events, intake.Event{
			Job: j.index, Model: answer.Model, FinishReason: answer.FinishReason, Warnings: answer.Warnings,
		})
	}
	wait.Signal(r.wake)
	o.changed.Broadcast()
}

func (a *attempt) outputType(position int) string {
	return cmp.Or(a.stages[position].Output, defaultOutputType)
}
