package trace

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

const (
	header = `{"format":"sluice-trace","version":1,"model":"m","layers":2,"experts":4,"top_k":2,"expert_bytes":[10,20]}` + "\n"
	sample = header + `{"request":"a","phase":"prefill","token":7,"experts":[[3,1],[]]}
{"request":"a","phase":"decode","experts":[[0,1],[2,0]],"weights":[[0.5,0.5],[0.5,0.5]]}
`
)

func TestReadsUsualSpellings(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	want := []Request{{Name: "a", Prompt: []int32{7}, Prefill: [][]int32{{3, 1}}, Decode: [][]int32{{0, 1, 6, 4}}}}
	for name, text := range map[string]string{
		"plain": sample, "no last newline": strings.TrimSpace(sample), "CRLF": strings.ReplaceAll(sample, "\n", "\r\n"),
		"blank lines": "\n" + strings.ReplaceAll(sample, "\n", "\n \n"), "byte order mark": "\ufeff" + sample, "UTF-16": utf16,
	} {
		got, err := Read(strings.NewReader(text))
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if diff := cmp.Diff(want, got.Requests); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestRefusesWithTheLineNumber(t *testing.T) {
	experts := func(list string) string { return sample + `{"request":"a","phase":"decode","experts":` + list + "}\n" }
	with := func(field string) string { return strings.Replace(sample, `"version":1`, `"version":2,`+field, 1) }
	for text, want := range map[string]string{
		"":                   "line 1: the trace is empty",
		sample[len(header):]: "line 1: not the header",
		strings.Replace(sample, `"version":1`, `"version":3`, 1):                                 "line 1: the trace has version 3",
		strings.Replace(sample, `"model":"m"`, `"hashed_layers":[0]`, 1):                         "line 1: loop and hashed_layers need version 2",
		with(`"loop":{"first":1,"end":3,"visits":2}`):                                            "line 1: the loop's first and end",
		with(`"loop":{"first":0,"end":1,"visits":17}`):                                           "line 1: the loop has 17 visits",
		with(`"loop":{"first":0,"end":1,"visits":2}`):                                            "line 2: \"experts\" has 2 layers, and the header says 3",
		with(`"hashed_layers":[2]`):                                                              "line 1: each of hashed_layers",
		with(`"hashed_layers":[0]`) + `{"request":"a","phase":"decode","experts":[[1,1],[2,2]]}`: "line 4: layer 1 has expert 2 twice",
		strings.Replace(sample, `"layers":2`, `"layers":2000000000`, 1):                          "line 1: layers is",
		strings.Replace(sample, `[10,20]`, `[10]`, 1):                                            "line 1: expert_bytes has 1 sizes",
		strings.Replace(sample, `"decode"`, `"draft"`, 1):                                        `line 3: the phase is "draft"`,
		strings.Replace(sample, `"request":"a",`, ``, 1):                                         `line 2: "request" is missing`,
		sample[:len(sample)-9]:                                                                   "line 3: invalid JSON",
		sample + "{\"request\":\"caf\xe9\"}\n":                                                   "line 4",
		sample + "\n[1]":                                                                         "line 5: a line must be a JSON object",
		sample + strings.Repeat("x", maxLineBytes+1):                                             "line 4: longer than",
		experts(`[[0,1]]`):                                                                       "line 4: \"experts\" has 1 layers",
		experts(`[[0,1],[2]]`):                                                                   "line 4: layer 1 has 1 experts",
		experts(`[[0,1],[2,4]]`):                                                                 "line 4: layer 1 has expert 4",
		experts(`[[0,-1],[2,3]]`):                                                                "line 4: layer 0 has expert -1",
		experts(`[[1,1],[2,3]]`):                                                                 "line 4: layer 0 has expert 1 twice",
		experts(`[[1,null],[2,3]]`):                                                              "line 4: layer 0 has null",
		experts(`[[1,0.5],[2,3]]`):                                                               "line 4: \"experts\" cannot hold",
	} {
		if _, err := Read(strings.NewReader(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample)
	f.Add(strings.Replace(sample, `"version":1`, `"version":2,"loop":{"first":0,"end":1,"visits":1},"hashed_layers":[0]`, 1))
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Read(strings.NewReader(text))
		if err != nil {
			return
		}
		for _, token := range got.Tokens {
			for _, key := range token.Keys {
				if key < 0 || int(key) >= got.Layers*got.Experts {
					t.Fatalf("key %d is out of range", key)
				}
			}
		}
	})
}

func TestAnOverwrittenTraceBecomesPrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.jsonl")
	if err := errors.Join(os.WriteFile(path, []byte(sample), 0o600), os.Chmod(path, 0o644)); err != nil {
		t.Fatal(err)
	}
	file, err := Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() != 0 || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %v", info, err)
	}
}
