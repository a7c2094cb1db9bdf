package metrics

import (
	"encoding/json"
	"fmt"
	"time"
)

// Summary is the state of a pipeline, and the sum of its jobs since its
// orchestrators started. The e2e figures and the latencies cover the jobs that succeeded. The other sums also
// cover the work of jobs that failed, and of attempts that were given up.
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
	FetchedTokens    int64 `json:"fetched_tokens,omitempty"` // of those, from another worker
	DraftedTokens    int64 `json:"drafted_tokens,omitempty"`
	AcceptedTokens   int64 `json:"accepted_tokens,omitempty"`
	// OutputTokens moves while jobs run, and covers those that fail too.
	OutputTokens int64 `json:"output_tokens"`

	Running int              `json:"running"`
	Waiting int              `json:"waiting"`
	Failed  map[string]int64 `json:"failed"`  // jobs by error code, cancelled ones too
	Retried map[string]int64 `json:"retried"` // attempts by the reason of their failure
	// FailedAdmitted is Failed without the jobs that were refused: those that have a ledger, and go to the history.
	FailedAdmitted map[string]int64 `json:"failed_admitted"`
	// Refused counts the requests that were turned away before any job began, the most frequent first.
	Refused []Refusal `json:"refused"`
	// Overload is absent unless a request was refused as overloaded in the last five minutes.
	Overload Overload `json:"overload,omitzero"`
	// Evicted is always zero, since every job ends. It stays for the programs that read it.
	Evicted int64 `json:"evicted,omitempty"`

	Ledger     Ledger         `json:"ledger_ms"`
	Bottleneck string         `json:"bottleneck,omitempty"`
	Stages     []StageSummary `json:"stages"`
	Edges      []Edge         `json:"edges"`           // by stages and transport, over all replicas
	Parts      []Part         `json:"parts,omitempty"` // by stage and layers, over all replicas
	Experts    *Experts       `json:"experts,omitempty"`
	Models     []ModelSummary `json:"models,omitempty"` // by name

	Orchestrators int      `json:"orchestrators"`
	Workers       []Worker `json:"workers"`
	// MoreWorkers counts those that did not fit in an answer on NATS. The Go client asks for them.
	MoreWorkers int             `json:"more_workers,omitempty"`
	VRAMBytes   int64           `json:"vram_bytes"` // of all workers
	Backlog     *Backlog        `json:"backlog,omitempty"`
	Recent      []RecentRequest `json:"recent"` // newest first
	Advice      []string        `json:"advice"`
}

// Refusal counts the requests that one route has turned away with one error code.
type Refusal struct {
	Route  string `json:"route"` // as in [Source]
	Code   string `json:"code"`
	Status int    `json:"status,omitempty"` // only over HTTP
	Count  int64  `json:"count"`
}

// ModelSummary is the sum of one model's jobs.
type ModelSummary struct {
	Name             string  `json:"model"`
	Requests         int64   `json:"requests"` // that succeeded, which TotalMS covers
	Failed           int64   `json:"failed"`
	PromptTokens     int64   `json:"prompt_tokens"`
	CompletionTokens int64   `json:"completion_tokens"`
	TotalMS          float64 `json:"e2e_total_ms"`
}

// StageSummary is one stage's work over all its replicas.
type StageSummary struct {
	ID        int     `json:"stage_id"`
	Name      string  `json:"stage"`
	Requests  int64   `json:"requests"`
	TokensIn  int64   `json:"num_tokens_in"`
	TokensOut int64   `json:"num_tokens_out"`
	GenMS     float64 `json:"stage_gen_time_ms"` // summed over jobs, which may overlap

	// IsEncoder marks the stage that is numbered last and comes first: it hands the rows of images to stage 0, or works alone.
	IsEncoder bool `json:"encoder,omitempty"`
	// IsUnneeded marks the other stages of a server that has only ever had encoders.
	IsUnneeded bool `json:"unneeded,omitempty"`

	// WallMS runs from the stage's first input to its last output.
	WallMS float64 `json:"wall_time_ms"`
	// BusyShare is the share of WallMS in which the stage worked on at least one job.
	BusyShare float64 `json:"busy_share"`
	// The rates are over the time that the stage was busy.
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

// Latency describes a set of durations. The mean and the maximum are exact, and
// the percentiles (nearest rank) are within 1%.
type Latency struct {
	MeanMS float64 `json:"mean_ms"`
	P50MS  float64 `json:"p50_ms"`
	P90MS  float64 `json:"p90_ms"`
	P99MS  float64 `json:"p99_ms"`
	MaxMS  float64 `json:"max_ms"`
}

// RecentRequest is the short record of one of the last jobs that ended.
type RecentRequest struct {
	ID               string    `json:"id"`
	Model            string    `json:"model,omitempty"`
	Ended            time.Time `json:"ended"`
	ErrorCode        string    `json:"error,omitempty"`
	TotalMS          float64   `json:"e2e_total_ms"`
	PromptTokens     int       `json:"prompt_tokens"`
	CompletionTokens int       `json:"completion_tokens"`
	Ledger           Ledger    `json:"ledger_ms"`
	Bottleneck       string    `json:"bottleneck,omitempty"`
	Parts            []Part    `json:"parts,omitempty"`
	// Decoding is absent unless the job decoded with experts, in one attempt.
	Decoding Decoding `json:"decoding,omitzero"`
	Evidence Evidence `json:"evidence,omitzero"`
}

// Decoding is the part of a job after its first token.
type Decoding struct {
	Tokens       int     `json:"tokens"`
	TimeMS       float64 `json:"time_ms"`
	ExpertHits   int64   `json:"expert_hits"`
	ExpertMisses int64   `json:"expert_misses"`
	ExpertWaitMS float64 `json:"expert_wait_ms"`
}
