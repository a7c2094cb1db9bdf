package orchestrator

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// attempt is a job bound to workers.
type attempt struct {
	id      string
	job     *job
	route   []*replica
	nextSeq int

	// What announcements have shown, by position in the route.
	progress []int64
	passed   []bool // the stage is done with the attempt
	reached  int    // the furthest stage that has had it
	// The ticks at which some stage was last at work on it, and last made progress.
	workedTick, progressTick int
	unsent                   bool  // the first frame waits for its link
	askedNS                  int64 // when the round trip began that the next quiet tick waits for
}

// retryReason is why an attempt is repeated. Its value labels the retry in the metrics.
type retryReason string

const (
	workerDied      retryReason = "worker_lost"
	workerStalled   retryReason = "worker_stalled"
	workerLeft      retryReason = "worker_left"
	workerBusy      retryReason = "worker_busy"
	messageLost     retryReason = "message_lost"
	noRoomForOutput retryReason = "no_memory"
)

const (
	maxLosses = 20
	// payloadBytes is NATS's default limit, which every frame keeps to.
	payloadBytes = 1 << 20
	// tokenJSONBytes is the most that a token id takes in a JSON array.
	tokenJSONBytes = 11
	// eventBytes is the memory of an event beside its output, and statsBytes that of the figures in it.
	eventBytes, statsBytes = 320, 2 << 10
)

var errRetryableFailure = &client.Error{Code: client.ErrStageFailed.Code, Retryable: true}

func (o *Orchestrator) startAttempt(j *job, route []*replica) {
	o.waiting.remove(j)
	o.attemptCount++
	a := &attempt{
		id: o.inbox + "-" + strconv.Itoa(o.attemptCount), job: j, route: route,
		progress: make([]int64, len(route)), passed: make([]bool, len(route)), workedTick: o.ticks, progressTick: o.ticks,
	}
	o.bind(a)
	steps := make([]protocol.RouteStep, 0, len(route)+1)
	for i, r := range route {
		hidden := slices.ContainsFunc(o.config.Stages[i+1:len(route)], func(later Stage) bool { return later.HiddenStates })
		whole := !o.config.Stages[i].Stream
		steps = append(steps, protocol.RouteStep{Inbox: r.worker.Inbox, Stage: r.Stage, Whole: whole, Hidden: hidden})
	}
	o.noteRoute(j, route)
	o.startTimeout(j)
	j.output.rewind()
	j.timeline.begin(o.clock.Now())
	o.sendPaced(a, append(steps, protocol.RouteStep{Inbox: o.inbox}))
}

// noteRoute notes what a route means for the job's later attempts, and for jobs with the same prompt.
func (o *Orchestrator) noteRoute(j *job, route []*replica) {
	if j.timeline.firstOutputNS == 0 {
		j.needs.arithmetic, j.lossy = "", nil
	}
	for _, r := range route {
		j.needs.arithmetic = cmp.Or(j.needs.arithmetic, r.Arithmetic)
		hasMixedParts := r.part != nil && len(r.part.Membership.Arithmetics) > 1
		if hasMixedParts || r.Arithmetic != "" && r.Arithmetic != j.needs.arithmetic {
			j.lossy = []string{"mixed_instruction_sets"}
		}
	}
	o.router.prefixes.note(j.needs.prefixHashes, route)
}

// sendTask sends an attempt's first frame.
func (o *Orchestrator) sendTask(a *attempt, steps []protocol.RouteStep) {
	j := a.job
	task := j.task(steps)
	// Tokens that do not fit are made again, and dropped like any other output that is repeated.
	resume := j.output.expected.Tokens
	resume = resume[:min(len(resume), (payloadBytes-len(task)-1024)/tokenJSONBytes)]
	err := o.sendTo(a, protocol.Frame{Kind: protocol.KindData, Task: task, Resume: resume, End: true})
	if errors.Is(err, nats.ErrMaxPayload) {
		o.fail(j, client.ErrInvalidJob.Withf("the job has %d bytes, and this NATS server's max_payload is %d",
			len(task), o.conn.MaxPayload()))
	}
}

// sendTo sends a frame of an attempt to the stage at the position frame.To.
func (o *Orchestrator) sendTo(a *attempt, frame protocol.Frame) error {
	frame.Job, frame.Attempt = a.job.ID, a.id
	return o.send(a.route[frame.To].worker.Inbox, frame)
}

func (o *Orchestrator) cancelAttempt(a *attempt) {
	o.unbind(a)
	for position := range a.route {
		_ = o.sendTo(a, protocol.Frame{Kind: protocol.KindCancel, To: position}) // sent again while it is announced
	}
}

// retry puts an attempt's job back in the wait queue, or ends it if it has had all its attempts.
func (o *Orchestrator) retry(a *attempt, why retryReason, culprit *replica) {
	j := a.job
	switch why {
	case workerDied, workerStalled:
		j.failures++
		j.needs.avoid = culprit.worker
	case messageLost:
		j.losses++
	}
	switch {
	case j.failures >= o.config.MaxAttempts && why == workerStalled:
		o.fail(j, client.ErrDeadline.Withf("stage %s made no progress for %v, in the last of %d attempts",
			culprit.Stage, o.config.StallTimeout, j.failures))
	case j.failures >= o.config.MaxAttempts:
		o.fail(j, client.ErrStageFailed.Withf("a worker of stage %s died, in the last of %d attempts: the job may be the cause",
			culprit.Stage, j.failures))
	case j.losses >= maxLosses:
		o.fail(j, errRetryableFailure.Withf("NATS lost messages in %d attempts", j.losses))
	default:
		if why != workerBusy {
			o.config.Log.Info("trying a job again", "job", j.ID, "reason", string(why),
				"stage", culprit.Stage, "replica", culprit.worker.Replica)
		}
		o.requeue(a, why)
	}
}

func (o *Orchestrator) requeue(a *attempt, why retryReason) {
	o.cancelAttempt(a)
	o.metrics.CountRetry(string(why))
	a.job.timeline.interrupt(why == workerBusy || why == noRoomForOutput)
	o.waiting.add(a.job)
}

// handleFrame handles one message to the orchestrator's inbox.
func (o *Orchestrator) handleFrame(message []byte) {
	arrivedNS := o.clock.Now()
	frame, err := protocol.DecodeFrame(message)
	if err != nil {
		o.config.Log.Warn("dropped a message", "error", err)
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	a := o.attempts[frame.Attempt]
	switch {
	case frame.Kind == protocol.KindClock:
		o.handleClock(frame, arrivedNS)
		return
	case a == nil: // of an attempt that is over
		return
	case frame.Kind == protocol.KindFail:
		o.handleFailure(a, frame)
	case frame.Kind == protocol.KindData:
		o.handleData(a, frame, arrivedNS)
	}
	if a.job.attempt != a {
		o.schedule()
	}
}

func (o *Orchestrator) handleFailure(a *attempt, frame *protocol.Frame) {
	sender := a.route[min(max(frame.To, 0), len(a.route)-1)]
	cause := cmp.Or(frame.Error, client.ErrStageFailed.Withf("%s gave no reason", sender.Stage))
	switch {
	case errors.Is(cause, protocol.ErrLost):
		o.retry(a, messageLost, sender)
	case errors.Is(cause, protocol.ErrPartLost):
		sender.full = true // its part may not have announced the ring's end yet
		o.retry(a, workerDied, sender)
	case errors.Is(cause, protocol.ErrPartLeft):
		o.retry(a, workerLeft, sender)
	case errors.Is(cause, protocol.ErrFault):
		o.handleFault(a, sender, cause.Message)
	case errors.Is(cause, protocol.ErrBusy):
		sender.full = true
		o.retry(a, workerBusy, sender)
	case !wire.ValidID(cause.Code) || errors.Is(cause, client.ErrShutdown):
		o.fail(a.job, client.ErrStageFailed.Withf("%s: %s", sender.Stage, cause.Message))
	default:
		o.fail(a.job, cause)
	}
}

// handleFault moves a job off a worker that has failed. If there is no other, a caller who waits hears the cause at once.
func (o *Orchestrator) handleFault(a *attempt, sender *replica, fault string) {
	sender.worker.Fault = cmp.Or(fault, "has failed") // as its next announcement will say
	if _, outcome := o.router.route(a.job.needs); outcome != noWorker || a.job.request.origin.Queued {
		o.retry(a, workerDied, sender)
		return
	}
	o.fail(a.job, errRetryableFailure.Withf("%s: %s", sender.Stage, fault))
}

func (o *Orchestrator) handleData(a *attempt, frame *protocol.Frame, arrivedNS int64) {
	j, last := a.job, len(a.route)-1
	if frame.Seq != a.nextSeq {
		if frame.Seq > a.nextSeq {
			o.retry(a, messageLost, a.route[last])
		}
		return
	}
	a.nextSeq++
	a.workedTick, a.progressTick = o.ticks, o.ticks
	if frame.Ack {
		_ = o.sendTo(a, protocol.Frame{Kind: protocol.KindAck, To: last, Seq: frame.Seq}) // the next makes up for it
	}
	if err := o.addOutput(a, frame, arrivedNS); err != nil {
		if !errors.Is(err, client.ErrOverloaded) || !err.Retryable || !o.requeueForMemory(a) {
			o.fail(j, err)
		}
		return
	}
	if frame.End {
		o.unbind(a)
		o.finish(j, intake.Answer{Result: o.assemble(a, frame.Reports, arrivedNS), Packed: j.output.logprobs})
	}
}

// addOutput adds a frame to the job's output, within the allowance, and streams what is new.
func (o *Orchestrator) addOutput(a *attempt, frame *protocol.Frame, arrivedNS int64) *client.Error {
	j, r := a.job, a.job.request
	fresh, err := j.output.add(frame.Output, r.streaming)
	if r.streaming && r.keepsPacked {
		j.output.logprobs.Truncate(0) // the caller has them from the events
	}
	if err == nil && frame.End {
		err = j.output.close(r.streaming)
	}
	if err == nil {
		err = j.claimOutput(j.output.memoryBytes(r.keepsPacked))
	}
	if err != nil || fresh.IsEmpty() {
		return err
	}
	r.hasOutput = true // no other model may finish the answer
	j.timeline.output(arrivedNS)
	o.metrics.CountOutput(len(fresh.Tokens))
	if r.streaming {
		return o.stream(a, fresh, frame.Reports)
	}
	return nil
}

// stream leaves output for the caller to take.
func (o *Orchestrator) stream(a *attempt, fresh client.Output, reports []json.RawMessage) *client.Error {
	j, r := a.job, a.job.request
	for piece := range fresh.Split() {
		delta := client.Delta{Type: wire.TypeDelta, ID: j.ID, Seq: j.nextSeq}
		delta.SetOutput(piece)
		bytes := int64(eventBytes + piece.SizeBytes())
		if j.streamStats {
			delta.Stats = o.snapshot(a, reports)
			bytes += statsBytes
		}
		if err := r.claim.Produce(bytes); err != nil {
			return err
		}
		r.events = append(r.events, intake.Event{Job: j.index, Model: modelOf(a.route), Delta: delta})
		r.eventBytes += bytes
		j.nextSeq++
	}
	r.wakeCaller()
	return nil
}
