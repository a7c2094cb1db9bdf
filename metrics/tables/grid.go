package tables

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
)

// Widths in terminal columns.
const (
	pageWidth     = 100
	maxLabelWidth = 36
	maxCellWidth  = 26
	cellFrame     = 3 // a rule and two spaces
)

// grid is a table with a figure in each row and a subject in each column.
type grid struct {
	title string
	heads []string // of the columns after the labels; nil for one column with no head
	rows  [][]string
	notes []string // sentences that no cell has room for
}

// add appends a row, unless it is zero throughout. Zero is the empty string.
func (g *grid) add(label string, cells ...string) {
	if slices.ContainsFunc(cells, func(cell string) bool { return cell != "" }) {
		g.rows = append(g.rows, append([]string{label}, cells...))
	}
}

// addEach appends a row with a cell for each subject.
func addEach[T any](g *grid, subjects []T, label string, cell func(T) string) {
	g.add(label, each(subjects, cell)...)
}

func each[T any](subjects []T, cell func(T) string) []string {
	cells := make([]string, len(subjects))
	for i, subject := range subjects {
		cells[i] = cell(subject)
	}
	return cells
}

// render writes the grid, as several tables if its columns do not fit the page.
// Every text passes through fit here, so nothing else has to make it safe.
func (g *grid) render(out *strings.Builder) {
	if len(g.rows) == 0 {
		return
	}
	rows := g.rows
	if g.heads != nil {
		rows = append([][]string{append([]string{""}, g.heads...)}, rows...)
	}
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		row[0] = fit(row[0], maxLabelWidth)
		for i, cell := range row {
			if i > 0 {
				row[i] = fit(cell, maxCellWidth)
			}
			widths[i] = max(widths[i], 1, text.StringWidthWithoutEscSequences(row[i]))
		}
	}
	out.WriteString(fit(g.title, pageWidth) + "\n")
	for from := 1; from < len(widths); {
		to, used := from, 1+widths[0]+cellFrame
		for ; to < len(widths) && used+widths[to]+cellFrame <= pageWidth; to++ {
			used += widths[to] + cellFrame
		}
		out.WriteString(draw(rows, from, to, g.heads != nil) + "\n")
		from = to
	}
}

// draw frames the labels and the columns from..to.
func draw(rows [][]string, from, to int, headed bool) string {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = text.FormatDefault
	var columns []table.ColumnConfig
	for i := range to - from {
		columns = append(columns, table.ColumnConfig{Number: i + 2, Align: text.AlignRight, AlignHeader: text.AlignRight})
	}
	t.SetColumnConfigs(columns)
	for i, row := range rows {
		cells := table.Row{row[0]}
		for _, cell := range row[from:to] {
			if cell == "" {
				cell = "-"
			}
			cells = append(cells, cell)
		}
		if headed && i == 0 {
			t.AppendHeader(cells)
		} else {
			t.AppendRow(cells)
		}
	}
	return t.Render()
}

// plain spells out every character that does not print: line breaks, escape
// sequences, changes of direction, and bytes that are not UTF-8.
func plain(s string) string {
	var b strings.Builder
	for _, r := range s {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// fit makes s plain, and cuts out its middle if it is too wide: names of replicas
// differ at their ends.
func fit(s string, width int) string {
	s = plain(s)
	if text.StringWidthWithoutEscSequences(s) <= width {
		return s
	}
	runes := []rune(s)
	for keep := min(len(runes), width-1); ; keep-- {
		cut := string(runes[:keep-keep/2]) + "…" + string(runes[len(runes)-keep/2:])
		if text.StringWidthWithoutEscSequences(cut) <= width {
			return cut
		}
	}
}

// paragraph writes text under a label, wrapped to the page. Later lines are
// indented, so that no text can place itself at the start of one.
// It keeps what is in backquotes on one line.
func paragraph(out *strings.Builder, label, s string) {
	wrap(out, label, s, func(string) bool { return false })
}

// writeAdvice is paragraph for each piece of advice. A command that does not fit on the line where it begins gets one of its own,
// bare and whole however long it is, so that it can be copied.
func writeAdvice(out *strings.Builder, advice []string) {
	for _, piece := range advice {
		wrap(out, "Advice:", piece, func(word string) bool { return strings.HasPrefix(word, "`sluice ") })
	}
}

func wrap(out *strings.Builder, label, s string, isCommand func(word string) bool) {
	indent := strings.Repeat(" ", len(label))
	line := label
	flush := func() {
		if line != indent {
			out.WriteString(line + "\n")
		}
		line = indent
	}
	for _, word := range wordOrCommand.FindAllString(plain(s), -1) {
		fits := text.StringWidthWithoutEscSequences(line+" "+word) <= pageWidth
		if !fits && line != label {
			flush()
		}
		if !fits && isCommand(word) {
			command, _, _ := strings.Cut(word[1:], "`")
			line += " " + command
			flush()
		} else {
			line += " " + fit(word, pageWidth-len(label)-1)
		}
	}
	flush()
}

var wordOrCommand = regexp.MustCompile("`[^`]*`\\S*|\\S+")

// The formats below give the empty string for zero.

func count[T int | int64](n T) string {
	if n == 0 {
		return ""
	}
	return humanize.Comma(int64(n))
}

func decimal(v float64) string {
	switch size := math.Abs(v); {
	case v == 0:
		return ""
	case size < 0.001 || size >= 1e15:
		return fmt.Sprintf("%.3g", v)
	}
	return humanize.FormatFloat("#,###.###", v)
}

func byteSize(bytes int64) string {
	if bytes <= 0 {
		return ""
	}
	return humanize.IBytes(uint64(bytes))
}

func percent(part, whole float64) string {
	if part == 0 || whole == 0 {
		return ""
	}
	return fmt.Sprintf("%.1f%%", 100*part/whole)
}
