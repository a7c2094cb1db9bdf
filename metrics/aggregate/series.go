package aggregate

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/metrics"
)

const (
	// maxObservedTransfers bounds the time that one edge of a job takes to observe, whatever count a worker reports.
	maxObservedTransfers = 1 << 17
	// An edge with more than maxInlineTransfers is observed in the background, since the caller holds up all jobs.
	maxInlineTransfers = 1 << 10
	// maxEdges bounds the pairs of replicas that have series of their own, of which a fleet has its size squared.
	maxEdges = 256
)

// series holds the histograms. The aggregator's lock guards its maps.
type series struct {
	latency, firstToken, interToken, queue, backlog prometheus.Histogram
	direct, queued                                  *classSeries

	stages map[stageReplica]prometheus.Histogram
	edges  map[route]*edgeSeries
}

type stageReplica struct {
	stage   int
	replica string
}

type edgeSeries struct{ size, tx, inFlight, rx prometheus.Histogram }

func newSeries() *series {
	return &series{
		latency:    durationHistogram("e2e_request_latency_seconds", "Admission to result, of jobs that succeeded.", nil),
		firstToken: durationHistogram("time_to_first_token_seconds", "Admission to first output.", nil),
		interToken: durationHistogram("inter_token_latency_seconds",
			"Gaps between the outputs of the stage that generates tokens.", nil),
		queue: durationHistogram("request_queue_time_seconds", "Time that a job waited for workers with room.", nil),
		backlog: newHistogram("request_backlog_time_seconds", "Time in the durable queue before admission, however the job ended.", nil,
			prometheus.ExponentialBuckets(0.01, 2, 27)), // up to a week
		direct: newClassSeries("direct"),
		queued: newClassSeries("queued"),
		stages: map[stageReplica]prometheus.Histogram{},
		edges:  map[route]*edgeSeries{},
	}
}

// newHistogram has classic buckets with these bounds, and native ones: eight to a doubling, from 2^-24 (60 ns) up.
func newHistogram(name, help string, labels prometheus.Labels, bounds []float64) prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "sluice_" + name, Help: help, ConstLabels: labels, Buckets: bounds,
		NativeHistogramBucketFactor: 1.1, NativeHistogramZeroThreshold: 0x1p-24,
	})
}

// durationHistogram resolves a hop of 20 microseconds and a job of 10 minutes.
func durationHistogram(name, help string, labels prometheus.Labels) prometheus.Histogram {
	return newHistogram(name, help, labels, []float64{
		10e-6, 25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5,
		1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640, 1280,
	})
}

func seconds(ms float64) float64 { return ms / float64(time.Second/time.Millisecond) }

// observe adds a job that has ended.
func (h *series) observe(r *metrics.Request, names []string, workers roster) {
	class, trace := h.direct, exemplarOf(r.TraceID)
	if r.Source.Route == metrics.RouteQueue {
		class = h.queued
	}
	class.observe(r, trace)
	if ms := r.Stats.E2E.BacklogMS; ms > 0 {
		trace.observe(h.backlog, ms)
	}
	if r.ErrorCode == "" {
		h.observeSuccess(&r.Stats, trace, names, workers)
	}
}

func (h *series) observeSuccess(s *metrics.Stats, trace exemplar, names []string, workers roster) {
	trace.observe(h.latency, s.E2E.TotalMS)
	trace.observe(h.queue, s.Ledger[metrics.LedgerQueue])
	if s.E2E.TTFTMS > 0 {
		trace.observe(h.firstToken, s.E2E.TTFTMS)
	}

	generator := &metrics.Stage{}
	for i := range s.Stages {
		stage := &s.Stages[i]
		name := names[stage.ID]
		trace.observe(h.stage(stageReplica{stage.ID, workers.label(name, stage.Replica)}, name), stage.GenMS)
		if stage.TokensOut > generator.TokensOut {
			generator = stage
		}
	}
	h.observeGaps(generator.GapsMS, trace)

	for _, e := range s.Edges {
		r := routeOf(e)
		r.fromReplica, r.toReplica = workers.label(names[r.from], r.fromReplica), workers.label(names[r.to], r.toReplica)
		r.transport = transportLabel(r.transport)
		if e.IsFetch() {
			r.fromReplica = "" // any worker may fetch from any, and each pair would have its series
		}
		if e.Transfers > maxInlineTransfers {
			go h.edge(r, names).observe(e, trace)
		} else {
			h.edge(r, names).observe(e, trace)
		}
	}
}

// observeGaps links only the longest gap to the trace, since an exemplar costs far more than an observation.
func (h *series) observeGaps(gapsMS []float64, trace exemplar) {
	if len(gapsMS) == 0 {
		return
	}
	longest := slices.Index(gapsMS, slices.Max(gapsMS))
	for i, ms := range gapsMS {
		if i == longest {
			trace.observe(h.interToken, ms)
		} else {
			h.interToken.Observe(seconds(ms))
		}
	}
}

// observe needs no lock. Only the sum of an edge's transfers is known, so each counts as their mean.
func (s *edgeSeries) observe(e metrics.Edge, trace exemplar) {
	n := float64(min(e.Transfers, maxObservedTransfers))
	for range int(n) {
		s.size.Observe(float64(e.SizeBytes) / n)
		trace.observe(s.tx, e.TxMS/n)
		trace.observe(s.inFlight, e.InFlightMS/n)
		trace.observe(s.rx, e.RxMS/n)
		trace = nil // one exemplar will do
	}
}

func (h *series) stage(key stageReplica, name string) prometheus.Histogram {
	if h.stages[key] == nil {
		h.stages[key] = durationHistogram("stage_gen_time_seconds", "A stage's first input to its last output, for one job.",
			prometheus.Labels{"stage": name, "replica": key.replica})
	}
	return h.stages[key]
}

func (h *series) edge(r route, names []string) *edgeSeries {
	if h.edges[r] == nil && len(h.edges) >= maxEdges {
		r.fromReplica, r.toReplica = "other", "other"
	}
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
		mayBeFollower := stage < 0 && r.fromLayers != ""
		sends := r.fromReplica == replica && (r.from == stage || mayBeFollower)
		receives := r.toReplica == replica && (r.to == stage || mayBeFollower)
		if sends || receives {
			delete(h.edges, r)
		}
	}
}

func (h *series) all() []prometheus.Metric {
	all := []prometheus.Metric{h.latency, h.firstToken, h.interToken, h.queue, h.backlog}
	for _, stage := range h.stages {
		all = append(all, stage)
	}
	for _, edge := range h.edges {
		all = append(all, edge.size, edge.tx, edge.inFlight, edge.rx)
	}
	return all
}
