package jobsfile

import (
	"fmt"
	"iter"
	"strings"

	"github.com/sluice/sluice/internal/wire"
)

// maxColumns is the limit of spreadsheets too.
const maxColumns = 1 << 14

// noSeparator reads a table of one column, whose commas are text.
const noSeparator = ""

// delimited reads CSV and its kin. encoding/csv would either refuse the quote in `5" nail`, or let one that is never
// closed swallow the rows after it. It also holds a row of any size, and does not count the empty ones.
type delimited struct {
	text
	separator  string
	blanks     string // may stand around a cell
	offset     int64  // of the next line
	line       int    // the last that was read
	doubtUntil int64  // the rows before this may be the rest of a cell with broken quotes
}

// delimitedRows reads content from start, which is after skippedLines.
func delimitedRows(content *scratch, separator string, start int64, skippedLines int) iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		d := delimited{text: text{content: content}, separator: separator, offset: start, line: skippedLines}
		d.blanks = " \t"
		if separator == "\t" {
			d.blanks = " "
		}
		for number := 1; d.has(d.offset); number++ {
			start := d.offset
			r := row{Number: number, firstLine: d.line + 1, isDoubtful: start < d.doubtUntil}
			r.err = d.readCells(&r)
			r.lastLine, r.SizeBytes = d.line, int(d.offset-start)
			if d.err == nil && !yield(r, nil) {
				return
			}
		}
		if d.err != nil {
			yield(row{}, d.err)
		}
	}
}

// nextLine reports false for one that takes the row, which began at rowStart, over the limit.
func (d *delimited) nextLine(rowStart int64) (string, bool) {
	l := d.lineAt(d.offset)
	d.offset = l.end + 1
	d.line++
	if l.end-rowStart > wire.MaxJobBytes {
		return "", false
	}
	if l.isWhole() {
		return string(l.head), true
	}
	return string(d.read(l.start, l.end)), true
}

func (d *delimited) readCells(r *row) error {
	start := d.offset
	rest, ok := d.nextLine(start)
	if !ok {
		return fmt.Errorf("it is larger than the limit of %d MiB", wire.MaxJobBytes>>20)
	}
	rest = strings.TrimPrefix(rest, "\ufeff") // files joined by cat keep their marks
	for more := true; more; {
		if len(r.Cells) == maxColumns {
			return fmt.Errorf("it has more than the limit of %d cells", maxColumns)
		}
		cell, after, err := d.readCell(strings.TrimLeft(rest, d.blanks), start)
		r.Cells = append(r.Cells, cell)
		if err != nil {
			return fmt.Errorf("cell %d %w", len(r.Cells), err)
		}
		rest, more = strings.TrimPrefix(after, d.separator), after != ""
		r.isSpaced = r.isSpaced || strings.HasPrefix(rest, " ")
	}
	return nil
}

// readCell reads the cell with which rest, the end of the current line, starts. after is empty or starts with the separator.
func (d *delimited) readCell(rest string, rowStart int64) (cell, after string, err error) {
	quoted, isQuoted := strings.CutPrefix(rest, `"`)
	if isQuoted {
		end := closingQuote(quoted)
		if end < 0 {
			return d.readLines(quoted, rowStart)
		}
		if after, ok := d.afterQuote(quoted[end+1:]); ok {
			return unquote(quoted[:end]), after, nil
		}
		// The quote was part of the text, as in `"Great" value`, unless it hid a separator or is escaped as in C.
		if d.separator != noSeparator && strings.Contains(quoted[:end], d.separator) || strings.HasSuffix(quoted[:end], `\`) {
			return rest, "", fmt.Errorf(`has text after its closing quote; %s`, quoteAdvice)
		}
	}
	end := len(rest)
	if i := strings.Index(rest, d.separator); i >= 0 && d.separator != noSeparator {
		end = i
	}
	return strings.TrimRight(rest[:end], d.blanks), rest[end:], nil
}

const quoteAdvice = `put the whole cell in quotes, and write each quote inside it as ""`

// readLines reads a quoted cell that does not end on its first line. If it never ends as it should, the row is over
// with that line, so that the next ones are read as rows.
func (d *delimited) readLines(first string, rowStart int64) (cell, after string, err error) {
	offset, line := d.offset, d.line
	for d.has(d.offset) {
		lineStart := d.offset
		text, ok := d.nextLine(rowStart)
		if !ok {
			break
		}
		if end := closingQuote(text); end >= 0 {
			if after, ok := d.afterQuote(text[end+1:]); ok {
				return unquote(first + string(d.read(offset-1, lineStart+int64(end)))), after, nil
			}
			break
		}
	}
	d.doubtUntil, d.offset, d.line = d.offset, offset, line
	return `"` + first, "", fmt.Errorf("opens a quote that is not closed at the end of a cell; %s", quoteAdvice)
}

// afterQuote reports whether rest is what may follow a quoted cell.
func (d *delimited) afterQuote(rest string) (after string, ok bool) {
	after = strings.TrimLeft(rest, d.blanks)
	return after, after == "" || d.separator != noSeparator && strings.HasPrefix(after, d.separator)
}

// closingQuote returns the index of the first quote that is not doubled, or -1.
func closingQuote(text string) int {
	for i := 0; ; i += 2 {
		next := strings.IndexByte(text[i:], '"')
		if next < 0 {
			return -1
		}
		i += next
		if !strings.HasPrefix(text[i+1:], `"`) {
			return i
		}
	}
}

func unquote(text string) string { return strings.ReplaceAll(text, `""`, `"`) }
