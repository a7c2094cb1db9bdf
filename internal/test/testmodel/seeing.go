package testmodel

import (
	"bytes"
	"image"
	"image/png"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// Seeing returns the file of the Family "llama3", "qwen3_5_moe" or "gemma4_moe", with the special tokens for pictures, and with a
// tiny mmproj file of the matching kind beside it. A picture takes at most 24 rows, or for the first up to five tiles.
func Seeing(t testing.TB, family string) (path string) {
	t.Helper()
	kind := map[string]struct {
		encoder, lastLayer string
		tokens             []string
	}{
		"llama3":      {"idefics3", "mm.model.fc.", []string{"<image>", "<fake_token_around_image>", "<global-img>"}},
		"qwen3_5_moe": {"qwen3_5", "mm.2.", []string{"<|image_pad|>", "<|vision_start|>", "<|vision_end|>"}},
		"gemma4_moe":  {"gemma4", "mm.input_projection.", []string{"<|image|>", "<|image>", "<image|>"}},
	}[family]
	source, _, _ := Family(t, family)
	path = filepath.Join(t.TempDir(), family+".gguf")
	rewrite(t, source, path, "", func(m gguf.Metadata) { replaceLastTokens(m, kind.tokens) })
	projector := filepath.Join(filepath.Dir(path), "mmproj.gguf")
	rewrite(t, EncoderFile(t, "mmproj-"+kind.encoder), projector, kind.lastLayer, func(m gguf.Metadata) {
		rowPixels := uint32(8 * 8)
		if family == "gemma4_moe" {
			rowPixels = 12 * 12
		}
		m["clip.vision.projection_dim"], m["clip.vision.preproc_image_size"] = uint32(64), uint32(48)
		m["clip.vision.image_min_pixels"], m["clip.vision.image_max_pixels"] = 4*rowPixels, 24*rowPixels
	})
	return path
}

// replaceLastTokens makes special tokens of those that the last merges give.
func replaceLastTokens(m gguf.Metadata, spellings []string) {
	const control = 3
	tokens, _ := m.Texts("tokenizer.ggml.tokens")
	merges, _ := m.Texts("tokenizer.ggml.merges")
	kinds := m["tokenizer.ggml.token_type"].([]int32)
	for i, spelling := range spellings {
		tokens[len(tokens)-1-i], kinds[len(tokens)-1-i] = spelling, control
	}
	m["tokenizer.ggml.tokens"], m["tokenizer.ggml.merges"] = tokens, merges[:len(merges)-len(spellings)]
}

// rewrite copies a file with edited metadata. Tensors whose names start with doubled, if that is set, get each row twice.
func rewrite(t testing.TB, from, to, doubled string, edit func(gguf.Metadata)) {
	t.Helper()
	file, err := gguf.Open(from)
	must(t, err)
	defer file.Close()
	edit(file.Metadata)
	header, data := gguf.Header{Metadata: file.Metadata, Tensors: slices.Clone(file.Tensors)}, []byte{}
	for i := range header.Tensors {
		tensor := &header.Tensors[i]
		values, err := io.ReadAll(io.NewSectionReader(file, tensor.Offset, tensor.Bytes))
		must(t, err)
		if doubled != "" && strings.HasPrefix(tensor.Name, doubled) {
			values = slices.Repeat(values, 2)
			tensor.Shape[len(tensor.Shape)-1] *= 2
		}
		tensor.Offset, tensor.Bytes, data = int64(len(data)), int64(len(values)), append(data, values...)
	}
	writeGGUF(t, to, header, bytes.NewReader(data))
}

// Embedder returns the file of the Family "qwen3" as a model that embeds by its last token, as Qwen3-Embedding does.
func Embedder(t testing.TB) (path string) {
	t.Helper()
	const lastPooling = 3
	source, _, _ := Family(t, "qwen3")
	path = source + ".embedder.gguf"
	rewrite(t, source, path, "", func(m gguf.Metadata) { m["qwen3.pooling_type"] = uint32(lastPooling) })
	must(t, os.Remove(source))
	return path
}

// PNG returns a picture with a pattern that depends on seed.
func PNG(t testing.TB, width, height, seed int) []byte {
	t.Helper()
	m := image.NewNRGBA(image.Rect(0, 0, width, height))
	for i := range m.Pix {
		m.Pix[i] = uint8(i/32*(seed+3) + i%4*seed*41)
		if i%4 == 3 {
			m.Pix[i] = 255
		}
	}
	var file bytes.Buffer
	must(t, png.Encode(&file, m))
	return file.Bytes()
}
