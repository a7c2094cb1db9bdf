// Package aggregate sums up the records of package metrics. An orchestrator gives each job that ends to its
// [Aggregator], which keeps the running summary, the advice and the Prometheus series.
package aggregate

import (
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

// Config describes the pipeline that an aggregator watches.
type Config struct {
	// Stages are the names of the pipeline's stages, in order.
	Stages []string
	// Encoder names one more, if it is set. Few pipelines use it, so it is left out of the figures until it has a worker or a job.
	Encoder string
	// OpenJobs, if set, describes the jobs that have not ended, by how they came. It is called for each summary and scrape.
	OpenJobs func() (direct, queued Class)
	// IsTraced says that jobs may have traces.
	IsTraced bool
	// Readiness, if set, says for each model by name whether its jobs could run. It is called for each scrape.
	Readiness func() map[string]bool
	// Backlogs, if set, is called for each scrape too, and for a summary while jobs wait.
	Backlogs func() Backlogs
	// OnFinish, if set, is called by [Aggregator.Observe]. It must not block: an orchestrator observes under its lock.
	OnFinish func(metrics.Request)
}

// Aggregator sums up the jobs of one orchestrator, and is the
// prometheus.Collector of its pipeline. It is safe for concurrent use, starts no
// goroutine, and its memory does not grow with the jobs it has seen.
type Aggregator struct {
	id        string // tells its own snapshot from a peer's
	stages    []string
	encoder   string
	entries   []string // of the ledger
	openJobs  func() (direct, queued Class)
	isTraced  bool
	readiness func() map[string]bool
	backlogs  func() Backlogs
	onFinish  func(metrics.Request)
	now       func() time.Time
	epoch     time.Time

	outputTokens atomic.Int64

	mu      sync.Mutex
	totals  totals
	meters  []busyMeter              // by stage
	recent  []*metrics.RecentRequest // newest first
	roster  roster
	expired time.Time // when the roster last lost its old entries
	backlog *metrics.Backlog
	series  *series
	// answered counts HTTP requests by route and status, and refused those of all fronts by code too.
	answered, refused answers
	overload          metrics.Overload
	adviser           adviser
	// hadPipeline says that a stage other than the encoder has had a worker.
	hadPipeline bool
}

// New returns an aggregator that has seen nothing.
func New(config Config) *Aggregator {
	return newAggregator(config, time.Now)
}

func newAggregator(config Config, now func() time.Time) *Aggregator {
	stages := slices.Clone(config.Stages)
	if config.Encoder != "" {
		stages = append(stages, config.Encoder)
	}
	entries := slices.Concat(stages, metrics.LedgerEntries())
	slices.Sort(entries)
	if config.OpenJobs == nil {
		config.OpenJobs = func() (Class, Class) { return Class{}, Class{} }
	}
	if config.Readiness == nil {
		config.Readiness = func() map[string]bool { return nil }
	}
	if config.Backlogs == nil {
		config.Backlogs = func() Backlogs { return Backlogs{} }
	}
	return &Aggregator{
		id: rand.Text(), stages: stages, encoder: config.Encoder, entries: slices.Compact(entries),
		openJobs: config.OpenJobs, readiness: config.Readiness, onFinish: config.OnFinish, now: now, epoch: now(),
		isTraced: config.IsTraced, backlogs: config.Backlogs,
		totals: newTotals(stages),
		meters: make([]busyMeter, len(stages)),
		roster: roster{}, answered: answers{}, refused: answers{},
		series: newSeries(),
	}
}

// Observe counts a job that has ended, after its [metrics.Request.Finish]. It returns the record with its advice.
// Nobody may change r's maps and slices afterwards.
func (a *Aggregator) Observe(r metrics.Request) metrics.Request {
	s := &r.Stats
	if !a.fits(&metrics.Attempt{Stages: s.Stages, Edges: s.Edges, Parts: s.Parts}) {
		s.Stages, s.Edges, s.Parts = nil, nil, nil
	}
	a.mu.Lock()
	now := a.instant(a.now())
	admitted := now - nanoseconds(s.E2E.TotalMS)
	for _, attempt := range s.AllAttempts() {
		if a.fits(&attempt) {
			a.addWork(&attempt, admitted, now)
		}
	}
	a.totals.addJob(&r, a.entries)
	r.Advice = a.adviseOnJob(a.addRecent(&r, now))
	a.totals.countModel(&r)
	if r.ErrorCode != "" {
		a.totals.Failed.count(r.ErrorCode)
		a.totals.FailedAdmitted.count(r.ErrorCode)
	} else {
		a.totals.addSuccess(&r, now)
	}
	a.series.observe(&r, a.stages, a.roster)
	a.mu.Unlock()
	if a.onFinish != nil {
		a.onFinish(r)
	}
	return r
}

// CountOutput counts tokens as they reach the orchestrator, whatever becomes of their job.
func (a *Aggregator) CountOutput(tokens int) { a.outputTokens.Add(int64(tokens)) }

// CountRetry counts an attempt that failed, for a reason from a small fixed set.
func (a *Aggregator) CountRetry(reason string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.totals.Retried.count(reason)
}

// CountUnadmitted counts a job that failed with this error code before it was admitted.
func (a *Aggregator) CountUnadmitted(code string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.totals.Failed.count(code)
}

// SetBacklog records the state of the durable queue.
func (a *Aggregator) SetBacklog(backlog metrics.Backlog) {
	backlog.JobsPerSecond, backlog.FinishSeconds = values.Measured(backlog.JobsPerSecond), values.Measured(backlog.FinishSeconds)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.backlog = &backlog
}

// stagesInUse leaves out an encoder that has no worker, and has had no job. The caller holds the lock.
func (a *Aggregator) stagesInUse(t *totals) []string {
	last := len(a.stages) - 1
	if a.encoder == "" || t.Stages[last].Requests > 0 {
		return a.stages
	}
	for key := range a.roster {
		if key.stage == a.encoder {
			return a.stages
		}
	}
	return a.stages[:last]
}

// stagesNeeded lists the stages that should have workers. A server that has only ever had encoders needs no others.
// The caller holds the lock.
func (a *Aggregator) stagesNeeded() []string {
	stages := a.stagesInUse(&a.totals)
	if !a.hadPipeline && slices.Contains(stages, a.encoder) {
		return []string{a.encoder}
	}
	return stages
}

func (a *Aggregator) hasStage(id int) bool { return id >= 0 && id < len(a.stages) }

// fits reports whether an attempt's work names only stages of the pipeline.
func (a *Aggregator) fits(work *metrics.Attempt) bool {
	isStray := func(s metrics.Stage) bool { return !a.hasStage(s.ID) }
	return a.hasAll(work.Edges, work.Parts) && !slices.ContainsFunc(work.Stages, isStray)
}

// hasAll reports whether edges and parts name only stages of the pipeline.
func (a *Aggregator) hasAll(edges []metrics.Edge, parts []metrics.Part) bool {
	strayEdge := func(e metrics.Edge) bool { return !a.hasStage(e.FromStage) || !a.hasStage(e.ToStage) }
	strayPart := func(p metrics.Part) bool { return !a.hasStage(p.StageID) }
	return !slices.ContainsFunc(edges, strayEdge) && !slices.ContainsFunc(parts, strayPart)
}

// instant places t on the wall clock as it stood at the aggregator's start, so
// that a later step of that clock changes no duration.
func (a *Aggregator) instant(t time.Time) instant {
	return instant(a.epoch.UnixNano() + int64(t.Sub(a.epoch)))
}

// addWork adds one attempt of a job that lasted from admitted to end.
func (a *Aggregator) addWork(work *metrics.Attempt, admitted, end instant) {
	a.totals.addWork(work)
	for i := range work.Stages {
		if stage := &work.Stages[i]; stage.GenMS > 0 || !stage.Unfinished {
			a.meterStage(stage, admitted, end)
		}
	}
}

// meterStage counts the time in which a stage was busy. One that reports no start is taken to have just ended.
func (a *Aggregator) meterStage(report *metrics.Stage, admitted, end instant) {
	if report.StartMS > 0 {
		end = min(end, admitted+nanoseconds(report.StartMS+report.GenMS))
	}
	stage := &a.totals.Stages[report.ID]
	stage.Span.cover(span{end - nanoseconds(report.GenMS), end})
	// A report does not say when the stage waited for input. The waits are taken to come first, as in decode.
	stage.BusyMS = a.meters[report.ID].add(span{end - nanoseconds(report.GenMS-report.InputWaitMS), end})
	if !report.Unfinished { // or else it is not known how much of its input it got through
		stage.WorkedIn += int64(report.TokensIn)
	}
	stage.WorkedOut += int64(report.TokensOut)
}

// expire forgets the workers that have long gone, and their series. The caller holds the lock.
func (a *Aggregator) expire() {
	a.adviser.forgetWorkers()
	a.expired = a.now()
	for _, gone := range a.roster.expire(a.now()) {
		a.series.forget(slices.Index(a.stages, gone.stage), gone.replica)
	}
}
