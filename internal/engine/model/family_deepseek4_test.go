package model

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// hyperConnectionChanges hold for DeepSeek V4 and GLM-5.3-Flash.
func hyperConnectionChanges() fileChanges {
	unclamped := slices.Repeat([]float32{1e4}, 4)
	return fileChanges{
		"mixer's connections":   filled("hc_attn_fn", 0),
		"their bias":            filled("hc_ffn_base", 0),
		"their scales":          filled("hc_ffn_scale", 0.25),
		"Sinkhorn's iteration":  setting("hyper_connection.sinkhorn_iterations", uint32(1)),
		"experts' clamp":        setting("swiglu_clamp_exp", unclamped),
		"shared expert's clamp": setting("swiglu_clamp_shexp", unclamped),
	}
}

func TestEveryFeatureOfDeepSeek4MovesTheLogits(t *testing.T) {
	checkFileFeatures(t, "deepseek4", hyperConnectionChanges())
	checkFileFeatures(t, "deepseek4", fileChanges{
		"head's connection":       filled("output_hc_fn", 0),
		"window":                  setting("attention.sliding_window", uint32(21)),
		"sinks":                   filled("attn_sinks", -100),
		"entries' gates":          filled("attn_compressor_gate", 0),
		"places in a block":       filled("attn_compressor_ape", 0),
		"entries' norm":           filled("attn_compressor_norm", 1),
		"entries' rope":           setting("attention.compress_rope_freq_base", float32(100)),
		"YaRN":                    setting("rope.scaling.factor", float32(1.01)),
		"choice of entries":       setting("attention.indexer.top_k", uint32(512)),
		"number of entries":       setting("attention.indexer.top_k", uint32(6)),
		"indexer's weights":       filled("indexer.proj", 1),
		"indexer's gates":         filled("indexer_compressor_gate", 0),
		"root of softplus":        setting("expert_gating_func", uint32(bySigmoid)),
		"table of experts":        func(c *fileCopy) { c.data["blk.0.ffn_gate_tid2eid.weight"] = c.data["blk.1.ffn_gate_tid2eid.weight"] },
		"hashed experts' weights": filled("blk.0.ffn_gate_inp", 0),
	})
	checkFileFeatures(t, "deepseek4_long", fileChanges{"entries that span pages": filled("attn_compressor_kv", 0)})
	checkFeatures(t, []feature{
		{"deepseek4", "norm of each query", each(func(c *compressed) { c.queryNorm = nil })},
		{"deepseek4", "turning back", each(func(c *compressed) { c.rotationBack = c.rotation })},
		{"deepseek4", "groups", each(func(c *compressed) { slices.Reverse(c.groupOutputs) })},
	})
}

func TestDeepSeek4IsRefusedByName(t *testing.T) {
	checkRefusals(t, familyPath(t, "deepseek4"), spoils{
		"compress_ratios is not supported":         set("deepseek4.attention.compress_ratios", []int32{0, 4, 24, 4}),
		"4 heads cannot form 3 equal groups":       set("deepseek4.attention.output_group_count", uint32(3)),
		"head_count_kv is not supported":           set("deepseek4.attention.head_count_kv", uint32(2)),
		"sinkhorn_iterations must be":              set("deepseek4.hyper_connection.sinkhorn_iterations", uint32(1000)),
		"swiglu_clamp_exp must be":                 set("deepseek4.swiglu_clamp_exp", []float32{1}),
		"blk.2.ffn_gate_tid2eid.weight is missing": set("deepseek4.hash_layer_count", uint32(3)),
		"has type F32, and must have I32":          edit("blk.0.ffn_gate_tid2eid.weight", func(t *gguf.Tensor) { t.Type = gguf.F32 }),
		`"blk.1.engram_gate.weight" belongs to a feature`: func(f *gguf.File) {
			f.Tensors = append(f.Tensors, gguf.Tensor{Name: "blk.1.engram_gate.weight", Shape: []int{32}}) // as in V4.1
		},
	})
}
