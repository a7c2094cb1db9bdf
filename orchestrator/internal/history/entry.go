package history

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/metrics"
)

// entry is a job in the history. It has no timeline, which its stats give. Nobody changes it once it is made.
type entry = metrics.Explanation

// maxDetails bounds the stages, figures, edges, parts and attempts of one entry together. A usual job has about 6.
const maxDetails = 96

func newEntry(r metrics.Request, ended time.Time) *entry {
	e := &entry{Request: r, Ended: ended.UTC(), ErrorMessage: publicMessage(&r)}
	e.Request.ErrorMessage, e.Admitted = "", r.Admitted.UTC()
	e.TraceID = cmp.Or(r.TraceID, TraceIDOf(r.Source.Trace.Parent))
	e.Source.Trace = metrics.TraceContext{}
	s := &e.Stats
	s.Stages, s.Attempts = withoutGaps(s.Stages), slices.Clone(s.Attempts)
	for i := range s.Attempts {
		s.Attempts[i].Stages = withoutGaps(s.Attempts[i].Stages)
	}
	shed(s)
	return e
}

// TraceIDOf returns the trace id in a W3C traceparent, or "".
func TraceIDOf(traceParent string) string {
	_, rest, _ := strings.Cut(traceParent, "-")
	id, _, _ := strings.Cut(rest, "-")
	if len(id) != 32 || strings.Trim(id, "0123456789abcdef") != "" {
		return ""
	}
	return strings.Clone(id)
}

func withoutGaps(stages []metrics.Stage) []metrics.Stage {
	stages = slices.Clone(stages)
	for i := range stages {
		stages[i].GapsMS = nil
	}
	return stages
}

// shed drops the least useful details of a record until it is small. The ledger and the totals always stay.
func shed(s *metrics.Stats) {
	for i := 0; i < len(s.Attempts) && details(s) > maxDetails; i++ {
		s.Attempts[i].Stages, s.Attempts[i].Edges, s.Attempts[i].Parts = nil, nil, nil
	}
	for i := 0; i < len(s.Stages) && details(s) > maxDetails; i++ {
		s.Stages[i].Figures = nil
	}
	if details(s) > maxDetails {
		s.Edges = slices.Clone(slices.DeleteFunc(slices.Clone(s.Edges), func(e metrics.Edge) bool { return e.FromLayers != "" }))
	}
	if details(s) > maxDetails {
		s.Parts = nil
	}
}

func details(s *metrics.Stats) int {
	count := len(s.Edges) + len(s.Parts)
	countStages := func(stages []metrics.Stage) {
		for i := range stages {
			count += 1 + len(stages[i].Figures)
		}
	}
	countStages(s.Stages)
	for _, attempt := range s.Attempts {
		count += 1 + len(attempt.Edges) + len(attempt.Parts)
		countStages(attempt.Stages)
	}
	return count
}

// The orders give 0 only for two copies of one job, since the jobs that have one id run one after the other.

func newestFirst(a, b *entry) int {
	if order := b.Ended.Compare(a.Ended); order != 0 {
		return order
	}
	return strings.Compare(a.ID, b.ID)
}

func slowestFirst(a, b *entry) int {
	if order := cmp.Compare(b.Stats.E2E.TotalMS, a.Stats.E2E.TotalMS); order != 0 {
		return order
	}
	return newestFirst(a, b)
}
