package tables

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/sluice/sluice/metrics"
)

const (
	columnGap = "  "
	// leastLastWidth is what the last column keeps when the others fill the page.
	leastLastWidth = 11
)

// History renders the answer to a query, in now's time zone. Ids are never cut, so a long one makes the table wider than the page.
func History(query metrics.HistoryQuery, list metrics.History, now time.Time) string {
	var out strings.Builder
	subject := "jobs"
	if query.Failed {
		subject = "failed jobs"
	}
	if !query.Since.IsZero() {
		subject += " since " + timeOfDay(query.Since, now)
	}
	if !query.Until.IsZero() {
		subject += " until " + timeOfDay(query.Until, now)
	}
	subject += phrase(" that match %q", query.Search)
	switch {
	case len(list.Requests) == 0:
		paragraph(&out, "The", "history has no "+subject+".")
	case query.Order == metrics.OrderSlowest:
		writeRows(&out, "The slowest "+subject, list.Requests, now)
	default:
		writeRows(&out, "The latest "+subject, list.Requests, now)
	}
	writeWarnings(&out, list.Warnings)
	if len(list.Requests) > 0 {
		fmt.Fprintf(&out, "For a job's timeline, ledger and advice: sluice explain %s\n", plain(list.Requests[0].ID))
	}
	return out.String()
}

// writeRows puts an error's message under its row. Names of models are too long for a column, so they follow the table.
func writeRows(out *strings.Builder, title string, jobs []metrics.HistoryRow, now time.Time) {
	const modelColumn = 2
	rows, alignment := [][]string{{"ended", "id", "model", "outcome", "total", "ttft", "in/out", "bottleneck"}}, "rlllrrrl"
	var models []string
	for _, job := range jobs {
		model, tokens := "-", "-"
		if job.Model != "" && !slices.Contains(models, job.Model) {
			models = append(models, job.Model)
		}
		if job.Model != "" {
			model = fmt.Sprint("#", slices.Index(models, job.Model)+1)
		}
		if job.PromptTokens+job.CompletionTokens > 0 {
			tokens = fmt.Sprint(job.PromptTokens, "/", job.CompletionTokens)
		}
		rows = append(rows, []string{
			timeOfDay(job.Ended, now), plain(job.ID), model, fit(cmp.Or(job.ErrorCode, "ok"), maxCellWidth),
			span(job.TotalMS), cmp.Or(span(job.TTFTMS), "-"), tokens, job.Bottleneck,
		})
	}
	if len(models) <= 1 {
		title += phrase(", on %s", strings.Join(models, ""))
		for i, row := range rows {
			rows[i] = slices.Delete(row, modelColumn, modelColumn+1)
		}
		alignment, models = alignment[:modelColumn]+alignment[modelColumn+1:], nil
	}
	out.WriteString(fit(title, pageWidth) + "\n")
	for i, line := range columns(rows, alignment) {
		out.WriteString(line + "\n")
		if i > 0 && jobs[i-1].ErrorMessage != "" {
			paragraph(out, "        └", jobs[i-1].ErrorMessage)
		}
	}
	for i, model := range models {
		paragraph(out, fmt.Sprintf("Model #%d:", i+1), model)
	}
}

func writeWarnings(out *strings.Builder, warnings []string) {
	for _, warning := range warnings {
		paragraph(out, "Note:", warning)
	}
}

// timeOfDay adds the date to a time that is not today's.
func timeOfDay(t, now time.Time) string {
	t = t.In(now.Location())
	if t.Format(time.DateOnly) == now.Format(time.DateOnly) {
		return t.Format(time.TimeOnly)
	}
	return t.Format("Jan 2 15:04")
}

// columns lays rows out without a frame. alignment has an l or an r for each column. The last column is made plain, and cut to
// fit the page. The others must be plain already.
func columns(rows [][]string, alignment string) (lines []string) {
	last := len(alignment) - 1
	widths := make([]int, last)
	for _, row := range rows {
		for column, cell := range row[:last] {
			widths[column] = max(widths[column], text.StringWidthWithoutEscSequences(cell))
		}
	}
	for _, row := range rows {
		line := ""
		for column, cell := range row[:last] {
			padding := strings.Repeat(" ", widths[column]-text.StringWidthWithoutEscSequences(cell))
			if alignment[column] == 'r' {
				line += padding + cell + columnGap
			} else {
				line += cell + padding + columnGap
			}
		}
		line += fit(row[last], max(pageWidth-text.StringWidthWithoutEscSequences(line), leastLastWidth))
		lines = append(lines, strings.TrimRight(line, " "))
	}
	return lines
}
