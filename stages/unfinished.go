package stages

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics"
)

// Reports normally follow the end of a job's output down the route. The code here takes them straight to the orchestrator,
// for an attempt that may never get so far.
const (
	// Every reportInterval, up to reportsAtOnce of the tasks that have run that long report, in case the worker dies.
	reportInterval = time.Second
	reportsAtOnce  = 8
	// endedReports are kept of tasks that have finished, since the stage that has got them may die.
	endedReports = 256
)

// cancel gives up a task, which is nil if the worker has none, and answers a frame that asks for its report.
func (w *Worker) cancel(task *Task, frame *protocol.Frame) {
	switch {
	case task != nil:
		task.abort(errAbandoned)
		w.goroutines.Go(task.sendLastReport) // Process may take long to return
	case wire.ValidID(frame.From):
		answer := protocol.Frame{Kind: protocol.KindReport, Job: frame.Job, Attempt: frame.Attempt, To: frame.To, End: true}
		if report, isKept := w.ended.Peek(taskKey{frame.Attempt, frame.To}); isKept {
			answer.Reports = appendReport(nil, report)
		}
		w.sendControl(frame.From, answer)
	}
}

// keepReport keeps the report of a task that has run, if it finished.
func (t *Task) keepReport() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if report := t.account.report; report.EndedNS != 0 {
		report.GapsMS = nil
		t.worker.ended.Add(t.key, &report)
	}
}

func (w *Worker) reportLongTasks() {
	for wait.Sleep(w.ctx, reportInterval) == nil {
		for _, task := range w.dueTasks() {
			task.sendReport(false)
		}
	}
}

// dueTasks returns the tasks that have gone longest without a report.
func (w *Worker) dueTasks() []*Task {
	w.mu.Lock()
	defer w.mu.Unlock()
	nowNS := w.clock.Now()
	due := slices.DeleteFunc(slices.Collect(maps.Values(w.tasks)), func(t *Task) bool {
		return nowNS-t.reportedNS < int64(reportInterval/2) || t.attemptCtx.Err() != nil
	})
	slices.SortFunc(due, func(a, b *Task) int { return cmp.Compare(a.reportedNS, b.reportedNS) })
	due = due[:min(len(due), reportsAtOnce)]
	for _, task := range due {
		task.reportedNS = nowNS
	}
	return due
}

// sendLastReport reports on a task that has been given up, once.
func (t *Task) sendLastReport() { t.lastReport.Do(func() { t.sendReport(true) }) }

func (t *Task) sendReport(isLast bool) {
	own, earlier := t.reportSoFar()
	t.worker.sendControl(t.orchestrator(), protocol.Frame{
		Kind: protocol.KindReport, Job: t.task.Job.ID, Attempt: t.key.attempt, To: t.key.position, End: isLast,
		Reports: appendReport(earlier, &own),
	})
}

// appendReport leaves out a report that a stage has filled with what JSON cannot hold.
func appendReport(reports []json.RawMessage, report *protocol.Report) []json.RawMessage {
	encoded, err := wire.AppendJSON(nil, report)
	if err != nil {
		return reports
	}
	return append(slices.Clip(reports), encoded)
}

// reportSoFar returns the task's report as if it ended now, and the final reports of the earlier stages if they have come.
func (t *Task) reportSoFar() (own protocol.Report, earlier []json.RawMessage) {
	t.mu.Lock()
	a, nowNS := t.account.clone(), t.now()
	if t.input.ended {
		earlier = t.input.reports
	}
	t.mu.Unlock()
	if a.report.EndedNS != 0 {
		return a.report, earlier
	}
	for _, m := range a.meters {
		entries, report := m.read() // without the lock, since it may take a lock of the stage's
		nowNS = t.now()
		a.span(newSpan(m.sinceNS, nowNS, entries))
		a.add(report)
	}
	a.interrupt(nowNS)
	return a.report, earlier
}

// clone returns a copy that shares nothing that either of the two will change. It has no gaps.
func (a *account) clone() account {
	c := *a
	r := &c.report
	c.meters, r.Wakes, r.Spans, r.Parts = slices.Clone(a.meters), slices.Clone(r.Wakes), slices.Clone(r.Spans), slices.Clone(r.Parts)
	r.GapsMS, r.Figures, r.Lossy, r.Warnings = nil, maps.Clone(r.Figures), nil, nil
	if last := len(r.Spans) - 1; last >= 0 {
		r.Spans[last].EntriesNS = maps.Clone(r.Spans[last].EntriesNS)
	}
	if r.Experts != nil {
		r.Experts = new(*r.Experts)
	}
	if r.Received != nil {
		r.Received = new(*r.Received)
	}
	return c
}

// interrupt closes an account in the middle of whatever its task is doing.
func (a *account) interrupt(nowNS int64) {
	r := &a.report
	r.Unfinished = true
	switch {
	case r.BeganNS == 0:
		a.span(spanOfEntry(metrics.LedgerQueue, r.StartedNS, nowNS))
	case len(a.meters) > 0: // it is at work, whatever its other goroutines wait for
	case a.readingSinceNS != 0:
		r.Waiting = &protocol.Wake{ReadingSinceNS: a.readingSinceNS}
		a.noteWait(nowNS-a.readingSinceNS, nowNS)
	case a.waits > 0:
		r.Waiting = &protocol.Wake{}
		a.noteWait(nowNS-a.waitingSinceNS, nowNS)
	}
	if r.BeganNS != 0 {
		r.GenMS = metrics.Milliseconds(nowNS - r.BeganNS)
	}
	if a.transferFromNS != 0 && a.transferToNS == 0 {
		a.endTransfer(nowNS)
	}
	a.close(nowNS)
}
