package jobsfile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/client"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// readAll also checks what holds for every file.
func readAll(t testing.TB, path string, options Options) (f *File, entries []Entry, err error) {
	t.Helper()
	if f, err = Open(t.Context(), path, options); err != nil {
		return nil, nil, err
	}
	defer func() { check(t, f.Close()) }()
	var invalid int64
	for entry, err := range f.Entries() {
		check(t, err)
		if entry.Err != nil {
			invalid++
			isNamed := strings.Contains(entry.Err.Error(), entry.place()+": ")
			if !isNamed || !errors.Is(entry.Err, client.ErrInvalidJob) && !errors.Is(entry.Err, client.ErrContextExceeded) {
				t.Errorf("%s has the error %v", entry.place(), entry.Err)
			}
		} else {
			check(t, entry.Job.Validate())
		}
		if n := len(entries); entry.Index != int64(n) || n > 0 && entry.Line < entries[n-1].Line {
			t.Errorf("entry %d is out of order: %+v", n, entry)
		}
		entries = append(entries, entry)
	}
	if f.Count != int64(len(entries)) || f.Invalid != invalid {
		t.Errorf("%d entries with %d errors were counted as %d and %d", len(entries), invalid, f.Count, f.Invalid)
	}
	return f, entries, nil
}

func read(t testing.TB, name, content string, options Options) (*File, []Entry) {
	t.Helper()
	f, entries, err := readAll(t, write(t, name, content), options)
	if err != nil {
		t.Errorf("%.200q: %v", content, err)
		return &File{}, nil
	}
	return f, entries
}

// prompts gives each entry's prompt, after its id in a table, or "!" and its line.
func prompts(entries []Entry) (got []string) {
	for _, entry := range entries {
		switch {
		case entry.Err != nil:
			got = append(got, fmt.Sprint("!", entry.Line))
		case entry.isRow && entry.Job.ID != "":
			got = append(got, entry.Job.ID+"="+entry.Job.Prompt.Text)
		default:
			got = append(got, entry.Job.Prompt.Text)
		}
	}
	return got
}

func outline(t testing.TB, name, content string, options Options) []string {
	t.Helper()
	_, entries := read(t, name, content, options)
	return prompts(entries)
}

func wantRefusal(t *testing.T, name, content string, options Options, mention string) {
	t.Helper()
	_, entries, err := readAll(t, write(t, name, content), options)
	if err == nil || !strings.Contains(err.Error(), name+": ") || !strings.Contains(err.Error(), mention) {
		t.Errorf("%.200q: got %.200q and %v, want an error with %q", content, prompts(entries), err, mention)
	}
}

func TestWhatHoldsNoJobsIsRefusedByName(t *testing.T) {
	for content, mention := range map[string]string{
		"": "no job", "\ufeff\r\n\n": "no job", "[]": "no job", "id,prompt\n,\n": "no row below its header",
		"id,prompt\n1,caf\xe9\n":            "line 2 is not UTF-8",
		"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1":  ".xls",
		"\x1f\x8b\x08\x00":                  "gzip",
		"{\\rtf1\\ansi Hi}":                 "RTF",
		zipSignature + "\x14\x00":           "damaged or incomplete",
		zipOf(t, "mimetype", "content.xml"): ".ods",
		zipOf(t, "Index/Document.iwa"):      "Numbers",
		zipOf(t, "xl/workbook.bin"):         ".xlsb",
		zipOf(t, "reviews.csv"):             "zip archive",
	} {
		wantRefusal(t, "jobs.csv", content, Options{}, mention)
	}
	wantRefusal(t, "jobs.csv", "prompt\na\n", Options{Sheet: "a"}, "--sheet")
}

func TestChangesAfterOpeningDoNotCount(t *testing.T) {
	temp := t.TempDir()
	prompt := strings.Repeat("a", maxInMemoryBytes)
	path := write(t, "jobs.txt", prompt+"\nb\n")
	t.Setenv("TMPDIR", temp)
	f, err := Open(t.Context(), path, Options{})
	check(t, err)
	check(t, os.WriteFile(path, []byte("c\n"), 0o600))
	var passes sync.WaitGroup
	for range 3 {
		passes.Go(func() {
			var got []string
			for entry := range f.Entries() {
				got = append(got, entry.Job.Prompt.Text)
			}
			if !slices.Equal(got, []string{prompt, "b"}) {
				t.Errorf("got %.20q", got)
			}
		})
	}
	passes.Wait()
	check(t, f.Close())
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestAStalledPipeCanBeCancelled(t *testing.T) {
	in, out, err := os.Pipe()
	check(t, err)
	defer in.Close()
	defer out.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if err := (&File{content: &scratch{}}).load(ctx, in, &notes{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func FuzzOpen(f *testing.F) {
	for _, seed := range []string{
		"{\"prompt\":\"a\"}\nb", "[\n{\n \"prompt\":[1]},\n\"x\",\n,\n]", "\xff\xfea\x00", "[\"a\",{\"id\":1,\"text\":2}]\n",
		"Title\n\nid,prompt,text\n1,\"a\n\"\"b\",c\n1,\"d\n", "sep=;\nprompt;text\n\"a\" b;\n", batchLine(`7`, `,"n":2`),
	} {
		f.Add(seed, "")
		f.Add(seed, `{{"a": {text}}}`)
	}
	path := filepath.Join(f.TempDir(), "jobs")
	f.Fuzz(func(t *testing.T, content, template string) {
		check(t, os.WriteFile(path, []byte(content), 0o600))
		file, entries, err := readAll(t, path, Options{Template: template, AssignIDs: true})
		if err != nil {
			return
		}
		for _, entry := range entries {
			if entry.Err == nil && (entry.Job.ID == "" || file.Table != nil && len(entry.Cells) != len(file.Table.Header)) {
				t.Errorf("got %+v", entry)
			}
		}
	})
}
