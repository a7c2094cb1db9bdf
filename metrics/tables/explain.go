package tables

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

const (
	barWidth       = 36
	maxNameWidth   = 24
	factLabelWidth = 10
	// maxInFull is how many of the jobs with one id are explained. The others are only listed.
	maxInFull = 3
)

// Explain renders the jobs that go by one id, in now's time zone. The last to end comes last.
func Explain(found metrics.Explanations, now time.Time) string {
	var sections []string
	if len(found.Jobs) > maxInFull {
		var out strings.Builder
		rows := make([]metrics.HistoryRow, len(found.Jobs))
		for i := range found.Jobs {
			rows[i] = found.Jobs[i].Row()
		}
		writeRows(&out, fmt.Sprintf("%d jobs go by this id", len(rows)), metrics.HistoryQuery{}, rows, now)
		fmt.Fprintf(&out, "The last %d follow. --json gives all.\n", maxInFull)
		sections = append(sections, out.String())
	}
	for _, job := range slices.Backward(found.Jobs[:min(len(found.Jobs), maxInFull)]) {
		var out strings.Builder
		writeFacts(&out, &job, now)
		writeTimeline(&out, &job)
		writeLedger(&out, job.Stats.Ledger)
		if len(job.Advice) > 0 {
			out.WriteString("\n")
		}
		writeAdvice(&out, job.Advice)
		sections = append(sections, out.String())
	}
	var out strings.Builder
	out.WriteString(strings.Join(sections, "\n"+strings.Repeat("─", pageWidth)+"\n"))
	writeWarnings(&out, found.Warnings)
	return out.String()
}

func writeFacts(out *strings.Builder, job *metrics.Explanation, now time.Time) {
	fact := func(label string, parts ...string) {
		if value := joinPresent(parts...); value != "" {
			paragraph(out, fmt.Sprintf("%-*s", factLabelWidth, label), value)
		}
	}
	e2e := job.Stats.E2E
	const layout = "2006-01-02 15:04:05 MST"
	fact("Job", cmp.Or(job.GivenID, job.ID), phrase("in batch %s", job.Batch))
	if job.GivenID != "" {
		fact("Ran as", job.ID)
	}
	if e2e.BacklogMS > 0 {
		fact("Queued", job.Arrived().In(now.Location()).Format(layout), "and waited "+span(e2e.BacklogMS)+" in the durable queue")
	}
	fact("Began", job.Admitted.In(now.Location()).Format(layout))
	fact("Took", span(e2e.TotalMS), phrase("first token after %s", span(e2e.TTFTMS)))
	fact("Model", job.Model)
	fact("Route", job.Source.Route, phrase("X-Request-Id %s", job.Source.RequestID))
	fact("Trace", job.TraceID)
	if job.ErrorCode != "" {
		fact("Outcome", "failed with "+job.ErrorCode+phrase(": %s", job.ErrorMessage))
	} else {
		fact("Outcome", "succeeded", phrase("finish reason %s", job.FinishReason))
	}
	fact("Tokens", phrase("%s in", count(job.PromptTokens)), phrase("%s of them cached", count(e2e.CachedTokens)),
		phrase("%s of those fetched from another worker", count(e2e.FetchedTokens)),
		phrase("%s out", count(job.CompletionTokens)))
	if e := job.Stats.Experts; e != nil {
		fact("Experts", phrase("%s cache hits", hitRate(e)), phrase("%s read", byteSize(e.BytesRead)))
	}
}

func writeTimeline(out *strings.Builder, job *metrics.Explanation) {
	totalMS := job.Stats.E2E.TotalMS
	rows := [][]string{{"Timeline", "start", "length", "0" + text.AlignRight.Apply(span(totalMS), barWidth-1), ""}}
	for _, interval := range job.Timeline {
		name, mark, note := interval.Name, "█", ""
		switch {
		case interval.Kind == metrics.IntervalWait:
			mark = "░"
		case interval.Kind == metrics.IntervalAttempt:
			name, mark, note = fmt.Sprint("attempt ", interval.Attempt), "━", interval.RetryReason
		case interval.Stage != nil:
			name, note = "  "+name, interval.Stage.Replica
		case interval.Edge != nil:
			name, mark, note = "  "+name, "▒", joinPresent(interval.Edge.Transport, byteSize(interval.Edge.SizeBytes))
		}
		rows = append(rows, []string{
			fit(name, maxNameWidth), cmp.Or(span(interval.StartMS), "0"), cmp.Or(span(interval.EndMS-interval.StartMS), "0"),
			bar(mark, interval.StartMS/totalMS, interval.EndMS/totalMS), note,
		})
	}
	out.WriteString("\n" + strings.Join(columns(rows, "lrrll"), "\n") + "\n")
}

func writeLedger(out *strings.Builder, ledger metrics.Ledger) {
	rows, totalMS := [][]string{{"Ledger", "time", "share", "", ""}}, ledger.TotalMS()
	for i, entry := range values.LargestFirst(ledger) {
		share := ledger[entry] / totalMS
		if !(share >= 0.0005) { // it would show as 0.0%
			break
		}
		row := []string{fit(entry, maxNameWidth), span(ledger[entry]), percent(share, 1), bar("█", 0, share), ""}
		if i == 0 {
			row[len(row)-1] = "the bottleneck"
		}
		rows = append(rows, row)
	}
	if len(rows) > 1 {
		out.WriteString("\n" + strings.Join(columns(rows, "lrrll"), "\n") + "\n")
	}
}

// bar fills the cells between two shares of the width. What is shorter than half a cell gets a thin line.
func bar(mark string, from, to float64) string {
	cell := func(share float64) int {
		if !(share > 0) { // or the job took no time
			return 0
		}
		return int(math.Round(min(share, 1) * barWidth))
	}
	first := min(cell(from), barWidth-1)
	if !((to-from)*barWidth >= 0.5) {
		return strings.Repeat(" ", first) + "▏"
	}
	return strings.Repeat(" ", first) + strings.Repeat(mark, max(1, cell(to)-first))
}

// phrase is empty if its value is.
func phrase(format, value string) string {
	if value == "" {
		return ""
	}
	return fmt.Sprintf(format, value)
}

func joinPresent(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

// span gives a time to about three digits, and the empty string for zero.
func span(ms float64) string {
	switch {
	case ms == 0:
		return ""
	case ms < 9.995:
		return fmt.Sprintf("%.2f ms", ms)
	case ms < 999.5:
		return fmt.Sprintf("%.0f ms", ms)
	case ms < 9995:
		return fmt.Sprintf("%.2f s", ms/1000)
	case ms < 99950:
		return fmt.Sprintf("%.1f s", ms/1000)
	}
	return (time.Duration(ms) * time.Millisecond).Round(time.Second).String()
}
