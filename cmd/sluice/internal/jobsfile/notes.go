package jobsfile

import (
	"fmt"
	"slices"
)

// notes collects what the user should know about how a file was read.
type notes []note

type note struct {
	text        string
	first, rows int // that it is about, if any
}

func (n *notes) addf(format string, args ...any) { n.addRow(0, fmt.Sprintf(format, args...)) }

// addRow counts a row under text, of which there must be few different ones.
func (n *notes) addRow(row int, text string) {
	i := slices.IndexFunc(*n, func(known note) bool { return known.text == text })
	if i < 0 {
		i, *n = len(*n), append(*n, note{text: text, first: row})
	}
	(*n)[i].rows++
}

func (n notes) list() (texts []string) {
	for _, note := range n {
		switch {
		case note.first == 0:
			texts = append(texts, note.text)
		case note.rows == 1:
			texts = append(texts, fmt.Sprintf("row %d: %s", note.first, note.text))
		default:
			texts = append(texts, fmt.Sprintf("row %d and %d more: %s", note.first, note.rows-1, note.text))
		}
	}
	return texts
}
