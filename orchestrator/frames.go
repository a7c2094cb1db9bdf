package orchestrator

import (
	"cmp"
	"errors"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/outputs"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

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
	a := cmp.Or(o.attempts[frame.Attempt], o.unsettled[frame.Attempt])
	switch {
	case frame.Kind == protocol.KindClock:
		o.handleClock(frame, arrivedNS)
		return
	case a == nil:
		return
	case frame.Kind == protocol.KindReport:
		o.handleReports(a, frame)
		return
	case a.job.attempt != a: // it has been given up
		return
	case frame.Kind == protocol.KindFail:
		o.handleFailure(a, frame)
	case frame.Kind == protocol.KindFetch:
		o.handleFetch(a, frame.To)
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
		sender.full = true // the news that its ring has ended may still be on its way
		a.partFailure = cause.Message
		o.retry(a, workerDied, sender)
	case errors.Is(cause, protocol.ErrPartLeft):
		a.partFailure = cause.Message
		o.retry(a, workerLeft, sender)
	case errors.Is(cause, protocol.ErrFault):
		o.handleFault(a, sender, cause.Message)
	case errors.Is(cause, protocol.ErrBusy):
		sender.full = true
		o.retry(a, workerBusy, sender)
	case errors.Is(cause, protocol.ErrRestart):
		o.retry(a, workerBusy, sender)
	case !wire.ValidID(cause.Code) || errors.Is(cause, client.ErrShutdown):
		o.failInStage(a.job, sender.Stage, client.ErrStageFailed.Withf("%s: %s", sender.Stage, cause.Message))
	default:
		o.failInStage(a.job, sender.Stage, cause)
	}
}

// handleFault retries a job whose worker has failed. If no other worker could run it, a direct job fails at once instead.
func (o *Orchestrator) handleFault(a *attempt, sender *replica, fault string) {
	sender.worker.Fault = cmp.Or(fault, "has failed") // as its next announcement will say
	if _, outcome := o.router.route(a.job.needs); outcome != noWorker || a.job.request.origin.Queued {
		o.retry(a, workerDied, sender)
		return
	}
	o.failInStage(a.job, sender.Stage, errRetryableFailure.Withf("%s: %s", sender.Stage, fault))
}

// failInStage ends a job with a stage's own message, which the history must not keep.
func (o *Orchestrator) failInStage(j *job, stage string, cause *client.Error) {
	j.errorStage = stage
	o.fail(j, cause)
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
	a.workedBeat, a.progressBeat = o.beats, o.beats
	if frame.Ack {
		_ = o.sendTo(a, protocol.Frame{Kind: protocol.KindAck, To: last, Seq: frame.Seq}) // a later ack covers a lost one
	}
	if err := o.addOutput(a, frame, arrivedNS); err != nil {
		if !errors.Is(err, client.ErrOverloaded) || !err.Retryable || !o.requeueForMemory(a) {
			o.fail(j, err)
		}
		return
	}
	if frame.End {
		var result client.Result
		outputs.SetResult(&result, j.output.current.Output())
		if err := j.takeVectors(&result); err != nil {
			o.fail(j, err)
			return
		}
		o.unbind(a)
		o.forget(j)
		o.answer(j, intake.Answer{Result: o.assemble(result, a, frame.Reports, arrivedNS), Packed: j.output.logprobs})
	}
}
