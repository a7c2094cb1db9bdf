package results

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/xuri/excelize/v2"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/cmd/sluice/internal/schemafile"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/wire/protocol"
)

func check(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tempFile(t *testing.T, name, content string) *os.File {
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	file, err := os.Open(path)
	check(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

// write gives each valid job of a file the next answer. One that ends in … was cut off there.
func write(t *testing.T, name, input string, options Options, answers ...string) (string, Format) {
	t.Helper()
	file, err := jobsfile.Open(t.Context(), tempFile(t, name, input).Name(), jobsfile.Options{Fill: func(job client.Job) client.Job {
		if options.Schema != nil {
			job.ResponseFormat = options.Schema.Format
		}
		return job
	}})
	check(t, err)
	defer file.Close()
	format, err := New(file, options)
	check(t, err)
	var out strings.Builder
	rows, err := format.Start(&out)
	check(t, err)
	for entry, err := range file.Entries() {
		check(t, err)
		result := client.Result{Type: "result", ID: entry.Job.ID, Model: "m", FinishReason: "stop", Usage: &client.Usage{CompletionTokens: 4}}
		if entry.Err != nil {
			result = protocol.Failure(entry.Job.ID, entry.Cause)
		} else {
			result.Text = strings.TrimSuffix(answers[0], "…")
			if result.Text != answers[0] {
				result.FinishReason = client.FinishLength
			}
			answers = answers[1:]
		}
		result.Metadata = entry.Job.Metadata
		row, err := format.Encode(&entry, []client.Result{result})
		check(t, err)
		_, err = rows.Write(row.Bytes)
		check(t, err)
	}
	check(t, rows.Close())
	return out.String(), format
}

func schemaOf(properties ...string) *schemafile.Schema {
	return &schemafile.Schema{Format: &client.ResponseFormat{Type: client.FormatJSONObject}, Properties: properties}
}

func TestTables(t *testing.T) {
	const cut = "the answer was cut off after 4 tokens; raise --max-tokens or --context"
	for name, c := range map[string]struct {
		inputName, input string
		options          Options
		answers          []string
		want             string
		answered         int64
	}{
		"the input's separator": {"in.csv", "n;prompt\n1,5;\"a;\nb\"\n2;c\n", Options{Path: "OUT.CSV"}, []string{"é", "long…"},
			"n;prompt;answer;error\n1,5;\"a;\nb\";é;\n2;c;long;\"warning: " + cut + "\"\n", 2},
		"tabs to commas": {"in.tsv", "prompt\tn\na\t1\n", Options{Path: "out.csv"}, []string{"b"}, "prompt,n,answer,error\na,1,b,\n", 1},
		"clashing names": {"in.csv", "prompt,Label,label_2,error\na,b,c,d\n", Options{Path: "o.tsv", Schema: schemaOf("label", "error")},
			[]string{`{"error": null, "label": "x"}`}, "prompt\tLabel\tlabel_2\terror\tlabel_3\terror_2\terror_3\na\tb\tc\td\tx\t\t\n", 1},
		"properties": {"in.csv", "prompt\na\nb\nc\nd\ne\n", Options{Path: "o.tsv", Schema: schemaOf("z", "a")},
			[]string{`{"a": [1, 2], "z": -12345678901234567890}`, `{"z": true, "A": 1}`, `{"z": 1…`, "no", "7"},
			"prompt\tz\ta\terror\na\t-12345678901234567890\t[1,2]\t\nb\ttrue\t\t\"warning: the answer also has {\"\"A\"\":1}\"\n" +
				"c\t\t\t\"row 4: " + cut + "; the model wrote: {\"\"z\"\": 1\"\nd\t\t\trow 5: the answer is not JSON; the model wrote: no\n" +
				"e\t\t\twarning: the answer is not an object: 7\n", 3},
		"a schema of no object": {"in.csv", "prompt\na\nb\n", Options{Path: "o.tsv", Schema: schemaOf()}, []string{`"yes"`, "12…"},
			"prompt\tanswer\terror\na\tyes\t\nb\t\trow 3: " + cut + "; the model wrote: 12\n", 1},
		"formulas": {"in.csv", "prompt,@x\n=1+1,-2.5\n", Options{Path: "o.csv", Schema: schemaOf("+y")}, []string{`{"+y": "-1+1"}`},
			"prompt,'@x,'+y,error\n'=1+1,-2.5,'-1+1,\n", 1},
		"JSON lines": {"in.jsonl", `{"id": 7, "messages": [{"role": "user", "content": "a"}], "metadata": [1]}` + "\n" + `{"id": "b", "prompt": "a", "top_p": 2}`,
			Options{Path: "o.csv"}, []string{"x"},
			"id,prompt,metadata,answer,error\n7,a,[1],x,\nb,,,,line 2: top_p must be above 0 and at most 1 (found 2)\n", 1},
	} {
		t.Run(name, func(t *testing.T) {
			got, format := write(t, c.inputName, c.input, c.options, c.answers...)
			if got != "\ufeff"+c.want {
				t.Errorf("got\n%s\nwant\n%s", got, c.want)
			}
			if contents, err := Survey(format, tempFile(t, "old", got)); err != nil || contents != (Contents{Answers: c.answered}) {
				t.Errorf("reading it back gives %+v and %v", contents, err)
			}
		})
	}
}

func TestOnlyWhatCouldComputeIsMarkedAsText(t *testing.T) {
	for _, text := range []string{"=A1", "+A1", "-A1", "@SUM(A1)", " =1", "\t1", "\r1", "\n=1", "＝1", "-1-1", "+1 555", "- item", "-1\n=2"} {
		if got := asText(text); got != "'"+text {
			t.Errorf("%q became %q", text, got)
		}
	}
	for _, text := range []string{"", "-", "-5", "+5", "-0.5", "-1.234,50", "-1e-3", "-5%", "-$3.20", "a=b", "'=A1"} {
		if got := asText(text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestLinesKeepIDsAndMetadataAsWritten(t *testing.T) {
	const (
		metadata = `{"z":1.50,"a":"<"}`
		input    = `{"id": 12345678901234567890, "prompt": "a", "metadata": ` + metadata + "}\n" + `{"id": 2, "prompt": "a", "top_p": 2, "metadata": ` + metadata + "}\n"
		failure  = `"error":{"code":"invalid_job","message":"line 2: top_p must be above 0 and at most 1 (found 2)","retryable":false}`
	)
	got, format := write(t, "in.jsonl", input, Options{Brief: true}, "yes")
	want := `{"id":12345678901234567890,"text":"yes","finish_reason":"stop","metadata":` + metadata + `,"model":"m"}` + "\n" +
		`{"id":2,` + failure + `,"metadata":` + metadata + "}\n"
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	full, _ := write(t, "in.jsonl", input, Options{}, "yes")
	if !strings.HasPrefix(full, `{"type":"result","id":12345678901234567890,"metadata":`+metadata) ||
		!strings.HasSuffix(full, `{"type":"result","id":2,"metadata":`+metadata+","+failure+"}\n") {
		t.Errorf("got\n%s", full)
	}
	openAI, _ := write(t, "in.jsonl", `{"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", `+
		`"body": {"model": "m", "messages": [{"role": "user", "content": "a"}]}}`+"\n{\"custom_id\": \n"+
		`{"id":"mine","prompt":"a","top_p":2,"metadata":{"k":2}}`, Options{}, "yes")
	if !strings.Contains(openAI, `{"type":"result","id":"mine","metadata":{"k":2},`) {
		t.Errorf("a bad job among batch lines gives\n%s", openAI)
	}
	if lines := strings.Split(openAI, "\n"); !strings.Contains(lines[0], `"content":"yes"`) || !strings.Contains(lines[1], `"status_code":400`) {
		t.Errorf("got\n%s", openAI)
	}
	if contents, err := Survey(format, tempFile(t, "old", got+full+openAI)); err != nil || contents.Answers != 3 {
		t.Errorf("reading them back gives %+v and %v", contents, err)
	}
}

func TestEveryFormNamesAnIgnoredFieldOnce(t *testing.T) {
	const body = `{"model": "m", "messages": [{"role": "user", "content": "a"}], "max_token": 1}`
	for _, input := range []string{body, `{"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": ` + body + "}"} {
		for _, options := range []Options{{}, {Brief: true}, {Path: "o.csv"}} {
			if got, _ := write(t, "in.jsonl", input, options, "b"); strings.Count(got, "is unknown") != 1 {
				t.Errorf("%+v gives %s", options, got)
			}
		}
	}
}

func TestOtherFilesAreNotTakenForResults(t *testing.T) {
	for _, path := range []string{"o.jsonl", "o.csv", "o.xlsx"} {
		_, format := write(t, "in.csv", "prompt\na\n", Options{Path: path}, "b")
		for _, content := range []string{
			"Dear diary", "prompt\na\n", "\x00\xff\"", `{"id": 1, "text": "a review"}`, `{"id": "a", "prompt": "Hi"}`,
			`{"id": 1, "error": {"code": "E1"}, "host": "a"}`, `{"custom_id": "a", "body": {}}`, "prompt,error\na,timeout\n",
		} {
			if _, err := Survey(format, tempFile(t, path, content)); !errors.Is(err, ErrForeign) {
				t.Errorf("%s with %q: got %v", path, content, err)
			}
		}
	}
}

func TestAWorkbookLosesNoText(t *testing.T) {
	long := strings.Repeat("a😀", 25_000)
	answer, _ := json.Marshal(map[string]any{"long": long, "short": "_x0041_ \x1b<"})
	got, _ := write(t, "in.csv", "prompt\n=1\n", Options{Path: "o.xlsx", Schema: schemaOf("long", "short")}, string(answer))
	var row []string
	for cells, err := range jobsfile.FirstSheet(strings.NewReader(got), int64(len(got))) {
		check(t, err)
		row = cells
	}
	if len(row) != 6 || row[0] != "=1" || row[1]+row[4]+row[5] != long || row[2] != "_x0041_ \x1b<" ||
		row[3] != "warning: column B is too long for a cell, and goes on from column E" {
		t.Errorf("got %.80q", row)
	}
	if _, err := New(&jobsfile.File{Count: 1_048_576}, Options{Path: "o.xlsx"}); err == nil {
		t.Error("1,048,576 rows and a header were taken for one sheet")
	}
}

func TestNoCellIsOverExcelsLimit(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		var cells []cell
		for range 3 {
			letter, count := rapid.SampledFrom([]string{"a", "é", "😀"}), rapid.SampledFrom([]int{0, 16383, 16384, 32700, 32767, 32768})
			cells = append(cells, cell{text: strings.Repeat(letter.Draw(t, "letter"), count.Draw(t, "count"))})
		}
		var before, after bytes.Buffer
		for _, c := range cells {
			before.WriteString(c.text)
		}
		for _, c := range spill(slices.Clone(cells)) {
			after.WriteString(c.text)
			if units := len(utf16.Encode([]rune(c.text))); units > 32767 {
				t.Fatalf("a cell has %d units", units)
			}
		}
		for _, letter := range []string{"é", "😀"} {
			if bytes.Count(before.Bytes(), []byte(letter)) != bytes.Count(after.Bytes(), []byte(letter)) {
				t.Fatalf("some %s were lost", letter)
			}
		}
	})
}

func TestEveryFormHasARowForEveryBadEntry(t *testing.T) {
	const chat, hi = `"url": "/v1/chat/completions", "body": `, `"messages": [{"role": "user", "content": "Hi"}]`
	for _, bad := range []string{
		`{"custom_id": "b", "url": "/v1/moderations", "body": {}}`, `{"custom_id": "b", "method": "GET", ` + chat + `{}}`,
		`{"custom_id": "b", ` + chat + `{}}`, `{"custom_id": "b", ` + chat + `7}`, `{"custom_id": null, ` + chat + `{}}`,
		`{"custom_id": "b", ` + chat + `{"temperature": -1, ` + hi + `}}`, `{"custom_id": "a", ` + chat + `{` + hi + `}}`,
		`{"custom_id": "b", "url": "/v1/responses", "body": {}}`, `{"custom_id": "b", "url": "/v1/completions", "body": {}}`,
		`{"custom_id": "b", "url": 7, "body": {}}`, `{"custom_id": "b", "body`, `{"model": "m", "n": 2, ` + hi + `}`,
		`{"id": [], "prompt": "a"}`, `{"prompt": 7}`, `{`,
	} {
		for _, options := range []Options{{}, {Brief: true}, {Path: "o.csv"}, {Path: "o.xlsx"}} {
			got, format := write(t, "in.jsonl", `{"custom_id": "a", `+chat+`{`+hi+"}}\n"+bad+"\n", options, "yes")
			contents, err := Survey(format, tempFile(t, "old", got))
			if err != nil || contents != (Contents{Answers: 1}) || options.Path != "o.xlsx" && !strings.Contains(got, "line 2: ") {
				t.Errorf("%s with %+v gives %+v and %v:\n%s", bad, options, contents, err, got)
			}
		}
	}
}

func TestABriefLineShowsThatItsJSONWasCutOff(t *testing.T) {
	got, _ := write(t, "in.csv", "id,prompt\nx,a\n", Options{Brief: true, Schema: schemaOf("a")}, "{…")
	if !strings.HasPrefix(got, `{"id":"x","text":"{","finish_reason":"length","error":{"code":"bad_answer","message":"row 2: the answer was cut`) {
		t.Errorf("got %s", got)
	}
}

func TestAnAnswerNeedsANewRowForItsInput(t *testing.T) {
	for _, c := range []struct {
		old, fresh string
		isDropped  bool
	}{
		{"id,prompt\n1,a\n2,b\n", "id,prompt\n7,a\n8,b\n", true},
		{"id,prompt\n1,a\n2,b\n", "id,prompt\n1,a\n3,c\n", true},
		{"id,prompt\n1,a\n2,b\n", "n,prompt,id\n,new,0\n,edited,1\n,b,2\n,c,3\n", false},
		{"id,prompt\n1,a\n9,b,bad\n", "id,prompt\n1,a\n2,b\n", false},
		{"prompt\n=a\nb\n", "n,prompt\n1,new\n2,=a\n3,b\n", false},
	} {
		for _, path := range []string{"o.csv", "o.xlsx", "o.jsonl"} {
			old, _ := write(t, "in.csv", c.old, Options{Path: path}, "x", "y")
			fresh, format := write(t, "in.csv", c.fresh, Options{Path: path}, "1", "2", "3", "4")
			row, err := FirstDropped(format, tempFile(t, path, old), tempFile(t, path, fresh))
			if err != nil || (row > 0) != c.isDropped {
				t.Errorf("%s of %q after %q: got row %d and %v", path, c.fresh, c.old, row, err)
			}
		}
	}
}

func TestWhatAUserAddsToAWorkbookIsFound(t *testing.T) {
	written, format := write(t, "in.csv", "prompt\na\n", Options{Path: "o.xlsx"}, strings.Repeat("b", 40_000))
	if contents, err := Survey(format, tempFile(t, "o.xlsx", written)); err != nil || contents.Extra != "" {
		t.Errorf("a long answer gives %+v and %v", contents, err)
	}
	written, _ = write(t, "in.csv", "prompt\na\n", Options{Path: "o.xlsx"}, "b")
	for want, add := range map[string]func(*excelize.File) error{
		"":                func(*excelize.File) error { return nil },
		"text in cell F2": func(f *excelize.File) error { return f.SetCellStr("Results", "F2", "call back") },
		"other sheets": func(f *excelize.File) error {
			_, err := f.NewSheet("Notes")
			return err
		},
		"comments, charts or pictures": func(f *excelize.File) error {
			return f.AddChart("Results", "E1", &excelize.Chart{Type: excelize.Col, Series: []excelize.ChartSeries{{Values: "Results!B2"}}})
		},
	} {
		book, err := excelize.OpenReader(strings.NewReader(written))
		check(t, err)
		check(t, add(book))
		saved, err := book.WriteToBuffer()
		check(t, errors.Join(err, book.Close()))
		if contents, err := Survey(format, tempFile(t, "o.xlsx", saved.String())); err != nil || contents.Extra != want {
			t.Errorf("got %+v and %v, want %q", contents, err, want)
		}
	}
}
