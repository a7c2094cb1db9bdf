package jobsfile

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const linesAdvice = "If every line is a prompt, give --lines"

// separatorLine is Excel's way to name the separator.
var separatorLine = regexp.MustCompile(`^(?i)"?sep=([^"])"?[,;\t ]*$`)

// commonNames give a header away, and are unlikely as prompts.
var commonNames = strings.Fields(`id prompts text texts question questions input inputs query queries content instruction
	instructions message messages sentence sentences review reviews comment comments description feedback`)

var identifier = regexp.MustCompile(`^[A-Za-z]\w+$`)

// chooseLayout decides by a text's content whether it is a table. Its name counts only where that leaves a doubt.
func (f *File) chooseLayout(prompt *template) error {
	startsAsJSON, err := hasJSON(f.content, true)
	if err != nil {
		return err
	}
	if !startsAsJSON && !f.options.Lines {
		if err := f.findTable(prompt); err != nil || f.Table != nil {
			return err
		}
	}
	anyJSON, err := hasJSON(f.content, false)
	f.read = recordReader(f.content, anyJSON, prompt)
	return err
}

// hasJSON reports whether any line starts a JSON job, or with atStart, the first that is no comment.
func hasJSON(content *scratch, atStart bool) (bool, error) {
	t := text{content: content}
	for offset := int64(0); t.has(offset); {
		l := t.lineAt(offset)
		head := trimLine(l.head)
		if opensJSON(head) || string(head) == "[" {
			return true, t.err
		}
		if atStart && len(head) > 0 && !isComment(head) {
			break
		}
		offset = l.end + 1
	}
	return false, t.err
}

// findTable sets f.Table and f.read, unless the text is one of prompts.
func (f *File) findTable(prompt *template) error {
	samples, isDeclared, err := sampleSeparators(f.content)
	candidates := headers(samples)
	if err != nil || len(candidates) == 0 {
		return err
	}
	extension := strings.ToLower(filepath.Ext(f.Name))
	mustBeTable := isDeclared || prompt != nil || slices.Contains([]string{".csv", ".tsv", ".tab"}, extension)
	names := neededNames(prompt)
	found, err := findHeader(candidates, names)
	switch {
	case err != nil:
		return err
	case found != nil && (mustBeTable || found.isCredible()):
		return f.useTable(*found, prompt)
	case found != nil && found.row().looksLikeNames():
		return fmt.Errorf("line %d may be a table's header, or a prompt like the lines above it. For a table, delete those "+
			"lines, or end the file's name in .csv. %s", found.row().firstLine, linesAdvice)
	case mustBeTable && prompt != nil:
		return fmt.Errorf("%w. If the file has no header, give --lines, and write {%s} for a line's text",
			missingColumn(likeliestHeader(candidates, names), prompt), lineField)
	case mustBeTable:
		return fmt.Errorf("%w. %s", missingColumn(likeliestHeader(candidates, names), nil), linesAdvice)
	}
	if evident := slices.DeleteFunc(candidates, func(h header) bool { return !h.isEvident() }); len(evident) > 0 {
		return fmt.Errorf("it looks like a table, but %w. %s", missingColumn(likeliestHeader(evident, names), nil), linesAdvice)
	}
	return nil
}

// sampleSeparators reads the start of a text in each way that it may be meant.
func sampleSeparators(content *scratch) (samples []*sample, isDeclared bool, err error) {
	separators, start, skippedLines := []string{",", ";", "\t", "|", noSeparator}, int64(0), 0
	t := text{content: content}
	first := t.lineAt(0)
	if match := separatorLine.FindSubmatch(first.head); match != nil {
		separators, start, skippedLines = []string{string(match[1]), noSeparator}, first.end+1, 1
	}
	for _, separator := range separators {
		s, err := takeSample(delimitedRows(content, separator, start, skippedLines), separator)
		if err != nil {
			return nil, false, err
		}
		samples = append(samples, s)
	}
	return samples, start > 0, nil
}

// isProse reports whether the row has the space after a comma or semicolon that prose has, and tables seldom do.
func (h header) isProse() bool { return h.row().isSpaced && (h.separator == "," || h.separator == ";") }

// isCredible reports whether a row that has a telling name in one cell is a header, and no prompt that has that word.
func (h header) isCredible() bool {
	if h.row().looksLikeNames() {
		return h.index == 0 || h.fitsRows()
	}
	return h.fitsRows() && !h.isProse()
}

// isEvident reports whether a row is so much like a header that it must not run as a prompt.
func (h header) isEvident() bool {
	r := h.row()
	hasCommonName := r.matches(commonNames) > 0
	switch {
	case h.separator == noSeparator:
		return h.index == 0 && hasCommonName && len(h.rows) > 1
	case r.filled() < 2:
		return false
	case hasCommonName && h.isCredible() && (h.fitsRows() || !h.isProse()):
		return true
	case h.isProse() || !h.fitsRows():
		return false
	case h.index == 0:
		return r.looksLikeNames() || slices.ContainsFunc(r.Cells, identifier.MatchString)
	}
	return r.looksLikeNames() && len(h.rows) > h.index+2
}
