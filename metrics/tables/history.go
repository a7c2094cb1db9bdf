package tables

import (
	"cmp"
	"fmt"
	"regexp"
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
	// maxGivenIDWidth is that of a UUID. In place of a longer id, a list has its hash.
	maxGivenIDWidth = 36
)

// History renders the answer to a query, in now's time zone. Ids are never cut, so a long one makes the table wider than the page.
func History(query metrics.HistoryQuery, list metrics.History, now time.Time) string {
	var out strings.Builder
	subject := "jobs"
	if query.Failed {
		subject = "failed jobs"
	}
	subject += phrase(" of batch %s", query.Batch)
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
		writeRows(&out, "The slowest "+subject, query, list.Requests, now)
	default:
		writeRows(&out, "The latest "+subject, query, list.Requests, now)
	}
	writeWarnings(&out, list.Warnings)
	writeRefused(&out, list.Refused)
	if len(list.Requests) > 0 {
		fmt.Fprintf(&out, "For a job's timeline, ledger and advice: sluice explain %s\n", explainArguments(&list.Requests[0]))
	}
	return out.String()
}

// shellSafe matches what every shell leaves as it is between double quotes, and no command takes for a flag.
var shellSafe = regexp.MustCompile(`^\w[\w .:/-]*$`)

// explainArguments names a job as its caller did, if that can be pasted.
func explainArguments(job *metrics.HistoryRow) string {
	quoted := func(name string) string {
		if strings.Contains(name, " ") {
			return `"` + name + `"`
		}
		return name
	}
	if shellSafe.MatchString(job.GivenID) && shellSafe.MatchString(job.Batch) && len(job.Batch+job.GivenID) <= maxGivenIDWidth {
		return "--batch " + quoted(job.Batch) + " " + quoted(job.GivenID)
	}
	return plain(job.ID)
}

// listedID is the id that the job's caller gave, if that and its batch can be shown whole. explain takes either.
func listedID(job *metrics.HistoryRow) string {
	if job.GivenID != "" && fit(job.GivenID, maxGivenIDWidth) == job.GivenID && fit(job.Batch, maxNameWidth) == job.Batch {
		return job.GivenID
	}
	return plain(job.ID)
}

// writeRows puts a job's X-Request-Id and its error's message under its row. If the names of the models leave no room, they follow
// the table.
func writeRows(out *strings.Builder, title string, query metrics.HistoryQuery, jobs []metrics.HistoryRow, now time.Time) {
	var models, legend []string
	for _, job := range jobs {
		if job.Model != "" && !slices.Contains(models, job.Model) {
			models = append(models, job.Model)
		}
	}
	lines, fits := layOut(query, jobs, now, plain)
	switch {
	case len(models) <= 1:
		title += phrase(", on %s", strings.Join(models, ""))
		lines, _ = layOut(query, jobs, now, func(string) string { return "" })
	case !fits:
		legend = models
		lines, _ = layOut(query, jobs, now, func(model string) string { return phrase("#%s", count(slices.Index(models, model)+1)) })
	}
	out.WriteString(fit(title, pageWidth) + "\n" + lines[0] + "\n")
	for i, job := range jobs {
		const under = "        └"
		out.WriteString(lines[i+1] + "\n")
		isSought := slices.ContainsFunc(strings.Fields(strings.ToLower(query.Search)), func(word string) bool {
			return strings.Contains(job.RequestID, word) // a generated one is in lower case
		})
		if job.RequestID != "" && (!job.IsRequestIDGenerated || isSought) {
			paragraph(out, under, "X-Request-Id "+job.RequestID)
		}
		if job.ErrorMessage != "" {
			paragraph(out, under, job.ErrorMessage)
		}
	}
	for i, model := range legend {
		paragraph(out, fmt.Sprintf("Model #%d:", i+1), model)
	}
}

// layOut returns a line of heads and a line for each job, and whether they fit the page.
func layOut(query metrics.HistoryQuery, jobs []metrics.HistoryRow, now time.Time, model func(string) string) (lines []string, fits bool) {
	type row = metrics.HistoryRow
	rows, alignment := make([][]string, len(jobs)+1), ""
	add := func(head, side string, cell func(row) string) { // unless it is empty throughout
		cells := each(jobs, cell)
		if strings.Join(cells, "") == "" {
			return
		}
		alignment += side
		for i, value := range slices.Insert(cells, 0, head) {
			rows[i] = append(rows[i], cmp.Or(value, "-"))
		}
	}
	add("ended", "r", func(job row) string { return timeOfDay(job.Ended, now) })
	if query.Batch == "" {
		add("batch", "l", func(job row) string { return fit(job.Batch, maxNameWidth) })
	}
	add("id", "l", func(job row) string { return listedID(&job) })
	add("model", "l", func(job row) string { return model(job.Model) })
	add("outcome", "l", func(job row) string { return fit(cmp.Or(job.ErrorCode, "ok"), maxCellWidth) })
	add("backlog", "r", func(job row) string { return span(job.BacklogMS) })
	add("total", "r", func(job row) string { return span(job.TotalMS) })
	add("ttft", "r", func(job row) string { return span(job.TTFTMS) })
	add("in/out", "r", func(job row) string {
		if job.PromptTokens+job.CompletionTokens == 0 {
			return ""
		}
		return fmt.Sprint(job.PromptTokens, "/", job.CompletionTokens)
	})
	add("bottleneck", "l", func(job row) string { return cmp.Or(job.Bottleneck, "-") })
	lines = columns(rows, alignment)
	return lines, text.StringWidthWithoutEscSequences(lines[0])-len("bottleneck")+leastLastWidth <= pageWidth
}

func writeRefused(out *strings.Builder, refusals []metrics.Refusal) {
	if len(refusals) > 0 {
		paragraph(out, "Note:", "refused requests are in no list, since they never became jobs. The server has counted "+
			byCode(refusedByCode(refusals))+`, at any time since it started. For when, look for "refused" in its log.`)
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
