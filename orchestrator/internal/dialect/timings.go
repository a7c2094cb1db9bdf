package dialect

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// Timings says where the time of an answer went. What was not measured is absent.
type Timings struct {
	ID         string         `json:"id"` // of the job
	TotalMS    float64        `json:"total_ms"`
	TTFTMS     float64        `json:"ttft_ms,omitempty"`
	Ledger     metrics.Ledger `json:"ledger_ms,omitempty"`
	Bottleneck string         `json:"bottleneck,omitempty"`
	*tokenTimings
}

// tokenTimings has llama-server's names, which tools read.
type tokenTimings struct {
	CacheN              int     `json:"cache_n"`
	PromptN             int     `json:"prompt_n"` // that were not cached
	PromptMS            float64 `json:"prompt_ms"`
	PromptPerTokenMS    float64 `json:"prompt_per_token_ms,omitempty"`
	PromptPerSecond     float64 `json:"prompt_per_second,omitempty"`
	PredictedN          int     `json:"predicted_n"`
	PredictedMS         float64 `json:"predicted_ms"`
	PredictedPerTokenMS float64 `json:"predicted_per_token_ms,omitempty"`
	PredictedPerSecond  float64 `json:"predicted_per_second,omitempty"`
	DraftN              int     `json:"draft_n,omitempty"`
	DraftNAccepted      *int    `json:"draft_n_accepted,omitempty"`
}

// timingsOf describes the job that took longest, since the answer waited for it. It returns nil if no job has stats.
func timingsOf(answers []intake.Answer) *Timings {
	var slowest *intake.Answer
	for i := range answers {
		if stats := answers[i].Stats; stats != nil && (slowest == nil || stats.E2E.TotalMS > slowest.Stats.E2E.TotalMS) {
			slowest = &answers[i]
		}
	}
	if slowest == nil {
		return nil
	}
	stats := slowest.Stats
	t := &Timings{
		ID: slowest.ID, TotalMS: rounded(stats.E2E.TotalMS), TTFTMS: rounded(stats.E2E.TTFTMS), Ledger: metrics.Ledger{},
		Bottleneck: stats.Bottleneck, tokenTimings: tokenTimingsOf(slowest),
	}
	for entry, ms := range stats.Ledger {
		if rounded(ms) > 0 {
			t.Ledger[entry] = rounded(ms)
		}
	}
	return t
}

func tokenTimingsOf(answer *intake.Answer) *tokenTimings {
	usage, stats := answer.Usage, answer.Stats
	if usage == nil || usage.PromptTokens == 0 || len(stats.Attempts) == 0 {
		return nil
	}
	promptEndMS := stats.E2E.TotalMS
	if usage.CompletionTokens > 0 {
		promptEndMS = cmp.Or(stats.E2E.TTFTMS, promptEndMS)
	}
	t := &tokenTimings{
		CacheN: usage.CachedTokens, PromptN: usage.PromptTokens - usage.CachedTokens,
		PromptMS:   rounded(max(0, promptEndMS-stats.Attempts[0].StartMS)),
		PredictedN: usage.CompletionTokens, PredictedMS: rounded(stats.E2E.TotalMS - promptEndMS),
	}
	if t.PromptN > 0 && t.PromptMS > 0 {
		t.PromptPerTokenMS, t.PromptPerSecond = rounded(t.PromptMS/float64(t.PromptN)), rounded(1000*float64(t.PromptN)/t.PromptMS)
	}
	if speed := stats.E2E.TokensPerSecond(t.PredictedN); speed > 0 {
		t.PredictedPerTokenMS, t.PredictedPerSecond = rounded(1000/speed), rounded(speed)
	}
	accepted := 0
	for i := range stats.Stages {
		t.DraftN += stats.Stages[i].DraftedTokens
		accepted += stats.Stages[i].AcceptedTokens
	}
	if t.DraftN > 0 {
		t.DraftNAccepted = &accepted
	}
	return t
}

// rounded keeps three decimals.
func rounded(value float64) float64 { return math.Round(value*1000) / 1000 }

// AddTo adds the field "timings" to body, unless t is nil.
func (t *Timings) AddTo(body Object) Object {
	if t != nil {
		body["timings"] = t
	}
	return body
}

// setHeader sets Server-Timing: the total, and then the ledger from its largest entry down. t may be nil.
func (t *Timings) setHeader(header http.Header) {
	if t == nil {
		return
	}
	largestFirst := func(a, b string) int { return cmp.Or(cmp.Compare(t.Ledger[b], t.Ledger[a]), cmp.Compare(a, b)) }
	entries := []string{fmt.Sprintf("total;dur=%.3f", t.TotalMS)}
	for _, entry := range slices.SortedFunc(maps.Keys(t.Ledger), largestFirst) {
		if wire.ValidID(entry) { // a custom stage may charge time to any name
			entries = append(entries, fmt.Sprintf("%s;dur=%.3f", entry, t.Ledger[entry]))
		}
	}
	header.Set("Server-Timing", strings.Join(entries, ", "))
}
