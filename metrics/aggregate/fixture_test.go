package aggregate

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/metrics"
)

// fixture is an aggregator of the three model stages, on a clock that tests move.
type fixture struct {
	*Aggregator
	clock            time.Time
	running, waiting int
}

func newFixture() *fixture { return newFixtureAt(time.Unix(1_700_000_000, 0)) }

func newFixtureAt(start time.Time) *fixture {
	f := &fixture{clock: start}
	config := Config{
		Stages:   []string{"prefill", "decode", "postprocess"},
		OpenJobs: func() (direct, queued Class) { return Class{Running: f.running}, Class{Waiting: f.waiting} },
	}
	f.Aggregator = newAggregator(config, func() time.Time { return f.clock })
	f.announce("host-0")
	return f
}

func (f *fixture) announce(replica string) {
	for _, stage := range f.stages {
		f.SetWorker(metrics.Worker{Stage: stage, Replica: replica, Capacity: 8})
	}
}

func (f *fixture) pass(ms float64) { f.clock = f.clock.Add(time.Duration(nanoseconds(ms))) }

// exampleJob runs a job of 67 tokens in and 41 out, which takes 1512.4 ms.
func (f *fixture) exampleJob(id, replica string, gapsMS []float64) metrics.Stats {
	job := metrics.Request{ID: id, FinishReason: "stop", PromptTokens: 67, CompletionTokens: 41}
	job.Stats.E2E.TTFTMS = 190.2
	f.CountOutput(1)
	f.pass(1512.4)
	job.AddStage(metrics.Stage{
		ID: 0, Name: "prefill", Replica: replica, BatchID: 7, BatchSize: 1, TokensIn: 67, TokensOut: 1, StartMS: 1, GenMS: 185,
		PostprocessMS: 0.2,
	}, nil, nil)
	job.AddStage(metrics.Stage{
		ID: 1, Name: "decode", Replica: replica, TokensIn: 1, TokensOut: 40, StartMS: 189, GenMS: 1320, OutputUnits: 40,
		FirstOutputMS: 33, GapsMS: gapsMS,
	}, &metrics.Experts{Hits: 5100, Misses: 2580, BytesRead: 4311613440, WaitMS: 910}, nil)
	job.AddStage(metrics.Stage{
		ID: 2, Name: "postprocess", Replica: replica, TokensIn: 41, StartMS: 189, GenMS: 1321, InputWaitMS: 1320,
	}, nil, nil)
	job.AddEdge(metrics.Edge{
		ToStage: 1, FromReplica: replica, ToReplica: replica, Transport: "shm", SizeBytes: 3293184, TxMS: 1.25,
		InFlightMS: 0.25, RxMS: 1,
	})
	return f.finish(job, 1512400*time.Microsecond, metrics.Ledger{
		"queue": 0.3, "preprocess": 1, "prefill": 120, "transfer": 2.5, "decode": 475, "expert_wait": 910, "postprocess": 0.4,
	})
}

// finish ends a job now.
func (f *fixture) finish(job metrics.Request, total time.Duration, ledger metrics.Ledger) metrics.Stats {
	job.Finish(total, ledger)
	f.Observe(job)
	return job.Stats
}

// samples scrapes the aggregator. Keys are a name and its labels' values in the
// order of their names, such as "sluice_worker_up host-0 decode".
func (f *fixture) samples(t testing.TB) map[string]float64 {
	t.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(f.Aggregator)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	samples := map[string]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			labels := ""
			for _, label := range m.Label {
				labels += " " + label.GetValue()
			}
			if h := m.Histogram; h != nil {
				samples[family.GetName()+"_count"+labels] = float64(h.GetSampleCount())
				samples[family.GetName()+"_sum"+labels] = h.GetSampleSum()
			} else {
				samples[family.GetName()+labels] = m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return samples
}

func (f *fixture) wantSamples(t *testing.T, want map[string]float64) {
	t.Helper()
	samples, got := f.samples(t), map[string]float64{}
	for key := range want {
		if v, ok := samples[key]; ok {
			got[key] = v
		}
	}
	same(t, want, got)
}

func same[T any](t testing.TB, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(1e-6, 1e-9), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}
