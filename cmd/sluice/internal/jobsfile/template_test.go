package jobsfile

import (
	"slices"
	"strings"
	"testing"
)

func TestTemplates(t *testing.T) {
	const table = "Review Text,stars,Größe (cm),note\n{stars} \\1 $1,5,12,\n"
	const record = `{"reviewText":"{stars} \\1 $1","stars":5,"Größe (cm)":12,"note":null}`
	for template, want := range map[string]string{
		"{review_text}|{ STARS }|{größe (cm)}|{note}":      `{stars} \1 $1|5|12|`,
		`Like {"a": {"b": []}, "c": {}} or {...}: {stars}`: `Like {"a": {"b": []}, "c": {}} or {...}: 5`,
		`{"stars": {stars}}`:                               `{"stars": 5}`,
		`{{"a": {{"b": {stars}}}}}`:                        `{"a": {"b": 5}}`,
		"{'a': 1}\n{\n  a: 1\n} {stars}":                   "{'a': 1}\n{\n  a: 1\n} 5",
		"{{stars}} {{{stars}}} {{other}} :-}":              "{stars} {5} {other} :-}",
	} {
		for _, content := range []string{table, record} {
			if got := outline(t, "jobs", content, Options{Template: template}); !slices.Equal(got, []string{want}) {
				t.Errorf("%s over %s: got %q", template, content, got)
			}
		}
	}
	for template, mention := range map[string]string{
		"{strs}":            `is "stars"`,
		"{stars} {a|b}":     "double them",
		"Classify":          "names no column",
		"{{stars}}":         "single braces",
		"{stars} {{note}}":  "write {note}",
		"{stars} and {note": `"{note" without its closing brace`,
	} {
		wantRefusal(t, "jobs", table, Options{Template: template}, mention)
		wantRefusal(t, "jobs", record, Options{Template: template}, mention)
	}
}

func TestTemplateOverRecordsAndLines(t *testing.T) {
	const records = `{"ID":1,"text":["a", 2.50],"max_tokens":3}` + "\n" + `{"id":2}` + "\n" + `{"text":""}` + "\n" + `{"id":"1","text":"b"}`
	f, entries := read(t, "jobs", records, Options{Template: "<{text}>"})
	if got := prompts(entries); !slices.Equal(got, []string{`<["a", 2.50]>`, "!2", "!3", "!4"}) || string(entries[1].RawID) != "2" {
		t.Errorf("got %q", got)
	}
	if len(f.Notes) != 1 || !strings.Contains(f.Notes[0], "max_tokens") {
		t.Errorf("the notes are %q", f.Notes)
	}
	for _, content := range []string{"a, b\nc\n", `["a, b","c"]`} {
		if got := outline(t, "jobs", content, Options{Template: "<{line}>", Lines: true}); !slices.Equal(got, []string{"<a, b>", "<c>"}) {
			t.Errorf("%s: got %q", content, got)
		}
	}
}
