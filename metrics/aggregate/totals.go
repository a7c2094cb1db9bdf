package aggregate

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

// maxSums bounds the summary's parts and edges, which outlive the split that they come from.
const maxSums = 512

// totals is what an aggregator has counted. Orchestrators exchange it as JSON,
// under snapshotVersion, and add it up. Requests, Tokens, Span and the distributions cover the jobs that
// succeeded. The other sums cover all work, also that of failed jobs and attempts.
type totals struct {
	Requests, Tokens                                            int64
	PromptTokens, CompletionTokens, CachedTokens, FetchedTokens int64
	DraftedTokens, AcceptedTokens                               int64
	Preprocessed                                                int64 // jobs
	Images, Pixels                                              int64
	Running, Waiting                                            int // only in a copy that is summed up

	Succeeded, Failed, FailedAdmitted, Retried, Bottlenecks counts

	Span          span
	Latency, TTFT distribution
	Ledger        metrics.Ledger
	Stages        []stageTotals
	Edges         []metrics.Edge // without replicas
	Parts         []metrics.Part // likewise
	Experts       *metrics.Experts
	Models        []metrics.ModelSummary
}

type stageTotals struct {
	Name                          string
	Requests, TokensIn, TokensOut int64
	GenMS                         float64

	Span                span
	BusyMS              float64
	WorkedIn, WorkedOut int64
}

func newTotals(stages []string) totals {
	t := totals{
		Succeeded: counts{}, Failed: counts{}, FailedAdmitted: counts{}, Retried: counts{}, Bottlenecks: counts{},
		Latency: distribution{Sketch: newSketch()}, TTFT: distribution{Sketch: newSketch()},
		Ledger: metrics.Ledger{}, Stages: make([]stageTotals, len(stages)),
	}
	for i, name := range stages {
		t.Stages[i].Name = name
	}
	return t
}

// addSuccess adds a job that succeeded at end.
func (t *totals) addSuccess(r *metrics.Request, end instant) {
	e2e := &r.Stats.E2E
	t.Requests++
	t.Succeeded.count(r.FinishReason)
	t.Tokens += int64(e2e.TotalTokens)
	t.Span.cover(span{end - nanoseconds(e2e.TotalMS), end})
	t.Latency.add(e2e.TotalMS)
	if e2e.TTFTMS > 0 {
		t.TTFT.add(e2e.TTFTMS)
	}
}

// addJob adds the tokens and the ledger of any job. Ledger entries that are not among the sorted entries count as other.
func (t *totals) addJob(r *metrics.Request, entries []string) {
	known := func(entry string) string {
		if _, found := slices.BinarySearch(entries, entry); found {
			return entry
		}
		return metrics.LedgerOther
	}
	t.PromptTokens += int64(r.PromptTokens)
	t.CompletionTokens += int64(r.CompletionTokens)
	t.CachedTokens += int64(values.Measured(r.Stats.E2E.CachedTokens))
	t.FetchedTokens += int64(values.Measured(r.Stats.E2E.FetchedTokens))
	for entry, ms := range r.Stats.Ledger {
		t.Ledger[known(entry)] += ms
	}
	t.Bottlenecks[known(r.Stats.Bottleneck)]++
	if _, has := r.Stats.Ledger[metrics.LedgerPreprocess]; has {
		t.Preprocessed++
	}
}

// addWork adds what the workers did in one attempt.
func (t *totals) addWork(work *metrics.Attempt) {
	for i := range work.Stages {
		stage, sum := &work.Stages[i], &t.Stages[work.Stages[i].ID]
		sum.Requests++
		sum.TokensIn += int64(stage.TokensIn)
		sum.TokensOut += int64(stage.TokensOut)
		sum.GenMS += stage.GenMS
		t.Images += int64(values.Measured(stage.Figures[metrics.FigureImages].Value))
		t.Pixels += int64(values.Measured(stage.Figures[metrics.FigurePixels].Value))
		t.DraftedTokens += int64(stage.DraftedTokens)
		t.AcceptedTokens += int64(stage.AcceptedTokens)
	}
	t.addEdges(work.Edges)
	t.addParts(work.Parts)
	t.addExperts(work.Experts)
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

func (t *totals) addEdges(edges []metrics.Edge) {
	for _, edge := range edges {
		edge.FromReplica, edge.ToReplica, edge.Transport = "", "", transportLabel(edge.Transport)
		edge.StartMS, edge.EndMS = 0, 0
		i := slices.IndexFunc(t.Edges, func(held metrics.Edge) bool { return routeOf(held) == routeOf(edge) })
		if i >= 0 {
			t.Edges[i].Add(edge)
		} else if len(t.Edges) < maxSums {
			t.Edges = append(t.Edges, edge)
		}
	}
}

func (t *totals) addParts(parts []metrics.Part) {
	for _, part := range parts {
		part.Replica = ""
		t.Parts = part.AddTo(t.Parts)
	}
	t.Parts = t.Parts[:min(len(t.Parts), maxSums)]
}

func (t *totals) addExperts(e *metrics.Experts) {
	if e == nil {
		return
	}
	t.Experts = cmp.Or(t.Experts, &metrics.Experts{})
	t.Experts.Add(*e)
	t.Experts.Prediction = nil // describes one job
}

// merge adds the totals of an orchestrator of the same stages, whose clock is
// behind ours by skew.
func (t *totals) merge(other *totals, skew instant) {
	t.Requests += other.Requests
	t.Tokens += other.Tokens
	t.PromptTokens += other.PromptTokens
	t.CompletionTokens += other.CompletionTokens
	t.CachedTokens += other.CachedTokens
	t.FetchedTokens += other.FetchedTokens
	t.DraftedTokens += other.DraftedTokens
	t.AcceptedTokens += other.AcceptedTokens
	t.Preprocessed += other.Preprocessed
	t.Images += other.Images
	t.Pixels += other.Pixels
	t.Running += other.Running
	t.Waiting += other.Waiting
	addAll(t.Succeeded, other.Succeeded)
	addAll(t.Failed, other.Failed)
	addAll(t.FailedAdmitted, other.FailedAdmitted)
	addAll(t.Retried, other.Retried)
	addAll(t.Bottlenecks, other.Bottlenecks)
	addAll(t.Ledger, other.Ledger)
	t.Span.cover(other.Span.shifted(skew))
	t.Latency.merge(other.Latency)
	t.TTFT.merge(other.TTFT)
	for i, stage := range other.Stages {
		sum := &t.Stages[i]
		sum.Requests += stage.Requests
		sum.TokensIn += stage.TokensIn
		sum.TokensOut += stage.TokensOut
		sum.GenMS += stage.GenMS
		sum.Span.cover(stage.Span.shifted(skew))
		sum.BusyMS += stage.BusyMS
		sum.WorkedIn += stage.WorkedIn
		sum.WorkedOut += stage.WorkedOut
	}
	t.addEdges(other.Edges)
	t.addParts(other.Parts)
	t.addExperts(other.Experts)
	for _, model := range other.Models {
		t.addModel(model)
	}
}

func addAll[T int64 | float64](sum, other map[string]T) {
	for key, v := range other {
		sum[key] += v
	}
}

// counts tallies jobs by reason. Each reason becomes a Prometheus series, and a
// custom stage may invent them, so their form and number are limited.
type counts map[string]int64

const (
	maxReasons     = 24
	maxReasonBytes = 32
	otherLabel     = "other"
)

func (c counts) count(reason string) {
	if _, known := c[reason]; !known && (len(c) >= maxReasons || !isIdentifier(reason)) {
		reason = otherLabel
	}
	c[reason]++
}

func isIdentifier(s string) bool {
	for _, b := range []byte(s) {
		if b != '_' && (b < 'a' || b > 'z') {
			return false
		}
	}
	return s != "" && len(s) <= maxReasonBytes
}

func transportLabel(transport string) string {
	switch transport {
	case "local", "shm", "nats":
		return transport
	}
	return otherLabel
}
