package jobsfile

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxTitleRows   = 20 // with text, above the header
	maxSampleRows  = 100
	maxSampleBytes = 1 << 20
	// nearRows is how far below a title that happens to be a column's name the header is looked for.
	nearRows = 3
)

// row is a row of a table. The exported fields are stored for a sheet.
type row struct {
	Number    int // from 1, with the empty rows counted
	Cells     []string
	Flaws     map[int]string `json:",omitempty"` // by column: why a cell has no value that a job may use
	Whole     map[int]string `json:",omitempty"` // by column: the value, where the cell's format hides some of it
	SizeBytes int

	firstLine, lastLine int
	err                 error // why the cells could not be told apart
	isSpaced            bool  // whether a space follows one of its separators
	isDoubtful          bool  // whether it may be the rest of a cell
	isHidden            bool  // in a sheet
}

// filled counts the cells with text.
func (r *row) filled() (count int) {
	for _, cell := range r.Cells {
		if strings.TrimSpace(cell) != "" {
			count++
		}
	}
	return count
}

// isEmpty includes what Markdown puts around a table and below its header.
func (r *row) isEmpty() bool {
	if r.err != nil || len(r.Flaws) > 0 {
		return false
	}
	if len(r.Cells) == 1 && r.firstLine > 0 && slices.Contains([]string{"```", "```csv", "```tsv"}, r.Cells[0]) {
		return true
	}
	for _, cell := range r.Cells {
		isRule := len(r.Cells) > 1 && strings.Contains(cell, "---") && strings.Trim(cell, ":-") == ""
		if strings.TrimSpace(cell) != "" && !isRule {
			return false
		}
	}
	return true
}

// looksLikeNames reports whether all cells with text could name a column, and none is a sentence, a number or JSON.
func (r *row) looksLikeNames() bool {
	return r.err == nil && !slices.ContainsFunc(r.Cells, func(cell string) bool {
		cell = strings.TrimSpace(cell)
		last, _ := utf8.DecodeLastRuneInString(cell)
		return cell != "" && (!strings.ContainsFunc(cell, unicode.IsLetter) || len(cell) > 40 || strings.ContainsAny(cell, `{}"`) ||
			len(strings.Fields(cell)) > 4 || unicode.Is(unicode.Sentence_Terminal, last))
	})
}

// matches counts the names that one of the cells has.
func (r *row) matches(names []string) (count int) {
	folded := foldAll(r.Cells)
	for _, name := range names {
		if r.err == nil && slices.Contains(folded, fold(name)) {
			count++
		}
	}
	return count
}

// hasNamesOf reports whether the row repeats a header.
func (r *row) hasNamesOf(header *row) bool {
	width := min(len(r.Cells), len(header.Cells))
	return r.filled() == header.filled() && slices.Equal(foldAll(r.Cells[:width]), foldAll(header.Cells[:width]))
}

func foldAll(names []string) []string {
	folded := make([]string, len(names))
	for i, name := range names {
		folded[i] = fold(name)
	}
	return folded
}

// sample is the first rows with text of one way to read a file.
type sample struct {
	all       iter.Seq2[row, error]
	separator string
	rows      []row
}

func takeSample(all iter.Seq2[row, error], separator string) (*sample, error) {
	s, size := &sample{all: all, separator: separator}, 0
	for r, err := range all {
		if err != nil {
			return nil, err
		}
		if r.SizeBytes > maxSampleBytes { // it counts by its width alone, or each sample would hold a copy
			r.Cells, r.err = make([]string, len(r.Cells)), fmt.Errorf("it is larger than %d MiB", maxSampleBytes>>20)
		}
		if !r.isEmpty() {
			s.rows = append(s.rows, r)
			size += r.SizeBytes
		}
		if len(s.rows) == maxSampleRows || size > maxSampleBytes {
			break
		}
	}
	return s, nil
}

// header is a row of a sample that may name the columns.
type header struct {
	*sample
	index int
}

func (h header) row() *row { return &h.rows[h.index] }

// fitsRows reports whether there are rows below, of which nearly all have a cell for each column.
func (h header) fitsRows() bool {
	below, fitting := h.rows[h.index+1:], 0
	for _, r := range below {
		if len(r.Cells) == len(h.row().Cells) {
			fitting++
		}
	}
	return len(h.row().Cells) > 1 && fitting > 0 && 4*fitting >= 3*len(below)
}

// headers lists the rows that are near enough to the top, in the order of the file.
func headers(samples []*sample) (all []header) {
	for _, s := range samples {
		for i := range min(len(s.rows), maxTitleRows+1) {
			// One cell is read without a separator, unless that is the only way.
			if len(s.rows[i].Cells) > 1 || s.separator == noSeparator {
				all = append(all, header{s, i})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b header) int { return a.row().firstLine - b.row().firstLine })
	return all
}

// findHeader returns the first of candidates that has all names, or nil.
func findHeader(candidates []header, names []string) (*header, error) {
	var found *header
	for _, h := range candidates {
		switch {
		case h.row().matches(names) < len(names):
		case found == nil:
			found = &h
		case h.sample != found.sample && h.row().firstLine == found.row().firstLine:
			if h.separator != noSeparator {
				return nil, fmt.Errorf("both %q and %q could separate the columns of the header; name the right one in a first "+
					"line, as in sep=;", found.separator, h.separator)
			}
		case found.isTitleOf(h):
			found = &h
		case h.rivals(*found, names):
			return nil, fmt.Errorf("both row %d and row %d could be the header; delete the rows above the header, or split the "+
				"file if it has two tables. If row %[2]d is data, rename the column %q, and use the new name in --template",
				found.row().Number, h.row().Number, names[0])
		}
	}
	return found, nil
}

// isTitleOf reports whether h is one word, such as "Prompt", just above a header of several columns.
func (h header) isTitleOf(below header) bool {
	return h.row().filled() == 1 && below.row().filled() > 1 && below.index <= h.index+nearRows && below.row().looksLikeNames() &&
		(below.fitsRows() || !below.isProse())
}

// rivals reports whether h could be the header as well as first, which is above it. Both have all names.
func (h header) rivals(first header, names []string) bool {
	r := h.row()
	switch {
	case h.sample != first.sample && (first.fitsRows() || !h.fitsRows() && h.separator != noSeparator):
		return false // the file has the separator of first
	case r.hasNamesOf(first.row()):
		return false // files were joined
	case r.matches([]string{"id"}) > 0:
		return true
	case !r.looksLikeNames() || h.sample != first.sample && h.isProse():
		return false
	}
	// A word that recurs in its column is a value, as "text" is in a column of types.
	column := slices.Index(foldAll(r.Cells), fold(names[0]))
	recurs := slices.ContainsFunc(h.rows, func(other row) bool {
		return other.Number > first.row().Number && column < len(other.Cells) && other.Cells[column] == r.Cells[column] &&
			!other.hasNamesOf(r) && !other.hasNamesOf(first.row())
	})
	followsGap := h.index > 0 && h.rows[h.index-1].Number < r.Number-1
	return !recurs && (h.index <= first.index+nearRows || followsGap || r.filled() > first.row().filled())
}

// likeliestHeader picks the row whose names are shown when none has all that are needed. There must be a candidate.
func likeliestHeader(candidates []header, names []string) header {
	score := func(h header) []int {
		return []int{h.row().matches(names), count(h.fitsRows()), count(h.row().looksLikeNames()), count(h.row().filled() > 1)}
	}
	return slices.MaxFunc(candidates, func(a, b header) int { return slices.Compare(score(a), score(b)) })
}

func count(holds bool) int {
	if holds {
		return 1
	}
	return 0
}
