package metrics

import "time"

// maxRecent is how many jobs the page shows, and the advice looks at.
const maxRecent = 32

// RecentRequest is the short record of one of the last jobs that ended.
type RecentRequest struct {
	ID               string    `json:"id"`
	Ended            time.Time `json:"ended"`
	ErrorCode        string    `json:"error,omitempty"`
	TotalMS          float64   `json:"e2e_total_ms"`
	PromptTokens     int       `json:"prompt_tokens"`
	CompletionTokens int       `json:"completion_tokens"`
	ExpertHits       int64     `json:"expert_hits,omitempty"`
	ExpertMisses     int64     `json:"expert_misses,omitempty"`
	Ledger           Ledger    `json:"ledger_ms"`
	Bottleneck       string    `json:"bottleneck,omitempty"`
}

func newRecentRequest(id string, s *Stats, outcome Outcome, end instant) RecentRequest {
	r := RecentRequest{
		ID: id, Ended: time.Unix(0, int64(end)).UTC(), ErrorCode: outcome.ErrorCode, TotalMS: s.E2E.TotalMS,
		PromptTokens: outcome.PromptTokens, CompletionTokens: outcome.CompletionTokens,
		Ledger: s.Ledger, Bottleneck: s.Bottleneck,
	}
	if s.Experts != nil {
		r.ExpertHits, r.ExpertMisses = s.Experts.Hits, s.Experts.Misses
	}
	return r
}

type recentRing struct {
	requests [maxRecent]RecentRequest
	added    int64
}

func (r *recentRing) add(request RecentRequest) {
	r.requests[r.added%maxRecent] = request
	r.added++
}

func (r *recentRing) newestFirst() []RecentRequest {
	requests := make([]RecentRequest, min(r.added, maxRecent))
	for i := range requests {
		requests[i] = r.requests[(r.added-1-int64(i))%maxRecent]
	}
	return requests
}
