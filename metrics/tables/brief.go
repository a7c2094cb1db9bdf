package tables

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

// With its frame, a brief table has at most 9 lines, and its advice 5.
const (
	briefRows        = 5
	briefAdviceLines = 5
)

// brief is the speed, ledger and advice of one job, or of all. What was not measured is absent from its record.
type brief struct {
	ID         string  `json:"id,omitempty"`
	Error      string  `json:"error,omitempty"`
	Requests   int64   `json:"e2e_requests,omitempty"`
	Failed     int64   `json:"failed,omitempty"`
	TotalMS    float64 `json:"e2e_total_ms,omitempty"` // of all jobs, the mean
	TTFTMS     float64 `json:"ttft_ms,omitempty"`      // likewise
	Prompt     int64   `json:"prompt_tokens,omitempty"`
	Cached     int64   `json:"cached_tokens,omitempty"`
	Completion int64   `json:"completion_tokens,omitempty"`
	// One job's prompt counts until its first token, without what was cached, and its answer from there on.
	// The tokens of all jobs count over the wall time.
	PromptPerSecond     float64 `json:"prompt_tokens_per_s,omitempty"`
	CompletionPerSecond float64 `json:"completion_tokens_per_s,omitempty"`
	// HitRate is absent unless the expert cache missed.
	HitRate    *float64       `json:"expert_hit_rate,omitempty"`
	Ledger     metrics.Ledger `json:"ledger_ms,omitempty"`
	Bottleneck string         `json:"bottleneck,omitempty"`
	Advice     []string       `json:"advice,omitempty"`
}

func briefOfRequest(r metrics.Request) brief {
	e2e := r.Stats.E2E
	b := brief{
		ID: r.ID, Error: r.ErrorCode, TotalMS: e2e.TotalMS, TTFTMS: e2e.TTFTMS,
		Prompt: int64(r.PromptTokens), Cached: int64(e2e.CachedTokens), Completion: int64(r.CompletionTokens),
		HitRate: missedHitRate(r.Stats.Experts), Ledger: r.Stats.Ledger, Bottleneck: r.Stats.Bottleneck, Advice: r.Advice,
	}
	if b.TTFTMS > 0 {
		b.PromptPerSecond, b.CompletionPerSecond = perSecond(b.Prompt-b.Cached, b.TTFTMS), perSecond(b.Completion-1, b.TotalMS-b.TTFTMS)
	}
	return b
}

func briefOfSummary(s metrics.Summary) brief {
	b := brief{
		Requests: s.Requests, Prompt: s.PromptTokens, Cached: s.CachedTokens, Completion: s.CompletionTokens,
		TotalMS: cmp.Or(s.Latency, &metrics.Latency{}).MeanMS, TTFTMS: cmp.Or(s.TTFT, &metrics.Latency{}).MeanMS,
		PromptPerSecond: perSecond(s.PromptTokens-s.CachedTokens, s.WallMS), CompletionPerSecond: perSecond(s.CompletionTokens, s.WallMS),
		HitRate: missedHitRate(s.Experts), Ledger: s.Ledger, Bottleneck: s.Bottleneck, Advice: s.Advice,
	}
	for _, jobs := range s.Failed {
		b.Failed += jobs
	}
	return b
}

func perSecond(tokens int64, ms float64) float64 {
	return values.PerSecond(float64(max(0, tokens)), ms)
}

func missedHitRate(e *metrics.Experts) *float64 {
	if e == nil || e.Misses == 0 {
		return nil
	}
	rate, _ := e.HitRate() // there were look-ups
	return &rate
}

// Brief logs one job as a compact table, with its advice.
func (l *Logger) Brief(r metrics.Request) { l.logBrief(briefOfRequest(r), brief.table) }

// BriefLine logs one job in a line, which suits the turns of a chat.
func (l *Logger) BriefLine(r metrics.Request) { l.logBrief(briefOfRequest(r), brief.line) }

func (l *Logger) logBrief(b brief, render func(brief) string) {
	if l.options.Records != nil {
		l.options.Records.Info("brief", "brief", b)
	} else {
		l.write(render(b))
	}
}

// table has the speed on the left, and the ledger on the right.
func (b brief) table() string {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = text.FormatDefault
	t.AppendHeader(table.Row{b.title(), "Where the time went"})
	speed, ledger := aligned(b.speedRows()), aligned(b.ledgerRows())
	for i := range max(len(speed), len(ledger)) {
		row := table.Row{"", ""}
		if i < len(speed) {
			row[0] = speed[i]
		}
		if i < len(ledger) {
			row[1] = ledger[i]
		}
		t.AppendRow(row)
	}
	return t.Render() + "\n" + briefAdvice(b.Advice)
}

func (b brief) title() string {
	switch {
	case b.Error != "":
		return "Speed until it ended: " + fit(b.Error, 20)
	case b.ID != "":
		return "Speed"
	case b.Failed > 0:
		return fmt.Sprintf("Jobs: %s answered, %s failed", humanize.Comma(b.Requests), humanize.Comma(b.Failed))
	}
	return fmt.Sprintf("Jobs: %s answered", humanize.Comma(b.Requests))
}

// briefRow is a label, a figure and its rate or share.
type briefRow [3]string

func (b brief) speedRows() (rows []briefRow) {
	mean := ""
	if b.ID == "" {
		mean = "mean"
	}
	if b.TotalMS > 0 {
		rows = append(rows, briefRow{"total", briefTime(b.TotalMS), mean})
	}
	if b.TTFTMS > 0 {
		rows = append(rows, briefRow{"first token", briefTime(b.TTFTMS), mean})
	}
	if b.Cached > 0 { // the rate of the few other tokens would mislead
		rows = append(rows, briefRow{"prompt", briefTokens(b.Prompt), humanize.Comma(b.Cached) + " cached"})
	} else if b.Prompt > 0 {
		rows = append(rows, briefRow{"prompt", briefTokens(b.Prompt), briefRate(b.PromptPerSecond)})
	}
	if b.Completion > 0 {
		rows = append(rows, briefRow{"answer", briefTokens(b.Completion), briefRate(b.CompletionPerSecond)})
	}
	if b.HitRate != nil {
		rows = append(rows, briefRow{"expert hits", fmt.Sprintf("%.1f%%", min(100**b.HitRate, 99.9))}) // there was a miss
	}
	return rows
}

// ledgerRows has the largest entries, and one row for the rest, so that the rows add up to the total.
func (b brief) ledgerRows() (rows []briefRow) {
	const leastShare = 0.005 // less would show as 0%
	total := b.Ledger.TotalMS()
	row := func(name string, ms float64) briefRow {
		return briefRow{fit(name, 16), briefTime(ms), fmt.Sprintf("%.0f%%", 100*ms/total)}
	}
	rest := 0.0
	for _, entry := range values.LargestFirst(b.Ledger) {
		if ms := b.Ledger[entry]; len(rows) < briefRows-1 && ms > leastShare*total {
			rows = append(rows, row(entry, ms))
		} else {
			rest += ms
		}
	}
	if rest >= 0.05 { // less would show as 0.0 ms
		rows = append(rows, row("the rest", rest))
	}
	return rows
}

// aligned joins each row's cells: the labels flush left, and the figures flush right.
func aligned(rows []briefRow) []string {
	var widths [len(briefRow{})]int
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], text.StringWidthWithoutEscSequences(cell))
		}
	}
	return each(rows, func(row briefRow) string {
		line := fmt.Sprintf("%s  %*s  %*s", text.Pad(row[0], widths[0], ' '), widths[1], row[1], widths[2], row[2])
		return strings.TrimRight(line, " ")
	})
}

// briefAdvice makes room by leaving out later pieces that neither are nor precede a remedy, since the table shows their entries.
// It cuts no other, since half of a set of flags can do harm. What is still too long is left for the terminal to wrap.
func briefAdvice(advice []string) string {
	for i := len(advice) - 1; i >= 0; i-- {
		var out strings.Builder
		writeAdvice(&out, advice)
		if strings.Count(out.String(), "\n") <= briefAdviceLines {
			return out.String()
		}
		if itAndNext := advice[i:min(i+2, len(advice))]; i > 0 && !strings.Contains(strings.Join(itAndNext, ""), "`") {
			advice = slices.Concat(advice[:i], advice[i+1:])
		}
	}
	if len(advice) == 0 {
		return ""
	}
	lines := each(advice, func(piece string) string { return "Advice: " + plain(piece) })
	last := min(len(lines), briefAdviceLines) - 1
	return strings.Join(append(lines[:last:last], strings.Join(lines[last:], " ")), "\n") + "\n"
}

func (b brief) line() string {
	var parts []string
	if b.Completion > 0 {
		parts = append(parts, briefTokens(b.Completion))
	}
	if b.CompletionPerSecond > 0 {
		parts = append(parts, briefRate(b.CompletionPerSecond))
	}
	if b.TTFTMS > 0 {
		parts = append(parts, "first token "+briefTime(b.TTFTMS))
	}
	parts = append(parts, "total "+briefTime(b.TotalMS))
	if ledger := b.ledgerRows(); len(ledger) > 0 {
		parts = append(parts, ledger[0][2]+" "+ledger[0][0])
	}
	return "(" + strings.Join(parts, ", ") + ")\n"
}

func briefTime(ms float64) string {
	switch {
	case ms < 10:
		return fmt.Sprintf("%.1f ms", ms)
	case ms < 10_000:
		return humanize.FormatFloat("#,###.", ms) + " ms"
	}
	return humanize.FormatFloat("#,###.#", ms/1000) + " s"
}

func briefTokens(n int64) string {
	if n == 1 {
		return "1 token"
	}
	return humanize.Comma(n) + " tokens"
}

func briefRate(perSecond float64) string {
	switch {
	case perSecond == 0:
		return ""
	case perSecond < 1:
		return fmt.Sprintf("%.2g tokens/s", perSecond)
	}
	return humanize.FormatFloat("#,###.#", perSecond) + " tokens/s"
}
