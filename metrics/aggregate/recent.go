package aggregate

import (
	"slices"
	"time"

	"github.com/sluice/sluice/metrics"
)

// maxRecent is how many jobs the page shows, and the advice looks at.
const maxRecent = 32

// addRecent is called with the lock held.
func (a *Aggregator) addRecent(r *metrics.Request, end instant) *metrics.RecentRequest {
	recent := new(newRecentRequest(r, end))
	admitted := end - nanoseconds(recent.TotalMS)
	recent.Evidence.HadCompany = len(a.recent) > 0 && a.recent[0].Ended.UnixNano() > int64(admitted)
	a.recent = slices.Insert(a.recent[:min(len(a.recent), maxRecent-1)], 0, recent)
	return recent
}

func newRecentRequest(r *metrics.Request, end instant) metrics.RecentRequest {
	s := &r.Stats
	recent := metrics.RecentRequest{
		ID: r.ID, Model: r.Model, Ended: time.Unix(0, int64(end)).UTC(), ErrorCode: r.ErrorCode, TotalMS: s.E2E.TotalMS,
		PromptTokens: r.PromptTokens, CompletionTokens: r.CompletionTokens,
		Ledger: s.Ledger, Bottleneck: s.Bottleneck, Parts: s.Parts, Evidence: evidenceOf(r),
	}
	if s.Experts != nil && s.E2E.Retries == 0 && r.CompletionTokens > 1 {
		recent.Decoding = metrics.Decoding{
			Tokens: r.CompletionTokens - 1, TimeMS: s.E2E.TotalMS - s.E2E.TTFTMS,
			ExpertHits: s.Experts.Hits, ExpertMisses: s.Experts.Misses, ExpertWaitMS: r.MissWaitMS,
		}
	}
	return recent
}

func evidenceOf(r *metrics.Request) metrics.Evidence {
	s := &r.Stats
	e := metrics.Evidence{
		Holdup: r.Holdup, Rival: r.Rival, Setback: r.Setback, PauseMS: r.PauseMS, Replicas: make(map[string]string, len(s.Stages)),
	}
	for i := range s.Stages {
		stage := &s.Stages[i]
		e.Replicas[stage.Name] = stage.Replica
		if tokens := int(stage.Figures[metrics.FigureImageTokens].Value); tokens > 0 {
			e.Images, e.ImageTokens = int(stage.Figures[metrics.FigureImages].Value), tokens
			e.CanHalveImages = 2*int(stage.Figures[metrics.FigureLargeImages].Value) >= max(1, e.Images)
		}
		if wanted := int64(stage.Figures[metrics.FigureKVWanted].Value); wanted > e.KVWantedTokens {
			e.KVWantedTokens, e.KVReplica = wanted, stage.Replica
		}
	}
	if s.Experts != nil {
		e.ExpertBytesRead = s.Experts.BytesRead
		if s.Experts.GPU != nil {
			e.ExpertBytesCopied = s.Experts.GPU.BytesCopied
		}
	}
	for i := range s.Edges {
		if edge := &s.Edges[i]; edge.Transport != "local" && (e.Handoff == nil || edge.TimeMS() > e.Handoff.TimeMS()) {
			e.Handoff = edge
		}
	}
	return e
}
