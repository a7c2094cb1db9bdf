package aggregate

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/metrics"
)

// classLabel tells direct jobs from those of the durable queue, which rank behind them.
const classLabel = "class"

// Class describes the open jobs of one class.
type Class struct {
	Running, Waiting int
	// LongestWait is the age of the oldest job that waits.
	LongestWait time.Duration
}

// classSeries counts the jobs of one class that have ended.
type classSeries struct {
	name                         string
	succeeded, failed, cancelled int64
	latency, queue, firstToken   prometheus.Histogram
}

func newClassSeries(name string) *classSeries {
	labels := prometheus.Labels{classLabel: name}
	return &classSeries{
		name:       name,
		latency:    durationHistogram("class_request_latency_seconds", "Admission to result, however the job ended.", labels),
		queue:      durationHistogram("class_queue_time_seconds", "Time that a job waited for workers with room, however it ended.", labels),
		firstToken: durationHistogram("class_time_to_first_token_seconds", "Admission to first output, however the job ended.", labels),
	}
}

func (c *classSeries) observe(r *metrics.Request, trace exemplar) {
	switch r.ErrorCode {
	case "":
		c.succeeded++
	case "cancelled":
		c.cancelled++
	default:
		c.failed++
	}
	trace.observe(c.latency, r.Stats.E2E.TotalMS)
	trace.observe(c.queue, r.Stats.Ledger[metrics.LedgerQueue])
	if r.Stats.E2E.TTFTMS > 0 {
		trace.observe(c.firstToken, r.Stats.E2E.TTFTMS)
	}
}

func (s *scrape) addClass(ended *classSeries, open Class) {
	*s = append(*s, ended.latency, ended.queue, ended.firstToken)
	for outcome, jobs := range map[string]int64{"succeeded": ended.succeeded, "failed": ended.failed, "cancelled": ended.cancelled} {
		s.counter("class_requests_total", "Jobs that were admitted and have ended.", float64(jobs), classLabel, ended.name, "outcome", outcome)
	}
	s.gauge("class_requests_running", "Jobs that are bound to workers.", float64(open.Running), classLabel, ended.name)
	s.gauge("class_requests_waiting", "Jobs that wait for workers with room.", float64(open.Waiting), classLabel, ended.name)
	s.gauge("class_longest_wait_seconds", "Age of the oldest job that waits for workers with room.", open.LongestWait.Seconds(),
		classLabel, ended.name)
}
