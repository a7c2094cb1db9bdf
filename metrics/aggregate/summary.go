package aggregate

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

// maxHeatMaps bounds the engines whose use of each expert a summary has. For a large model, each takes 50 KB.
const maxHeatMaps = 16

// Summary sums up this orchestrator's jobs and those of its peers, each given as
// its [Aggregator.Snapshot]. It leaves out its own snapshot, repeated ones, and those
// of another version or pipeline; Orchestrators says how many it covers.
func (a *Aggregator) Summary(peers ...[]byte) metrics.Summary {
	snapshots := a.gather(peers)
	sum := newTotals(a.stages)
	s := metrics.Summary{Orchestrators: len(snapshots), Recent: []metrics.RecentRequest{}}
	for _, snapshot := range snapshots {
		sum.merge(&snapshot.Totals, snapshot.skew)
		s.Recent = append(s.Recent, snapshot.Recent...)
		s.OutputTokens += snapshot.OutputTokens
	}
	slices.SortStableFunc(s.Recent, func(a, b metrics.RecentRequest) int { return b.Ended.Compare(a.Ended) })
	s.Recent = s.Recent[:min(len(s.Recent), maxRecent)]
	setTotals(&s, &sum)
	s.Refused, s.Overload = sumRefusals(snapshots), sumOverloads(snapshots)

	a.mu.Lock()
	s.Workers = a.roster.alive(a.stages)
	if a.backlog != nil {
		s.Backlog = new(*a.backlog)
	}
	s.Stages = s.Stages[:len(a.stagesInUse(&sum))]
	needed := a.stagesNeeded()
	a.mu.Unlock()
	for i := range s.Stages {
		stage := &s.Stages[i]
		stage.IsEncoder, stage.IsUnneeded = stage.Name == a.encoder, !slices.Contains(needed, stage.Name) && stage.Requests == 0
	}
	engines := 0
	for i, w := range s.Workers {
		if w.Engine != nil {
			s.VRAMBytes += w.Engine.VRAMBytes
			engines++
		}
		if engines > maxHeatMaps {
			s.Workers[i].Engine = w.Engine.WithoutHeat()
		}
	}
	s.Advice = a.adviseOnSummary(&s)
	return s
}

func setTotals(s *metrics.Summary, t *totals) {
	s.Requests, s.WallMS, s.TotalTokens = t.Requests, t.Span.ms(), t.Tokens
	s.TokensPerSecond = values.PerSecond(float64(t.Tokens), s.WallMS)
	if t.Requests > 0 {
		s.WallPerRequestMS = s.WallMS / float64(t.Requests)
	}
	s.PreprocessMS = t.Ledger[metrics.LedgerPreprocess] / float64(max(1, t.Preprocessed))
	s.Latency, s.TTFT = t.Latency.latency(), t.TTFT.latency()
	s.PromptTokens, s.CompletionTokens, s.CachedTokens = t.PromptTokens, t.CompletionTokens, t.CachedTokens
	s.FetchedTokens = t.FetchedTokens
	s.DraftedTokens, s.AcceptedTokens = t.DraftedTokens, t.AcceptedTokens
	s.Running, s.Waiting, s.Retried = t.Running, t.Waiting, t.Retried
	s.Failed, s.FailedAdmitted = t.Failed, t.FailedAdmitted
	s.Ledger, s.Bottleneck, s.Experts = t.Ledger, t.Ledger.Bottleneck(), t.Experts

	s.Models = t.Models
	s.Edges = append([]metrics.Edge{}, t.Edges...)
	slices.SortFunc(s.Edges, func(a, b metrics.Edge) int {
		return cmp.Or(a.FromStage-b.FromStage, a.ToStage-b.ToStage, values.CompareLayers(a.FromLayers, b.FromLayers),
			cmp.Compare(a.Transport, b.Transport))
	})
	s.Parts = slices.SortedFunc(slices.Values(t.Parts), func(a, b metrics.Part) int {
		return cmp.Or(a.StageID-b.StageID, values.CompareLayers(a.Layers, b.Layers))
	})
	for id, stage := range t.Stages {
		// Orchestrators cannot see where their jobs overlapped, so their sum may be too long.
		busyMS := min(stage.BusyMS, stage.Span.ms())
		summary := metrics.StageSummary{
			ID: id, Name: stage.Name, Requests: stage.Requests, TokensIn: stage.TokensIn, TokensOut: stage.TokensOut,
			GenMS: stage.GenMS, WallMS: stage.Span.ms(),
			TokensInPerSecond:  values.PerSecond(float64(stage.WorkedIn), busyMS),
			TokensOutPerSecond: values.PerSecond(float64(stage.WorkedOut), busyMS),
		}
		if busyMS > 0 {
			summary.BusyShare = busyMS / summary.WallMS
		}
		s.Stages = append(s.Stages, summary)
	}
}
