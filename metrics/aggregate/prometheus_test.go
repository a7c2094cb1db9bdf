package aggregate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	dto "github.com/prometheus/client_model/go"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

func TestSeriesOfAJob(t *testing.T) {
	f := newFixture()
	f.exampleJob("a", "host-0", []float64{30, 40})
	failed := metrics.Request{ErrorCode: "cancelled", CompletionTokens: 9}
	failed.AddStage(metrics.Stage{ID: 1, Replica: "host-0", TokensOut: 9, GenMS: 5000, GapsMS: []float64{1}}, nil, nil)
	f.finish(failed, time.Minute, metrics.Ledger{})
	f.running, f.waiting = 3, 4
	f.SetBacklog(metrics.Backlog{Pending: 12, FinishSeconds: 30})
	f.wantSamples(t, map[string]float64{
		"sluice_e2e_request_latency_seconds_count": 1, "sluice_e2e_request_latency_seconds_sum": 1.5124,
		"sluice_time_to_first_token_seconds_sum": 0.1902, "sluice_request_queue_time_seconds_sum": 0.0003,
		"sluice_inter_token_latency_seconds_count": 2, "sluice_inter_token_latency_seconds_sum": 0.07,
		"sluice_num_requests_running": 3, "sluice_num_requests_waiting": 4, "sluice_requests_evicted_total": 0,
		"sluice_prompt_tokens_total": 67, "sluice_generation_tokens_total": 41 + 9,
		"sluice_request_success_total stop": 1, "sluice_request_failure_total cancelled": 1,
		"sluice_request_failure_total deadline":           0,
		"sluice_stage_gen_time_seconds_sum host-0 decode": 1.32, "sluice_ledger_seconds_total expert_wait": 0.91,
		"sluice_transfer_size_bytes_sum host-0 prefill host-0 decode shm": 3293184,
		"sluice_queue_pending_jobs":                                       12, "sluice_queue_estimated_finish_seconds": 30,
	})
	if problems, err := testutil.CollectAndLint(f.Aggregator); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}

func TestEachPhysicalTransferIsOneObservation(t *testing.T) {
	f := newFixture()
	var job metrics.Request
	job.AddEdge(metrics.Edge{ToStage: 1, FromReplica: "host-0", ToReplica: "host-0", Transport: "nats", Transfers: 3, RxMS: 6})
	job.AddEdge(metrics.Edge{ToStage: 1, FromReplica: "host-0", ToReplica: "host-0", Transport: "shm", Transfers: 1e14, RxMS: 6})
	synctest.Test(t, func(*testing.T) { f.finish(job, 0, metrics.Ledger{}) }) // it waits for work in the background
	const count, sum, ends = "sluice_transfer_rx_seconds_count", "sluice_transfer_rx_seconds_sum",
		" host-0 prefill host-0 decode "
	f.wantSamples(t, map[string]float64{
		count + ends + "nats": 3, sum + ends + "nats": 0.006, count + ends + "shm": maxObservedTransfers,
		sum + ends + "shm": 0.006,
	})
}

func TestBucketsResolveAHopAndALongJob(t *testing.T) {
	h := durationHistogram("seconds", "Help.", nil)
	for _, s := range []float64{0x1p-24, 20e-6, 40e-6, 300, 600, 1200, 1e15} {
		h.Observe(s)
	}
	var m dto.Metric
	if err := h.Write(&m); err != nil {
		t.Fatal(err)
	}
	var below uint64
	for _, bucket := range m.Histogram.Bucket {
		if n := bucket.GetCumulativeCount() - below; n > 1 {
			t.Errorf("the bucket up to %v holds %d of them", bucket.GetUpperBound(), n)
		}
		below = bucket.GetCumulativeCount()
	}
	same(t, []int{6, 3, 1}, []int{int(below), int(m.Histogram.GetSchema()), int(m.Histogram.GetZeroCount())})
}

func TestMadeUpNamesAddNoSeries(t *testing.T) {
	f := newFixture()
	run := func(name string) {
		f.SetWorker(metrics.Worker{Stage: "decode", Replica: "host-0", Model: "m", Host: name})
		job := metrics.Request{ID: name, FinishReason: name}
		job.AddStage(metrics.Stage{
			ID: 1, Name: name, Replica: name, OutputType: name, Figures: metrics.Figures{name: {Value: 1}},
		}, nil, nil)
		job.AddEdge(metrics.Edge{ToStage: 1, FromReplica: name, ToReplica: name, Transport: name})
		f.CountRetry(name)
		f.finish(job, time.Second, metrics.Ledger{name: 1000})
		f.CountUnadmitted(name)
	}
	run("made-up")
	before := slices.Sorted(maps.Keys(f.samples(t)))
	for i := range 1000 {
		run(fmt.Sprint("made-up-", i))
	}
	same(t, before, slices.Sorted(maps.Keys(f.samples(t))))

	// Workers name the models, and only so many get series.
	for i := range 1000 {
		f.finish(metrics.Request{Model: fmt.Sprint("model-", i)}, time.Second, metrics.Ledger{})
	}
	same(t, wire.MaxModels, len(f.Summary().Models))
	f = newFixture()
	run("made-up")

	// Codes that look like ours do get series, but only so many.
	for i := range 1000 {
		f.CountUnadmitted(strings.Repeat("a", 1+i%16) + strings.Repeat("b", i/64))
	}
	same(t, maxReasons, len(f.Summary().Failed))
}

func TestSeriesOfDepartedReplicasExpire(t *testing.T) {
	f := newFixture()
	for _, replica := range []string{"removed", "silent"} {
		f.announce(replica)
		f.exampleJob("a", replica, nil)
	}
	for _, stage := range f.stages {
		f.RemoveWorker(stage, "removed")
	}
	f.wantSamples(t, map[string]float64{
		"sluice_worker_up removed decode": 0, "sluice_worker_up silent decode": 1, "sluice_stage_ready_workers decode": 2,
	})

	f.clock = f.clock.Add(wire.StatsSilence)
	f.announce("host-0")
	f.wantSamples(t, map[string]float64{
		"sluice_worker_up silent decode": 0, "sluice_stage_gen_time_seconds_count removed decode": 1,
	})
	same(t, 3, len(f.Summary().Workers))

	f.clock = f.clock.Add(departedLifetime)
	f.announce("host-0")
	for key := range f.samples(t) {
		if strings.Contains(key, "removed") || strings.Contains(key, "silent") {
			t.Errorf("%s is still there", key)
		}
	}
	f.wantSamples(t, map[string]float64{"sluice_worker_up host-0 decode": 1, "sluice_e2e_request_latency_seconds_count": 2})
}

func TestAnEngineThatStagesShareCountsOnce(t *testing.T) {
	f := newFixture()
	f.SetWorker(metrics.Worker{Stage: "prefill", Replica: "host-0", Engine: &metrics.Engine{KVBytes: 1}})
	f.pass(1)
	f.SetWorker(metrics.Worker{
		Stage: "decode", Replica: "host-0", Engine: &metrics.Engine{
			KVBytes: 2, ExpertCache: &metrics.ExpertCache{Experts: metrics.Experts{Hits: 7}},
		},
	})
	f.SetWorker(metrics.Worker{Stage: "decode", Replica: "host-0", Running: 1})
	f.wantSamples(t, map[string]float64{"sluice_kv_used_bytes host-0": 2, "sluice_expert_cache_hits_total host-0": 7})
}
