package testmodel

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
)

// Encoded is what transformers computes with an encoder, in float32. Each kind of model has one of the lists.
type Encoded struct {
	Texts []struct {
		Text              string
		Tokens            []int32
		Cased             []int32   // by the tiny reranker's tokenizer, which keeps case and accents, and does not split Chinese
		Mean, First, Last []float32 // of the last layer's rows
	}
	Pairs []struct {
		First, Second string
		Tokens        []int32 // cut to PairLimit
		SecondAt      int
		Score         float32
	}
	PairLimit int
	Tiles     []struct {
		Width, Height int       // of Pixels
		LastRows      []float32 // one after the other
	}
}

// ExpectedOfEncoder returns the reference for a published model, by its name in Real, or for a tiny one:
//
//   - "bert" and "reranker" are checkpoints, which Dir and GGUF know as "encoders/NAME". The first takes the mean of
//     up to 120 tokens, and normalizes it.
//   - "idefics3" is such a checkpoint too: a SmolVLM with tiles of 24 pixels.
//   - "qwen3_5", "gemma4" and "gemma4_clamped" have only an EncoderFile.
func ExpectedOfEncoder(t testing.TB, name string) Encoded {
	t.Helper()
	all := map[string]Encoded{}
	for _, file := range []string{"encoders.json", "encoders_real.json"} {
		data, err := files.ReadFile("testdata/" + file)
		must(t, err)
		must(t, json.Unmarshal(data, &all))
	}
	if _, ok := all[name]; !ok {
		t.Fatalf("there is no encoder %q", name)
	}
	return all[name]
}

// EncoderFile returns a copy of what llama.cpp's converter makes of a tiny encoder: "bert", or "mmproj-" and a model's name.
// The image encoders have patches of 4 pixels, and make rows of 32 values.
func EncoderFile(t testing.TB, name string) (path string) {
	t.Helper()
	data, err := files.ReadFile("testdata/encoders/" + name + ".gguf")
	must(t, err)
	path = filepath.Join(t.TempDir(), name+".gguf")
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

// Pixels returns a pattern of values from 0 to 1, line by line, with three for each pixel.
func Pixels(width, height int) []float32 {
	pixels := make([]float32, 3*width*height)
	for i := range pixels {
		pixels[i] = float32((i%251*(i%251)%251+i/(3*width)*7)%256) / 255
	}
	return pixels
}

// ImageEncoders lists the tiny image encoders, by their names in ExpectedOfEncoder.
func ImageEncoders() []string { return []string{"idefics3", "qwen3_5", "gemma4", "gemma4_clamped"} }
