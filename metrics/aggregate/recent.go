package aggregate

import (
	"time"

	"github.com/sluice/sluice/metrics"
)

// maxRecent is how many jobs the page shows, and the advice looks at.
const maxRecent = 32

func newRecentRequest(j *Job, outcome Outcome, end instant) metrics.RecentRequest {
	s := &j.stats
	r := metrics.RecentRequest{
		ID: j.id, Ended: time.Unix(0, int64(end)).UTC(), ErrorCode: outcome.ErrorCode, TotalMS: s.E2E.TotalMS,
		PromptTokens: outcome.PromptTokens, CompletionTokens: outcome.CompletionTokens,
		Ledger: s.Ledger, Bottleneck: s.Bottleneck, Parts: s.Parts,
	}
	if s.Experts != nil && s.E2E.Retries == 0 && outcome.CompletionTokens > 1 {
		r.Decoding = metrics.Decoding{
			Tokens: outcome.CompletionTokens - 1, TimeMS: s.E2E.TotalMS - s.E2E.TTFTMS,
			ExpertHits: s.Experts.Hits, ExpertMisses: s.Experts.Misses, ExpertWaitMS: j.missWaitMS,
		}
	}
	return r
}

type recentRing struct {
	requests [maxRecent]metrics.RecentRequest
	added    int64
}

func (r *recentRing) add(request metrics.RecentRequest) {
	r.requests[r.added%maxRecent] = request
	r.added++
}

func (r *recentRing) newestFirst() []metrics.RecentRequest {
	requests := make([]metrics.RecentRequest, min(r.added, maxRecent))
	for i := range requests {
		requests[i] = r.requests[(r.added-1-int64(i))%maxRecent]
	}
	return requests
}
