package aggregate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

func TestSeriesOfAJob(t *testing.T) {
	f := newFixture()
	f.exampleJob("a", "host-0", []float64{30, 40})
	failed := f.Admit("b")
	failed.AddStage(metrics.Stage{ID: 1, Replica: "host-0", TokensOut: 9, GenMS: 5000, GapsMS: []float64{1}})
	failed.Finish(Outcome{ErrorCode: "cancelled", Total: time.Minute, CompletionTokens: 9})
	f.SetBacklog(metrics.Backlog{Pending: 12, FinishSeconds: 30})
	f.wantSamples(t, map[string]float64{
		"sluice_e2e_request_latency_seconds_count": 1, "sluice_e2e_request_latency_seconds_sum": 1.5124,
		"sluice_time_to_first_token_seconds_sum": 0.1902, "sluice_request_queue_time_seconds_sum": 0.0003,
		"sluice_inter_token_latency_seconds_count": 2, "sluice_inter_token_latency_seconds_sum": 0.07,
		"sluice_prompt_tokens_total": 67, "sluice_generation_tokens_total": 41,
		"sluice_request_success_total stop": 1, "sluice_request_failure_total cancelled": 1, "sluice_request_failure_total deadline": 0,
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
	job := f.Admit("a")
	for range 3 {
		job.AddTransfer(metrics.Edge{ToStage: 1, FromReplica: "host-0", ToReplica: "host-0", Transport: "nats", RxMS: 2})
	}
	edges := job.Finish(Outcome{}).Edges
	same(t, []float64{1, 3, 6}, []float64{float64(len(edges)), float64(edges[0].Transfers), edges[0].RxMS})
	f.wantSamples(t, map[string]float64{"sluice_transfer_rx_seconds_count host-0 prefill host-0 decode nats": 3})
}

func TestMadeUpNamesAddNoSeries(t *testing.T) {
	f := newFixture()
	run := func(name string) {
		f.SetWorker(metrics.Worker{Stage: "decode", Replica: "host-0", Model: name, Host: name})
		job := f.Admit(name)
		job.AddStage(metrics.Stage{ID: 1, Name: name, Replica: name, OutputType: name, Figures: metrics.Figures{name: {Value: 1}}})
		job.AddTransfer(metrics.Edge{ToStage: 1, FromReplica: name, ToReplica: name, Transport: name})
		job.Retry(name)
		job.AddStage(metrics.Stage{ID: 1, Replica: name})
		job.Finish(Outcome{FinishReason: name, Total: time.Second, Ledger: metrics.Ledger{name: 1000}})
		f.Refuse(name)
	}
	run("made-up")
	before := slices.Sorted(maps.Keys(f.samples(t)))
	for i := range 1000 {
		run(fmt.Sprint("made-up-", i))
	}
	same(t, before, slices.Sorted(maps.Keys(f.samples(t))))

	// Codes that look like ours do get series, but only so many.
	for i := range 1000 {
		f.Refuse(strings.Repeat("a", 1+i%16) + strings.Repeat("b", i/64))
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
	f.wantSamples(t, map[string]float64{"sluice_worker_up removed decode": 0, "sluice_worker_up silent decode": 1, "sluice_stage_ready_workers decode": 2})

	f.clock = f.clock.Add(wire.StatsSilence)
	f.announce("host-0")
	f.wantSamples(t, map[string]float64{"sluice_worker_up silent decode": 0, "sluice_stage_gen_time_seconds_count removed decode": 1})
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
	f.SetWorker(metrics.Worker{Stage: "decode", Replica: "host-0", Engine: &metrics.Engine{KVBytes: 2, ExpertCache: &metrics.ExpertCache{Experts: metrics.Experts{Hits: 7}}}})
	f.SetWorker(metrics.Worker{Stage: "decode", Replica: "host-0", Running: 1})
	f.wantSamples(t, map[string]float64{"sluice_kv_used_bytes host-0": 2, "sluice_expert_cache_hits_total host-0": 7})
}
