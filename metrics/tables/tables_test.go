package tables

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/mattn/go-runewidth"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/aggregate"
)

// finished runs one job in which every text that a job or a stage can choose is text.
func finished(stages []string, text string) (request metrics.Request, summary metrics.Summary) {
	a := aggregate.New(aggregate.Config{Stages: stages})
	request.ID = text
	for id, name := range stages {
		a.SetWorker(metrics.Worker{Stage: name, Replica: "r" + text, Host: text, Model: text, State: text,
			Engine: &metrics.Engine{
				KVBytes: 99, KVLimitBytes: 100, ExpertCache: &metrics.ExpertCache{Policy: text, Heat: [][]uint32{{1}}},
			}})
		var experts *metrics.Experts
		if id == 0 {
			experts = &metrics.Experts{Hits: 3, Misses: 1, Prediction: &metrics.Prediction{Source: text}}
		} else {
			request.AddEdge(metrics.Edge{FromStage: id - 1, ToStage: id, FromReplica: text, Transport: text, SizeBytes: 3293184})
		}
		request.AddStage(metrics.Stage{
			ID: id, Name: name, Replica: text, OutputType: text, TokensIn: 1200, GenMS: 185,
			Figures: metrics.Figures{text: {Value: 3}},
		}, experts, nil)
	}
	request.Finish(time.Second, metrics.Ledger{stages[0]: 700, "queue": 200, text: 99})
	a.Observe(request)
	return request, a.Summary()
}

func TestRequestTables(t *testing.T) {
	request, _ := finished([]string{"prefill", "decode"}, "x")
	const want = `Request x
┌───────────────────────┬───────────┐
│ e2e_total_ms          │ 1,000.000 │
│ e2e_total_tokens      │     1,200 │
│ e2e_time_per_token_ms │     0.833 │
│ transfers_total_bytes │ 3,293,184 │
│ expert_hits           │         3 │
│ expert_misses         │         1 │
│ expert_hit_rate       │     75.0% │
│ prediction_source     │         x │
└───────────────────────┴───────────┘
Stages
┌───────────────────┬───────────┬──────────┐
│                   │ 0 prefill │ 1 decode │
├───────────────────┼───────────┼──────────┤
│ replica           │         x │        x │
│ num_tokens_in     │     1,200 │    1,200 │
│ stage_gen_time_ms │   185.000 │  185.000 │
│ output_type       │         x │        x │
│ figures.x         │         3 │        3 │
└───────────────────┴───────────┴──────────┘
Edges
┌──────────────┬───────────┐
│              │    0 -> 1 │
├──────────────┼───────────┤
│ from_replica │         x │
│ transport    │         x │
│ transfers    │         1 │
│ size_bytes   │ 3,293,184 │
└──────────────┴───────────┘
Timing: 1000.0 ms = prefill 700.0 + queue 200.0 + x 99.0 + other 1.0
`
	if got := requestTables(request); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestStatusTablesShowWorkersAndBacklog(t *testing.T) {
	_, summary := finished([]string{"prefill", "decode"}, "x")
	summary.Backlog = &metrics.Backlog{Pending: 4000, FinishSeconds: 90}
	summary.Workers = summary.Workers[1:]
	summary.Workers[0].Engine = &metrics.Engine{KVBytes: 99}
	tables := StatusTables(summary)
	for _, row := range []string{
		`e2e_requests +│ +1 `, `latency_p99_ms +│ +1,000.000`, `queue +│ +200.000 │ +200.000 │ 20.0%`, `rx +│ +decode │`,
		`prefill │.* no worker`,
		`kv_used +│ +99 B`, `backlog_pending +│ +4,000`, `backlog_estimated_finish +│ +1m30s`,
		`┘\n\nSucceeded +1\nFailed +0\nRefused +0\nRunning +0\nWaiting +0, and the durable queue has 4,000 without a result\nLatency +1.00 s `,
		`\n\nAdvice: The bottleneck is prefill(?s:.*)sluice stats --slowest\n$`,
	} {
		if !regexp.MustCompile(row).MatchString(tables) {
			t.Errorf("no %q in\n%s", row, tables)
		}
	}
}

func TestTablesShowPartsHopsAndTheGPU(t *testing.T) {
	const gap = "layers 24-31 have no worker, and layers 12-23 have another model"
	a := aggregate.New(aggregate.Config{Stages: []string{"decode"}})
	used := metrics.Experts{
		Hits: 9, GPU: &metrics.GPUExperts{Backend: "hybrid", VRAMHits: 6, VRAMMisses: 4, MissesOnCPU: 3, CopyMS: 2.5},
	}
	a.SetWorker(metrics.Worker{Stage: "decode", Replica: "a", Layers: "0-11", State: gap, Engine: &metrics.Engine{
		VRAMBytes: 2 << 30, ExpertCache: &metrics.ExpertCache{
			Experts: used, VRAM: &metrics.VRAMCache{Backend: "hybrid", CapacityBytes: 1 << 30},
		},
	}})
	a.SetWorker(metrics.Worker{Stage: metrics.FollowerStage, Replica: "b", Layers: "12-23", Leader: "a"})
	job, hop := metrics.Request{}, &metrics.Edge{Transport: "shm", Transfers: 7, InFlightMS: 1.5}
	job.AddStage(metrics.Stage{}, &used, []metrics.Part{
		{Layers: "0-11", ComputeMS: 30, TableWaitMS: new(5.0), Hop: hop}, {Layers: "12-23", ComputeMS: 40, Hop: hop},
	})
	job.Finish(time.Second, metrics.Ledger{})
	a.Observe(job)
	request := requestTables(job)
	status := StatusTables(a.Summary())
	ofJobs := []string{
		`0: layers 0-11 │ 0: layers 12-23`, `compute_ms +│ +30.000 │ +40.000`, `0: 0-11 -> 12-23 │ 0: 12-23 -> 0-11`,
		`transfers +│ +7 │ +7 `, `table_wait_ms +│ +5.000 │`,
		`moe_backend +│ +hybrid`, `expert_vram_hit_rate +│ +60.0%`, `expert_ram_hits +│ +3 `, `expert_misses_on_cpu +│ +3 `,
		`expert_copy_ms +│ +2.500`,
	}
	ofWorkers := []string{
		`b +│ layers 12-23 │.* follows a`, `decode 0-11 │`, "Note: a: " + gap, `vram +│ +2.0 GiB`,
		`expert_vram_capacity +│ +1.0 GiB`,
	}
	for tables, rows := range map[string][]string{request: ofJobs, status: slices.Concat(ofJobs, ofWorkers)} {
		for _, row := range rows {
			if !regexp.MustCompile(row).MatchString(tables) {
				t.Errorf("no %q in\n%s", row, tables)
			}
		}
	}
}

func TestManyStagesContinueInAnotherTable(t *testing.T) {
	var stages []string
	for i := range 12 {
		stages = append(stages, fmt.Sprint("a_stage_of_some_length_", i))
	}
	request, _ := finished(stages, "x")
	tables := requestTables(request)
	for _, name := range stages[:10] {
		if !strings.Contains(tables, name) {
			t.Errorf("no %s in\n%s", name, tables)
		}
	}
}

func TestHostileTextStaysInItsCell(t *testing.T) {
	ourLine := regexp.MustCompile(`^([┌│├└]|Request |Stages$|Edges$|Timing: |` +
		`Overall Summary$|Ledger$|Workers$|Memory$|Parts$|Note: |Advice: | {6}|$|` +
		`(Succeeded|Failed|Refused|Running|Waiting|Latency) +\d|To find a slow)`)
	pieces := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
		"\nlevel=ERROR forged", "\r", "\t", "\x1b[2J", "\x1b]0;title\a", "\u009b1A", "\u202e", "\u2028", "\xff\x9b", "漢字漢字漢字漢字",
		"👩‍👩‍👧", strings.Repeat("w", 150),
	}))
	property.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(pieces, 1, 4).Draw(t, "text"), "")
		stages := slices.Repeat([]string{"s" + text}, rapid.IntRange(1, 5).Draw(t, "stages"))
		request, summary := finished(stages, text)
		request.ErrorCode = text
		for line := range strings.Lines(requestTables(request) + StatusTables(summary)) {
			line = strings.TrimSuffix(line, "\n")
			unprintable := strings.ContainsFunc(line, func(r rune) bool { return !strconv.IsPrint(r) })
			if unprintable || !utf8.ValidString(line) || !ourLine.MatchString(line) || runewidth.StringWidth(line) > pageWidth {
				t.Fatalf("%d columns: %q", runewidth.StringWidth(line), line)
			}
		}
	})
}

func TestModes(t *testing.T) {
	request, summary := finished([]string{"only"}, "x")
	for name, want := range map[string][2]bool{"off": {false, false}, "summary": {false, true}, "request": {true, true}} {
		var out strings.Builder
		l := NewLogger(Options{Mode: Mode(name), Out: &out})
		l.Request(request)
		l.Summary(summary)
		if got := [2]bool{strings.Contains(out.String(), "Request x"),
			strings.Contains(out.String(), "Overall Summary")}; got != want {
			t.Errorf("%s logged request and summary: %v", name, got)
		}
	}
}

func TestRecordsHaveTheSameFigures(t *testing.T) {
	request, summary := finished([]string{"only"}, "x\n{}")
	var out bytes.Buffer
	l := NewLogger(Options{Mode: Request, Records: slog.New(slog.NewJSONHandler(&out, nil))})
	l.Request(request)
	l.Summary(summary)
	var got struct {
		Request metrics.Request
		Summary metrics.Summary
	}
	for line := range bytes.Lines(out.Bytes()) {
		if err := json.Unmarshal(line, &got); err != nil {
			t.Fatalf("%v in %s", err, line)
		}
	}
	if requestTables(got.Request) != requestTables(request) || StatusTables(got.Summary) != StatusTables(summary) {
		t.Errorf("the records give other tables: %s", &out)
	}
	if got.Summary.Workers[0].Engine.ExpertCache.Heat != nil || summary.Workers[0].Engine.ExpertCache.Heat == nil {
		t.Error("the heat map must leave the record, and stay in the summary")
	}
}

func TestWatchLogsOnlyWhileThereIsWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		readings := []metrics.Summary{
			{}, {Running: 1}, {Requests: 1}, {Requests: 1}, {Requests: 1, Failed: map[string]int64{"deadline": 1}}, {Requests: 2},
		}
		var out strings.Builder
		ctx, cancel := context.WithCancel(t.Context())
		NewLogger(Options{Mode: Summary, Out: &out}).Watch(ctx, time.Minute, func() metrics.Summary {
			s := readings[0]
			readings = readings[1:]
			if len(readings) == 1 {
				cancel()
			}
			return s
		})
		if got := strings.Count(out.String(), "Overall Summary"); got != 3 {
			t.Errorf("%d summaries, want 3", got)
		}
	})
}
