package orchestrator

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const samplePipeline = "# Speech\nversion: 1\nstages:\n  - decode\n" +
	"  - name: speak\n    output: audio\n    stream: false\n    hidden_states: true\n"

func readText(t *testing.T, text string) ([]Stage, error) {
	path := filepath.Join(t.TempDir(), "pipeline.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadPipeline(path)
}

func TestPipelineSpellings(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(samplePipeline)
	want := []Stage{{Name: "decode", Output: "text", Stream: true}, {Name: "speak", Output: "audio", HiddenStates: true}}
	for _, text := range []string{
		samplePipeline, utf16, "\uFEFF" + samplePipeline, "---\n" + samplePipeline + "...\n",
		strings.ReplaceAll(samplePipeline, "\n", "\r\n"), strings.Replace(samplePipeline, "false", "no", 1),
		`{"stages": [{"name": "decode"}, {"name": "speak", "output": "audio", "stream": false, "hidden_states": true}]}`,
		strings.ReplaceAll(samplePipeline, ": ", ":\u00a0"), strings.Replace(samplePipeline, "1", `"1"`, 1),
		"[decode, {name: speak, output: Audio, stream: false, hidden_states: yes}]",
		"!!seq [&d {name: decode}, {<<: [*d, {output: audio}], name: speak, stream: off, hidden_states: on}]",
	} {
		if got, err := readText(t, text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestBadPipelines(t *testing.T) {
	for text, mention := range map[string]string{
		"":                                   `expected "stages:"`,
		"stages: []":                         "1 to 16 stages",
		"stage: [a]":                         `nearest known one is "stages"`,
		"stages: [a":                         "bad YAML",
		"version: 2\nstages: [a]":            "version must be 1",
		"[a]\n---\n[b]":                      "one YAML document",
		"[a, a]":                             "listed twice",
		"[a.b]":                              "needs a name",
		`["7"]`:                              "not a number",
		"[queue]":                            "entry of the ledger",
		"[{name: a, hidden_states: true}]":   "no stage comes before it",
		"[[a]]":                              "line 1: expected a name",
		"[{name: a, output: video}]":         "text, audio, image or bytes",
		"[{name: a, streams: true}]":         `nearest known one is "stream"`,
		"[{name: a, stream: 3}]":             "true or false",
		"- a\n- b\n- a":                      "line 3: stage a is listed twice",
		"- name: a\n  outptu: text":          `line 1: unknown key "outptu"`,
		"- b\n- name: a\n  stream: maybe":    "line 2: stream, hidden_states and tool_call_deltas must be true or false",
		"[a]\n" + strings.Repeat("#", 17000): "16384 bytes",
	} {
		if _, err := readText(t, text); err == nil || !strings.Contains(err.Error(), mention) ||
			strings.Contains(err.Error(), "\n") {
			t.Errorf("%.40q: got %v, want one line with %q", text, err, mention)
		}
	}
}

func FuzzParsePipeline(f *testing.F) {
	f.Add([]byte(samplePipeline))
	f.Fuzz(func(t *testing.T, text []byte) {
		if stages, err := parsePipeline(text); err == nil && validateStages(stages) != nil {
			t.Fatalf("%q gave the invalid %v", text, stages)
		}
	})
}
