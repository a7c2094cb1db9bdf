//go:build !race

package inspect

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/synth"
	"github.com/sluice/sluice/internal/engine"
)

// publishedFile is what a log says of a real file. Its tensors are those of a replica in Q4_K_M, changed by layout.
type publishedFile struct {
	name, source string
	replica      string
	settings     string
	isPartial    bool // the replica has the other settings
	layout       func([]gguf.Tensor) []gguf.Tensor

	tensors int
	// types gives the weight types, with the number of tensors where the replica must have it too. A log does not say
	// which matrix has which type, so the types without a number are dealt out to the matrices in turn.
	types         string
	billions, gib string // of all tensors, with the log's digits
}

// Nothing here is shared between goroutines, and the vocabularies would take long under the race detector.
func TestPublishedHeadersAreAccepted(t *testing.T) {
	for _, p := range publishedFiles() {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			t.Log("from", p.source)
			file := openHeader(t, p.header(t))
			d := describe(file, engine.Config{MemoryBytes: 64 << 30}, false)
			if !d.Fit.Runs || d.Fit.Reason != "" || d.Fit.Context < 32768 {
				t.Errorf("in 64 GiB: %+v", d.Fit)
			}
			if p.tensors != 0 && len(file.Tensors) != p.tensors {
				t.Errorf("%d tensors, want %d", len(file.Tensors), p.tensors)
			}
			counts := map[string]int{}
			for _, tensor := range file.Tensors {
				counts[tensor.Type.String()]++
			}
			for word := range strings.FieldsSeq(p.types) {
				if kind, want, ok := strings.Cut(word, "="); ok && strconv.Itoa(counts[kind]) != want {
					t.Errorf("want %s, got %v", word, counts)
				}
			}
			checkFigure(t, "billion weights", float64(d.Parameters)/1e9, p.billions)
			checkFigure(t, "GiB", float64(d.ExpertBytes+d.OtherBytes)/(1<<30), p.gib)
		})
	}
}

func checkFigure(t *testing.T, unit string, value float64, want string) {
	_, decimals, _ := strings.Cut(want, ".")
	if got := strconv.FormatFloat(value, 'f', len(decimals), 64); want != "" && got != want {
		t.Errorf("%s %s, want %s", got, unit, want)
	}
}

func (p publishedFile) header(t *testing.T) *gguf.Header {
	h, err := synth.Replica{Of: p.replica, HasHead: strings.Contains(p.settings, "nextn_predict_layers")}.Header()
	if err != nil {
		t.Fatal(err)
	}
	if p.layout != nil {
		h.Tensors = p.layout(h.Tensors)
	}
	dealTypes(h.Tensors, strings.Fields(p.types))
	architecture, _ := h.Metadata.Text("general.architecture")
	maps.DeleteFunc(h.Metadata, func(key string, _ any) bool {
		isSetting := strings.HasPrefix(key, architecture+".") || strings.HasSuffix(key, "_token_id") || strings.HasSuffix(key, "_token")
		return isSetting && !p.isPartial
	})
	for word := range strings.FieldsSeq(p.settings) {
		key, text, _ := strings.Cut(word, "=")
		if key[0] == '.' {
			h.Metadata["tokenizer.ggml"+key] = parseSetting(text)
		} else {
			h.Metadata[architecture+"."+key] = parseSetting(text)
		}
	}
	merges, _ := h.Metadata.Texts("tokenizer.ggml.merges")
	h.Metadata["tokenizer.ggml.merges"] = merges[:1] // they are made up, and only take time
	return h
}

func parseSetting(text string) any {
	if value, ok := parseAs[uint32](text); ok {
		return value
	}
	if value, ok := parseAs[float32](text); ok {
		return value
	}
	if value, ok := parseAs[bool](text); ok {
		return value
	}
	if value, ok := parseAs[[]int32](text); ok {
		return value
	}
	if value, ok := parseAs[[]uint64](text); ok {
		return value
	}
	if value, ok := parseAs[[]float32](text); ok {
		return value
	}
	if value, ok := parseAs[[]bool](text); ok {
		return value
	}
	return text
}

func parseAs[T any](text string) (value T, ok bool) {
	err := json.Unmarshal([]byte(text), &value)
	return value, err == nil
}

// dealTypes gives the quantized tensors the named types in turn. One whose rows do not suit its type gets Q8_0.
func dealTypes(tensors []gguf.Tensor, names []string) {
	var kinds []gguf.Type
	for kind := range gguf.Type(64) {
		if slices.Contains(names, kind.String()) {
			kinds = append(kinds, kind)
		}
	}
	for i, t := range tensors {
		if len(kinds) > 0 && t.Type.BlockValues() > 1 {
			tensors[i].Type = kinds[i%len(kinds)]
			if t.Shape[0]%tensors[i].Type.BlockValues() != 0 {
				tensors[i].Type = gguf.Q8_0
			}
		}
	}
}

// openHeader writes a header and reads it back, as that of a file whose weights are yet to be fetched.
func openHeader(t *testing.T, h *gguf.Header) *gguf.File {
	var header bytes.Buffer
	out, err := gguf.NewWriter(&header, h)
	if err != nil {
		t.Fatal(err)
	}
	open := func(string) (io.ReaderAt, int64, error) { return bytes.NewReader(header.Bytes()), out.Bytes(), nil }
	file, err := gguf.OpenWith(open, "model.gguf")
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func without(tensors []gguf.Tensor, roles ...string) []gguf.Tensor {
	return slices.DeleteFunc(tensors, func(t gguf.Tensor) bool {
		return slices.ContainsFunc(roles, func(role string) bool { return strings.HasSuffix(t.Name, "."+role+".weight") })
	})
}

// keepBothUpProjections is the layout of ik_llama.cpp's converter: attn_kv_b, and its two halves as plain matrices.
func keepBothUpProjections(tensors []gguf.Tensor) []gguf.Tensor {
	for i, t := range tensors {
		if layer, ok := strings.CutSuffix(t.Name, "attn_v_b.weight"); ok { // keys have as many values without their rotary part
			whole := []int{t.Shape[0], 2 * t.Shape[1] * t.Shape[2]}
			tensors = append(tensors, gguf.Tensor{Name: layer + "attn_kv_b.weight", Type: gguf.Q4_K, Shape: whole})
		}
		if strings.HasSuffix(t.Name, "attn_k_b.weight") || strings.HasSuffix(t.Name, "attn_v_b.weight") {
			tensors[i].Shape = []int{t.Shape[0], t.Shape[1] * t.Shape[2]}
		}
	}
	return tensors
}

// joinUpProjections is llama.cpp's layout until April 2025.
func joinUpProjections(tensors []gguf.Tensor) []gguf.Tensor {
	return without(keepBothUpProjections(tensors), "attn_k_b", "attn_v_b")
}

// joinDeltaInputs is Qwen3-Next's first layout. The log's 48 tensors of F16 are taken to be the shared experts' gates.
func joinDeltaInputs(tensors []gguf.Tensor) []gguf.Tensor {
	for i, t := range tensors {
		if layer, ok := strings.CutSuffix(t.Name, "attn_qkv.weight"); ok {
			tensors[i] = gguf.Tensor{Name: layer + "ssm_in.weight", Type: gguf.Q4_K, Shape: []int{2048, 12288}}
		}
		if strings.HasSuffix(t.Name, "ffn_gate_inp_shexp.weight") {
			tensors[i].Type = gguf.F16
		}
	}
	return without(tensors, "attn_gate")
}

// addHeadCopies gives GLM-4.5's prediction head its own embedding and output matrix.
func addHeadCopies(tensors []gguf.Tensor) []gguf.Tensor {
	for _, role := range []string{"embed_tokens", "shared_head_head"} {
		tensors = append(tensors, gguf.Tensor{Name: "blk.92.nextn." + role + ".weight", Type: gguf.Q8_0, Shape: []int{5120, 151552}})
	}
	return tensors
}
