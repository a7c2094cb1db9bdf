// Package metrics accounts for where the time of each job went.
//
// [Stats] is the record that a result carries. An orchestrator builds it through
// a [Job] of its [Aggregator], which also keeps the running [Summary] and the
// Prometheus series. Workers describe themselves with a [Worker].
//
// A figure that was not measured is absent from the JSON, not zero. Durations in
// records are milliseconds from monotonic clocks.
package metrics

import "time"

// Milliseconds converts a duration to the unit that records use.
func Milliseconds(d time.Duration) float64 {
	return float64(d) / float64(time.Millisecond)
}
