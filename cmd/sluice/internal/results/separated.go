package results

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"io"
	"iter"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
)

// separated is CSV with this separator.
type separated rune

// Without a byte order mark, Excel reads the file in the system's legacy encoding.
func (separated) start(out io.Writer) (io.WriteCloser, error) {
	_, err := io.WriteString(out, "\ufeff")
	return nopCloser{out}, err
}

func (s separated) row(_ int64, cells []cell) ([]byte, error) {
	record := make([]string, len(cells))
	for i, c := range cells {
		record[i] = asText(c.text)
	}
	var row bytes.Buffer
	w := csv.NewWriter(&row)
	w.Comma = rune(s)
	err := w.Write(record)
	w.Flush()
	return row.Bytes(), cmp.Or(err, w.Error())
}

var (
	// Some programs skip white space first, and some take the full-width signs too.
	formulaStart = regexp.MustCompile(`^(?:[\t\r]|[\s\p{Z}]*[-+=@－＋＝＠])`)
	// A sign alone, or before an amount in any locale's notation, computes nothing.
	signedNumber = regexp.MustCompile(`^ *[-+](?:[$€£]?[\d.,]+(?:[eE][-+]?\d+)?(?: ?[%$€£])?)? *$`)
)

// asText puts an apostrophe before a text that a spreadsheet would run as a formula.
func asText(text string) string {
	if formulaStart.MatchString(text) && !signedNumber.MatchString(text) {
		return "'" + text
	}
	return text
}

// encoding/csv reads CRLF within a cell as LF.
func (separated) stored(name string) string { return strings.ReplaceAll(asText(name), "\r\n", "\n") }

func (separated) extra(*os.File) string { return "" }

func (s separated) rows(file *os.File) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		r := csv.NewReader(unicode.UTF8BOM.NewDecoder().Reader(file))
		r.Comma, r.ReuseRecord = rune(s), true
		for {
			row, err := r.Read()
			if errors.Is(err, io.EOF) || !yield(row, err) {
				return
			}
		}
	}
}
