package orchestrator

import "github.com/sluice/sluice/metrics"

// timeline divides a job's time as far as the orchestrator can see it: waiting, and what failed attempts have cost. The
// reports of each attempt divide the rest.
type timeline struct {
	admittedNS int64
	// The time from admission to markNS has been added to the sums below, or has been left to an attempt's reports.
	markNS           int64
	queueNS, retryNS int64
	work             metrics.Ledger // what those reports have divided so far

	firstOutputNS, lastOutputNS int64
	gaps                        outputGaps
	retries                     int
	// recovering lasts from a failure to the next attempt, or if the job had output, until it has more.
	// That is the pause which the caller sees, and includes computing again what was lost.
	recovering bool
	// isLost says that the attempt has lost a worker or a message, and that nothing was done since its last output.
	isLost bool
}

func (t *timeline) admit(nowNS int64) { t.admittedNS, t.markNS = nowNS, nowNS }

func (t *timeline) charge(sumNS *int64, untilNS int64) {
	if untilNS > t.markNS {
		*sumNS, t.markNS = *sumNS+untilNS-t.markNS, untilNS
	}
}

// begin notes the start of an attempt.
func (t *timeline) begin(nowNS int64) {
	switch {
	case !t.recovering:
		t.charge(&t.queueNS, nowNS)
	case t.firstOutputNS == 0:
		t.charge(&t.retryNS, nowNS)
		t.recovering = false
	}
}

// output notes the arrival of new output, as opposed to a repeat from an earlier attempt.
func (t *timeline) output(nowNS int64) {
	if t.recovering {
		t.charge(&t.retryNS, nowNS)
		t.recovering = false
	} else if t.lastOutputNS > 0 {
		t.gaps.add(nowNS - t.lastOutputNS)
	}
	t.lastOutputNS = nowNS
	if t.firstOutputNS == 0 {
		t.firstOutputNS = nowNS
	}
}

// interval is a time by the orchestrator's clock.
type interval struct{ fromNS, toNS int64 }

// interrupt notes that an attempt is given up for another. It returns the time that was not lost: that up to its last output.
// If its worker was full, the rest counts as queue and not as retry.
func (t *timeline) interrupt(workerWasFull bool) (useful interval) {
	t.retries++
	t.recovering, t.isLost = t.recovering || !workerWasFull, false
	return t.takeUntilLastOutput()
}

func (t *timeline) takeUntilLastOutput() interval {
	taken := interval{t.markNS, max(t.markNS, t.lastOutputNS)}
	t.markNS = taken.toNS
	return taken
}

// end notes that the job ends, while it is running or else waiting. It returns the time that is left to its attempt's reports.
func (t *timeline) end(isRunning bool, nowNS int64) (useful interval) {
	switch {
	case t.isLost:
		useful = t.takeUntilLastOutput()
		t.charge(&t.retryNS, nowNS)
		return useful
	case t.recovering:
		t.charge(&t.retryNS, nowNS)
	case !isRunning:
		t.charge(&t.queueNS, nowNS)
	case t.lastOutputNS > 0:
		t.gaps.add(nowNS - t.lastOutputNS)
	}
	return interval{t.markNS, nowNS}
}

// divide adds an attempt's useful time to the ledger, by its stages' reports.
func (t *timeline) divide(useful interval, stages []pathStage) {
	if t.work == nil {
		t.work = metrics.Ledger{}
	}
	path := criticalPath{ledger: t.work, startNS: useful.fromNS, cursorNS: useful.toNS}
	for _, stage := range stages {
		path.add(stage.Name, 0)
	}
	path.walk(stages)
}

// ledger returns the ledger of a job that has ended, once all its attempts are divided.
func (t *timeline) ledger() metrics.Ledger {
	if t.work == nil {
		t.work = metrics.Ledger{}
	}
	t.work[metrics.LedgerQueue] += metrics.Milliseconds(t.queueNS)
	t.work[metrics.LedgerRetry] += metrics.Milliseconds(t.retryNS)
	return t.work
}

// sinceAdmissionMS converts a moment to the time that records give.
func (t *timeline) sinceAdmissionMS(ns int64) float64 {
	return metrics.Milliseconds(max(0, ns-t.admittedNS))
}
