package dialect

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

func TestTimingsAreThoseOfTheSlowestChoice(t *testing.T) {
	quick := client.Result{ID: "a", Stats: &metrics.Stats{E2E: metrics.E2E{TotalMS: 5}}}
	slow := client.Result{
		ID: "a-1", Usage: &client.Usage{PromptTokens: 50, CachedTokens: 10, CompletionTokens: 11},
		Stats: &metrics.Stats{
			E2E: metrics.E2E{TotalMS: 800, TTFTMS: 300}, Attempts: []metrics.Attempt{{StartMS: 100}}, Bottleneck: "decode",
			Stages: []metrics.Stage{{}, {DraftedTokens: 4}},
			Ledger: metrics.Ledger{"queue": 100, "prefill": 199, "no token": 1, "decode": 500, "retry": 0},
		},
	}
	timings := timingsOf([]intake.Answer{{Result: quick}, {Result: slow}, {}})
	want := `{"id":"a-1","total_ms":800,"ttft_ms":300,"ledger_ms":{"decode":500,"no token":1,"prefill":199,"queue":100},` +
		`"bottleneck":"decode","cache_n":10,"prompt_n":40,"prompt_ms":200,"prompt_per_token_ms":5,"prompt_per_second":200,` +
		`"predicted_n":11,"predicted_ms":500,"predicted_per_token_ms":50,"predicted_per_second":20,"draft_n":4,"draft_n_accepted":0}`
	if got, _ := json.Marshal(timings); string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
	header := http.Header{}
	timings.setHeader(header)
	if got := header.Get("Server-Timing"); got != "total;dur=800.000, decode;dur=500.000, prefill;dur=199.000, queue;dur=100.000" {
		t.Errorf("the header is %s", got)
	}
	if got, _ := json.Marshal(timingsOf([]intake.Answer{{Result: quick}})); string(got) != `{"id":"a","total_ms":5}` {
		t.Errorf("a job without tokens has %s", got)
	}
}
