package tracing

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/sluice/sluice/internal/test/collector"
	"github.com/sluice/sluice/internal/test/heap"
	"github.com/sluice/sluice/metrics"
)

// The example of W3C's Trace Context.
const (
	callerTrace = "0af7651916cd43dd8448eb211c80319c"
	callerSpan  = "b7ad6b7169203331"
	sampled     = "00-" + callerTrace + "-" + callerSpan + "-01"
	notSampled  = "00-" + callerTrace + "-" + callerSpan + "-00"
)

// setVariables takes NAME=VALUE without the prefix OTEL_, and hides all other variables of OpenTelemetry.
func setVariables(t testing.TB, settings ...string) {
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv("OTEL_"+name, value)
	}
}

func start(t testing.TB, endpoint string, log io.Writer, settings ...string) *Tracer {
	setVariables(t, append(settings, "EXPORTER_OTLP_ENDPOINT="+endpoint)...)
	tracer, err := Start(slog.New(slog.NewTextHandler(log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(tracer.Close)
	return tracer
}

func same[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

// retriedJob lost its first decode worker.
func retriedJob() metrics.Request {
	r := metrics.Request{
		ID: "job-1", Model: "tiny", Admitted: time.Unix(1_700_000_000, 0), FinishReason: "length", PromptTokens: 7, CompletionTokens: 9,
		Source: metrics.Source{Route: "POST /v1/chat/completions", RequestID: "ticket-4", Trace: metrics.TraceContext{Parent: sampled, State: "congo=t61rcWkgMzE"}},
	}
	r.Stats.E2E = metrics.E2E{TTFTMS: 25, Retries: 1, CachedTokens: 4, BacklogMS: 8000}
	r.Label = metrics.Label{Batch: "night", GivenID: "row 3"}
	r.Stats.Attempts = []metrics.Attempt{
		{StartMS: 5, EndMS: 40, RetryReason: "worker_lost", Stages: []metrics.Stage{{Name: "prefill", Replica: "a", StartMS: 6, GenMS: 10}}},
		{StartMS: 50, EndMS: 99},
	}
	r.AddStage(metrics.Stage{Name: "prefill", Replica: "a", StartMS: 51, GenMS: 8}, nil, nil)
	r.AddStage(metrics.Stage{ID: 1, Name: "decode", Replica: "b/tiny", StartMS: 62, GenMS: 30, GapsMS: make([]float64, 4096)}, nil, nil)
	r.AddEdge(metrics.Edge{ToStage: 1, FromReplica: "a", ToReplica: "b/tiny", Transport: "shm", StartMS: 55, EndMS: 61})
	r.Finish(100*time.Millisecond, metrics.Ledger{"retry": 45, "decode": 30, "queue": 15})
	return r
}

func TestSpansOfARetriedJob(t *testing.T) {
	c, job := collector.Start(t), retriedJob()
	tracer := start(t, c.URL, t.Output(), "SERVICE_NAME=chatbot", "EXPORTER_OTLP_HEADERS=x-key=s3cret",
		"RESOURCE_ATTRIBUTES=service.instance.id=front,deployment.environment.name=test,k8s.pod.name=front-0")
	same(t, callerTrace, tracer.Trace(job))
	tracer.Close()

	spans := c.Spans()
	names := map[string]string{callerSpan: "caller"}
	for _, s := range spans {
		names[s.ID] = fmt.Sprint(s.Name, " ", s.Attributes["sluice.attempt"])
	}
	var got []string
	for _, s := range spans {
		got = append(got, fmt.Sprintf("%v-%v %s in %s, on %v: %s", s.Start.Sub(job.Admitted), s.End.Sub(job.Admitted), s.Name,
			strings.TrimSuffix(names[s.ParentID], " <nil>"), s.Resource["service.instance.id"], s.Proto.GetStatus().GetMessage()))
		same(t, []any{callerTrace, "congo=t61rcWkgMzE", "s3cret", "chatbot", "test", s.Resource["service.instance.id"] == "front"}, []any{
			s.TraceID, s.Proto.TraceState, s.Header.Get("X-Key"), s.Resource["service.name"], s.Resource["deployment.environment.name"],
			s.Resource["k8s.pod.name"] != nil,
		})
	}
	want := []string{
		"0s-100ms chat tiny in caller, on front: ",
		"0s-5ms queue in chat tiny, on front: ",
		"5ms-40ms attempt in chat tiny, on front: worker_lost",
		"6ms-16ms prefill in attempt 1, on a: ",
		"40ms-50ms queue in chat tiny, on front: ",
		"50ms-99ms attempt in chat tiny, on front: ",
		"51ms-59ms prefill in attempt 2, on a: ",
		"55ms-61ms prefill → decode in attempt 2, on a: ",
		"62ms-92ms decode in attempt 2, on b: ",
	}
	same(t, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got)))

	root := spans[slices.IndexFunc(spans, func(s collector.Span) bool { return s.ParentID == callerSpan })]
	same(t, tracepb.Span_SPAN_KIND_SERVER, root.Proto.Kind)
	same(t, map[string]any{
		"gen_ai.provider.name": "sluice", "gen_ai.operation.name": "chat", "gen_ai.request.model": "tiny", "gen_ai.response.model": "tiny",
		"gen_ai.response.id": "job-1", "gen_ai.response.finish_reasons": []any{"length"}, "gen_ai.response.time_to_first_chunk": 0.025,
		"gen_ai.usage.input_tokens": 7, "gen_ai.usage.output_tokens": 9, "gen_ai.usage.cache_read.input_tokens": 4,
		"sluice.route": "POST /v1/chat/completions", "sluice.request_id": "ticket-4", "sluice.retries": 1, "sluice.bottleneck": "retry",
		"sluice.backlog_ms": 8000.0, "sluice.batch": "night", "sluice.given_id": "row 3",
		"sluice.ledger_ms.retry": 45.0, "sluice.ledger_ms.decode": 30.0, "sluice.ledger_ms.queue": 15.0, "sluice.ledger_ms.other": 10.0,
	}, root.Attributes)
	same(t, 4096, len(job.Stats.Stages[1].GapsMS)) // others read the record too
}

func TestAFailureShowsItsCodeAndNotItsMessage(t *testing.T) {
	c, job := collector.Start(t), retriedJob()
	job.ErrorCode, job.ErrorMessage, job.FinishReason = "deadline", "my private words", ""
	tracer := start(t, c.URL, t.Output())
	tracer.Trace(job)
	tracer.Close()
	var failures []string
	for _, s := range c.Spans() {
		if s.Failed {
			failures = append(failures, fmt.Sprint(s.Name, " ", s.Attributes["error.type"]))
		}
		if strings.Contains(s.Proto.String(), "private") {
			t.Errorf("the message is in %v", s.Proto)
		}
	}
	same(t, []string{"chat tiny deadline", "attempt worker_lost", "attempt deadline"}, failures)
}

func TestSampling(t *testing.T) {
	const none, continued, fresh = "none", "continued", "fresh"
	for _, test := range []struct{ sampler, argument, parent, want string }{
		{"", "", sampled, continued},
		{"", "", notSampled, none},
		{"", "", "", fresh},
		{"", "", "00-" + strings.Repeat("0", 32) + "-" + callerSpan + "-00", fresh},
		{"", "", "nonsense", fresh},
		{"always_on", "", notSampled, continued},
		{"always_off", "", sampled, none},
		{"parentbased_traceidratio", "0", "", none},
		{"parentbased_traceidratio", "0", sampled, continued},
	} {
		c, job := collector.Start(t), retriedJob()
		job.Source.Trace.Parent = test.parent
		tracer := start(t, c.URL, t.Output(), "TRACES_SAMPLER="+test.sampler, "TRACES_SAMPLER_ARG="+test.argument)
		id := tracer.Trace(job)
		tracer.Close()
		got, wantSpans := fresh, 9
		switch id {
		case "":
			got, wantSpans = none, 0
		case callerTrace:
			got = continued
		}
		spans := c.Spans()
		if got != test.want || len(spans) != wantSpans || slices.ContainsFunc(spans, func(s collector.Span) bool { return s.TraceID != id }) {
			t.Errorf("%+v: the trace is %s, with %d spans", test, got, len(spans))
		}
	}
}

func TestSettings(t *testing.T) {
	const endpoint = "EXPORTER_OTLP_ENDPOINT=http://collector:4318 "
	for settings, want := range map[string]string{
		"": "off", "SERVICE_NAME=a EXPORTER_OTLP_PROTOCOL=grpc": "off", "EXPORTER_OTLP_METRICS_ENDPOINT=http://a": "off",
		endpoint: "on", "EXPORTER_OTLP_TRACES_ENDPOINT=https://a/b": "on", "TRACES_EXPORTER=OTLP": "on",

		endpoint + "SDK_DISABLED=TRUE EXPORTER_OTLP_PROTOCOL=grpc":                       "off",
		endpoint + "SDK_DISABLED=false":                                                  "on",
		endpoint + "TRACES_EXPORTER=none":                                                "off",
		endpoint + "EXPORTER_OTLP_PROTOCOL=grpc EXPORTER_OTLP_TRACES_PROTOCOL=http/json": "on",

		"TRACES_EXPORTER=zipkin":                                        `OTEL_TRACES_EXPORTER must be one of otlp, none (found "zipkin")`,
		"EXPORTER_OTLP_ENDPOINT=collector:4318":                         "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL",
		"EXPORTER_OTLP_TRACES_ENDPOINT=https://me:secret@a":             "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT cannot have a login",
		endpoint + "EXPORTER_OTLP_PROTOCOL=grpc":                        `OTEL_EXPORTER_OTLP_PROTOCOL must be one of http/protobuf, http/json (found "grpc")`,
		endpoint + "TRACES_SAMPLER=jaeger_remote":                       "OTEL_TRACES_SAMPLER must be one of",
		endpoint + "TRACES_SAMPLER=traceidratio TRACES_SAMPLER_ARG=10":  "OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1",
		endpoint + "TRACES_SAMPLER=traceidratio TRACES_SAMPLER_ARG=NaN": "OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1",
		endpoint + "RESOURCE_ATTRIBUTES=team":                           "OTEL_RESOURCE_ATTRIBUTES must be KEY=VALUE",
	} {
		setVariables(t, strings.Fields(settings)...)
		tracer, err := Start(slog.New(slog.DiscardHandler))
		got := "off"
		if err != nil {
			got = err.Error()
		} else if tracer != nil {
			got = "on"
			tracer.Close() // it has no span, so it sends nothing
		}
		if !strings.HasPrefix(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%s: got %s, want %s", settings, got, want)
		}
	}
}

func TestACollectorThatHangsHoldsNothingUp(t *testing.T) {
	over := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-over }))
	defer server.Close()
	defer close(over)
	var log bytes.Buffer
	tracer := start(t, server.URL, &log, "EXPORTER_OTLP_TIMEOUT=3600000", "BSP_EXPORT_TIMEOUT=3600000")

	before, traced := heap.LiveBytes(), 0
	for range 3 * maxWaitingJobs {
		if tracer.Trace(retriedJob()) != "" {
			traced++
		}
	}
	// The SDK's queue and its batch hold 2,560 spans, and a job has nine. With their gaps, the jobs would take 32 MiB.
	if grown := heap.LiveBytes() - before; traced > maxWaitingJobs+2560/9+1 || grown > 12<<20 {
		t.Errorf("%d jobs wait, in %d bytes", traced, grown)
	}
	tracer.Close()
	same(t, "", tracer.Trace(retriedJob()))
	for _, warning := range []string{"the collector is behind", "cannot send traces"} {
		if lines := strings.Count(log.String(), warning); lines < 1 || lines > 10 {
			t.Errorf("%d lines say %q", lines, warning)
		}
	}
}

// BenchmarkJob counts all the work for one job, up to a collector that discards it.
func BenchmarkJob(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer server.Close()
	tracer, job := start(b, server.URL, io.Discard), retriedJob()
	defer tracer.Close()
	for b.Loop() {
		for len(tracer.waiting) > maxWaitingJobs/2 {
			time.Sleep(time.Millisecond)
		}
		tracer.Trace(job)
	}
}
