package model

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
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

// addKVB gives each layer the checkpoint's kv_b_proj, as files had it before llama.cpp's converter began to split it.
func (c *fileCopy) addKVB(kind gguf.Type) {
	for _, tensor := range c.Tensors {
		layer, ok := strings.CutSuffix(tensor.Name, "attn_k_b.weight")
		if !ok {
			continue
		}
		keys, shape := c.floats(tensor.Name)
		values, _ := c.floats(layer + "attn_v_b.weight")
		own, rank, heads := shape[0], shape[1], shape[2]
		var both []float32
		for head := range heads {
			for i := range own * rank {
				both = append(both, keys[(head*rank+i%rank)*own+i/rank])
			}
			both = append(both, values[head*len(values)/heads:][:len(values)/heads]...)
		}
		c.add(layer+"attn_kv_b.weight", kind, both, rank, len(both)/rank)
	}
}

func (c *fileCopy) useOldSettings() {
	for _, key := range []string{"deepseek2.attention.key_length", "deepseek2.attention.value_length"} {
		c.Metadata[key] = c.Metadata[key+"_mla"]
		delete(c.Metadata, key+"_mla")
	}
	c.Metadata["deepseek2.attention.head_count_kv"] = c.Metadata["deepseek2.attention.head_count"]
}

func isSplitMap(t gguf.Tensor) bool {
	return strings.HasSuffix(t.Name, "attn_k_b.weight") || strings.HasSuffix(t.Name, "attn_v_b.weight")
}

func oldLayout(kind gguf.Type) func(*fileCopy) {
	return func(c *fileCopy) {
		c.addKVB(kind)
		c.useOldSettings()
		c.Tensors = slices.DeleteFunc(c.Tensors, isSplitMap)
	}
}

// addPredictionHead appends a copy of layer 1, with the tensors that only such a layer has.
func (c *fileCopy) addPredictionHead() {
	blocks, _ := c.Metadata.Int("deepseek2.block_count")
	c.Metadata["deepseek2.block_count"], c.Metadata["deepseek2.nextn_predict_layers"] = uint32(blocks+1), uint32(1)
	names := strings.NewReplacer("blk.1.", "", "output_norm", "nextn.enorm", "token_embd", "nextn.embed_tokens")
	for _, tensor := range c.Tensors {
		if name, data := names.Replace(tensor.Name), c.data[tensor.Name]; name != tensor.Name {
			tensor.Name = fmt.Sprintf("blk.%d.%s", blocks, name)
			c.Tensors, c.data[tensor.Name] = append(c.Tensors, tensor), data
		}
	}
}

func TestEveryLayoutOfDeepSeekGivesTheSameLogits(t *testing.T) {
	const multiplier = "deepseek2.rope.scaling.yarn_log_multiplier"
	for _, family := range []string{"deepseek2", "deepseek2_glm", "deepseek2_lite"} {
		want := logitError(t, family, unchanged)
		for name, change := range map[string]func(*fileCopy){
			"only attn_kv_b":    oldLayout(gguf.BF16),
			"attn_kv_b as F32":  oldLayout(gguf.F32),
			"all three tensors": func(c *fileCopy) { c.addKVB(gguf.Q8_0) },
			"ik_llama.cpp's first layout": func(c *fileCopy) {
				c.addKVB(gguf.Q8_0)
				c.useOldSettings()
				for i, tensor := range c.Tensors {
					if isSplitMap(tensor) {
						c.Tensors[i].Shape = []int{tensor.Shape[0], tensor.Shape[1] * tensor.Shape[2]}
					}
				}
			},
			"no scoring":        func(c *fileCopy) { delete(c.Metadata, "deepseek2.expert_gating_func") },
			"a prediction head": (*fileCopy).addPredictionHead,
		} {
			if got := changedError(t, family, change); got != want {
				t.Errorf("%s with %s has an error of %g, and not %g", family, name, got, want)
			}
		}
		if got := changedError(t, family, oldLayout(gguf.Q8_0)); !(got < 10*tolerance) {
			t.Errorf("%s with a quantized attn_kv_b has an error of %.4f", family, got)
		}
	}
	noRank := func(c *fileCopy) { delete(c.Metadata, "deepseek2.attention.q_lora_rank") }
	if got := changedError(t, "deepseek2_lite", noRank); !(got < tolerance) {
		t.Errorf("V2-Lite without a q_lora_rank has an error of %.4f", got)
	}
	for family, mscale := range map[string]float32{"deepseek2": 1, "deepseek2_lite": 0.707} {
		if got := changedError(t, family, func(c *fileCopy) { c.Metadata[multiplier] = mscale }); !(got < tolerance) {
			t.Errorf("%s with mscale_all_dim itself as its multiplier has an error of %.4f", family, got)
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
