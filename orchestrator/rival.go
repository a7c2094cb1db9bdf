package orchestrator

import (
	"slices"

	"github.com/sluice/sluice/metrics"
)

const (
	// maxEndedPrompts bounds the prompts that are remembered for one worker.
	maxEndedPrompts = 16
	// A job's rival is looked for only if it has waited so long for its engine.
	leastRivalWaitMS = 10
	// bytesPerToken gives the size of a prompt that no stage has counted yet.
	bytesPerToken = 4
)

// prefillSpan is a job's prompt, and the time from its start on a worker to its first output.
type prefillSpan struct {
	interval
	id            string
	requestNumber int
	tokens        int // that were not cached
	totalTokens   int // zero if tokens is a guess
}

// endedWork is what a worker has done for jobs that have ended, as far as it may have held up those that still run.
type endedWork struct {
	// prompts are in the order of their jobs' ends. Each is larger than all later ones, since only the largest is looked for.
	prompts []prefillSpan
	// The last job of the durable queue.
	queuedID    string
	queuedEndNS int64
}

// prompter returns the worker that computes an attempt's prompt.
func (a *attempt) prompter() *worker {
	return a.route[min(a.job.needs.firstPosition(), len(a.route)-1)].worker
}

// prefillUntil describes an attempt's prompt as it was at endNS, by those reports that there are.
func (a *attempt) prefillUntil(endNS int64, path []pathStage) prefillSpan {
	j := a.job
	span := prefillSpan{interval{a.startNS, endNS}, j.ID, j.request.number, j.encoded.sizeBytes / bytesPerToken, 0}
	if a.nextSeq > 0 && j.timeline.firstOutputNS > 0 {
		span.toNS = j.timeline.firstOutputNS
	}
	for _, stage := range path {
		if usage := stage.Usage; usage != nil && usage.PromptTokens > 0 {
			span.tokens, span.totalTokens = usage.PromptTokens-usage.CachedTokens, usage.PromptTokens
		}
	}
	return span
}

// noteEnded remembers the attempt with which a job has ended.
func (a *attempt) noteEnded(path []pathStage) {
	if a.job.request.origin.Queued {
		for _, r := range a.route {
			r.worker.ended.queuedID, r.worker.ended.queuedEndNS = a.job.ID, a.endNS
		}
	} else if !a.job.needs.onlyTokenizes {
		ended, span := &a.prompter().ended, a.prefillUntil(a.endNS, path)
		ended.prompts = slices.DeleteFunc(ended.prompts, func(old prefillSpan) bool {
			return old.tokens <= span.tokens && old.toNS <= span.toNS
		})
		ended.prompts = append(slices.Delete(ended.prompts, 0, max(0, len(ended.prompts)+1-maxEndedPrompts)), span)
	}
}

// longestBatchWait returns the position of the stage that waited most for its engine, and that wait.
func longestBatchWait(path []pathStage) (position int, waitNS int64) {
	for i, stage := range path {
		var ns int64
		for _, span := range stage.Spans {
			ns += span.EntriesNS[metrics.LedgerBatchWait]
		}
		if ns > waitNS {
			position, waitNS = i, ns
		}
	}
	return position, waitNS
}

// rivalOf names what shared an engine with an attempt that has just ended: the largest prompt, or else a batch. It looks at the
// running attempts once, and only for a direct job that lost a twentieth of its time.
func (o *Orchestrator) rivalOf(a *attempt, path []pathStage) metrics.Rival {
	position, waitNS := longestBatchWait(path)
	if a.job.request.origin.Queued || metrics.Milliseconds(waitNS) < leastRivalWaitMS || 20*waitNS < a.endNS-a.startNS {
		return metrics.Rival{}
	}
	w, queuedID := a.route[position].worker, ""
	if w.ended.queuedEndNS > a.startNS {
		queuedID = w.ended.queuedID
	}
	var largest prefillSpan
	isLargest := func(span prefillSpan) bool {
		overlapNS := min(span.toNS, a.endNS) - max(span.fromNS, a.startNS)
		if span.tokens <= largest.tokens || overlapNS < waitNS/10 || span.requestNumber == a.job.request.number {
			return false
		}
		largest = span
		return true
	}
	for _, span := range w.ended.prompts {
		isLargest(span)
	}
	var running *attempt
	for _, other := range o.attempts {
		switch {
		case !other.job.request.origin.Queued:
			if other.prompter() == w && isLargest(other.prefillUntil(a.endNS, nil)) {
				running = other
			}
		case queuedID == "" && slices.ContainsFunc(other.route, func(r *replica) bool { return r.worker == w }):
			queuedID = other.job.ID
		}
	}
	if running != nil {
		largest = running.prefillUntil(a.endNS, o.readReports(running, running.reportsSoFar()))
	}
	switch {
	case largest.tokens > metrics.LongPromptTokens:
		return metrics.Rival{Job: largest.id, Replica: w.Replica, PromptTokens: largest.totalTokens}
	case queuedID != "":
		return metrics.Rival{Job: queuedID, Replica: w.Replica, IsQueued: true}
	}
	return metrics.Rival{}
}
