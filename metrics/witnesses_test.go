package metrics_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"log/slog"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/tracing"
	"github.com/sluice/sluice/internal/test/collector"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/orchestrator/requestlog"
)

// witnesses are the log and the traces of a pipeline's first orchestrator.
type witnesses struct {
	log    *bytes.Buffer
	tracer *tracing.Tracer // nil unless the environment asks for traces
}

func (w *witnesses) attach(t *testing.T, config *orchestrator.Config) {
	if w.log != nil {
		return
	}
	w.log = &bytes.Buffer{}
	config.RequestLog = requestlog.New(slog.New(slog.NewJSONHandler(w.log, nil)), requestlog.All)
	w.tracer = must(tracing.Start(slog.Default()))(t)
	if w.tracer != nil {
		config.Trace = w.tracer.Trace
		t.Cleanup(w.tracer.Close)
	}
}

// checkWitnesses compares a job's result with its history, its line in the log, its trace and Prometheus. All jobs have ended.
func (p *pipeline) checkWitnesses(result client.Result, traces *collector.Collector) {
	t, want := p.t, result.Stats
	outcome := cmp.Or(result.Error, &client.Error{Code: result.FinishReason}).Code

	kept := must(p.Explain(t.Context(), "", result.ID))(t).Jobs[0]
	if !maps.Equal(kept.Stats.Ledger, want.Ledger) || cmp.Or(kept.ErrorCode, kept.FinishReason) != outcome {
		t.Errorf("the history has %+v, and the result %v", kept, want.Ledger)
	}

	var line struct {
		ID, Outcome, Bottleneck string
		TraceID                 string  `json:"trace_id"`
		TotalMS                 float64 `json:"total_ms"`
		BottleneckMS            float64 `json:"bottleneck_ms"`
	}
	for lines := json.NewDecoder(p.witnesses.log); line.ID != result.ID; {
		if err := lines.Decode(&line); err != nil {
			t.Fatalf("the log has no line for %s: %v", result.ID, err)
		}
	}
	if line.Outcome != outcome || line.Bottleneck != want.Bottleneck || line.TraceID != kept.TraceID ||
		math.Abs(line.TotalMS-want.E2E.TotalMS) > 0.1 || math.Abs(line.BottleneckMS-want.Ledger[want.Bottleneck]) > 0.1 {
		t.Errorf("the log has %+v, and the result %v", line, want.Ledger)
	}

	p.witnesses.tracer.Close()
	spans := traces.Spans()
	root := slices.IndexFunc(spans, func(s collector.Span) bool { return s.TraceID == kept.TraceID && s.ParentID == "" })
	if root < 0 || spans[root].Failed != (result.Error != nil) {
		t.Fatalf("trace %q is missing, or has the wrong status", kept.TraceID)
	}

	scraped, ofAllJobs := map[string]float64{}, metrics.Ledger{}
	addScrape(t, scraped, p.serveHTTP(t)("/metrics"))
	for _, row := range must(p.History(t.Context(), metrics.HistoryQuery{}))(t).Requests {
		for entry, ms := range row.Ledger {
			ofAllJobs[entry] += ms
		}
	}
	for entry, ms := range want.Ledger {
		inTrace, inPrometheus := spans[root].Attributes["sluice.ledger_ms."+entry], 1000*scraped["ledger_seconds_total{entry="+entry+"}"]
		if inTrace != ms || math.Abs(inPrometheus-ofAllJobs[entry]) > 0.001 {
			t.Errorf("%s is %v in the result and %v in the trace; %v in the history and %v in Prometheus",
				entry, ms, inTrace, ofAllJobs[entry], inPrometheus)
		}
	}
}
