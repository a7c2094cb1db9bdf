package main

import (
	"fmt"
	"strings"
)

// ofJobs adds up a counter, since each orchestrator counts its own jobs.
func ofJobs(metric, by string) string {
	return fmt.Sprintf("sum by (%s) (rate(sluice_%s[]))", by, metric)
}

// perJob is a counter's mean over the jobs that ended.
func perJob(metric, by string) string {
	return ofJobs(metric, by) + " / on () group_left " + ofJobs("class_requests_total", "")
}

// ofWorkers takes a counter once, since every orchestrator reports every worker.
func ofWorkers(metric string) string {
	return fmt.Sprintf("max by (replica) (rate(sluice_%s[]))", metric)
}

// share is part's share of the sum of both.
func share(part, rest string) string { return fmt.Sprintf("%s / (%[1]s + %s)", part, rest) }

func quantile(q float64, metric, by string) string {
	if by != "" {
		by = ", " + by
	}
	buckets := strings.Replace(metric, "_seconds", "_seconds_bucket", 1) // matchers may follow the name
	return fmt.Sprintf("histogram_quantile(%v, %s)", q, ofJobs(buckets, "le"+by))
}

func percentiles(metric string) []query {
	return []query{{"p50", quantile(0.5, metric, "")}, {"p90", quantile(0.9, metric, "")}, {"p99", quantile(0.99, metric, "")}}
}
