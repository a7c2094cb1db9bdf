package tables

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

// maxCodes is how many error codes a sentence names.
const maxCodes = 4

// writeOverview has the figures of a summary that a newcomer needs.
func writeOverview(out *strings.Builder, s metrics.Summary) {
	fact := func(label, value string) {
		paragraph(out, fmt.Sprintf("%-*s", factLabelWidth, label), cmp.Or(value, "0"))
	}
	waiting := cmp.Or(count(s.Waiting), "0")
	if s.Backlog != nil {
		waiting += phrase(", and the durable queue has %s without a result", count(s.Backlog.Pending))
	}
	fact("Succeeded", count(s.Requests))
	fact("Failed", byCode(s.FailedAdmitted))
	fact("Refused", byCode(refusedByCode(s.Refused)))
	fact("Running", count(s.Running))
	fact("Waiting", waiting)
	if l := s.Latency; l != nil {
		fact("Latency", fmt.Sprintf("%s at the median, and %s at worst", span(l.P50MS), span(l.MaxMS))+
			phrase("; first token after %s at the median", span(cmp.Or(s.TTFT, &metrics.Latency{}).P50MS)))
	}
}

func refusedByCode(refusals []metrics.Refusal) map[string]int64 {
	counts := map[string]int64{}
	for _, r := range refusals {
		counts[r.Code+phrase(" (HTTP %s)", count(r.Status))] += r.Count
	}
	return counts
}

// byCode gives counts such as "3 overloaded, 1 deadline", the largest first.
func byCode(counts map[string]int64) string {
	var parts []string
	var others int64
	for i, code := range values.LargestFirst(counts) {
		if i < maxCodes {
			parts = append(parts, count(counts[code])+" "+code)
		} else {
			others += counts[code]
		}
	}
	return joinPresent(append(parts, phrase("%s with other codes", count(others)))...)
}
