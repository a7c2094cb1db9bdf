package orchestrator

import (
	"encoding/json"
	"time"

	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// An attempt that is given up brings no reports down its route, so each of its workers is asked for its own. The attempt is
// settled when all have answered, or else after reportTimeout. Only then does a job that has failed get its result.
const reportTimeout = 500 * time.Millisecond

// sentReports is what one stage of an attempt has last sent straight to the orchestrator.
type sentReports struct {
	encoded []json.RawMessage
	isLast  bool
}

// giveUp cancels an attempt, whose endNS and useful are set, and asks for its reports.
func (o *Orchestrator) giveUp(a *attempt) {
	j := a.job
	o.unbind(a)
	for position := range a.route {
		_ = o.sendTo(a, protocol.Frame{Kind: protocol.KindCancel, To: position, From: o.inbox}) // reconcile repeats a lost cancel
	}
	o.settle(j)
	j.unsettled, o.unsettled[a.id] = a, a
	a.reportTimer = time.AfterFunc(reportTimeout, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if j.unsettled == a {
			o.settle(j)
		}
	})
	o.settleIfReported(a)
}

// handleReports keeps the reports that a stage has sent.
func (o *Orchestrator) handleReports(a *attempt, frame *protocol.Frame) {
	if frame.To < 0 || frame.To >= len(a.route) {
		return
	}
	if a.reports == nil {
		a.reports = make([]sentReports, len(a.route))
	}
	sent := &a.reports[frame.To]
	if !sent.isLast && len(frame.Reports) > 0 {
		sent.encoded = frame.Reports
	}
	sent.isLast = sent.isLast || frame.End
	o.settleIfReported(a)
}

func (a *attempt) reportsSoFar() (encoded []json.RawMessage) {
	for _, sent := range a.reports {
		encoded = append(encoded, sent.encoded...)
	}
	return encoded
}

func (a *attempt) hasAnswered(position int) bool {
	return a.reports != nil && a.reports[position].isLast
}

func (o *Orchestrator) settleIfReported(a *attempt) {
	if a.job.unsettled != a {
		return
	}
	for position, r := range a.route {
		if r.Reports && r.worker.lost != workerDied && !a.hasAnswered(position) && o.conn.IsConnected() {
			return
		}
	}
	o.settle(a.job)
}

// settle accounts for the attempt that a job has last given up, if it is waiting for that one's reports.
func (o *Orchestrator) settle(j *job) {
	a := j.unsettled
	if a == nil {
		return
	}
	a.reportTimer.Stop()
	j.unsettled = nil
	delete(o.unsettled, a.id)
	path := o.unfinishedPath(a)
	for _, stage := range path {
		if stage.Usage != nil && !j.needs.onlyTokenizes {
			j.promptTokens, j.cachedTokens = stage.Usage.PromptTokens, stage.Usage.CachedTokens
		}
	}
	if a.retryReason == "" {
		record := j.newRecord()
		o.addLastAttempt(&record, a, path)
		o.answerFailure(j, record)
		return
	}
	j.addRetriedAttempt(a, path)
	o.changed.Broadcast() // for Close
}

// unfinishedPath returns the stages that a given-up attempt had reached, as they were at the end of its useful time.
func (o *Orchestrator) unfinishedPath(a *attempt) []pathStage {
	path := o.readReports(a, a.reportsSoFar())
	for last := len(path) - 1; last >= 0 && path[last].EndedNS == 0 && !a.isKnownToHaveReached(last); last-- {
		path = path[:last]
	}
	for position := range path {
		stage, r := &path[position], a.route[position]
		switch {
		case stage.EndedNS == 0 && r.Reports && r.worker.lost == "" && !a.hasAnswered(position):
			// The worker is alive and has not answered the cancel frame, so its input is held up on the link too.
			stage.Unfinished, stage.Waiting = true, &protocol.Wake{}
			stage.continueTo(a.useful.toNS)
		case stage.EndedNS == 0:
			stage.Unfinished, stage.EndedNS = true, stage.clock.Theirs(a.guessEnd(position, position == len(path)-1))
		case stage.Unfinished:
			if stage.Waiting != nil && r.worker.lost == workerDied {
				stage.Waiting, stage.Wakes = nil, nil // its input may have come since
			}
			stage.continueTo(a.useful.toNS)
		}
	}
	return path
}

// isKnownToHaveReached reports whether a stage that left no report has had the attempt. Output has passed through all of them.
// A worker that has answered without a report has not got it.
func (a *attempt) isKnownToHaveReached(position int) bool {
	return a.nextSeq > 0 || position <= a.reached && !a.hasAnswered(position)
}

// guessEnd says until when a stage that left no report is taken to have worked: the pipeline's first stage until the first output,
// and the others from the end of their input to the attempt's.
func (a *attempt) guessEnd(position int, isLast bool) int64 {
	first, firstOutputNS := a.job.needs.firstPosition(), a.job.timeline.firstOutputNS
	switch {
	case !isLast && position < first:
		return a.startNS
	case !isLast && position == first && firstOutputNS > 0:
		return firstOutputNS
	}
	return a.useful.toNS
}

// answerFailure gives a job that has failed its result.
func (o *Orchestrator) answerFailure(j *job, record metrics.Request) {
	record.ErrorCode, record.ErrorMessage = j.failure.Code, j.failure.Message
	record.PromptTokens, record.CompletionTokens = j.promptTokens, j.outputTokens
	record.Stats.E2E.CachedTokens = j.cachedTokens
	result := protocol.Failure(j.ID, j.failure)
	result.Stats = o.finishRecord(j, &record, j.failedNS)
	o.answer(j, intake.Answer{Result: result})
}
