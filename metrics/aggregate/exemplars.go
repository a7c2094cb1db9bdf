package aggregate

import "github.com/prometheus/client_golang/prometheus"

// HasExemplars reports whether the histograms link to traces.
func (a *Aggregator) HasExemplars() bool { return a.isTraced }

// exemplar links a job's observations to its trace. It is nil for a job that has none.
type exemplar prometheus.Labels

func exemplarOf(traceID string) exemplar {
	if traceID == "" || len(traceID) > traceIDBytes || !isLabel(traceID) { // Prometheus's client would panic
		return nil
	}
	return exemplar{"trace_id": traceID}
}

const traceIDBytes = 32

// observe adds a duration to a histogram, whose bucket then points to the trace.
func (e exemplar) observe(histogram prometheus.Histogram, ms float64) {
	histogram.(prometheus.ExemplarObserver).ObserveWithExemplar(seconds(ms), prometheus.Labels(e))
}
