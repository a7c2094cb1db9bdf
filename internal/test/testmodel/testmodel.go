// Package testmodel gives tests two tiny checkpoints with random weights, and the logits that
// transformers computes for them. testdata/generate.py made both.
//
//   - "moe" is granitemoe: 3 layers, 8 experts of which 3 are used, a tied head, all four
//     multipliers away from 1, one end token and no sampling defaults.
//   - "dense" is llama: 2 layers, a head of its own, sharded weights, unused ids at the end of the
//     vocabulary, two end tokens and sampling defaults.
//
// Both have a context of 2,048, a byte-level BPE tokenizer and a ChatML template.
package testmodel

import (
	"embed"
	"encoding/binary"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/synth"
)

//go:embed testdata/moe testdata/dense testdata/encoders testdata/families testdata/*.json testdata/*.f32
var files embed.FS

// Dir returns a copy of the named checkpoint, which the test may change. Further ones are "families/NAME".
func Dir(t testing.TB, name string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), filepath.Base(name))
	source, err := fs.Sub(files, "testdata/"+name)
	must(t, err)
	must(t, os.CopyFS(dir, source))
	return dir
}

// GGUF converts the named checkpoint with one of [checkpoint.Quants], and returns the file's path.
// "bf16" loses nothing.
func GGUF(t testing.TB, name, quant string) (path string) {
	t.Helper()
	dir := Dir(t, name)
	path = dir + "-" + quant + ".gguf"
	must(t, checkpoint.Convert(t.Context(), dir, path, checkpoint.Options{Quant: quant}))
	return path
}

// Reference is what transformers makes of one prompt, in float32.
type Reference struct {
	Message string      // from the user
	Prompt  string      // Message in the chat template
	Tokens  []int32     // of Prompt
	Logits  [][]float32 // after each of Tokens
	Greedy  []int32     // the likeliest continuation, end tokens or not
}

// Small describes the least generated model whose rows fit every weight type.
func Small(kind gguf.Type) synth.Model {
	return synth.Model{
		Layers: 2, Hidden: 256, FeedForward: 256, Heads: 4, KVHeads: 2,
		Experts: 4, TopK: 2, Vocab: 300, Context: 2048, Type: kind,
	}
}

// Expected returns the reference for the named checkpoint.
func Expected(t testing.TB, name string) Reference {
	t.Helper()
	var r Reference
	data, err := files.ReadFile("testdata/" + name + ".json")
	must(t, err)
	must(t, json.Unmarshal(data, &r))
	logits := readFloats(t, name)
	r.Logits = slices.Collect(slices.Chunk(logits, len(logits)/len(r.Tokens)))
	return r
}

func readFloats(t testing.TB, name string) []float32 {
	t.Helper()
	data, err := files.ReadFile("testdata/" + name + ".f32")
	must(t, err)
	floats := make([]float32, len(data)/4)
	_, err = binary.Decode(data, binary.LittleEndian, floats)
	must(t, err)
	return floats
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
