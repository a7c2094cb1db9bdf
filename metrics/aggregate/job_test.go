package aggregate

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/metrics"
)

func decoded(t *testing.T, v any) map[string]any {
	t.Helper()
	data, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	var fields map[string]any
	if err := json.Unmarshal(data, &fields); err != nil {
		t.Fatal(err)
	}
	return fields
}

func TestStatsJSON(t *testing.T) {
	want := json.RawMessage(`{
	"e2e": {"e2e_total_ms": 1512.4, "e2e_total_tokens": 108, "e2e_time_per_token_ms": 14.0037037, "ttft_ms": 190.2,
		"transfers_total_time_ms": 2.5, "transfers_total_bytes": 3293184},
	"stages": [
		{"stage_id": 0, "stage": "prefill", "replica": "host-0", "batch_id": 7, "batch_size": 1, "num_tokens_in": 67, "num_tokens_out": 1,
			"start_ms": 1, "stage_gen_time_ms": 185, "postprocess_time_ms": 0.2, "tokens_per_s": 5.405405},
		{"stage_id": 1, "stage": "decode", "replica": "host-0", "num_tokens_in": 1, "num_tokens_out": 40,
			"start_ms": 189, "stage_gen_time_ms": 1320, "postprocess_time_ms": 0, "output_units": 40, "time_to_first_output_ms": 33,
			"output_gaps_ms": [33.001], "tokens_per_s": 30.30303, "time_per_output_unit_ms": 33, "rx_bytes_per_s": 3293184000},
		{"stage_id": 2, "stage": "postprocess", "replica": "host-0", "num_tokens_in": 41, "num_tokens_out": 0,
			"start_ms": 189, "stage_gen_time_ms": 1321, "input_wait_ms": 1320, "postprocess_time_ms": 0}],
	"edges": [{"from_stage": 0, "to_stage": 1, "from_replica": "host-0", "to_replica": "host-0", "transport": "shm", "used_shm": true,
		"transfers": 1, "size_bytes": 3293184, "tx_time_ms": 1.25, "in_flight_time_ms": 0.25, "rx_decode_time_ms": 1}],
	"experts": {"hits": 5100, "misses": 2580, "bytes_read": 4311613440, "wait_ms": 910},
	"ledger_ms": {"queue": 0.3, "preprocess": 1, "prefill": 120, "transfer": 2.5, "decode": 475, "expert_wait": 910, "postprocess": 0.4, "other": 3.2},
	"bottleneck": "expert_wait"}`)
	same(t, decoded(t, want), decoded(t, newFixture().exampleJob("a1", "host-0", []float64{33.00111})))
}

func TestReportsMergeByRule(t *testing.T) {
	figures := func(frames, rate, step float64) metrics.Figures {
		return metrics.Figures{"frames": {Value: frames, Merge: metrics.Sum}, "sample_rate": {Value: rate, Merge: metrics.First}, "step_ms": {Value: step, Merge: metrics.Last}}
	}
	var s metrics.Stage
	MergeStage(&s, metrics.Stage{Replica: "a", BatchSize: 1, TokensOut: 2, GenMS: 10, OutputUnits: 2, FirstOutputMS: 4, GapsMS: []float64{6}, Figures: figures(100, 22050, 7)})
	MergeStage(&s, metrics.Stage{BatchSize: 3, TokensOut: 3, GenMS: 14, OutputUnits: 3, FirstOutputMS: 9, GapsMS: []float64{5, 4}, Figures: figures(50, 8000, 0)})
	deriveRates(&s, nil)
	same(t, metrics.Stage{
		Replica: "a", BatchSize: 3, TokensOut: 5, GenMS: 24, OutputUnits: 5, FirstOutputMS: 4, GapsMS: []float64{6, 5, 4},
		Figures: figures(150, 22050, 0), TimePerUnitMS: 5, TokensPerSecond: 5 / 0.024,
	}, s)
}

func TestAFigureMayBeABareNumber(t *testing.T) {
	var got metrics.Figures
	if err := json.Unmarshal([]byte(`{"frames": 3, "rate": {"value": 8000, "merge": "first"}}`), &got); err != nil {
		t.Fatal(err)
	}
	same(t, metrics.Figures{"frames": {Value: 3}, "rate": {Value: 8000, Merge: metrics.First}}, got)
}

func TestAStageRecordIsBounded(t *testing.T) {
	var s metrics.Stage
	addFigure(&s.Figures, strings.Repeat("n", maxFigureNameBytes+1), metrics.Figure{Value: 1})
	same(t, 0, len(s.Figures))
	for i := range 1000 {
		MergeStage(&s, metrics.Stage{GapsMS: make([]float64, 100), Figures: metrics.Figures{fmt.Sprint(i): {Value: 1}}})
	}
	same(t, []int{maxGaps, maxFigures}, []int{len(s.GapsMS), len(s.Figures)})
}

func TestAJobIsFinishedOnce(t *testing.T) {
	var calls atomic.Int64
	a := New(Config{Stages: []string{"only"}, OnFinish: func(metrics.Request) { calls.Add(1) }})
	job := a.Admit("a")
	job.AddStage(metrics.Stage{TokensIn: 5})
	results := make([]metrics.Stats, 8)
	var group sync.WaitGroup
	for i := range results {
		group.Go(func() {
			results[i] = job.Finish(Outcome{Total: time.Duration(i+1) * time.Second})
			job.AddStage(metrics.Stage{TokensIn: 5})
			job.Output(1)
			job.Retry("late")
			a.Summary(a.Share())
		})
	}
	group.Wait()
	for _, result := range results {
		same(t, results[0], result)
	}
	s := a.Summary()
	same(t, []int64{1, 1, 5, 0, 0}, []int64{calls.Load(), s.Requests, s.TotalTokens, int64(s.Running + s.Waiting), int64(len(s.Retried))})
}

func TestARetryCountsNoTokenTwice(t *testing.T) {
	f := newFixture()
	job := f.Admit("a")
	job.Start()
	job.AddStage(metrics.Stage{ID: 0, TokensIn: 10, TokensOut: 1})
	job.AddStage(metrics.Stage{ID: 1, TokensOut: 4})
	job.AddTransfer(metrics.Edge{ToStage: 1, ToReplica: "dead", Transport: "shm", SizeBytes: 100})
	job.Retry("worker_lost")
	same(t, 1, f.Summary().Waiting)

	job.AddStage(metrics.Stage{ID: 0, TokensIn: 15, TokensOut: 1}) // the prompt and the five tokens so far
	job.AddStage(metrics.Stage{ID: 1, TokensOut: 14})
	job.AddTransfer(metrics.Edge{ToStage: 1, ToReplica: "host-0", Transport: "nats", SizeBytes: 150})
	stats := job.Finish(Outcome{Total: 3 * time.Second})
	same(t, metrics.E2E{TotalMS: 3000, TotalTokens: 10 + 20, TimePerTokenMS: 100, TransfersBytes: 250, Retries: 1}, stats.E2E)
	same(t, 2, len(stats.Edges))
	same(t, map[string]int64{"worker_lost": 1}, f.Summary().Retried)
}

func TestASnapshotKeepsNothing(t *testing.T) {
	f := newFixture()
	job := f.Admit("a")
	job.AddStage(metrics.Stage{ID: 0, TokensIn: 10, Figures: metrics.Figures{"n": {Value: 1}}})
	for tokens := 1; tokens <= 3; tokens++ {
		f.pass(10)
		s := job.Snapshot(metrics.Stage{ID: 1, TokensOut: tokens}, metrics.Stage{ID: 0, Figures: metrics.Figures{"n": {Value: 1}}})
		same(t, []float64{float64(10 * tokens), float64(10 + tokens), 2}, []float64{s.E2E.TotalMS, float64(s.E2E.TotalTokens), s.Stages[0].Figures["n"].Value})
	}
	same(t, 10, job.Finish(Outcome{}).E2E.TotalTokens)
}

func TestImpossibleFiguresSpoilNothing(t *testing.T) {
	f := newFixture()
	for _, bad := range []float64{math.NaN(), math.Inf(1), -5, math.MaxFloat64} {
		job := f.Admit("a")
		job.AddStage(metrics.Stage{ID: 99})
		job.AddStage(metrics.Stage{TokensIn: -3, StartMS: bad, GenMS: bad, InputWaitMS: bad, GapsMS: []float64{bad}, Figures: metrics.Figures{"f": {Value: bad}}})
		job.AddTransfer(metrics.Edge{ToStage: -1})
		job.AddTransfer(metrics.Edge{ToStage: 1, ToReplica: "\xff", SizeBytes: -1, TxMS: bad, InFlightMS: bad, RxMS: bad})
		job.AddExperts(metrics.Experts{Hits: -1, WaitMS: bad})
		decoded(t, job.Finish(Outcome{Total: time.Second, PromptTokens: -1, Ledger: metrics.Ledger{"decode": bad}}))
	}
	f.SetWorker(metrics.Worker{Stage: "decode", Replica: "\xff"})
	s := f.Summary(f.Share())
	same(t, metrics.Ledger{"decode": 0, "other": 4000}, s.Ledger)
	same(t, 0.0, decoded(t, s)["e2e_total_tokens"])
	for key, v := range f.samples(t) {
		if !(v >= 0 && v < 1e6) {
			t.Errorf("%s is %v", key, v)
		}
	}
}
