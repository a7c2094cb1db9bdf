package metrics_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/tables"
	"github.com/sluice/sluice/orchestrator/httpapi"
	"github.com/sluice/sluice/stages"
)

// mixedRun gives two orchestrators a failover, jobs that succeed, and failures of five kinds.
func mixedRun(t *testing.T) (p *pipeline, fronts []front, results []client.Result) {
	p = newPipeline(t, experts.Options{CacheShare: 0.5})
	p.decode = around(p.decode, func(ctx context.Context, task *stages.Task, inner process) error {
		switch task.Job().ID {
		case "broken":
			return errors.New("broken")
		case "late", "unwanted":
			return hangAfterFirstToken(ctx, task, inner)
		}
		return inner(ctx, task)
	})
	results = append(results, p.runWithFailover(&delay{}).Result)
	fronts = []front{p.front, p.startOrchestrator()}
	p.await(fronts[1].Ready)

	late, invalid, long := shortJob("late"), shortJob("invalid"), shortJob("long")
	late.TimeoutSeconds, invalid.MaxTokens, long.Prompt = new(1.0), new(-1), client.Prompt{Tokens: make([]int32, 3000)}
	jobs := []client.Job{late, invalid, long, shortJob("broken")}
	for i := range 12 {
		job := shortJob(fmt.Sprint("ok", i))
		job.MaxTokens, job.Prompt.Text = new(1+i), strings.Repeat("Why? ", 1+i)
		jobs = append(jobs, job)
	}
	calls := []<-chan call{p.start(t.Context(), shortJob("unwanted"), func(client.Delta) error { return errors.New("hung up") })}
	for i, job := range jobs {
		calls = append(calls, fronts[i%2].start(t.Context(), job, nil))
	}
	for _, c := range calls {
		results = append(results, (<-c).Result)
	}
	return p, fronts, results
}

func (f front) serveHTTP(t *testing.T) (get func(path string) *http.Response) {
	server := must(httpapi.Listen(httpapi.Config{Address: "127.0.0.1:0", Orchestrator: f.Orchestrator}))(t)
	done := make(chan error)
	go func() { done <- server.Serve(t.Context()) }()
	t.Cleanup(func() { <-done })
	return func(path string) *http.Response {
		response := must(http.Get("http://" + server.Addr().String() + path))(t)
		t.Cleanup(func() { response.Body.Close() })
		return response
	}
}

// addScrape adds each sample under its name, and under its name and each of its labels.
func addScrape(t *testing.T, sums map[string]float64, response *http.Response) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	for _, family := range must(parser.TextToMetricFamilies(response.Body))(t) {
		for _, sample := range must(expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family))(t) {
			name := strings.TrimPrefix(string(sample.Metric["__name__"]), "sluice_")
			sums[name] += float64(sample.Value)
			for label, value := range sample.Metric {
				sums[fmt.Sprintf("%s{%s=%s}", name, label, value)] += float64(sample.Value)
			}
		}
	}
}

// cell reads the number in a column of the first row of this label.
func cell(t *testing.T, tables, label string, column int) float64 {
	t.Helper()
	row := regexp.MustCompile(`(?m)^│ ` + regexp.QuoteMeta(label) + ` +│(.*)`).FindStringSubmatch(tables)
	if row == nil {
		return 0 // rows of zeros are hidden
	}
	text := strings.NewReplacer(",", "", " ", "").Replace(strings.Split(row[1], "│")[column])
	if text == "-" {
		return 0
	}
	return must(strconv.ParseFloat(text, 64))(t)
}

func TestResultsTablesStatsAndPrometheusAgree(t *testing.T) {
	p, fronts, results := mixedRun(t)

	// Ask on NATS, and each orchestrator by HTTP, until they have heard of each other.
	var s metrics.Summary
	scraped, answers := map[string]float64{}, map[string]bool{}
	note := func(summary metrics.Summary) bool {
		if summary.Orchestrators == 2 {
			s, answers[tables.SummaryTables(summary)] = summary, true
		}
		return summary.Orchestrators == 2
	}
	c := client.New(p.connect(), "sluice")
	p.await(func() bool { return note(must(c.Stats(t.Context()))(t)) })
	for _, f := range fronts {
		get := f.serveHTTP(t)
		p.await(func() bool {
			var summary metrics.Summary
			return json.NewDecoder(get("/v1/stats").Body).Decode(&summary) == nil && note(summary)
		})
		addScrape(t, scraped, get("/metrics"))
	}
	tables := tables.SummaryTables(s)
	if len(answers) != 1 {
		t.Errorf("the summaries differ: %v", answers)
	}

	type result = client.Result
	compare := func(label string, column int, inResults float64, elsewhere ...float64) {
		t.Helper()
		elsewhere = append(elsewhere, cell(t, tables, label, column))
		if slices.ContainsFunc(elsewhere, func(v float64) bool { return math.Abs(v-inResults) > 0.001 }) {
			t.Errorf("%s: results %v; summary, Prometheus and table %v", label, inResults, elsewhere)
		}
	}
	sum := func(of func(result) float64, withFailed bool) (sum float64) {
		for _, r := range results {
			if r.Error == nil || withFailed && r.Stats != nil {
				sum += of(r)
			}
		}
		return sum
	}
	agree := func(label string, column int, inResults func(result) float64, inSummary, inPrometheus float64) {
		t.Helper()
		compare(label, column, sum(inResults, false), inSummary, inPrometheus)
	}
	// Work counts whether or not its attempt succeeded.
	work := func(of func(metrics.Attempt) float64) float64 {
		return sum(func(r result) float64 {
			total := of(metrics.Attempt{Stages: r.Stats.Stages, Edges: r.Stats.Edges, Experts: r.Stats.Experts})
			for _, attempt := range r.Stats.Attempts {
				total += of(attempt)
			}
			return total
		}, true)
	}
	one := func(result) float64 { return 1 }
	agree("e2e_requests", 0, one, float64(s.Requests), scraped["request_success_total"])
	agree("e2e_requests", 0, one, 13, scraped["e2e_request_latency_seconds_count"])
	agree("latency_mean_ms", 0, func(r result) float64 { return r.Stats.E2E.TotalMS / 13 }, s.Latency.MeanMS,
		scraped["e2e_request_latency_seconds_sum"]*1000/13)
	agree("ttft_mean_ms", 0, func(r result) float64 { return r.Stats.E2E.TTFTMS / 13 }, s.TTFT.MeanMS,
		scraped["time_to_first_token_seconds_sum"]*1000/13)
	// Three jobs failed after prefill, and two of those after their first token.
	failedPrompts := 3 * float64(results[0].Usage.PromptTokens)
	compare("prompt_tokens", 0, failedPrompts+sum(func(r result) float64 { return float64(r.Usage.PromptTokens) }, false),
		float64(s.PromptTokens), scraped["prompt_tokens_total"])
	compare("completion_tokens", 0, 2+sum(func(r result) float64 { return float64(len(r.Tokens)) }, false),
		float64(s.CompletionTokens), scraped["generation_tokens_total"])
	compare("e2e_total_tokens", 0, sum(func(r result) float64 { return float64(r.Usage.PromptTokens + len(r.Tokens)) }, false),
		float64(s.TotalTokens), sum(func(r result) float64 { return float64(r.Stats.E2E.TotalTokens) }, false))
	agree("retried.worker_left", 0, func(r result) float64 { return float64(r.Stats.E2E.Retries) },
		float64(s.Retried["worker_left"]), scraped["request_retries_total"])
	for label, c := range map[string]struct {
		field  func(*metrics.Experts) int64
		metric string
	}{
		"hits":       {func(e *metrics.Experts) int64 { return e.Hits }, "hits"},
		"misses":     {func(e *metrics.Experts) int64 { return e.Misses }, "misses"},
		"bytes_read": {func(e *metrics.Experts) int64 { return e.BytesRead }, "read_bytes"},
	} {
		inResults := work(func(a metrics.Attempt) float64 { return float64(c.field(cmp.Or(a.Experts, &metrics.Experts{}))) })
		compare("expert_"+label, 0, inResults, float64(c.field(s.Experts)), scraped["request_expert_"+c.metric+"_total"])
	}
	for entry, ms := range s.Ledger {
		compare(entry, 0, sum(func(r result) float64 { return r.Stats.Ledger[entry] }, true), ms,
			1000*scraped["ledger_seconds_total{entry="+entry+"}"])
	}
	for i, stage := range s.Stages {
		of := "{stage=" + stage.Name + "}"
		ofStage := func(field func(metrics.Stage) float64) float64 {
			return work(func(a metrics.Attempt) float64 {
				if i < len(a.Stages) {
					return field(a.Stages[i])
				}
				return 0
			})
		}
		compare("num_tokens_in", i, ofStage(func(s metrics.Stage) float64 { return float64(s.TokensIn) }), float64(stage.TokensIn),
			scraped["stage_input_tokens_total"+of])
		compare("num_tokens_out", i, ofStage(func(s metrics.Stage) float64 { return float64(s.TokensOut) }), float64(stage.TokensOut),
			scraped["stage_output_tokens_total"+of])
		compare("stage_gen_time_ms", i, ofStage(func(s metrics.Stage) float64 { return s.GenMS }), stage.GenMS)
		inHistogram := 1000 * scraped["stage_gen_time_seconds_sum"+of]
		if want := sum(func(r result) float64 { return r.Stats.Stages[i].GenMS }, false); math.Abs(inHistogram-want) > 0.001 {
			t.Errorf("%s took %v ms in the results, and %v in the histogram", stage.Name, want, inHistogram)
		}
	}
	for label, c := range map[string]struct {
		field  func(metrics.Edge) float64
		metric string
		scale  float64
	}{
		"transfers":         {func(e metrics.Edge) float64 { return float64(e.Transfers) }, "size_bytes_count", 1},
		"size_bytes":        {func(e metrics.Edge) float64 { return float64(e.SizeBytes) }, "size_bytes_sum", 1},
		"tx_time_ms":        {func(e metrics.Edge) float64 { return e.TxMS }, "tx_seconds_sum", 1000},
		"in_flight_time_ms": {func(e metrics.Edge) float64 { return e.InFlightMS }, "in_flight_seconds_sum", 1000},
		"rx_decode_time_ms": {func(e metrics.Edge) float64 { return e.RxMS }, "rx_seconds_sum", 1000},
	} {
		handoffs := func(edges []metrics.Edge) (sum float64) {
			for _, e := range edges {
				sum += c.field(e)
			}
			return sum
		}
		compare(label, 0, work(func(a metrics.Attempt) float64 { return handoffs(a.Edges) }), c.field(s.Edges[0]))
		inHistogram := c.scale * scraped["transfer_"+c.metric+"{from_stage=prefill}"]
		if want := sum(func(r result) float64 { return handoffs(r.Stats.Edges) }, false); math.Abs(inHistogram-want) > 0.001 {
			t.Errorf("%s is %v in the results, and %v in the histogram", label, want, inHistogram)
		}
	}
	if retried := results[0].Stats.Attempts[0]; retried.RetryReason != "worker_left" || len(retried.Stages) != 3 ||
		retried.Stages[0].TokensIn != results[0].Usage.PromptTokens || retried.Stages[1].Replica != "doomed" {
		t.Errorf("the work before the failover is %+v", retried)
	}

	failed := map[string]float64{}
	for _, r := range results {
		if r.Error != nil {
			failed[r.Error.Code]++
		}
	}
	for _, code := range []string{"cancelled", "context_exceeded", "deadline", "invalid_job", "stage_failed"} {
		got := [4]float64{
			failed[code], cell(t, tables, "failed."+code, 0), float64(s.Failed[code]),
			scraped["request_failure_total{reason="+code+"}"],
		}
		if got != [4]float64{1, 1, 1, 1} {
			t.Errorf("%s in results, table, summary and Prometheus: %v", code, got)
		}
	}
	if open := float64(s.Running+s.Waiting) + scraped["num_requests_running"] + scraped["num_requests_waiting"]; open != 0 ||
		results[0].Stats.E2E.Retries == 0 {
		t.Errorf("%v jobs are open, and the failover took %d retries", open, results[0].Stats.E2E.Retries)
	}
}

func TestStreamingCallersGetRunningSnapshots(t *testing.T) {
	p := newPipeline(t, experts.Options{})
	p.startAll()
	job := shortJob("a")
	job.StreamStats, job.MaxTokens = true, new(20)
	var before metrics.E2E
	tokens := 0
	result := p.Run(t.Context(), job, func(d client.Delta) error {
		tokens += len(d.Tokens)
		if d.Stats == nil || len(d.Stats.Stages) != 3 || d.Stats.E2E.TotalMS < before.TotalMS || d.Stats.E2E.TTFTMS == 0 ||
			d.Stats.Stages[2].OutputUnits < tokens {
			return fmt.Errorf("after %d tokens and %+v came %+v", tokens, before, d.Stats)
		}
		before = d.Stats.E2E
		return nil
	})
	if result.Error != nil || tokens != 20 || before.TotalMS > result.Stats.E2E.TotalMS ||
		before.TotalTokens > result.Stats.E2E.TotalTokens {
		t.Errorf("%d tokens, the last snapshot %+v, and the result %+v", tokens, before, result)
	}
}
