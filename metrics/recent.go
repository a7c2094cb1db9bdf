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
	Ledger           Ledger    `json:"ledger_ms"`
	Bottleneck       string    `json:"bottleneck,omitempty"`
	// Decoding is absent unless the job decoded with experts, in one attempt.
	Decoding Decoding `json:"decoding,omitzero"`
}

// Decoding is the part of a job after its first token.
type Decoding struct {
	Tokens       int     `json:"tokens"`
	TimeMS       float64 `json:"time_ms"`
	ExpertHits   int64   `json:"expert_hits"`
	ExpertMisses int64   `json:"expert_misses"`
	ExpertWaitMS float64 `json:"expert_wait_ms"`
}

func newRecentRequest(j *Job, outcome Outcome, end instant) RecentRequest {
	s := &j.stats
	r := RecentRequest{
		ID: j.id, Ended: time.Unix(0, int64(end)).UTC(), ErrorCode: outcome.ErrorCode, TotalMS: s.E2E.TotalMS,
		PromptTokens: outcome.PromptTokens, CompletionTokens: outcome.CompletionTokens,
		Ledger: s.Ledger, Bottleneck: s.Bottleneck,
	}
	if s.Experts != nil && s.E2E.Retries == 0 && outcome.CompletionTokens > 1 {
		r.Decoding = Decoding{outcome.CompletionTokens - 1, s.E2E.TotalMS - s.E2E.TTFTMS, s.Experts.Hits, s.Experts.Misses, j.missWaitMS}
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
