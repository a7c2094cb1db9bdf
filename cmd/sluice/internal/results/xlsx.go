package results

import (
	"archive/zip"
	"bytes"
	"cmp"
	"encoding/xml"
	"fmt"
	"io"
	"iter"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
)

// Excel's limits.
const (
	maxSheetRows, maxSheetColumns = 1 << 20, 1 << 14
	maxCellUnits                  = 32767 // of UTF-16
	maxDigits                     = 15
)

// xlsx is a workbook of one sheet, whose strings stand in their cells. It is written here because excelize builds the whole
// archive in memory.
type xlsx struct{}

func checkSheetSize(rows int64, columns int) error {
	if rows >= maxSheetRows || columns > maxSheetColumns {
		return fmt.Errorf("an xlsx sheet holds %d rows and %d columns, and the results have %d and %d; write .csv",
			maxSheetRows, maxSheetColumns, rows+1, columns)
	}
	return nil
}

const (
	schemas       = "http://schemas.openxmlformats.org/"
	spreadsheetNS = ` xmlns="` + schemas + `spreadsheetml/2006/main"`
	relations     = `<Relationships xmlns="` + schemas + `package/2006/relationships">`
	relationNS    = schemas + "officeDocument/2006/relationships"
	contentType   = "application/vnd.openxmlformats-"
)

func (xlsx) start(out io.Writer) (io.WriteCloser, error) {
	w := sheetWriter{archive: zip.NewWriter(out)}
	for _, part := range [][2]string{
		{"[Content_Types].xml", `<Types xmlns="` + schemas + `package/2006/content-types">` +
			`<Default Extension="rels" ContentType="` + contentType + `package.relationships+xml"/>` +
			`<Default Extension="xml" ContentType="application/xml"/>` +
			`<Override PartName="/xl/workbook.xml" ContentType="` + contentType + `officedocument.spreadsheetml.sheet.main+xml"/>` +
			`<Override PartName="/xl/worksheets/sheet1.xml" ContentType="` + contentType +
			`officedocument.spreadsheetml.worksheet+xml"/></Types>`},
		{"_rels/.rels", relations +
			`<Relationship Id="rId1" Type="` + relationNS + `/officeDocument" Target="xl/workbook.xml"/></Relationships>`},
		{"xl/workbook.xml", `<workbook` + spreadsheetNS + ` xmlns:r="` + relationNS + `">` +
			`<sheets><sheet name="Results" sheetId="1" r:id="rId1"/></sheets></workbook>`},
		{"xl/_rels/workbook.xml.rels", relations +
			`<Relationship Id="rId1" Type="` + relationNS + `/worksheet" Target="worksheets/sheet1.xml"/></Relationships>`},
		{"xl/worksheets/sheet1.xml", `<worksheet` + spreadsheetNS + `><sheetData>`}, // stays open for the rows
	} {
		var err error
		if w.Writer, err = w.archive.Create(part[0]); err != nil {
			return nil, err
		}
		if _, err := io.WriteString(w, xml.Header+part[1]); err != nil {
			return nil, err
		}
	}
	return w, nil
}

type sheetWriter struct {
	io.Writer
	archive *zip.Writer
}

func (w sheetWriter) Close() error {
	_, err := io.WriteString(w, `</sheetData></worksheet>`)
	return cmp.Or(err, w.archive.Close())
}

func (xlsx) row(number int64, cells []cell) ([]byte, error) {
	cells = spill(cells)
	if len(cells) > maxSheetColumns {
		return nil, fmt.Errorf("row %d of the results is too long for an xlsx sheet; write .csv", number)
	}
	row := bytes.NewBuffer(fmt.Appendf(nil, `<row r="%d">`, number))
	for i, c := range cells {
		if c.text == "" {
			continue
		}
		fmt.Fprintf(row, `<c r="%s%d"`, columnName(i), number)
		switch {
		case c.kind == booleanCell && c.text == "true":
			row.WriteString(` t="b"><v>1</v></c>`)
		case c.kind == booleanCell:
			row.WriteString(` t="b"><v>0</v></c>`)
		case c.isExactNumber():
			row.WriteString(`><v>` + c.text + `</v></c>`)
		default:
			row.WriteString(` t="inlineStr"><is><t xml:space="preserve">`)
			_ = xml.EscapeText(row, []byte(needsEscape.ReplaceAllStringFunc(c.text, escape))) // a Buffer takes all
			row.WriteString(`</t></is></c>`)
		}
	}
	row.WriteString(`</row>`)
	return row.Bytes(), nil
}

// plainNumber leaves out what a spreadsheet would show in another way, such as 007, 1.10 and 1e5.
var plainNumber = regexp.MustCompile(`^(?:0|-?[1-9]\d*|-?(?:0|[1-9]\d*)\.\d*[1-9])$`)

// isExactNumber reports whether a spreadsheet's number loses nothing of the cell.
func (c cell) isExactNumber() bool {
	switch c.kind {
	case inputCell:
		return plainNumber.MatchString(c.text) && len(strings.Trim(c.text, "-")) <= maxDigits
	case numberCell:
		_, err := strconv.ParseFloat(c.text, 64)
		return err == nil && (strings.ContainsAny(c.text, ".eE") || len(strings.Trim(c.text, "-")) <= maxDigits)
	}
	return false
}

// The format spells a character that XML lacks as _xHHHH_, and so also the underscore that starts such a spelling.
var needsEscape = regexp.MustCompile(`[\x00-\x08\x0B\x0C\x0E-\x1F\x{FFFE}\x{FFFF}]|_x[[:xdigit:]]{4}`)

func escape(match string) string {
	if match[0] == '_' {
		return "_x005F" + match
	}
	return fmt.Sprintf("_x%04X_", []rune(match)[0])
}

const spillNote = "is too long for a cell, and goes on from column"

// spill moves the rest of each text that is too long into cells after the last, and says so in that one.
func spill(cells []cell) []cell {
	if !slices.ContainsFunc(cells, func(c cell) bool { return len(c.text) > maxCellUnits }) {
		return cells
	}
	const noteUnits = 100 // of room for the last cell's note about itself
	last := len(cells) - 1
	for i := range last + 1 {
		limit := maxCellUnits
		if i == last {
			limit -= noteUnits
		}
		pieces := splitText(cells[i].text, limit)
		if len(pieces) <= 1 {
			continue
		}
		note := fmt.Sprintf("column %s %s %s", columnName(i), spillNote, columnName(len(cells)))
		cells[i] = cell{text: pieces[0]}
		for _, piece := range pieces[1:] {
			cells = append(cells, cell{text: piece})
		}
		if cells[last].text == "" {
			cells[last].text = warningMark + note
		} else {
			cells[last].text += "; " + note
		}
	}
	return cells
}

func splitText(text string, limitUnits int) (pieces []string) {
	start, units := 0, 0
	for i, r := range text {
		if units+utf16.RuneLen(r) > limitUnits {
			pieces, start, units = append(pieces, text[start:i]), i, 0
		}
		units += utf16.RuneLen(r)
	}
	return append(pieces, text[start:])
}

// columnName is A for 0, and AA for 26.
func columnName(index int) (name string) {
	for ; index >= 0; index = index/26 - 1 {
		name = string(rune('A'+index%26)) + name
	}
	return name
}

func (xlsx) stored(name string) string { return name }

func (xlsx) rows(file *os.File) iter.Seq2[[]string, error] {
	size, _ := file.Seek(0, io.SeekEnd) // an empty workbook is an error too
	return jobsfile.FirstSheet(file, size)
}

func (xlsx) extra(file *os.File) string {
	size, _ := file.Seek(0, io.SeekEnd)
	archive, err := zip.NewReader(file, size)
	if err != nil {
		return "" // rows reports it
	}
	sheets := 0
	for _, part := range archive.File {
		switch name := strings.ToLower(part.Name); {
		case path.Ext(name) != ".xml":
		case strings.HasPrefix(name, "xl/comments"), path.Dir(name) == "xl/drawings", path.Dir(name) == "xl/pivottables":
			return "comments, charts or pictures"
		case path.Dir(name) == "xl/worksheets":
			sheets++
		}
	}
	if sheets > 1 {
		return "other sheets"
	}
	return ""
}
