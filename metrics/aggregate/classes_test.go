package aggregate

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/metrics"
)

func TestClassesAreCountedApart(t *testing.T) {
	f := newFixture()
	f.openJobs = func() (direct, queued Class) {
		return Class{Running: 2}, Class{Running: 1, Waiting: 4, LongestWait: time.Minute}
	}
	f.exampleJob("a", "host-0", nil)
	for _, code := range []string{"", "cancelled", "deadline", "stage_failed"} {
		job := metrics.Request{ErrorCode: code, Source: metrics.Source{Route: "queue"}}
		job.Stats.E2E.BacklogMS = 8000
		f.finish(job, time.Hour, metrics.Ledger{"queue": 5000})
	}
	f.wantSamples(t, map[string]float64{
		"sluice_class_requests_total direct succeeded": 1, "sluice_class_requests_total direct failed": 0,
		"sluice_class_requests_total queued succeeded": 1, "sluice_class_requests_total queued failed": 2,
		"sluice_request_backlog_time_seconds_sum": 32, "sluice_request_backlog_time_seconds_count": 4,
		"sluice_class_requests_total queued cancelled": 1,
		"sluice_class_queue_time_seconds_sum direct":   0.0003, "sluice_class_queue_time_seconds_sum queued": 20,
		"sluice_class_time_to_first_token_seconds_sum direct": 0.1902, "sluice_class_time_to_first_token_seconds_count queued": 0,
		"sluice_class_request_latency_seconds_sum queued": 4 * 3600,
		"sluice_class_requests_running direct":            2, "sluice_class_requests_waiting queued": 4, "sluice_class_longest_wait_seconds queued": 60,
	})
}

func TestExemplarsPointToTheTrace(t *testing.T) {
	f, traceID := newFixture(), strings.Repeat("ab", 16)
	for _, id := range []string{traceID, "", strings.Repeat("too long", 99)} {
		job := metrics.Request{TraceID: id}
		job.Stats.E2E.TTFTMS = 200
		job.AddStage(metrics.Stage{ID: 1, Replica: "host-0", TokensOut: 4, GenMS: 700, GapsMS: []float64{10, 400, 20}}, nil, nil)
		job.AddEdge(metrics.Edge{ToStage: 1, Transfers: 2, TxMS: 2, InFlightMS: 4, RxMS: 6})
		f.finish(job, time.Second, metrics.Ledger{"queue": 100})
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(f.Aggregator)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	got := map[string][]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			for _, bucket := range m.GetHistogram().GetBucket() {
				if e := bucket.Exemplar; e != nil {
					same(t, "trace_id="+traceID, e.Label[0].GetName()+"="+e.Label[0].GetValue())
					name := strings.TrimSuffix(strings.TrimPrefix(family.GetName(), "sluice_"), "_seconds")
					got[name] = append(got[name], e.GetValue())
				}
			}
		}
	}
	same(t, map[string][]float64{
		"e2e_request_latency": {1}, "time_to_first_token": {0.2}, "inter_token_latency": {0.4}, "request_queue_time": {0.1},
		"class_time_to_first_token": {0.2}, "class_queue_time": {0.1}, "class_request_latency": {1}, "stage_gen_time": {0.7},
		"transfer_tx": {0.001}, "transfer_in_flight": {0.002}, "transfer_rx": {0.003},
	}, got)
}
