// Package metrics has the records that say where the time of each job went: [Stats] comes with a
// result, and [Summary] describes a pipeline and its workers.
//
// Each record is filled where its figures are measured, and has a method that merges another into it.
// An orchestrator gathers a job's records in a [Request], and package aggregate sums those up.
//
// A figure that was not measured is absent from the JSON, not zero. Durations in
// records are milliseconds from monotonic clocks.
package metrics

import "time"

// Milliseconds converts a time.Duration, or a count of nanoseconds, to the unit that records use.
func Milliseconds[Nanoseconds ~int64](d Nanoseconds) float64 {
	return float64(d) / float64(time.Millisecond)
}
