package aggregate

import (
	"cmp"
	"container/list"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// Job gathers the figures of one admitted job. Its methods are safe for
// concurrent use, and change nothing once it is finished.
type Job struct {
	aggregator *Aggregator
	id         string
	admitted   time.Time

	// The aggregator's lock guards these.
	entry   *list.Element // nil once the job is finished or evicted
	heard   time.Time
	running bool

	mu        sync.Mutex
	stats     metrics.Stats
	transfers []transfer
	finished  bool
	// missWaitMS is the part of the wait for experts that belongs to counted misses, and is for the disk.
	missWaitMS float64
}

// transfer is count physical transfers over stats.Edges[edge], and their sums.
type transfer struct {
	edge, count            int
	bytes                  int64
	txMS, inFlightMS, rxMS float64
}

// Outcome is how a job ended.
type Outcome struct {
	// ErrorCode is the result's error code, and empty for a success.
	ErrorCode    string
	FinishReason string
	// Total runs from admission to result.
	Total time.Duration
	// Ledger is what was measured on the critical path. Finish keeps the map, and
	// puts the rest of Total under "other".
	Ledger metrics.Ledger

	PromptTokens, CompletionTokens, CachedTokens int
}

// Start marks the job as running: it is bound to workers and waits no longer.
func (j *Job) Start() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.finished {
		j.aggregator.hear(j, true)
	}
}

// Output notes that output has reached the orchestrator, with this many tokens.
// The first call fixes the time to first token.
func (j *Job) Output(tokens int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.finished {
		return
	}
	j.aggregator.outputTokens.Add(int64(measured(tokens)))
	now := j.aggregator.hear(j, true)
	if j.stats.E2E.TTFTMS == 0 {
		j.stats.E2E.TTFTMS = metrics.Milliseconds(now.Sub(j.admitted))
	}
}

// AddStage merges a stage's report into its earlier ones. A report without StartMS
// is taken to have just ended. One whose ID is no stage of the pipeline is dropped.
func (j *Job) AddStage(report metrics.Stage) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.finished && j.merge(&j.stats, report) {
		j.aggregator.meterStage(&report, j.admitted)
	}
}

func (j *Job) merge(into *metrics.Stats, report metrics.Stage) bool {
	if !j.aggregator.hasStage(report.ID) {
		return false
	}
	report.Name = j.aggregator.stages[report.ID]
	i, found := slices.BinarySearchFunc(into.Stages, report.ID, func(s metrics.Stage, id int) int { return s.ID - id })
	if !found {
		into.Stages = slices.Insert(into.Stages, i, metrics.Stage{})
	}
	MergeStage(&into.Stages[i], report)
	return true
}

// AddTransfer adds one physical transfer to its edge, or the sum of e.Transfers of them.
func (j *Job) AddTransfer(e metrics.Edge) {
	if !j.aggregator.hasStage(e.FromStage) || !j.aggregator.hasStage(e.ToStage) {
		return
	}
	e.SizeBytes, e.TxMS, e.InFlightMS, e.RxMS = measured(e.SizeBytes), measured(e.TxMS), measured(e.InFlightMS), measured(e.RxMS)
	e.Transfers, e.UsedSHM = max(1, measured(e.Transfers)), e.Transport == "shm"
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.finished {
		return
	}
	i := slices.IndexFunc(j.stats.Edges, func(held metrics.Edge) bool { return routeOf(held) == routeOf(e) })
	if i < 0 {
		i = len(j.stats.Edges)
		j.stats.Edges = append(j.stats.Edges, e)
	} else {
		addEdge(&j.stats.Edges[i], e)
	}
	j.transfers = append(j.transfers, transfer{i, e.Transfers, e.SizeBytes, e.TxMS, e.InFlightMS, e.RxMS})
}

// route is what the transfers of one edge have in common.
type route struct {
	from, to                          int
	fromReplica, toReplica, transport string
	fromLayers, toLayers              string
}

func routeOf(e metrics.Edge) route {
	return route{e.FromStage, e.ToStage, e.FromReplica, e.ToReplica, e.Transport, e.FromLayers, e.ToLayers}
}

func isHop(e metrics.Edge) bool { return e.FromLayers != "" }

func addEdge(e *metrics.Edge, other metrics.Edge) {
	e.Transfers += other.Transfers
	e.SizeBytes += other.SizeBytes
	e.TxMS += other.TxMS
	e.InFlightMS += other.InFlightMS
	e.RxMS += other.RxMS
}

// AddExperts adds a stage's use of the expert cache.
func (j *Job) AddExperts(e metrics.Experts) {
	e = measuredExperts(e)
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.finished {
		return
	}
	if j.stats.Experts == nil {
		j.stats.Experts = &metrics.Experts{}
	}
	j.stats.Experts.Add(e)
	if e.Misses > 0 { // prefill reads experts too, and counts no look-ups
		j.missWaitMS += e.WaitMS - cmp.Or(e.GPU, &metrics.GPUExperts{}).CopyWaitMS
	}
}

func measuredExperts(e metrics.Experts) metrics.Experts {
	e.Hits, e.Misses, e.BytesRead, e.WaitMS = measured(e.Hits), measured(e.Misses), measured(e.BytesRead), measured(e.WaitMS)
	e.Skipped, e.Prefetched, e.PrefetchUsed = measured(e.Skipped), measured(e.Prefetched), measured(e.PrefetchUsed)
	if g := e.GPU; g != nil {
		e.GPU = &metrics.GPUExperts{
			Backend:  wire.Clip(g.Backend, maxReasonBytes),
			VRAMHits: measured(g.VRAMHits), VRAMMisses: measured(g.VRAMMisses), MissesCopied: measured(g.MissesCopied), MissesOnCPU: measured(g.MissesOnCPU),
			BytesCopied: measured(g.BytesCopied), CopyMS: measured(g.CopyMS), CopyWaitMS: min(measured(g.CopyWaitMS), e.WaitMS), CPUMS: measured(g.CPUMS),
		}
	}
	return e
}

// Retry notes that an attempt failed, for a reason from a small fixed set, and
// that the job waits again. It drops the attempt's stage reports: the next
// attempt takes the tokens so far as input, so they would count twice. Transfers
// and expert reads stay, because they happened.
func (j *Job) Retry(reason string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.finished {
		return
	}
	j.stats.E2E.Retries++
	j.stats.Stages = j.stats.Stages[:0]
	j.aggregator.hear(j, false)
	j.aggregator.countRetry(reason)
}

// Snapshot returns the figures so far, with those of stages that are still at work,
// which it does not keep. It leaves out the ledger, and the gaps, which would make
// each event of a stream longer than the one before.
func (j *Job) Snapshot(unfinished ...metrics.Stage) metrics.Stats {
	j.mu.Lock()
	defer j.mu.Unlock()
	s := metrics.Stats{E2E: j.stats.E2E, Stages: slices.Clone(j.stats.Stages), Edges: slices.Clone(j.stats.Edges)}
	for i := range s.Stages {
		s.Stages[i].GapsMS, s.Stages[i].Figures = nil, maps.Clone(s.Stages[i].Figures)
	}
	if j.stats.Experts != nil {
		s.Experts = new(*j.stats.Experts)
	}
	if !j.finished {
		for _, report := range unfinished {
			report.GapsMS = nil
			j.merge(&s, report)
		}
		derive(&s, j.aggregator.now().Sub(j.admitted))
	}
	return s
}

// Finish completes the job's record and counts it. Later calls count nothing,
// and return the same record, which callers must not change.
func (j *Job) Finish(outcome Outcome) metrics.Stats {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.finished {
		return j.stats
	}
	j.finished = true
	derive(&j.stats, outcome.Total)
	j.stats.E2E.CachedTokens = outcome.CachedTokens
	closeLedger(&j.stats, outcome.Ledger)
	j.aggregator.finish(j, outcome)
	j.transfers = nil
	return j.stats
}

func derive(s *metrics.Stats, total time.Duration) {
	s.E2E.TotalMS = measured(metrics.Milliseconds(total))
	for i := range s.Stages {
		stage := &s.Stages[i]
		deriveRates(stage, s.Edges)
		if stage.ID == 0 {
			s.E2E.TotalTokens += stage.TokensIn
		}
		s.E2E.TotalTokens += stage.TokensOut
	}
	if s.E2E.TotalTokens > 0 {
		s.E2E.TimePerTokenMS = s.E2E.TotalMS / float64(s.E2E.TotalTokens)
	}
	for _, edge := range s.Edges {
		s.E2E.TransfersMS += edge.TimeMS()
		s.E2E.TransfersBytes += edge.SizeBytes
	}
}

func closeLedger(s *metrics.Stats, ledger metrics.Ledger) {
	if ledger == nil {
		ledger = metrics.Ledger{}
	}
	rest := s.E2E.TotalMS
	for name, ms := range ledger {
		ledger[name] = measured(ms)
		rest -= measured(ms)
	}
	ledger[metrics.LedgerOther] += max(0, rest)
	s.Ledger, s.Bottleneck = ledger, ledger.Bottleneck()
}
