package tables

import (
	"encoding/json"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mattn/go-runewidth"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/metrics"
)

// slowJob computes its prompt in 0.5 s, and then 30 more tokens in 1.5 s.
func slowJob() metrics.Request {
	return metrics.Request{
		ID: "a", PromptTokens: 60, CompletionTokens: 31, Advice: []string{"Add memory."},
		Stats: metrics.Stats{
			E2E:     metrics.E2E{TotalMS: 2000, TTFTMS: 500},
			Experts: &metrics.Experts{Hits: 3, Misses: 1}, Bottleneck: "expert_wait",
			Ledger: metrics.Ledger{"expert_wait": 1000, "decode": 600, "prefill": 200, "queue": 120, "transfer": 60, "other": 20},
		},
	}
}

func TestBriefShowsSpeedLedgerAndAdvice(t *testing.T) {
	var out strings.Builder
	logger := NewLogger(Options{Mode: Brief, Out: &out})
	logger.Brief(slowJob())
	logger.BriefLine(slowJob())
	logger.Summary(metrics.Summary{
		Requests: 2, Failed: map[string]int64{"cancelled": 1}, WallMS: 20_000, PromptTokens: 80, CachedTokens: 64, CompletionTokens: 10,
		Latency: &metrics.Latency{MeanMS: 12_000}, Ledger: metrics.Ledger{"decode": 24_000},
	})
	const want = `┌────────────────────────────────────────┬────────────────────────────┐
│ Speed                                  │ Where the time went        │
├────────────────────────────────────────┼────────────────────────────┤
│ total         2,000 ms                 │ expert_wait  1,000 ms  50% │
│ first token     500 ms                 │ decode         600 ms  30% │
│ prompt       60 tokens  120.0 tokens/s │ prefill        200 ms  10% │
│ answer       31 tokens   20.0 tokens/s │ queue          120 ms   6% │
│ expert hits      75.0%                 │ the rest        80 ms   4% │
└────────────────────────────────────────┴────────────────────────────┘
Advice: Add memory.
(31 tokens, 20.0 tokens/s, first token 500 ms, total 2,000 ms, 50% expert_wait)
┌─────────────────────────────────┬──────────────────────┐
│ Jobs: 2 answered, 1 failed      │ Where the time went  │
├─────────────────────────────────┼──────────────────────┤
│ total      12.0 s          mean │ decode  24.0 s  100% │
│ prompt  80 tokens     64 cached │                      │
│ answer  10 tokens  0.5 tokens/s │                      │
└─────────────────────────────────┴──────────────────────┘
`
	if out.String() != want {
		t.Errorf("got\n%s", out.String())
	}
}

func TestBriefAsARecordLeavesOutWhatWasNotMeasured(t *testing.T) {
	var out strings.Builder
	job := slowJob()
	job.ErrorCode, job.Stats.E2E.TTFTMS, job.CompletionTokens = "deadline", 0, 0
	NewLogger(Options{Mode: Brief, Records: slog.New(slog.NewJSONHandler(&out, nil))}).Brief(job)
	var record struct{ Brief map[string]any }
	if err := json.Unmarshal([]byte(out.String()), &record); err != nil {
		t.Fatal(err)
	}
	if got := record.Brief; got["error"] != "deadline" || got["ledger_ms"] == nil || got["prompt_tokens_per_s"] != nil {
		t.Errorf("got %v", got)
	}
}

func TestBriefIsShortWhateverTheLedgerAndTheAdvice(t *testing.T) {
	const tableLines, adviceLines = 9, 5
	property.Check(t, func(t *rapid.T) {
		job := slowJob()
		job.ErrorCode = rapid.String().Draw(t, "error")
		job.Stats.Ledger = rapid.MapOf(rapid.String(), rapid.Float64Range(0, 1e8)).Draw(t, "ledger")
		job.Advice = rapid.SliceOfN(rapid.StringMatching(`([a-z-]{1,14} ){1,70}`), 0, 6).Draw(t, "advice")
		for i := range job.Advice {
			job.Advice[i] += "`--flag`"
		}
		printed := briefOfRequest(job).table()
		if strings.Count(printed, "\n") > tableLines+adviceLines || strings.Contains(printed, "\x1b") {
			t.Fatalf("got\n%s", printed)
		}
		frame, advice, _ := strings.Cut(printed, "─┘\n")
		for line := range strings.Lines(frame) {
			if runewidth.StringWidth(line) > pageWidth {
				t.Fatalf("too wide: %s", line)
			}
		}
		words := regexp.MustCompile(`[a-z-]+`)
		got := words.FindAllString(strings.ReplaceAll(advice, "Advice:", ""), -1)
		if !slices.Equal(got, words.FindAllString(strings.Join(job.Advice, " "), -1)) {
			t.Fatalf("the advice is not whole:\n%s", advice)
		}
	})
}

func TestACommandThatDoesNotFitHasALineOfItsOwn(t *testing.T) {
	command := "sluice worker --stage prefill,decode --model ibm-granite/granite-3.1-1b-a400m-instruct --nats nats://10.0.0.1:4222"
	got := briefAdvice([]string{"It was slow.", "Start a worker: `" + command + "`. Then run `sluice stats`.", "Another.", "And another."})
	if want := "Advice: It was slow.\nAdvice: Start a worker:\n        " + command + "\n        Then run `sluice stats`.\nAdvice: Another.\n"; got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestBriefKeepsTheReasonForARemedy(t *testing.T) {
	got := briefAdvice([]string{"First.", "Lesser.", "Lesser.", "Reason.", "Add `--flag`.", "Add `--other`.", "Lesser."})
	if strings.Count(got, "Lesser") != 1 || !strings.Contains(got, "Advice: Reason.\nAdvice: Add") {
		t.Errorf("got\n%s", got)
	}
}
