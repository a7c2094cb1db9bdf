package jobsfile

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"
)

func zipOf(t *testing.T, names ...string) string {
	var zipped strings.Builder
	out := zip.NewWriter(&zipped)
	for _, name := range names {
		_, err := out.Create(name)
		check(t, err)
	}
	check(t, out.Close())
	return zipped.String()
}

// The same cells were written by openpyxl and by XlsxWriter. LibreOffice 7.4 then saved the first as xlsx and as UTF-16 text,
// and that text has the values that it shows.
func TestCellsAreWhatASpreadsheetShows(t *testing.T) {
	values := func(name string) map[string]string {
		_, entries, err := readAll(t, "testdata/"+name, Options{Template: "{value}"})
		check(t, err)
		got := map[string]string{}
		for _, entry := range entries {
			got[entry.Job.ID] = entry.Job.Prompt.Text
			if entry.Err != nil {
				got[entry.Job.ID] = "error"
			}
		}
		return got
	}
	shown := values("libreoffice-unicode.txt")
	if len(shown) != 25 || shown["long styled"] != "123456789012345" || shown["formula"] != "42" {
		t.Fatalf("the text has %q", shown)
	}
	for name, differences := range map[string]map[string]string{
		"libreoffice.xlsx": {},
		"openpyxl.xlsx":    {"date": "2024-03-01", "formula": "error", "joined": "error", "time": "09:30"},
		"xlsxwriter.xlsx":  {"date": "2024-03-01", "formula": "error", "joined": "error"},
	} {
		want := maps.Clone(shown)
		want["error"], want["huge"] = "error", "1.23456789012346E+18"
		maps.Copy(want, differences)
		if got := values(name); !maps.Equal(got, want) {
			t.Errorf("%s:\n got %q\nwant %q", name, got, want)
		}
	}
}

// book has a sheet for each text, which is a name and then rows of cells between commas.
func book(t *testing.T, change func(*excelize.File) error, sheets ...string) string {
	f := excelize.NewFile()
	defer f.Close()
	for _, sheet := range sheets {
		lines := strings.Split(sheet, "\n")
		_, err := f.NewSheet(lines[0])
		check(t, err)
		for i, line := range lines[1:] {
			check(t, f.SetSheetRow(lines[0], fmt.Sprint("A", i+1), new(strings.Split(line, ","))))
		}
	}
	if change != nil {
		check(t, change(f))
	}
	saved, err := f.WriteToBuffer()
	check(t, err)
	return saved.String()
}

func TestWhichSheetAndRowsAreRead(t *testing.T) {
	const first, second, remarks = "First\nprompt\na", "Second\nprompt\nb", "Read me\nHello"
	hideSheet := func(f *excelize.File) error { return f.SetSheetVisible("First", false) }
	hideRow := func(f *excelize.File) error { return f.SetRowVisible("First", 2, false) }
	chart := func(f *excelize.File) error {
		return f.AddChartSheet("Chart", &excelize.Chart{Type: excelize.Pie, Series: []excelize.ChartSeries{{Values: "First!A2"}}})
	}
	formula := func(f *excelize.File) error { return f.SetCellFormula("S", "B2", "LEN(A2)") }
	merge := func(f *excelize.File) error { return f.MergeCell("S", "B2", "B3") }
	for i, c := range []struct {
		content, sheet string
		want           []string
		note           string
	}{
		{book(t, nil, first), "", []string{"a"}, ""},
		{book(t, chart, first), "", []string{"a"}, ""},
		{book(t, nil, remarks, second), "", []string{"b"}, `not "Read me"`},
		{book(t, nil, first, second), " second", []string{"b"}, ""},
		{book(t, hideSheet, first, second), "", []string{"b"}, `not "First"`},
		{book(t, hideSheet, first), "First", []string{"a"}, ""},
		{book(t, hideRow, first), "", []string{"a"}, "row 2: hidden"},
		{book(t, formula, "S\nprompt,length\na"), "", []string{"a"}, "row 2: a cell will be empty"},
		{book(t, merge, "S\nid,prompt\n1,a\n2\n3"), "", []string{"1=a", "2=a", "!4"}, ""},
		{book(t, nil, "S\n\n,Title\n\n,prompt,n\n,a\n\n,b,1,aside\n,,2"), "", []string{"a", "b", "!8"}, "row 7: the cells to the right"},
	} {
		f, entries := read(t, "no-extension", c.content, Options{Sheet: c.sheet})
		notes := strings.Join(f.Notes, "\n")
		if got := prompts(entries); !slices.Equal(got, c.want) || !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Errorf("case %d: got %q with the notes %q", i, got, notes)
		}
	}
	wantRefusal(t, "a.xlsx", book(t, nil, first, second), Options{}, `"First", "Second" all have`)
	wantRefusal(t, "a.xlsx", book(t, hideSheet, first), Options{}, "no visible sheet")
	wantRefusal(t, "a.xlsx", book(t, nil, first), Options{Sheet: "Third"}, `only "Sheet1", "First"`)
	wantRefusal(t, "a.xlsx", book(t, nil, first), Options{Template: "{promt}"}, `is "prompt"`)
	wantRefusal(t, "a.xlsx", book(t, nil, "S\nMeta,Prompt\nid,prompt\n1,a"), Options{}, "both row 1 and row 2")
	wantRefusal(t, "a.xlsx", book(t, nil), Options{}, "no job")
}

func TestAFormatSpoilsNeitherThePromptNorTheCell(t *testing.T) {
	for _, c := range []struct {
		value                float64
		format, prompt, cell string
	}{
		{5551234567, `[<=9999999]###\-####;\(###\)\ ###\-####`, "5551234567", "5551234567"},
		{0.5, "# ?/?", "0.5", "0.5"},
		{0, `0.00;-0.00;"-"`, "0", "0"},
		{1234, `#,##0;-#,##0;"-"`, "1,234", "1,234"},
		{3.14159, "0.00", "3.14", "3.14159"},
		{0.1234, "0%", "12%", "0.1234"},
		{0.125, "0.0%", "12.5%", "12.5%"},
		{7, "00000", "00007", "00007"},
		{2.5, `[Red]0" days"`, "3 days", "2.5"},
		{45352, "dd.mm.yyyy", "01.03.2024", "01.03.2024"},
		{45352, "d-mmm", "1-Mar", "2024-03-01"},
		{45352.75, "dd.mm.yyyy", "01.03.2024", "2024-03-01 18:00:00"},
		{0.5 + 7.0/86400, "hh:mm", "12:00", "12:00:07"},
		{1.5, "[h]:mm", "36:00", "36:00"},
	} {
		content := book(t, func(f *excelize.File) error {
			style, err := f.NewStyle(&excelize.Style{CustomNumFmt: &c.format})
			return errors.Join(err, f.SetCellValue("S", "A2", c.value), f.SetCellStyle("S", "A2", "A2", style))
		}, "S\nprompt")
		_, entries := read(t, "a.xlsx", content, Options{})
		if e := entries[0]; e.Job.Prompt.Text != c.prompt || e.Cells[0] != c.cell {
			t.Errorf("%v as %s: got the prompt %q and the cell %q", c.value, c.format, e.Job.Prompt.Text, e.Cells[0])
		}
	}
}

// withPart returns a workbook in which one part is changed.
func withPart(t testing.TB, name string, change func([]byte) []byte) string {
	original, err := zip.OpenReader("testdata/libreoffice.xlsx")
	check(t, err)
	defer original.Close()
	var zipped strings.Builder
	out := zip.NewWriter(&zipped)
	for _, part := range original.File {
		if part.Name != name {
			check(t, out.Copy(part))
			continue
		}
		in, err := part.Open()
		check(t, err)
		content, err := io.ReadAll(in)
		check(t, err)
		to, err := out.Create(name)
		check(t, err)
		_, err = to.Write(change(content))
		check(t, err)
	}
	check(t, out.Close())
	return zipped.String()
}

const sheetPart = "xl/worksheets/sheet1.xml"

func TestADamagedWorkbookRunsNothing(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	options := Options{Template: "{value}"}
	cut := func(xml []byte) []byte { return xml[:bytes.Index(xml, []byte(`<row r="9"`))] }
	wantRefusal(t, "a.xlsx", withPart(t, sheetPart, cut), options, "damaged")
	grow := func(xml []byte) []byte { return append(xml, bytes.Repeat([]byte(" "), maxIndexBytes)...) }
	wantRefusal(t, "a.xlsx", withPart(t, "xl/styles.xml", grow), options, "over the limit")
	wantRefusal(t, "a.xlsx", withPart(t, sheetPart, grow), options, "a text in it is larger")
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func FuzzSheet(f *testing.F) {
	f.Add(`<row><c t="str"><v>prompt</v></c></row><row r="3"><c r="A3" s="2"><f/><v>1</v></c></row></sheetData><mergeCell ref="A3:B9"/><sheetData>`)
	f.Fuzz(func(t *testing.T, rows string) {
		content := withPart(t, sheetPart, func([]byte) []byte { return []byte("<worksheet><sheetData>" + rows + "</sheetData></worksheet>") })
		if _, _, err := readAll(t, write(t, "a.xlsx", content), Options{}); err != nil && !strings.Contains(err.Error(), "a.xlsx: ") {
			t.Errorf("%v does not name the file", err)
		}
	})
}
