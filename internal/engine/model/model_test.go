package model

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// spoils maps a part of an error message to the change that causes it.
type spoils map[string]func(*gguf.File)

func set(key string, value any) func(*gguf.File) {
	return func(f *gguf.File) { f.Metadata[key] = value }
}

func edit(name string, change func(*gguf.Tensor)) func(*gguf.File) {
	return func(f *gguf.File) {
		change(&f.Tensors[slices.IndexFunc(f.Tensors, func(t gguf.Tensor) bool { return t.Name == name })])
	}
}

func hide(t *gguf.Tensor) { t.Name = "hidden" }

func familyPath(t *testing.T, family string) string {
	path, _, _ := testmodel.Family(t, family)
	return path
}

func checkRefusals(t *testing.T, path string, cases spoils) {
	t.Helper()
	for want, spoil := range cases {
		file, _ := describe(t, path)
		spoil(file)
		if _, err := Describe(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestDescribeRefusesByName(t *testing.T) {
	for path, cases := range map[string]spoils{
		testmodel.GGUF(t, "moe", "q8_0"): {
			`architecture "mamba" is not supported`:    set("general.architecture", "mamba"),
			"granitemoe.block_count must be":           set("granitemoe.block_count", uint32(1<<30)),
			"granitemoe.attention.head_count must":     set("granitemoe.attention.head_count", uint32(0)),
			"granitemoe.expert_used_count must":        set("granitemoe.expert_used_count", uint32(9)),
			"granitemoe.logit_scale must be":           set("granitemoe.logit_scale", "six"),
			`rope scaling "yarn"`:                      set("granitemoe.rope.scaling.type", "yarn"),
			`rope scaling "linear"`:                    set("granitemoe.rope.scale_linear", float32(4)),
			"rope.scaling.attn_factor is not":          set("granitemoe.rope.scaling.attn_factor", float32(2)),
			"rope.dimension_count must be even":        set("granitemoe.rope.dimension_count", uint32(3)),
			"sliding_window is not supported":          set("granitemoe.attention.sliding_window", uint32(8)),
			"tensor blk.3.attn_norm.weight is missing": set("granitemoe.block_count", uint32(4)),
			`tensor "blk.2.`:                           set("granitemoe.block_count", uint32(2)),
			"blk.1.attn_k.weight has shape":            edit("blk.1.attn_k.weight", func(t *gguf.Tensor) { t.Shape[1]++ }),
			"has weight type TQ2_0":                    edit("blk.0.ffn_up_exps.weight", func(t *gguf.Tensor) { t.Type = 35 }),
		},
		familyPath(t, "qwen3_5"): {
			"qwen35.feed_forward_length must be": set("qwen35.feed_forward_length", uint32(0)),
		},
		familyPath(t, "qwen3_5_moe"): {
			"ssm.conv_kernel is not supported":      set("qwen35moe.ssm.conv_kernel", uint32(3)),
			"ssm.inner_size is not supported":       set("qwen35moe.ssm.inner_size", uint32(256)),
			"cannot share 3 key heads":              set("qwen35moe.ssm.group_count", uint32(3)),
			"recurrent_layers must list 4 booleans": set("qwen35moe.attention.recurrent_layers", []bool{true}),
			"nextn_predict_layers must be":          set("qwen35moe.nextn_predict_layers", uint32(4)),
			`tensor "blk.3.nextn.`:                  set("qwen35moe.nextn_predict_layers", uint32(0)),
			"blk.1.ssm_a is missing":                edit("blk.1.ssm_a", hide),
		},
		familyPath(t, "gemma4_moe"): {
			"embedding_length_per_layer_input is not supported": set("gemma4.embedding_length_per_layer_input", uint32(256)),
			"shared_kv_layers is not supported":                 set("gemma4.attention.shared_kv_layers", uint32(1)),
			"attention.causal is not supported":                 set("gemma4.attention.causal", false),
			"head_count_kv must list 3":                         set("gemma4.attention.head_count_kv", []int32{2, 2}),
			"sliding_window_pattern must list 3":                set("gemma4.attention.sliding_window_pattern", uint32(6)),
			"value_length_swa is not supported":                 set("gemma4.attention.value_length_swa", uint32(32)),
			"rope_freqs.weight is missing":                      edit("rope_freqs.weight", hide),
			"blk.0.attn_v.weight is missing":                    edit("blk.0.attn_v.weight", hide),
			"blk.1.ffn_gate_up_exps.weight has shape": edit("blk.1.ffn_gate_up_exps.weight", func(t *gguf.Tensor) {
				t.Shape[1] /= 2
			}),
		},
	} {
		checkRefusals(t, path, cases)
	}
}

// Older Qwen3.5 files have no list of their recurrent layers.
func TestAnIntervalNamesTheRecurrentLayers(t *testing.T) {
	path, _, _ := testmodel.Family(t, "qwen3_5_moe")
	file, listed := describe(t, path)
	delete(file.Metadata, "qwen35moe.attention.recurrent_layers")
	file.Metadata["qwen35moe.full_attention_interval"] = uint32(3)
	if got := must(Describe(file)).mixers; !slices.Equal(got, listed.mixers) {
		t.Errorf("got %+v, want %+v", got, listed.mixers)
	}
}

// fuseQKV is what llama.cpp's converter does with --fuse-qkv.
func (c *fileCopy) fuseQKV() {
	for _, query := range slices.Clone(c.Tensors) {
		layer, suffix, isQuery := strings.Cut(query.Name, "attn_q.")
		if !isQuery {
			continue
		}
		var fused []float32
		shape, last := slices.Clone(query.Shape), len(query.Shape)-1
		shape[last] = 0
		for _, part := range []string{"attn_q.", "attn_k.", "attn_v."} {
			name := layer + part + suffix
			values, ofPart := c.floats(name)
			fused, shape[last] = append(fused, values...), shape[last]+ofPart[last]
			c.Tensors = slices.DeleteFunc(c.Tensors, func(t gguf.Tensor) bool { return t.Name == name })
		}
		c.add(layer+"attn_qkv."+suffix, query.Type, fused, shape...)
	}
}

func TestFusedQKVGivesTheSameLogits(t *testing.T) {
	for _, family := range []string{"qwen2", "qwen3_5_moe", "gemma4", "glm4moe", "minimax-m2"} {
		path, tokens, _ := testmodel.Family(t, family)
		logits := func(path string) []float32 {
			r := newRig(t, path, 1, unchanged)
			return r.run(r.newSequence().at(tokens, 0, 5))
		}
		if !slices.Equal(logits(changedCopy(t, path, (*fileCopy).fuseQKV)), logits(path)) {
			t.Errorf("%s has other logits", family)
		}
	}
}

func TestChooseExperts(t *testing.T) {
	logits := []float32{1, 5, 1, 5, 0}
	chosen, weights := make([]int32, 3), make([]float32, 3)
	overChosen.route(chosen, weights, logits, nil)
	if !slices.Equal(chosen, []int32{1, 3, 0}) || weights[0] != weights[1] || weights[2] < 0.009 || weights[2] > 0.0091 {
		t.Errorf("chose %v with weights %v", chosen, weights)
	}
	chooseExperts(chosen, logits, []bool{true, true, false, false, false})
	if !slices.Equal(chosen, []int32{3, 2, 4}) {
		t.Errorf("with 0 and 1 absent, chose %v", chosen)
	}
}
