package requestlog

import (
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/metrics"
)

func newLog(mode Mode) (*Log, *strings.Builder) {
	var text strings.Builder
	withoutTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	return New(slog.New(slog.NewTextHandler(&text, &slog.HandlerOptions{ReplaceAttr: withoutTime})), mode), &text
}

func exampleJob() metrics.Request {
	return metrics.Request{
		ID: "a", Model: "m", Source: metrics.Source{Route: "POST /v1/jobs", RequestID: "r", Trace: metrics.TraceContext{State: "secret"}}, TraceID: "t",
		FinishReason: "stop", PromptTokens: 7, CompletionTokens: 11,
		Stats: metrics.Stats{E2E: metrics.E2E{TotalMS: 800.004, TTFTMS: 300}, Ledger: metrics.Ledger{"decode": 500}, Bottleneck: "decode"},
	}
}

func TestLines(t *testing.T) {
	log, text := newLog(All)
	log.Job(exampleJob())
	log.Job(metrics.Request{ID: "b", ErrorCode: "deadline", ErrorMessage: "secret"})
	log.Job(metrics.Request{ID: "q", Label: metrics.Label{Batch: "night", GivenID: "row 3"}, Stats: metrics.Stats{E2E: metrics.E2E{BacklogMS: 8000}}})
	log.Job(metrics.Request{ID: "c", ErrorCode: "cancelled"})
	log.Job(metrics.Request{ID: "d", ErrorCode: "a\n" + strings.Repeat("b", 1000)})
	log.Answer(metrics.Source{Route: "GET /v1/models"}, 200, time.Millisecond)
	log.Refusal(metrics.Source{Route: "jobs"}, "e", "overloaded", 0)
	want := `level=INFO msg=request id=a request_id=r route="POST /v1/jobs" model=m outcome=stop prompt_tokens=7 completion_tokens=11 ` +
		`total_ms=800 ttft_ms=300 tokens_per_s=20 bottleneck=decode bottleneck_ms=500 trace_id=t
level=WARN msg=request id=b outcome=deadline
level=INFO msg=request id=q batch=night given_id="row 3" backlog_ms=8000
level=INFO msg=request id=c outcome=cancelled
level=WARN msg=request id=d outcome="a\nbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb…"
level=INFO msg=request route="GET /v1/models" status=200 total_ms=1
level=WARN msg=refused id=e route=jobs code=overloaded
`
	if text.String() != want {
		t.Errorf("got\n%swant\n%s", text, want)
	}
}

func TestEachModeLogsLess(t *testing.T) {
	for mode, want := range map[Mode]int{All: 5, Direct: 4, Failed: 2, Off: 0} {
		log, text := newLog(mode)
		queued := metrics.Source{Route: metrics.RouteQueue}
		log.Job(metrics.Request{Source: queued})
		log.Job(exampleJob())
		log.Answer(metrics.Source{}, 200, 0)
		log.Job(metrics.Request{Source: queued, ErrorCode: "deadline"})
		log.Refusal(queued, "", "invalid_job", 0)
		if got := strings.Count(text.String(), "\n"); got != want {
			t.Errorf("%s logs %d lines, want %d:\n%s", mode, got, want, text)
		}
	}
}

func TestAFloodOfRefusalsHidesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, text := newLog(All)
		for range 1000 {
			log.Refusal(metrics.Source{Route: "other"}, "", "not_found", 404)
		}
		log.Refusal(metrics.Source{Route: "other"}, "", "invalid_token", 401)
		if strings.Count(text.String(), "\n") != 21 || !strings.Contains(text.String(), "invalid_token earlier_warnings_suppressed=980") {
			t.Errorf("the log has:\n%s", text)
		}
	})
}

func BenchmarkJob(b *testing.B) {
	log, job := New(slog.New(slog.NewTextHandler(io.Discard, nil)), All), exampleJob()
	for b.Loop() {
		log.Job(job)
	}
}
