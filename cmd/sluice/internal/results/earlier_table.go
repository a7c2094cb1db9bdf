package results

import (
	"cmp"
	"fmt"
	"iter"
	"os"
	"regexp"
	"slices"
	"strings"
)

// failureStart is that of a failed row's error cell. Any other text there is a warning, or the user's own.
var failureStart = regexp.MustCompile(`^(?:row|line) \d+[: ]`)

func (t *table) records(file *os.File) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		var columns *layout
		number := 0
		for row, err := range t.rows(file) {
			number++
			var r record
			if columns == nil {
				columns = t.layoutOf(row)
			}
			switch {
			case err != nil || columns == nil:
				yield(r, ErrForeign)
				return
			case number == 1:
				r.extra = cmp.Or(t.extra(file), columns.extra)
			default:
				r = t.recordOf(number, row, columns)
			}
			if !yield(r, nil) {
				return
			}
		}
		if columns == nil { // such as a workbook whose first sheet is empty
			yield(record{extra: t.extra(file)}, nil)
		}
	}
}

// layout relates the columns of an earlier table to those of the new one.
type layout struct {
	places   []int // of each in the new table, or -1
	errorsAt int
	extra    string
}

// layoutOf returns nil unless a header has the error column, and one that is not the input's. A schema's properties may take
// the place of a plain answer.
func (t *table) layoutOf(header []string) *layout {
	l := &layout{errorsAt: slices.Index(header, t.header[len(t.header)-1])}
	free := map[string][]int{} // a name may be repeated
	for i, name := range t.header {
		free[t.stored(name)] = append(free[t.stored(name)], i)
	}
	plain := appendDistinct(slices.Clone(t.header[:t.inputColumns]), []string{answerColumn})[t.inputColumns]
	if free[plain] == nil {
		free[plain] = []int{t.inputColumns}
	}
	hasAnswers := false
	for i, name := range header {
		place := -1
		if len(free[name]) > 0 {
			place, free[name] = free[name][0], free[name][1:]
		} else if name != "" {
			l.extra = cmp.Or(l.extra, fmt.Sprintf("the column %.80q", name))
		}
		l.places = append(l.places, place)
		hasAnswers = hasAnswers || place >= t.inputColumns && i != l.errorsAt
	}
	if l.errorsAt < 0 || !hasAnswers && l.extra == "" {
		return nil
	}
	return l
}

func (t *table) recordOf(number int, row []string, l *layout) record {
	r := record{number: number, cells: make([]string, t.inputColumns)}
	var remarks string
	if l.errorsAt < len(row) {
		remarks = row[l.errorsAt]
	}
	r.isAnswer = !failureStart.MatchString(remarks)
	for i, text := range row {
		switch {
		case i < len(l.places) && l.places[i] >= 0:
			if l.places[i] < t.inputColumns {
				r.cells[l.places[i]] = text
			}
		case text != "" && !strings.Contains(remarks, spillNote):
			r.extra = cmp.Or(r.extra, fmt.Sprintf("text in cell %s%d", columnName(i), number))
		}
	}
	if t.idColumn >= 0 {
		r.id, r.cells[t.idColumn] = givenID(r.cells[t.idColumn]), ""
	}
	if t.hasTemplate && !t.isFromTable {
		r.cells[1] = "" // the prompt
	}
	return r
}
