// Package aggregate builds the records of package metrics. An orchestrator gathers each job's figures in a [Job]
// of its [Aggregator], which also keeps the running summary, the advice and the Prometheus series.
package aggregate

import (
	"container/list"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/metrics"
)

// A job that nothing was heard of for this long, or the most silent of too many,
// stops counting as running or waiting. If it does end later, it is counted.
const (
	jobSilenceLimit = time.Hour
	maxOpenJobs     = 1 << 17
)

// Config describes the pipeline that an aggregator watches.
type Config struct {
	// Stages are the names of the pipeline's stages, in order.
	Stages []string
	// OnFinish, if set, is called by [Job.Finish] with each job that ends. It must not
	// block: an orchestrator finishes jobs under its lock.
	OnFinish func(metrics.Request)
}

// Aggregator sums up the jobs of one orchestrator, and is the
// prometheus.Collector of its pipeline. It is safe for concurrent use, starts no
// goroutine, and its memory does not grow with the jobs it has seen.
type Aggregator struct {
	id       string // tells its own share from a peer's
	stages   []string
	entries  []string // of the ledger
	onFinish func(metrics.Request)
	now      func() time.Time
	epoch    time.Time

	outputTokens atomic.Int64

	mu      sync.Mutex
	open    list.List // of *Job, the most silent first
	totals  totals
	meters  []busyMeter // by stage
	recent  recentRing
	roster  roster
	backlog *metrics.Backlog
	series  *series
}

// New returns an aggregator that has seen nothing.
func New(config Config) *Aggregator {
	return newAggregator(config, time.Now)
}

func newAggregator(config Config, now func() time.Time) *Aggregator {
	stages := slices.Clone(config.Stages)
	entries := slices.Concat(stages, []string{
		metrics.LedgerQueue, metrics.LedgerPreprocess, metrics.LedgerTransfer, metrics.LedgerExpertWait, metrics.LedgerExpertCopy,
		metrics.LedgerBatchWait, metrics.LedgerRetry, metrics.LedgerOther,
	})
	slices.Sort(entries)
	return &Aggregator{
		id: rand.Text(), stages: stages, entries: slices.Compact(entries), onFinish: config.OnFinish,
		now: now, epoch: now(),
		totals: newTotals(stages),
		meters: make([]busyMeter, len(stages)),
		roster: roster{},
		series: newSeries(),
	}
}

// Admit starts the record of a job, which counts as waiting until its Start.
func (a *Aggregator) Admit(id string) *Job {
	j := &Job{aggregator: a, id: id}
	j.stats.Stages = make([]metrics.Stage, 0, len(a.stages))
	j.stats.Edges = make([]metrics.Edge, 0, len(a.stages))
	j.admitted = a.hear(j, false)
	return j
}

// Refuse counts a job that failed with this error code before it was admitted.
func (a *Aggregator) Refuse(code string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.totals.Failed.count(code)
}

// SetBacklog records the state of the durable queue.
func (a *Aggregator) SetBacklog(backlog metrics.Backlog) {
	backlog.JobsPerSecond, backlog.FinishSeconds = measured(backlog.JobsPerSecond), measured(backlog.FinishSeconds)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.backlog = &backlog
}

func (a *Aggregator) hasStage(id int) bool { return id >= 0 && id < len(a.stages) }

// instant places t on the wall clock as it stood at the aggregator's start, so
// that a later step of that clock changes no duration.
func (a *Aggregator) instant(t time.Time) instant {
	return instant(a.epoch.UnixNano() + int64(t.Sub(a.epoch)))
}

// hear notes a sign of life of an open job, and returns the time.
func (a *Aggregator) hear(j *Job, running bool) time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	if j.entry == nil {
		j.entry = a.open.PushBack(j)
	} else {
		a.open.MoveToBack(j.entry)
		*a.gauge(j)--
	}
	j.heard, j.running = a.now(), running
	*a.gauge(j)++
	a.evictJobs(j.heard)
	return j.heard
}

func (a *Aggregator) gauge(j *Job) *int {
	if j.running {
		return &a.totals.Running
	}
	return &a.totals.Waiting
}

func (a *Aggregator) close(j *Job) {
	if j.entry != nil {
		a.open.Remove(j.entry)
		j.entry = nil
		*a.gauge(j)--
	}
}

func (a *Aggregator) evictJobs(now time.Time) {
	for a.open.Len() > 0 {
		j := a.open.Front().Value.(*Job)
		if a.open.Len() <= maxOpenJobs && now.Sub(j.heard) < jobSilenceLimit {
			return
		}
		a.close(j)
		a.totals.Evicted++
	}
}

func (a *Aggregator) countRetry(reason string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.totals.Retried.count(reason)
}

// meterStage counts a stage's work, whatever becomes of the job.
func (a *Aggregator) meterStage(report *metrics.Stage, admitted time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	end := a.instant(a.now())
	if measured(report.StartMS) > 0 {
		end = min(end, a.instant(admitted)+nanoseconds(report.StartMS+measured(report.GenMS)))
	}
	stage := &a.totals.Stages[report.ID]
	stage.Span.cover(span{end - nanoseconds(report.GenMS), end})
	// Where its waits for input lay is not known. They are put first, as in decode.
	stage.BusyMS = a.meters[report.ID].add(span{end - nanoseconds(report.GenMS-measured(report.InputWaitMS)), end})
	stage.WorkedIn += int64(measured(report.TokensIn))
	stage.WorkedOut += int64(measured(report.TokensOut))
}

func (a *Aggregator) finish(j *Job, outcome Outcome) {
	outcome.PromptTokens, outcome.CompletionTokens = measured(outcome.PromptTokens), measured(outcome.CompletionTokens)
	a.mu.Lock()
	now := a.now()
	a.close(j)
	a.recent.add(newRecentRequest(j, outcome, a.instant(now)))
	if outcome.ErrorCode != "" {
		a.totals.Failed.count(outcome.ErrorCode)
	} else {
		a.totals.addSuccess(&j.stats, outcome, a.instant(now), a.entries)
		a.series.observe(&j.stats, j.transfers, a.stages, a.roster)
	}
	a.mu.Unlock()
	if a.onFinish != nil {
		a.onFinish(metrics.Request{ID: j.id, ErrorCode: outcome.ErrorCode, Stats: j.stats})
	}
}

// expire drops what has gone silent. The caller holds the lock.
func (a *Aggregator) expire() {
	now := a.now()
	a.evictJobs(now)
	for _, gone := range a.roster.expire(now) {
		a.series.forget(slices.Index(a.stages, gone.stage), gone.replica)
	}
}
