package model

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/kernels"
)

func TestTheVariantsOfDeepSeekMatchTransformers(t *testing.T) {
	for _, family := range []string{"deepseek2_glm", "deepseek2_lite"} {
		if got := logitError(t, family, unchanged); !(got < tolerance) {
			t.Errorf("%s has an error of %.4f", family, got)
		}
	}
}

func TestEveryFeatureOfDeepSeekMovesTheLogits(t *testing.T) {
	eachRotation := func(change func(*rotation)) func(*Model) {
		return func(m *Model) {
			for _, r := range m.rotations {
				change(r)
			}
		}
	}
	noMScale := each(func(l *latent) { l.scale = 0.14434 }) // 1/√48
	checkFeatures(t, []feature{
		{"deepseek2", "norm of the compressed query", each(func(l *latent) { l.queryNorm = nil })},
		{"deepseek2", "norm of the latent", each(func(l *latent) { l.latentNorm = nil })},
		{"deepseek2", "rotation at the end", eachRotation(func(r *rotation) { r.turnsEnd = false })},
		{"deepseek2", "YaRN's frequencies", eachRotation(func(r *rotation) { r.yarn = yarn{} })},
		{"deepseek2", "YaRN's rounding", eachRotation(func(r *rotation) { r.yarn.roundsOutward = false })},
		{"deepseek2", "plain rotation", eachRotation(func(r *rotation) { r.gain = 1.277 })},
		{"deepseek2", "mscale", noMScale},
		{"deepseek2", "leading dense layer", func(m *Model) { m.layers[0].feedForward = nil }},
		{"deepseek2", "shared expert", each(func(r *routed) { r.sharedSize = 0 })},
		{"deepseek2", "selection bias", eachScoredRule(func(r *scoredRule) { r.bias = nil })},
		{"deepseek2", "groups", eachScoredRule(func(r *scoredRule) { r.groupsUsed = r.groups })},
		{"deepseek2", "normalized weights", eachScoredRule(func(r *scoredRule) { r.isNormalized = false })},
		{"deepseek2", "scale", eachScoredRule(func(r *scoredRule) { r.scale = 1 })},
		{"deepseek2_glm", "sigmoid", eachScoredRule(func(r *scoredRule) { r.scoring = bySoftmax })},
		{"deepseek2_lite", "mscale", noMScale},
		{"deepseek2_lite", "softmax", eachScoredRule(func(r *scoredRule) { r.scoring = bySigmoid })},
		{"deepseek2_lite", "weights as they are", eachScoredRule(func(r *scoredRule) { r.isNormalized = true })},
	})
}

// draft is a model file in memory, for a test to change.
type draft struct {
	gguf.Header
	data map[string][]byte // by tensor
}

// changedError is logitError for a family's file after a change.
func changedError(t *testing.T, family string, change func(*draft)) float64 {
	path, tokens, want := testmodel.Family(t, family)
	file, _ := describe(t, path)
	d := &draft{gguf.Header{Metadata: file.Metadata, Tensors: slices.Clone(file.Tensors)}, map[string][]byte{}}
	for _, tensor := range file.Tensors {
		d.data[tensor.Name] = must(io.ReadAll(io.NewSectionReader(file, tensor.Offset, tensor.Bytes)))
	}
	change(d)
	path = filepath.Join(t.TempDir(), "changed.gguf")
	check(gguf.WriteFile(path, &d.Header, func(w *gguf.Writer) error {
		for _, tensor := range d.Tensors {
			must(w.Write(d.data[tensor.Name]))
		}
		return nil
	}))
	r := newRig(t, path, 1, unchanged)
	segment := r.newSequence().at(tokens, 0, len(tokens))
	segment.Logits = len(want)
	return relativeError(r.run(segment), slices.Concat(want...))
}

func (d *draft) floats(name string) (values []float32, shape []int) {
	tensor, _ := d.Tensor(name)
	values = make([]float32, tensor.Values())
	check(quant.Dequantize(tensor.Type, values, d.data[name]))
	return values, tensor.Shape
}

func encode(kind gguf.Type, values []float32) []byte {
	format, _ := kernels.FormatOf(uint32(kind))
	data := make([]byte, format.PackedBytes(1, len(values))/kernels.TileRows)
	check(quant.Quantize(kind, data, values))
	return data
}

// addKVB gives each layer the checkpoint's kv_b_proj, as files had it before llama.cpp's converter began to split it.
func (d *draft) addKVB(kind gguf.Type) {
	for _, tensor := range d.Tensors {
		layer, ok := strings.CutSuffix(tensor.Name, "attn_k_b.weight")
		if !ok {
			continue
		}
		keys, shape := d.floats(tensor.Name)
		values, _ := d.floats(layer + "attn_v_b.weight")
		own, rank, heads := shape[0], shape[1], shape[2]
		var both []float32
		for head := range heads {
			for i := range own * rank {
				both = append(both, keys[(head*rank+i%rank)*own+i/rank])
			}
			both = append(both, values[head*len(values)/heads:][:len(values)/heads]...)
		}
		name := layer + "attn_kv_b.weight"
		d.Tensors = append(d.Tensors, gguf.Tensor{Name: name, Type: kind, Shape: []int{rank, len(both) / rank}})
		d.data[name] = encode(kind, both)
	}
}

func (d *draft) useOldSettings() {
	for _, key := range []string{"deepseek2.attention.key_length", "deepseek2.attention.value_length"} {
		d.Metadata[key] = d.Metadata[key+"_mla"]
		delete(d.Metadata, key+"_mla")
	}
	d.Metadata["deepseek2.attention.head_count_kv"] = d.Metadata["deepseek2.attention.head_count"]
}

func isSplitMap(t gguf.Tensor) bool {
	return strings.HasSuffix(t.Name, "attn_k_b.weight") || strings.HasSuffix(t.Name, "attn_v_b.weight")
}

func oldLayout(kind gguf.Type) func(*draft) {
	return func(d *draft) {
		d.addKVB(kind)
		d.useOldSettings()
		d.Tensors = slices.DeleteFunc(d.Tensors, isSplitMap)
	}
}

// addPredictionHead appends a copy of layer 1, with the tensors that only such a layer has.
func (d *draft) addPredictionHead() {
	blocks, _ := d.Metadata.Int("deepseek2.block_count")
	d.Metadata["deepseek2.block_count"], d.Metadata["deepseek2.nextn_predict_layers"] = uint32(blocks+1), uint32(1)
	names := strings.NewReplacer("blk.1.", "", "output_norm", "nextn.enorm", "token_embd", "nextn.embed_tokens")
	for _, tensor := range d.Tensors {
		if name, data := names.Replace(tensor.Name), d.data[tensor.Name]; name != tensor.Name {
			tensor.Name = fmt.Sprintf("blk.%d.%s", blocks, name)
			d.Tensors, d.data[tensor.Name] = append(d.Tensors, tensor), data
		}
	}
}

func TestEveryLayoutOfDeepSeekGivesTheSameLogits(t *testing.T) {
	const multiplier = "deepseek2.rope.scaling.yarn_log_multiplier"
	for _, family := range []string{"deepseek2", "deepseek2_glm", "deepseek2_lite"} {
		want := logitError(t, family, unchanged)
		for name, change := range map[string]func(*draft){
			"only attn_kv_b":    oldLayout(gguf.BF16),
			"attn_kv_b as F32":  oldLayout(gguf.F32),
			"all three tensors": func(d *draft) { d.addKVB(gguf.Q8_0) },
			"ik_llama.cpp's first layout": func(d *draft) {
				d.addKVB(gguf.Q8_0)
				d.useOldSettings()
				for i, tensor := range d.Tensors {
					if isSplitMap(tensor) {
						d.Tensors[i].Shape = []int{tensor.Shape[0], tensor.Shape[1] * tensor.Shape[2]}
					}
				}
			},
			"no scoring":        func(d *draft) { delete(d.Metadata, "deepseek2.expert_gating_func") },
			"a prediction head": (*draft).addPredictionHead,
		} {
			if got := changedError(t, family, change); got != want {
				t.Errorf("%s with %s has an error of %g, and not %g", family, name, got, want)
			}
		}
		if got := changedError(t, family, oldLayout(gguf.Q8_0)); !(got < 10*tolerance) {
			t.Errorf("%s with a quantized attn_kv_b has an error of %.4f", family, got)
		}
	}
	noRank := func(d *draft) { delete(d.Metadata, "deepseek2.attention.q_lora_rank") }
	if got := changedError(t, "deepseek2_lite", noRank); !(got < tolerance) {
		t.Errorf("V2-Lite without a q_lora_rank has an error of %.4f", got)
	}
	for family, mscale := range map[string]float32{"deepseek2": 1, "deepseek2_lite": 0.707} {
		if got := changedError(t, family, func(d *draft) { d.Metadata[multiplier] = mscale }); !(got < tolerance) {
			t.Errorf("%s with mscale_all_dim itself as its multiplier has an error of %.4f", family, got)
		}
	}
}

func TestHeadsAreTransposedFromAnyTypeAndInAnyPieces(t *testing.T) {
	const heads, rows, headRows, cols, start = 3, 32, 48, 256, 64
	rng, values := rand.New(rand.NewPCG(1, 1)), make([]float32, heads*headRows*cols)
	for _, kind := range []gguf.Type{gguf.F16, gguf.Q8_0, gguf.Q4_K, gguf.Q6_K, gguf.MXFP4} {
		for i := range values {
			values[i] = float32(rng.NormFloat64())
		}
		data := encode(kind, values)
		check(quant.Dequantize(kind, values, data))
		format, _ := kernels.FormatOf(uint32(kind))
		both := fileMatrix{Tensor: gguf.Tensor{Offset: start, Bytes: int64(len(data))}, format: format, cols: cols}
		file := transposedHeads{bytes.NewReader(append(make([]byte, start), data...)), both, heads, rows, gguf.F32}
		raw, got := make([]byte, 4*heads*rows*cols), make([]float32, heads*rows*cols)
		for from, to := 0, 0; from < len(raw); from = to {
			to = min(len(raw), from+1+rng.IntN(len(raw)/2))
			must(file.ReadAt(raw[from:to], int64(from)))
		}
		check(quant.Dequantize(gguf.F32, got, raw))
		for i, weight := range got {
			head, col, row := i/(rows*cols), i/rows%cols, i%rows
			if want := values[(head*headRows+row)*cols+col]; max(weight-want, want-weight) > 1e-5 {
				t.Fatalf("%s: head %d has %g in row %d and column %d, want %g", kind, head, weight, row, col, want)
			}
		}
	}
}

func TestAPositionKeepsOnlyItsLatent(t *testing.T) {
	const layers, numbers, groups = 3, 64 + 16, 3
	for kind, want := range map[kernels.KVType]int{kernels.KVF16: 2 * numbers, kernels.KVQ8: numbers + 2*groups} {
		_, m := describe(t, familyPath(t, "deepseek2"))
		m.UseKVType(kind)
		if got := m.PageBytes() / kernels.PagePositions / layers; got != want || len(m.PageBounds()) != layers+1 {
			t.Errorf("in %s it takes %d bytes, want %d; the bounds for narrow pages are %v", kind, got, want, m.PageBounds())
		}
	}
	if got := logitError(t, "deepseek2", func(m *Model) { m.UseKVType(kernels.KVQ8) }); !(got < 10*tolerance) {
		t.Errorf("with 8-bit latents the error is %.4f", got)
	}
}

func TestDeepSeekIsRefusedByName(t *testing.T) {
	checkRefusals(t, familyPath(t, "deepseek2"), spoils{
		"temperature_scale is not supported":     set("deepseek2.attention.temperature_scale", float32(0.1)),
		"yarn_log_multiplier must be":            set("deepseek2.rope.scaling.yarn_log_multiplier", float32(-1)),
		`rope scaling "linear" is not supported`: set("deepseek2.rope.scaling.type", "linear"),
		"kv_lora_rank must be":                   set("deepseek2.attention.kv_lora_rank", uint32(1024)),
		"key_length is not supported unless":     set("deepseek2.attention.key_length", uint32(48)),
		"value_length_mla must be a multiple":    set("deepseek2.attention.value_length_mla", uint32(24)),
		"head_count_kv is not supported":         set("deepseek2.attention.head_count_kv", uint32(2)),
		"blk.0.attn_q.weight is missing":         set("deepseek2.attention.q_lora_rank", uint32(0)),
		"blk.1.attn_k_b.weight is missing":       edit("blk.1.attn_k_b.weight", hide),
		"blk.1.attn_kv_a_norm.weight is missing": edit("blk.1.attn_kv_a_norm.weight", hide),
		"blk.2.attn_v_b.weight has shape":        edit("blk.2.attn_v_b.weight", func(t *gguf.Tensor) { slices.Reverse(t.Shape) }),
		"rope.dimension_count must be a multiple": func(f *gguf.File) {
			f.Metadata["deepseek2.rope.dimension_count"], f.Metadata["deepseek2.attention.key_length"] = uint32(8), uint32(72)
		},
	})
}

// BenchmarkTransposeHead reads one of the 7,808 heads of DeepSeek V3 from an attn_kv_b.
func BenchmarkTransposeHead(b *testing.B) {
	const rows, cols = 128, 512
	rng, values := rand.New(rand.NewPCG(1, 1)), make([]float32, rows*cols)
	for i := range values {
		values[i] = float32(rng.NormFloat64())
	}
	for _, kind := range []gguf.Type{gguf.Q4_K, gguf.Q8_0} {
		format, _ := kernels.FormatOf(uint32(kind))
		file := transposedHeads{bytes.NewReader(encode(kind, values)), fileMatrix{format: format, cols: cols}, 1, rows, gguf.F16}
		b.Run(kind.String(), func(b *testing.B) {
			for dst := make([]byte, 2*rows*cols); b.Loop(); {
				must(file.ReadAt(dst, 0))
			}
		})
	}
}
