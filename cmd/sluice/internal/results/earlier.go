package results

import (
	"cmp"
	"errors"
	"iter"
	"os"
	"regexp"
	"slices"
)

// ErrForeign says that a file holds something other than results.
var ErrForeign = errors.New("it does not hold results of this kind")

// record is a row or a line of a results file.
type record struct {
	number   int // from 1, and 0 for one that only has extra
	isAnswer bool
	id       string   // that the input gave it
	cells    []string // of the input, in the order of the new table. A column that the file lacks is empty.
	extra    string   // describes something that new results have no place for
}

// madeUpID matches the ids of jobs that have none. They change with a job's place, or with any of its settings.
var madeUpID = regexp.MustCompile(`^(?:row|job) \d+$|^j-\w+-\d+$`)

func givenID(id string) string {
	if madeUpID.MatchString(id) {
		return ""
	}
	return id
}

// isRenewedBy reports whether fresh is about the same input.
func (r record) isRenewedBy(fresh record) bool {
	if r.id != "" || r.cells == nil {
		return r.id == fresh.id
	}
	return slices.EqualFunc(r.cells, fresh.cells, func(old, fresh string) bool { return old == "" || old == fresh })
}

// Contents is what would be lost with a file.
type Contents struct {
	Answers int64
	// Extra describes something that the format does not write, such as `the column "notes"`.
	Extra string
}

// Survey reads an earlier file of a format, and returns ErrForeign for any other.
func Survey(format Format, file *os.File) (contents Contents, err error) {
	for r, err := range format.records(file) {
		if err != nil {
			return contents, err
		}
		contents.Extra = cmp.Or(contents.Extra, r.extra)
		if r.isAnswer {
			contents.Answers++
		}
	}
	return contents, nil
}

// FirstDropped returns the number of the first answered row of old that fresh has no row for, or 0. To take no memory, it
// looks for the rows in their order.
func FirstDropped(format Format, old, fresh *os.File) (int, error) {
	next, stop := iter.Pull2(format.records(fresh))
	defer stop()
	for r, err := range format.records(old) {
		if err != nil {
			return 0, err
		}
		for isOpen := r.isAnswer; isOpen; {
			candidate, err, ok := next()
			if !ok || err != nil {
				return r.number, err
			}
			isOpen = candidate.number == 0 || !r.isRenewedBy(candidate)
		}
	}
	return 0, nil
}
