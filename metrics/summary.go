package metrics

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
)

// Summary is the state of a pipeline, and the sum of its jobs since its
// orchestrators started. Sums and latencies cover the jobs that succeeded.
type Summary struct {
	Requests int64 `json:"e2e_requests"`
	// WallMS runs from the first admission to the last result.
	WallMS      float64 `json:"e2e_wall_time_ms"`
	TotalTokens int64   `json:"e2e_total_tokens"`
	// WallPerRequestMS is WallMS over Requests. Latency has the true mean.
	WallPerRequestMS float64 `json:"e2e_avg_time_per_request_ms"`
	TokensPerSecond  float64 `json:"e2e_avg_tokens_per_s"`
	// PreprocessMS is the mean per request.
	PreprocessMS float64  `json:"input_preprocess_time_ms"`
	Latency      *Latency `json:"latency,omitempty"`
	TTFT         *Latency `json:"ttft,omitempty"`

	PromptTokens     int64 `json:"prompt_tokens"`
	CompletionTokens int64 `json:"completion_tokens"`
	CachedTokens     int64 `json:"cached_tokens"`
	// OutputTokens moves while jobs run, and covers those that fail too.
	OutputTokens int64 `json:"output_tokens"`

	Running int              `json:"running"`
	Waiting int              `json:"waiting"`
	Failed  map[string]int64 `json:"failed"`  // jobs by error code, cancelled ones too
	Retried map[string]int64 `json:"retried"` // attempts by the reason of their failure
	// Evicted counts jobs that stopped counting as open after an hour of silence.
	Evicted int64 `json:"evicted,omitempty"`

	Ledger     Ledger         `json:"ledger_ms"`
	Bottleneck string         `json:"bottleneck,omitempty"`
	Stages     []StageSummary `json:"stages"`
	Edges      []Edge         `json:"edges"` // by stages and transport, over all replicas
	Experts    *Experts       `json:"experts,omitempty"`

	Orchestrators int             `json:"orchestrators"`
	Workers       []Worker        `json:"workers"`
	VRAMBytes     int64           `json:"vram_bytes"` // of all workers
	Backlog       *Backlog        `json:"backlog,omitempty"`
	Recent        []RecentRequest `json:"recent"` // newest first
	Advice        []string        `json:"advice"`
}

// StageSummary is one stage's work over all its replicas.
type StageSummary struct {
	ID        int     `json:"stage_id"`
	Name      string  `json:"stage"`
	Requests  int64   `json:"requests"`
	TokensIn  int64   `json:"num_tokens_in"`
	TokensOut int64   `json:"num_tokens_out"`
	GenMS     float64 `json:"stage_gen_time_ms"` // summed over jobs, which may overlap

	// The rest covers all of the stage's work, also on jobs that later failed.

	// WallMS runs from the stage's first input to its last output.
	WallMS float64 `json:"wall_time_ms"`
	// BusyShare is the part of WallMS in which it worked on at least one job.
	BusyShare float64 `json:"busy_share"`
	// The rates are over the time that it was busy.
	TokensInPerSecond  float64 `json:"tokens_in_per_s,omitempty"`
	TokensOutPerSecond float64 `json:"tokens_out_per_s,omitempty"`
}

// MarshalJSON adds each stage's wall time at the top level, as e2e_stage_N_wall_time_ms.
func (s Summary) MarshalJSON() ([]byte, error) {
	type fields Summary
	data, err := json.Marshal(fields(s))
	if err != nil {
		return nil, err
	}
	data = data[:len(data)-1]
	for _, stage := range s.Stages {
		ms, _ := json.Marshal(stage.WallMS) // it was marshalled above
		data = fmt.Appendf(data, `,"e2e_stage_%d_wall_time_ms":%s`, stage.ID, ms)
	}
	return append(data, '}'), nil
}

// Summary sums up this orchestrator's jobs and those of its peers, each given as
// its [Aggregator.Share]. It leaves out its own share, repeated ones, and those
// of another version or pipeline; Orchestrators says how many it covers.
func (a *Aggregator) Summary(peers ...[]byte) Summary {
	shares := a.gather(peers)
	sum := newTotals(a.stages)
	s := Summary{Orchestrators: len(shares), Recent: []RecentRequest{}}
	for _, share := range shares {
		sum.merge(&share.Totals, share.skew)
		s.Recent = append(s.Recent, share.Recent...)
		s.OutputTokens += share.OutputTokens
	}
	slices.SortStableFunc(s.Recent, func(a, b RecentRequest) int { return b.Ended.Compare(a.Ended) })
	s.Recent = s.Recent[:min(len(s.Recent), maxRecent)]
	s.setTotals(&sum)

	a.mu.Lock()
	s.Workers = a.roster.alive(a.stages)
	if a.backlog != nil {
		s.Backlog = new(*a.backlog)
	}
	a.mu.Unlock()
	for _, w := range s.Workers {
		if w.Engine != nil {
			s.VRAMBytes += w.Engine.VRAMBytes
		}
	}
	s.Advice = advise(&s)
	return s
}

func (s *Summary) setTotals(t *totals) {
	s.Requests, s.WallMS, s.TotalTokens = t.Requests, t.Span.ms(), t.Tokens
	s.TokensPerSecond = perSecond(float64(t.Tokens), s.WallMS)
	if t.Requests > 0 {
		s.WallPerRequestMS = s.WallMS / float64(t.Requests)
		s.PreprocessMS = t.Ledger[LedgerPreprocess] / float64(t.Requests)
	}
	s.Latency, s.TTFT = t.Latency.latency(), t.TTFT.latency()
	s.PromptTokens, s.CompletionTokens, s.CachedTokens = t.PromptTokens, t.CompletionTokens, t.CachedTokens
	s.Running, s.Waiting, s.Failed, s.Retried, s.Evicted = t.Running, t.Waiting, t.Failed, t.Retried, t.Evicted
	s.Ledger, s.Bottleneck, s.Experts = t.Ledger, t.Ledger.Bottleneck(), t.Experts

	s.Edges = append([]Edge{}, t.Edges...)
	slices.SortFunc(s.Edges, func(a, b Edge) int {
		return cmp.Or(a.FromStage-b.FromStage, a.ToStage-b.ToStage, cmp.Compare(a.Transport, b.Transport))
	})
	for id, stage := range t.Stages {
		// Orchestrators cannot see where their jobs overlapped, so their sum may be too long.
		busyMS := min(stage.BusyMS, stage.Span.ms())
		summary := StageSummary{
			ID: id, Name: stage.Name, Requests: stage.Requests, TokensIn: stage.TokensIn, TokensOut: stage.TokensOut,
			GenMS: stage.GenMS, WallMS: stage.Span.ms(),
			TokensInPerSecond:  perSecond(float64(stage.WorkedIn), busyMS),
			TokensOutPerSecond: perSecond(float64(stage.WorkedOut), busyMS),
		}
		if busyMS > 0 {
			summary.BusyShare = busyMS / summary.WallMS
		}
		s.Stages = append(s.Stages, summary)
	}
}
