package aggregate

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/metrics"
)

// series holds the histograms, under the aggregator's lock.
type series struct {
	latency, firstToken, interToken, queue *histogram

	stages map[stageReplica]*histogram
	edges  map[route]*edgeSeries
}

type stageReplica struct {
	stage   int
	replica string
}

type edgeSeries struct{ size, tx, inFlight, rx *histogram }

func newSeries() *series {
	return &series{
		latency:    durationHistogram("e2e_request_latency_seconds", "Admission to result, of jobs that succeeded.", nil),
		firstToken: durationHistogram("time_to_first_token_seconds", "Admission to first output.", nil),
		interToken: durationHistogram("inter_token_latency_seconds", "Gaps between the outputs of the stage that generates tokens.", nil),
		queue:      durationHistogram("request_queue_time_seconds", "Time that a job waited for workers with room.", nil),
		stages:     map[stageReplica]*histogram{},
		edges:      map[route]*edgeSeries{},
	}
}

// durationHistogram resolves a hop of 20 microseconds and a job of 10 minutes.
func durationHistogram(name, help string, labels prometheus.Labels) *histogram {
	return newHistogram(name, help, labels, []float64{
		10e-6, 25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5,
		1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640, 1280,
	})
}

func seconds(ms float64) float64 { return ms / float64(time.Second/time.Millisecond) }

// observe adds a job that succeeded.
func (h *series) observe(s *metrics.Stats, transfers []transfer, names []string, workers roster) {
	h.latency.observe(seconds(s.E2E.TotalMS))
	h.queue.observe(seconds(s.Ledger[metrics.LedgerQueue]))
	if s.E2E.TTFTMS > 0 {
		h.firstToken.observe(seconds(s.E2E.TTFTMS))
	}

	generator := &metrics.Stage{}
	for i := range s.Stages {
		stage := &s.Stages[i]
		h.stage(stageReplica{stage.ID, workers.label(stage.Name, stage.Replica)}, stage.Name).observe(seconds(stage.GenMS))
		if stage.TokensOut > generator.TokensOut {
			generator = stage
		}
	}
	for _, ms := range generator.GapsMS {
		h.interToken.observe(seconds(ms))
	}

	edges := make([]*edgeSeries, 0, 8)
	for _, e := range s.Edges {
		from, to := workers.label(names[e.FromStage], e.FromReplica), workers.label(names[e.ToStage], e.ToReplica)
		edges = append(edges, h.edge(route{e.FromStage, e.ToStage, from, to, transportLabel(e.Transport), e.FromLayers, e.ToLayers}, names))
	}
	for _, t := range transfers {
		edge := edges[t.edge]
		edge.size.observeSum(float64(t.bytes), t.count)
		edge.tx.observeSum(seconds(t.txMS), t.count)
		edge.inFlight.observeSum(seconds(t.inFlightMS), t.count)
		edge.rx.observeSum(seconds(t.rxMS), t.count)
	}
}

func (h *series) stage(key stageReplica, name string) *histogram {
	if h.stages[key] == nil {
		h.stages[key] = durationHistogram("stage_gen_time_seconds", "A stage's first input to its last output, for one job.",
			prometheus.Labels{"stage": name, "replica": key.replica})
	}
	return h.stages[key]
}

func (h *series) edge(r route, names []string) *edgeSeries {
	if held := h.edges[r]; held != nil {
		return held
	}
	labels := prometheus.Labels{
		"from_stage": names[r.from], "from_replica": r.fromReplica,
		"to_stage": names[r.to], "to_replica": r.toReplica, "transport": r.transport,
	}
	if r.fromLayers != "" {
		labels["from_layers"], labels["to_layers"] = r.fromLayers, r.toLayers
	}
	h.edges[r] = &edgeSeries{
		size:     newHistogram("transfer_size_bytes", "Size of one transfer.", labels, prometheus.ExponentialBuckets(16, 4, 16)),
		tx:       durationHistogram("transfer_tx_seconds", "Time to send one transfer.", labels),
		inFlight: durationHistogram("transfer_in_flight_seconds", "Time of one transfer between sender and receiver.", labels),
		rx:       durationHistogram("transfer_rx_seconds", "Time to receive one transfer.", labels),
	}
	return h.edges[r]
}

// forget drops the series of one replica of a stage. A follower has no stage, and so -1.
func (h *series) forget(stage int, replica string) {
	delete(h.stages, stageReplica{stage, replica})
	for r := range h.edges {
		isFollowers := stage < 0 && r.fromLayers != ""
		if (r.from == stage || isFollowers) && r.fromReplica == replica || (r.to == stage || isFollowers) && r.toReplica == replica {
			delete(h.edges, r)
		}
	}
}

func (h *series) snapshot() []prometheus.Metric {
	all := []prometheus.Metric{h.latency.snapshot(), h.firstToken.snapshot(), h.interToken.snapshot(), h.queue.snapshot()}
	for _, stage := range h.stages {
		all = append(all, stage.snapshot())
	}
	for _, edge := range h.edges {
		all = append(all, edge.size.snapshot(), edge.tx.snapshot(), edge.inFlight.snapshot(), edge.rx.snapshot())
	}
	return all
}
