package aggregate

import (
	"time"

	"github.com/sluice/sluice/metrics"
)

// maxRecent is how many jobs the page shows, and the advice looks at.
const maxRecent = 32

func newRecentRequest(r *metrics.Request, end instant) metrics.RecentRequest {
	s := &r.Stats
	recent := metrics.RecentRequest{
		ID: r.ID, Model: r.Model, Ended: time.Unix(0, int64(end)).UTC(), ErrorCode: r.ErrorCode, TotalMS: s.E2E.TotalMS,
		PromptTokens: r.PromptTokens, CompletionTokens: r.CompletionTokens,
		Ledger: s.Ledger, Bottleneck: s.Bottleneck, Parts: s.Parts,
	}
	if s.Experts != nil && s.E2E.Retries == 0 && r.CompletionTokens > 1 {
		recent.Decoding = metrics.Decoding{
			Tokens: r.CompletionTokens - 1, TimeMS: s.E2E.TotalMS - s.E2E.TTFTMS,
			ExpertHits: s.Experts.Hits, ExpertMisses: s.Experts.Misses, ExpertWaitMS: r.MissWaitMS,
		}
	}
	return recent
}
