//go:build integration && linux

package main

import (
	"errors"
	"io"
	"maps"
	"math"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/collector"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/metrics"
)

// The example of W3C's Trace Context.
const (
	callerTrace  = "0af7651916cd43dd8448eb211c80319c"
	callerSpan   = "b7ad6b7169203331"
	callerParent = "00-" + callerTrace + "-" + callerSpan + "-01"
)

func childrenOf(spans []collector.Span, parentID, kind string) []collector.Span {
	return slices.DeleteFunc(slices.Clone(spans), func(s collector.Span) bool {
		return s.ParentID != parentID || kind != "" && s.Attributes["sluice.kind"] != kind
	})
}

func TestOneTraceAcrossProcessesAndAFailover(t *testing.T) {
	c, f := collector.Start(t), startFleet(t, "")
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", c.URL)
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "3600000") // so that only the exit sends them
	orchestrator := f.start(orchestratorRole)
	check(t, os.Unsetenv("OTEL_EXPORTER_OTLP_ENDPOINT")) // workers need no settings
	f.members = []*member{orchestrator, f.start("prefill,postprocess"), f.start("decode"), f.start("decode")}
	f.awaitMembers()

	const prompt = "Why is it private?"
	job := client.Job{Prompt: client.Prompt{Text: prompt}, StreamStats: true}
	job.MaxTokens, job.IgnoreEOS = new(1000), true
	result := f.submitThroughFailover(job)
	orchestrator.signal(syscall.SIGTERM)
	orchestrator.exitStatus()

	all := c.Spans()
	if slices.ContainsFunc(all, func(s collector.Span) bool {
		return s.TraceID != callerTrace || strings.Contains(s.Proto.String(), prompt)
	}) {
		t.Fatalf("a span is in another trace, or has the prompt: %v", all)
	}
	roots := childrenOf(all, callerSpan, "")
	at := slices.IndexFunc(roots, func(s collector.Span) bool { return s.Attributes["gen_ai.response.id"] == result.ID })
	if at < 0 {
		t.Fatalf("no span of %s is under the caller's: %v", result.ID, all)
	}
	root := roots[at]
	if ms := metrics.Milliseconds(root.End.Sub(root.Start)); math.Abs(ms-result.Stats.E2E.TotalMS) > 0.001 || root.Failed ||
		root.Attributes["gen_ai.usage.output_tokens"] != 1000 || root.Proto.TraceState != "congo=t61rcWkgMzE" {
		t.Errorf("the job took %v ms, and its span is %v", result.Stats.E2E.TotalMS, root.Proto)
	}
	for entry, ms := range result.Stats.Ledger {
		if got := root.Attributes["sluice.ledger_ms."+entry]; got != ms {
			t.Errorf("%s is %v in the trace, and %v in the result", entry, got, ms)
		}
	}

	attempts := childrenOf(all, root.ID, "attempt")
	if len(attempts) != result.Stats.E2E.Retries+1 || len(childrenOf(all, root.ID, "wait")) != len(attempts) {
		t.Fatalf("after %d retries the job has the spans %v", result.Stats.E2E.Retries, childrenOf(all, root.ID, ""))
	}
	first, last := attempts[0], attempts[len(attempts)-1]
	if !first.Failed || first.Attributes["error.type"] != "worker_lost" || last.Failed || last.Start.Before(first.End) {
		t.Errorf("the attempts are %v and %v", first.Proto, last.Proto)
	}
	processOf := func(attempt collector.Span) map[string]any {
		processes := map[string]any{}
		for _, s := range childrenOf(all, attempt.ID, "") {
			processes[s.Name] = s.Resource["service.instance.id"]
			if s.Start.Before(attempt.Start) || s.End.After(attempt.End) || !s.End.After(s.Start) {
				t.Errorf("%v is empty, or outside its attempt", s.Proto)
			}
		}
		return processes
	}
	front, survivor := f.members[1].replica, result.Stats.Stages[1].Replica
	want := map[string]any{"prefill": front, "prefill → decode": front, "decode": survivor, "postprocess": front}
	if got := processOf(last); !maps.Equal(got, want) || slices.Contains([]any{nil, front, survivor}, root.Resource["service.instance.id"]) {
		t.Errorf("the job is on %v and its last attempt on %v, want %v", root.Resource, got, want)
	}
	victim := f.members[slices.IndexFunc(f.members, func(m *member) bool { return m.role == "decode" && m.replica != survivor })].replica
	workers, _ := first.Attributes["sluice.workers"].([]any)
	if got := processOf(first); got["prefill"] != front || !slices.Contains(workers, any("decode="+victim)) {
		t.Errorf("the attempt that failed is on %v, and names %v", got, workers)
	}
}

// submitThroughFailover runs a job under the caller's trace, and kills its decode worker in mid-answer.
func (f *fleet) submitThroughFailover(job client.Job) client.Result {
	ctx := client.WithTraceContext(f.t.Context(), callerParent, "congo=t61rcWkgMzE")
	for range 10 { // the answer may be over before the signal arrives
		victim := -1
		result, err := f.client.Stream(ctx, job, func(delta client.Delta) error {
			if victim < 0 && delta.Seq > 2 {
				victim = slices.IndexFunc(f.members, func(m *member) bool { return m.replica == delta.Stats.Stages[1].Replica })
				f.members[victim].kill()
			}
			return nil
		})
		check(f.t, err)
		if result.Stats.E2E.Retries > 0 {
			return result
		}
		if victim >= 0 {
			f.members[victim] = f.start("decode")
			f.awaitMembers()
		}
	}
	f.t.Fatal("no worker died in mid-answer")
	return client.Result{}
}

func TestTracesOfHTTPAndOfACommand(t *testing.T) {
	t.Parallel()
	c, model := collector.Start(t), testmodel.GGUF(t, "moe", "q8_0")
	run := command(t, "run", "--model", model, "-n", "2", "Hi")
	run.Env = append(run.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.URL, "TRACEPARENT="+callerParent)
	if got := finish(t, run, ""); got.status != 0 || len(childrenOf(c.Spans(), callerSpan, "")) != 1 {
		t.Fatalf("%+v, with the spans %v", got, c.Spans())
	}

	serve := command(t, "serve", "--model", model)
	serve.Env = append(serve.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.URL)
	server := background(t, serve)
	server.awaitServing()
	for id, parent := range map[string]string{"wanted": callerParent, "unwanted": strings.TrimSuffix(callerParent, "1") + "0"} {
		request, err := http.NewRequest(http.MethodPost, server.url("http")+"/v1/completions", strings.NewReader(`{"prompt":"Hi","max_tokens":2}`))
		check(t, err)
		request.Header = http.Header{"Traceparent": {parent}, "X-Request-Id": {id}, "Content-Type": {"application/json"}}
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		check(t, response.Body.Close())
	}
	if _, text := get(t, server.url("http")+"/v1/requests/wanted", ""); !strings.Contains(text, `"trace_id":"`+callerTrace) {
		t.Errorf("the history does not name the trace: %s", text)
	}
	untraced := background(t, command(t, "orchestrator"))
	for server, want := range map[*process]string{server: `le="1.0"`, untraced: `le="1"`} {
		request, err := http.NewRequest(http.MethodGet, server.url("http")+"/metrics", nil)
		check(t, err)
		request.Header.Set("Accept", "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5") // as Prometheus does
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		series, err := io.ReadAll(response.Body)
		check(t, errors.Join(err, response.Body.Close()))
		if text := string(series); !strings.Contains(text, want) || strings.Contains(text, callerTrace) == (server == untraced) {
			t.Errorf("%v has no %s, or the wrong exemplars:\n%s", server.cmd.Args[1:], want, text)
		}
	}
	check(t, server.cmd.Process.Signal(syscall.SIGTERM))
	server.exitStatus()
	roots := childrenOf(c.Spans(), callerSpan, "")
	if len(roots) != 2 || roots[1].Attributes["sluice.request_id"] != "wanted" || !strings.HasPrefix(roots[1].Name, "text_completion ") {
		t.Errorf("the jobs' spans are %v", roots)
	}

	serve = command(t, "orchestrator")
	serve.Env = append(serve.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.URL, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc")
	if got := finish(t, serve, ""); got.status == 0 || !strings.Contains(got.stderr, "OTEL_EXPORTER_OTLP_PROTOCOL must be") {
		t.Errorf("with gRPC: %+v", got)
	}
}
