package jobsfile

import (
	"encoding/csv"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

func TestEverySpellingOfATableReadsAlike(t *testing.T) {
	const rows = "1,\"a, \"\"b\"\"\",5\n2,\"c\nd é\",4\n"
	want := []string{`1=a, "b"`, "2=c\nd é"}
	for _, content := range []string{
		"id,prompt,stars\n" + rows,
		"\ufeff ID ,Prompt\u00a0,Stars\n" + strings.TrimSpace(rows),
		"Reviews, March\n\nid,prompt,stars\n\n,,\n \n" + rows + ",,\n\n",
		"Reviews,,\nExported,2024-03-01,\n,,\nid,prompt,stars\n" + rows,
		"Prompt\nid,prompt,stars\n" + rows,
		"\"Unclosed title\nid,prompt,stars\n" + rows,
		"```csv\nid,prompt,stars\n" + rows + "```\n",
		"id;prompt;price, EUR\n1;\"a, \"\"b\"\"\";5,5\n2;\"c\nd é\";4\n",
		"sep=:\nid:prompt\n1:a, \"b\"\n2:\"c\nd é\"\n",
		"id\tprompt\t\tstars\n1\ta, \"b\"\t\t5\n2\t\"c\nd é\"\t\t\n",
		"| id | prompt |\n|---|:---|\n| 1 | a, \"b\" |\n| 2 | \"c\nd é\" |\n",
		"\"id\", \"prompt\"\n\"1\", \"a, \"\"b\"\"\" \n2 , \"c\nd é\"\n",
		",stars,prompt,id,x,x\n0,5,\"a, \"\"b\"\"\",1,,\n1,4,\"c\nd é\",2,,\n",
		"id,prompt,stars\n1,\"a, \"\"b\"\"\",5,\n2,\"c\nd é\",4,\n",
		"March\nid,prompt,stars\n1,\"a, \"\"b\"\"\",5\n\ufeffMarch\n\"ID\",prompt,stars\n2,\"c\nd é\",4\n",
	} {
		for _, newline := range []string{"\n", "\r\n", "\r"} {
			text := strings.ReplaceAll(content, "\n", newline)
			utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			check(t, err)
			for name, saved := range map[string]string{"a.CSV": text, "a": text, "a.txt": utf16} {
				if got := outline(t, name, saved, Options{}); !slices.Equal(got, want) {
					t.Errorf("%s, %q: got %q", name, text, got)
				}
			}
		}
	}
}

func TestRowsAndTheirNotes(t *testing.T) {
	for _, c := range []struct {
		content, template string
		want              []string
		note              string
	}{
		{"prompt\na, b; c\n\"d, e\"\n\"f\" or \"g\"\n", "", []string{"a, b; c", "d, e", `"f" or "g"`}, ""},
		{"Title\n\nid,prompt\n1,\" a \"\n,b\n", "", []string{"1= a ", "b"}, "row 1: skipped as a title"},
		{"prompt,n\n5\" nail,1\n\"Great\" value,2\n", "", []string{`5" nail`, `"Great" value`}, ""},
		{"id,prompt\n1,\"a\n2,b\n3,\"c\"\n4,\"d\n5,e\n", "", []string{"!2", "2=b", "3=c", "!5", "5=e"}, ""},
		{"prompt,n\n\"a\nb \"c\" d\",1\ne,2\n", "", []string{"!2", "!3", "e"}, ""},
		{"prompt,n\n\"a \\\"b\\\"\",1\n\"c, \"d\"\"\ne,2\n", "", []string{"!2", "!3", "e"}, ""},
		{"id,prompt\n1,\"a\n2,b\n3,c\"\n", "", []string{"1=a\n2,b\n3,c"}, "row 2: the lines of a quoted cell"},
		{"id,prompt\n1,\"Hello\nWell, fine\"\n", "", []string{"1=Hello\nWell, fine"}, ""},
		{"id,prompt,n\n1,a, b,5\n2,c, d,\n3,e,5\n", "", []string{"!2", "!3", "3=e"}, ""},
		{"id,prompt,n\n1,a, b,\n2,c, d,\n", "", []string{"!2", "!3"}, ""},
		{"id,prompt,\n1,a, b\n", "", []string{"1=a"}, "row 2: there is text in the last column"},
		{"id,prompt\n1,a,,\n2,b\n", "", []string{"1=a", "2=b"}, ""},
		{"id,prompt,n\n1,a\n2\n3,c,5\n", "", []string{"1=a", "!3", "3=c"}, "row 2 and 1 more: fewer cells"},
		{"id,prompt\n1,a\n1,b\n2, \n2,d\n1.23457E+18,e\n", "", []string{"1=a", "!3", "!4", "2=d", "!6"}, ""},
		{"a,b,c\n1,,x\n,,x\n", "{a}-{b}", []string{"1-", "!3"}, ""},
		{"text;n\na,text,b;1\n", "{text}", []string{"a,text,b"}, ""},
		{"prompt\nquick, prompt\nslow\n", "", []string{"quick, prompt", "slow"}, ""},
		{"type,text\ntext,a\nimage,b\ntext,c\n", "{text}", []string{"a", "b", "c"}, ""},
		{"id,type,text\n1,text,a\n", "{text}", []string{"1=a"}, ""},
		{"k,text\na,b\nc,d\ne,f\ntext,g\nh,text\n", "{text}", []string{"b", "d", "f", "g", "text"}, "row 6: it has its column's name"},
		{"id,text,Text\n1,a,b\n", "{text}", []string{"1=a"}, `"text" is used, and not "Text"`},
		{"id,prompt,n\n1,Hello,world,\n2,b,2\n", "", []string{"!2", "2=b"}, ""},
		{"city,temperature,seed\nOslo,3,1\n", "{city} {temperature}", []string{"Oslo 3"}, `column "seed" is only data`},
		{"item,cost\npen,3\nTotal,3\n", "{cost}", []string{"3", "3"}, "row 3: it may be a row of totals"},
		{"prompt,n\na,1\nprompt,n\nb,2\n", "", []string{"a", "b"}, "row 3: skipped as a repeat"},
	} {
		f, entries := read(t, "a.csv", c.content, Options{Template: c.template})
		notes := strings.Join(f.Notes, "\n")
		if got := prompts(entries); !slices.Equal(got, c.want) || !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Errorf("%q: got %q with the notes %q", c.content, got, notes)
		}
	}
}

func TestAnErrorNamesTheRowAndItsLines(t *testing.T) {
	_, entries := read(t, "a.csv", "id,prompt\n1,\n2,\"a\nb\",c\n3,\n", Options{})
	for i, want := range []string{`row 2: there is no text in "prompt"`, "row 3 (lines 3 to 4): it has 3 cells", "row 4 (line 5): "} {
		if !strings.Contains(entries[i].Err.Error(), want) || entries[i].Job.ID != fmt.Sprint(i+1) {
			t.Errorf("got %+v, want %s", entries[i], want)
		}
	}
}

func TestAnAmbiguousTableRunsNothing(t *testing.T) {
	for _, c := range []struct{ name, content, template, mention string }{
		{"a.csv", "id,text\n1,a\n", "", `row 1 has "id", "text"`},
		{"a.csv", "Why?\nHow?\n", "", "--lines"},
		{"a", "id,text\n1,a\n", "", "--template"},
		{"a", "id, text\n1, a\n", "", "--template"},
		{"a", "Kunde;Bewertung\nA;Gut, danke\n", "", "--template"},
		{"a.txt", "Reviews\n\nName\tOpinion\nA\tGood.\nB\tBad.\n", "", `row 3 has "Name", "Opinion"`},
		{"a", "Name,How did you like our service?\nAnn,Fine\n", "", "--template"},
		{"a", "Question\nWhy?\n", "", "--lines"},
		{"a", "quick\nprompt\nfast\n", "", "line 2 may be a table's header"},
		{"a", "Why?\nHow?\n", "{text}", "{line}"},
		{"a.csv", "Title\nid;review\n1;a\n", "{reviews}", `the nearest of "id", "review" is "review"`},
		{"a.csv", "prompt,prompt\na,b\n", "", "rename one"},
		{"a.csv", "Id,ID,prompt\n1,2,a\n", "", "rename one"},
		{"a.csv", "a,prompt,b;prompt;c\n1\n", "", "sep=;"},
		{"a.csv", "id,prompt,Max Tokens\n1,a,5\n", "", `"Max Tokens"`},
		{"a.csv", "1,a\n2,b\n3,c\nid,prompt\nx,d\n", "", "look like data"},
		{"a.csv", "id,prompt\n1,a\nprompt,id\nb,2\n", "", "split the file"},
		{"a.csv", "id,prompt\n" + strings.Repeat(",a\n", 30) + "prompt,id\nb,2\n", "", "row 32 looks like a header"},
		{"a.csv", "Report,Q1\nPrompt,Classify these\n,\nid,prompt\n1,a\n", "", "both row 2 and row 4"},
		{"a.csv", "Meta,Prompt,Notes\nkey,prompt,source\n1,a,x\n", "", "both row 1 and row 2"},
		{"a.csv", "Prompt,March,2024\nid,prompt,2024\n1,a,x\n", "", "both row 1 and row 2"},
		{"a.csv", "Prompt;version 2\nprompt;source\na;x\n", "", "both row 1 and row 2"},
		{"a.csv", "Prompt,version 2\nprompt;source\na;x\n", "", "both row 1 and row 2"},
		{"a.csv", "Prompt,version 2\nprompt\na\n", "", "both row 1 and row 2"},
		{"a.csv", "Prompt,v2\na,1\nb,2\nc,3\nd,4\n\nprompt,source\na,x\n", "", "both row 1 and row 7"},
		{"a.csv", "Reviews, text, March\nid,product,text\n1,K,a\n", "{text}", "both row 1 and row 2"},
		{"a.csv", "Text,,Meta,\nid,text,stars,day\n1,a,5,Monday\n", "{text}", "both row 1 and row 2"},
	} {
		wantRefusal(t, c.name, c.content, Options{Template: c.template}, c.mention)
	}
}

func TestWhatEncodingCSVWritesComesBack(t *testing.T) {
	path := write(t, "a.csv", "")
	pieces := rapid.SampledFrom([]string{"a", "é 日", ",", ";", "\t", "|", `"`, `\`, "\n", " ", "{text}", "#", "7", "text"})
	cells := rapid.Map(rapid.SliceOfN(pieces, 0, 6), func(p []string) string { return strings.TrimRight(strings.Join(p, ""), " \t") })
	property.Check(t, func(r *rapid.T) {
		header := []string{"text", "b", "c", "d"}[:rapid.IntRange(1, 4).Draw(r, "columns")]
		rows := rapid.SliceOfN(rapid.SliceOfN(cells, len(header), len(header)), 1, 8).Draw(r, "rows")
		for _, row := range rows {
			row[0] += "." // neither empty nor a header
		}
		var text strings.Builder
		out := csv.NewWriter(&text)
		out.Comma, out.UseCRLF = rapid.SampledFrom([]rune(",;\t|")).Draw(r, "separator"), rapid.Bool().Draw(r, "CRLF")
		check(t, out.WriteAll(append([][]string{header}, rows...)))
		check(t, os.WriteFile(path, []byte(text.String()), 0o600))
		f, entries, err := readAll(t, path, Options{Template: "<{text}>"})
		if err != nil || len(entries) != len(rows) || len(header) > 1 && f.Table.Separator != out.Comma {
			r.Fatalf("%q: got %q, %v", &text, prompts(entries), err)
		}
		for i, entry := range entries {
			if !slices.Equal(entry.Cells, rows[i]) || entry.Job.Prompt.Text != "<"+rows[i][0]+">" || entry.Line != i+2 {
				r.Fatalf("%q: got %+v", &text, entry)
			}
		}
	})
}

// Whatever its quotes, each line with text belongs to exactly one entry.
func TestNoLineOfATableIsLost(t *testing.T) {
	path := write(t, "a.csv", "")
	line := rapid.StringMatching(`[a", ]{0,5}a[a", ]{0,5}`)
	property.Check(t, func(r *rapid.T) {
		lines := rapid.SliceOfN(line, 1, 10).Draw(r, "lines")
		check(t, os.WriteFile(path, []byte("n,prompt\n"+strings.Join(lines, "\n")), 0o600))
		_, entries, err := readAll(t, path, Options{})
		check(t, err)
		last := 1
		for _, entry := range entries {
			if entry.firstLine != last+1 {
				r.Fatalf("%s follows line %d", entry.place(), last)
			}
			last = entry.lastLine
		}
		if last != 1+len(lines) {
			r.Fatalf("the entries end with line %d", last)
		}
	})
}
