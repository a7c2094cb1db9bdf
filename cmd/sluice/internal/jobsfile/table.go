package jobsfile

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	promptColumn = "prompt"
	// maxFullTitleRows may have a cell for every column. More, with no empty row below them, look like data
	// that was sorted above the header.
	maxFullTitleRows = 2
)

// roundedNumber is what a spreadsheet makes of a long number.
var roundedNumber = regexp.MustCompile(`^\d[.,]\d+E\+\d{2,3}$`)

// table makes jobs of rows.
type table struct {
	Table
	rows       iter.Seq2[row, error]
	separator  string
	header     row
	folded     []string // the header's names
	titles     []row
	usualWidth int // of the rows, which some programs end with a separator that the header lacks
	prompt     *template
	used       []int // the column of each of the template's names
}

func neededNames(prompt *template) []string {
	if prompt == nil {
		return []string{promptColumn}
	}
	return prompt.names
}

// missingColumn explains why h is not the header that is needed.
func missingColumn(h header, prompt *template) error {
	names := h.row().Cells
	if prompt != nil {
		if _, err := prompt.bind(names, "column"); err != nil {
			return err
		}
	}
	if h.row().err != nil {
		return fmt.Errorf("row %d cannot be read as a header: %w", h.row().Number, h.row().err)
	}
	return fmt.Errorf("no column is named %q (row %d has %s); rename one, or make the prompt with --template, as in "+
		"'Classify: {COLUMN}'", promptColumn, h.row().Number, listNames(names))
}

// useTable reads the file as the table below h.
func (f *File) useTable(h header, prompt *template) (err error) {
	t := &table{rows: h.all, separator: h.separator, header: *h.row(), titles: slices.Clone(h.rows[:h.index]), prompt: prompt}
	t.Header, t.folded = t.header.Cells, foldAll(t.header.Cells)
	t.Separator, _ = utf8.DecodeRuneInString(cmp.Or(h.separator, ","))
	if prompt == nil {
		t.prompt = &template{texts: []string{"", ""}, names: []string{promptColumn}}
	}
	if t.used, err = t.prompt.bind(t.Header, "column"); err != nil {
		return err
	}
	if t.IDColumn, err = findName(t.Header, "id"); err != nil {
		return err
	}
	if settings := unusedSettings(t.Header, t.used); prompt == nil && settings != nil {
		return fmt.Errorf("a table cannot give settings, which %s seems meant to; set them with flags, or for each job in JSON "+
			"Lines. If it is only data, give --template '{prompt}'", listNames(settings))
	}
	full := slices.DeleteFunc(slices.Clone(t.titles), func(r row) bool { return r.filled() < t.header.filled() })
	if len(full) > maxFullTitleRows && full[len(full)-1].Number == t.header.Number-1 {
		return fmt.Errorf("the header seems to be row %d, but the rows above it look like data; move it to the top, or delete "+
			"them", t.header.Number)
	}
	below := h.rows[h.index+1:]
	if len(below) > 1 && !slices.ContainsFunc(below, func(r row) bool { return len(r.Cells) != len(below[0].Cells) }) {
		t.usualWidth = len(below[0].Cells)
	}
	f.Table, f.read = &t.Table, t.entries
	return nil
}

func (t *table) entries(remarks *notes) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for _, title := range t.titles {
			remarks.addRow(title.Number, fmt.Sprintf("skipped as a title above the header in row %d", t.header.Number))
		}
		noteSettings(t.Header, t.used, "column", remarks)
		t.noteNamesakes(remarks)
		for r, err := range t.rows {
			if err == nil && (r.Number <= t.header.Number || r.isEmpty()) {
				continue
			}
			if err == nil && t.repeatsTop(&r) {
				remarks.addRow(r.Number, "skipped as a repeat of the header or its title")
				continue
			}
			if err == nil && t.isOtherHeader(&r) {
				err = fmt.Errorf("row %d looks like a header with other columns than row %d, as when files are joined; split "+
					"the file there, or delete the row", r.Number, t.header.Number)
			}
			if err != nil {
				yield(Entry{}, err)
				return
			}
			entry := Entry{Line: r.Number, SizeBytes: r.SizeBytes, isRow: true, firstLine: r.firstLine, lastLine: r.lastLine}
			entry.fail(t.readRow(&entry, &r, remarks))
			if entry.Err == nil && t.startsLikeHeader(&r) && fold(r.Cells[t.used[0]]) == t.folded[t.used[0]] {
				remarks.addRow(r.Number, "it has its column's name, and may be a header, but runs as a job")
			}
			t.restoreCells(&entry, &r, remarks)
			if entry.Err == nil && len(t.Header) > 1 && totalLabel.MatchString(entry.Cells[0]) {
				remarks.addRow(r.Number, "it may be a row of totals, but runs as a job")
			}
			if !yield(entry, nil) {
				return
			}
		}
	}
}

// noteNamesakes warns of a column that only its exact spelling tells from another.
func (t *table) noteNamesakes(remarks *notes) {
	for i, name := range t.folded {
		for _, column := range append([]int{t.IDColumn}, t.used...) {
			if column >= 0 && name == t.folded[column] && i != t.IDColumn && !slices.Contains(t.used, i) {
				remarks.addf("the column %q is used, and not %q", t.Header[column], t.Header[i])
				return
			}
		}
	}
}

// restoreCells readies a sheet's cells for the results, where their formats no longer stand beside their values.
func (t *table) restoreCells(e *Entry, r *row, remarks *notes) {
	hasUncomputed := false
	for column := range min(len(e.Cells), len(r.Cells)) {
		e.Cells[column] = cmp.Or(r.Whole[column], e.Cells[column])
		hasUncomputed = hasUncomputed || r.Flaws[column] == uncomputed
	}
	if hasUncomputed && e.Err == nil {
		remarks.addRow(r.Number, "a cell will be empty in a table of results, since it "+uncomputed)
	}
}

var totalLabel = regexp.MustCompile(`^(?i)(grand |sub)?totals?:?$`)

// repeatsTop finds the header and the titles of a further file, in files that were joined.
func (t *table) repeatsTop(r *row) bool {
	if t.startsLikeHeader(r) && r.hasNamesOf(&t.header) {
		return true
	}
	return len(t.Header) > 1 && slices.ContainsFunc(t.titles, func(title row) bool { return slices.Equal(title.Cells, r.Cells) })
}

// startsLikeHeader is a quick test that most rows fail: the first cell that a job uses has a column's name.
func (t *table) startsLikeHeader(r *row) bool {
	column := t.used[0]
	return column < len(r.Cells) && r.Cells[column] != "" && len(r.Cells[column]) <= maxNameBytes &&
		slices.Contains(t.folded, fold(r.Cells[column]))
}

// isOtherHeader reports whether a row has the names that the jobs need and another of the header's.
func (t *table) isOtherHeader(r *row) bool {
	if !r.looksLikeNames() || r.matches(t.prompt.names) < len(t.prompt.names) {
		return false
	}
	known := slices.DeleteFunc(foldAll(r.Cells), func(name string) bool { return name == "" || !slices.Contains(t.folded, name) })
	slices.Sort(known)
	return len(slices.Compact(known)) > 1
}

func (t *table) readRow(e *Entry, r *row, remarks *notes) error {
	width, found := len(t.Header), len(r.Cells)
	e.Cells = append(r.Cells, make([]string, max(width-found, 0))...)
	hasExtra := strings.TrimSpace(strings.Join(e.Cells[width:], "")) != ""
	if !hasExtra {
		e.Cells = e.Cells[:width]
	}
	idErr := t.readID(e, r)
	isText := r.firstLine > 0
	hasUsualEnd := found == t.usualWidth && r.isSpaced == t.header.isSpaced
	switch {
	case r.err != nil:
		return r.err
	case !isText && hasExtra:
		e.Cells = e.Cells[:width]
		remarks.addRow(r.Number, "the cells to the right of the header's last column are left out")
	case !isText:
	case hasExtra:
		return fmt.Errorf("it has %d cells, and the header has %d; put a cell that contains %q in quotes", found, width, t.separator)
	case found > width && !hasUsualEnd && slices.Min(t.used) < width-1:
		// The empty cell too many may be the last column's, pushed aside by a separator in an earlier cell.
		return fmt.Errorf("it has %d cells, and the header has %d; delete the %q at its end, or put a cell that contains one in "+
			"quotes", found, width, t.separator)
	case r.isDoubtful && (found < width || strings.Count(strings.Join(r.Cells, ""), `"`)%2 == 1):
		return errors.New("it may be the rest of the cell with broken quotes above it")
	case found < width && strings.Join(t.folded[found:], "") != "":
		remarks.addRow(r.Number, "fewer cells than the header has; the missing ones count as empty. If a cell has a line break, "+
			"put it in quotes")
	case t.folded[width-1] == "" && e.Cells[width-1] != "":
		remarks.addRow(r.Number, "there is text in the last column, which has no name. If it belongs to the cell before it, put "+
			"that in quotes")
	case t.hidesRows(r):
		remarks.addRow(r.Number, "the lines of a quoted cell look like rows, but are one job; check that its quotes are meant")
	}
	if idErr != nil {
		return idErr
	}
	values := make([]string, len(t.used))
	for i, column := range t.used {
		if flaw := r.Flaws[column]; flaw != "" {
			return fmt.Errorf("the cell in the column %q %s", t.Header[column], flaw)
		}
		values[i] = e.Cells[column]
	}
	var err error
	if e.Job.Prompt.Text, err = t.prompt.expand(values); err != nil {
		return err
	}
	return e.Job.Validate()
}

func (t *table) readID(e *Entry, r *row) error {
	if t.IDColumn < 0 {
		return nil
	}
	id := strings.TrimSpace(e.Cells[t.IDColumn])
	if flaw := r.Flaws[t.IDColumn]; flaw != "" {
		return errors.New("the id " + flaw)
	}
	e.Job.ID, e.RawID = id, quote(id)
	if strings.Contains(id, "E+") && roundedNumber.MatchString(id) {
		return fmt.Errorf("the id %s is a long number whose last digits a spreadsheet has dropped; import that column as text", id)
	}
	return nil
}

// hidesRows reports whether each of a row's lines has the separators of a whole row, and not only those of prose. Two
// stray quotes make such a row, which is valid all the same.
func (t *table) hidesRows(r *row) bool {
	if r.lastLine == r.firstLine || t.separator == noSeparator {
		return false
	}
	for line := range strings.Lines(strings.Join(r.Cells, t.separator)) {
		if strings.Count(line, t.separator) < len(t.Header)-1 || !strings.Contains(strings.ReplaceAll(line, t.separator+" ", ""), t.separator) {
			return false
		}
	}
	return true
}
