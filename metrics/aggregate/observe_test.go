package aggregate

import (
	"encoding/json"
	"math"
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
		{"stage_id": 0, "stage": "prefill", "replica": "host-0", "batch_id": 7, "batch_size": 1,
			"num_tokens_in": 67, "num_tokens_out": 1,
			"start_ms": 1, "stage_gen_time_ms": 185, "postprocess_time_ms": 0.2, "tokens_per_s": 5.405405},
		{"stage_id": 1, "stage": "decode", "replica": "host-0", "num_tokens_in": 1, "num_tokens_out": 40,
			"start_ms": 189, "stage_gen_time_ms": 1320, "postprocess_time_ms": 0, "output_units": 40,
			"time_to_first_output_ms": 33,
			"output_gaps_ms": [33.001], "tokens_per_s": 30.30303, "time_per_output_unit_ms": 33, "rx_bytes_per_s": 3293184000},
		{"stage_id": 2, "stage": "postprocess", "replica": "host-0", "num_tokens_in": 41, "num_tokens_out": 0,
			"start_ms": 189, "stage_gen_time_ms": 1321, "input_wait_ms": 1320, "postprocess_time_ms": 0}],
	"edges": [{"from_stage": 0, "to_stage": 1, "from_replica": "host-0", "to_replica": "host-0",
		"transport": "shm", "used_shm": true,
		"transfers": 1, "size_bytes": 3293184, "tx_time_ms": 1.25, "in_flight_time_ms": 0.25, "rx_decode_time_ms": 1}],
	"experts": {"hits": 5100, "misses": 2580, "bytes_read": 4311613440, "wait_ms": 910},
	"ledger_ms": {"queue": 0.3, "preprocess": 1, "prefill": 120, "transfer": 2.5, "decode": 475,
		"expert_wait": 910, "postprocess": 0.4, "other": 3.2},
	"bottleneck": "expert_wait"}`)
	same(t, decoded(t, want), decoded(t, newFixture().exampleJob("a1", "host-0", []float64{33.00111})))
}

func TestJobsMayBeObservedDuringASummary(t *testing.T) {
	var calls atomic.Int64
	a := New(Config{Stages: []string{"only"}, OnFinish: func(metrics.Request) { calls.Add(1) }})
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			var job metrics.Request
			job.AddStage(metrics.Stage{TokensIn: 5}, nil, nil)
			job.Finish(time.Second, metrics.Ledger{})
			a.CountOutput(1)
			a.CountRetry("late")
			a.Observe(job)
			a.Summary(a.Snapshot())
		})
	}
	group.Wait()
	s := a.Summary()
	same(t, []int64{8, 8, 40, 8, 8}, []int64{calls.Load(), s.Requests, s.TotalTokens, s.OutputTokens, s.Retried["late"]})
}

func TestImpossibleFiguresSpoilNothing(t *testing.T) {
	f := newFixture()
	for _, bad := range []float64{math.NaN(), math.Inf(1), -5, math.MaxFloat64} {
		job := metrics.Request{PromptTokens: -1}
		job.AddStage(metrics.Stage{
			TokensIn: -3, StartMS: bad, GenMS: bad, InputWaitMS: bad, GapsMS: []float64{bad},
			Figures: metrics.Figures{"f": {Value: bad}},
		}, &metrics.Experts{Hits: -1, WaitMS: bad},
			[]metrics.Part{{Layers: "0-1", ComputeMS: bad, Experts: &metrics.Experts{WaitMS: bad}}})
		job.AddEdge(metrics.Edge{ToStage: 1, ToReplica: "\xff", SizeBytes: -1, TxMS: bad, InFlightMS: bad, RxMS: bad})
		decoded(t, f.finish(job, time.Second, metrics.Ledger{"decode": bad}))
	}
	f.Observe(metrics.Request{Stats: metrics.Stats{Stages: []metrics.Stage{{ID: 99}}}})
	f.Observe(metrics.Request{Stats: metrics.Stats{Edges: []metrics.Edge{{ToStage: -1}}}})
	f.SetWorker(metrics.Worker{Stage: "decode", Replica: "\xff"})
	s := f.Summary(f.Snapshot())
	same(t, metrics.Ledger{"decode": 0, "other": 4000}, s.Ledger)
	same(t, 0.0, decoded(t, s)["e2e_total_tokens"])
	for key, v := range f.samples(t) {
		if !(v >= 0 && v < 1e6) {
			t.Errorf("%s is %v", key, v)
		}
	}
}
