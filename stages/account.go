package stages

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

// These keep a report small however long the job runs.
const (
	maxGaps = 4096
	// A report keeps the first and the last wakes, because the critical path changes stage only near a stage's start and end.
	firstWakes, maxWakes = 4, 16
	maxSpans             = 32
)

// Report is what only the stage can know of its work. The worker measures the times itself.
type Report struct {
	TokensIn, TokensOut int
	// Figures are the stage's own numbers, such as audio frames or a sample rate.
	Figures metrics.Figures

	// The result has the Usage, FinishReason and StopString of the last stage that gives them, and all of Lossy and Warnings.
	Usage        *Usage
	FinishReason string
	StopString   string
	Lossy        []string
	Warnings     []string

	// The rest is for the stages that run a model.
	BatchID, BatchSize            int
	DraftedTokens, AcceptedTokens int // by speculation
	Experts                       *metrics.Experts
	Parts                         []metrics.Part // of a split model, in the order of their layers
}

// account gathers a task's report. Task.mu guards it.
type account struct {
	report                protocol.Report
	lastOutNS, lastWaitNS int64
	// The streamed hand-off ran from transferFromNS to transferToNS, which is zero unless it has succeeded.
	transferFromNS, transferToNS int64

	// The rest is what goes on at present, or did when the attempt was given up.
	meters         []*meter
	waits          int // for input, since waitingSinceNS
	waitingSinceNS int64
	readingSinceNS int64 // a streamed hand-off
}

// meter is a call of [Task.Meter].
type meter struct {
	sinceNS int64
	read    func() (map[string]time.Duration, Report)
}

// Report adds to the stage's record of the job. Counts add up, figures merge by their rule, and the
// other fields keep the last value given.
func (t *Task) Report(report Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addReport(report)
}

// addReport needs t.mu held.
func (t *Task) addReport(report Report) {
	t.events++
	t.pool.tokensIn.Add(int64(report.TokensIn))
	t.account.add(report)
}

func (a *account) add(report Report) {
	r := &a.report
	r.Stage.Add(metrics.Stage{
		ID: r.ID, TokensIn: report.TokensIn, TokensOut: report.TokensOut, BatchID: report.BatchID, BatchSize: report.BatchSize,
		DraftedTokens: report.DraftedTokens, AcceptedTokens: report.AcceptedTokens, Figures: report.Figures,
	})
	if report.Experts != nil {
		r.Experts = cmp.Or(r.Experts, &metrics.Experts{})
		r.Experts.Add(*report.Experts)
	}
	for _, part := range report.Parts {
		r.Parts = part.AddTo(r.Parts)
	}
	r.Outcome.Add(protocol.Outcome{
		Usage: report.Usage, FinishReason: report.FinishReason, StopString: report.StopString,
		Lossy: report.Lossy, Warnings: report.Warnings,
	})
}

// Account says that the stage worked from since until now, and how much of that time belongs to other entries of the
// ledger, which [metrics.LedgerEntries] lists. The rest is the stage's own time. So is time under a name outside that
// list, or under "retry" or "other", which only the orchestrator fills. The name of the stage that
// encodes the job's images counts as an entry too. The times of different calls must not overlap.
func (t *Task) Account(since time.Time, entries map[string]time.Duration) {
	span := newSpan(t.worker.clock.At(since), t.now(), entries)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.account.span(span)
}

// Meter is Account and Report for work that lasts from now until end is called. read returns their arguments for the work so far.
// It is called by end, and from another goroutine for a job that may not get so far, whose ledger so has the work too.
func (t *Task) Meter(read func() (entries map[string]time.Duration, report Report)) (end func()) {
	m := &meter{sinceNS: t.now(), read: read}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.account.meters = append(t.account.meters, m)
	return func() {
		entries, report := read()
		t.mu.Lock()
		defer t.mu.Unlock()
		t.account.meters = slices.DeleteFunc(t.account.meters, func(other *meter) bool { return other == m })
		t.account.span(newSpan(m.sinceNS, t.now(), entries))
		t.addReport(report)
	}
}

// Charge is Meter for time that all belongs to one entry of the ledger.
func (t *Task) Charge(entry string) (end func()) {
	since := time.Now()
	return t.Meter(func() (map[string]time.Duration, Report) {
		return map[string]time.Duration{entry: time.Since(since)}, Report{}
	})
}

func newSpan(fromNS, toNS int64, entries map[string]time.Duration) protocol.Span {
	span := protocol.Span{FromNS: fromNS, ToNS: toNS, EntriesNS: make(map[string]int64, len(entries))}
	for entry, duration := range entries {
		span.EntriesNS[entry] = int64(duration)
	}
	return span
}

// CountWait says that the stage had nothing to work on from since until now. It is for waits that the worker cannot see, such as
// that for the next stage's request. Recv and Handoff count their own.
func (t *Task) CountWait(since time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	t.account.noteWait(now-t.worker.clock.At(since), now)
}

func (a *account) span(span protocol.Span) {
	spans := a.report.Spans
	if len(spans) < maxSpans {
		a.report.Spans = append(spans, span)
		return
	}
	last := &spans[len(spans)-1]
	last.ToNS = span.ToNS
	for entry, ns := range span.EntriesNS {
		last.EntriesNS[entry] += ns
	}
}

func spanOfEntry(entry string, fromNS, toNS int64) protocol.Span {
	return protocol.Span{FromNS: fromNS, ToNS: toNS, EntriesNS: map[string]int64{entry: toNS - fromNS}}
}

func (a *account) wake(wake protocol.Wake) {
	if len(a.report.Wakes) == maxWakes {
		a.report.Wakes = slices.Delete(a.report.Wakes, firstWakes, firstWakes+1)
	}
	a.report.Wakes = append(a.report.Wakes, wake)
}

// begin notes that the task has its slot.
func (a *account) begin(nowNS int64, queued bool) {
	a.report.BeganNS = nowNS
	if queued {
		a.span(spanOfEntry(metrics.LedgerQueue, a.report.StartedNS, nowNS))
	}
}

// noteWait counts a wait for input that ends now. It leaves out any overlap with another goroutine's wait.
func (a *account) noteWait(waitedNS, nowNS int64) {
	a.report.InputWaitMS += metrics.Milliseconds(min(waitedNS, nowNS-a.lastWaitNS))
	a.lastWaitNS = nowNS
}

func (a *account) noteOutput(chunk *Chunk, nowNS int64) {
	if chunk.IsEmpty() {
		return
	}
	r := &a.report
	r.OutputUnits += max(1, len(chunk.Tokens))
	if a.lastOutNS == 0 {
		r.FirstOutputMS = metrics.Milliseconds(nowNS - a.report.BeganNS)
	} else if len(r.GapsMS) < maxGaps {
		r.GapsMS = append(r.GapsMS, float64((nowNS-a.lastOutNS)/1000)/1000) // whole microseconds keep the JSON short
	}
	a.lastOutNS = nowNS
}

func (a *account) endTransfer(nowNS int64) {
	a.transferToNS, a.report.HandoffReadyNS = nowNS, max(a.transferFromNS, a.lastOutNS)
}

// close ends the report. Of a streamed hand-off, only the time after the computation beside it ended counts as transfer. That is
// worked out here, because the stage may call Account for that computation after the transfer has ended.
func (a *account) close(nowNS int64) {
	r := &a.report
	r.EndedNS = nowNS
	if a.transferToNS == 0 {
		return
	}
	for _, span := range r.Spans {
		if span.FromNS < a.transferToNS {
			r.HandoffReadyNS = max(r.HandoffReadyNS, min(span.ToNS, a.transferToNS))
		}
	}
	r.Spans = append(r.Spans, spanOfEntry(metrics.LedgerTransfer, r.HandoffReadyNS, a.transferToNS))
}

// reports returns the earlier stages' reports and this one's: the final one, or a brief one so far.
func (t *Task) reports(final bool) ([]json.RawMessage, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var report any = &t.account.report
	if final {
		t.account.close(t.now())
	} else {
		brief := t.account.report.Stage
		brief.GapsMS, brief.GenMS = nil, metrics.Milliseconds(t.now()-t.account.report.BeganNS)
		report = brief
	}
	encoded, err := wire.AppendJSON(make([]byte, 0, 512), report)
	if err != nil {
		return nil, fmt.Errorf("cannot encode the report: %w", err)
	}
	return append(slices.Clip(t.input.reports), encoded), nil
}
