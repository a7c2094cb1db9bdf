package model

import (
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

func TestEveryFeatureOfFlashNextMovesTheLogits(t *testing.T) {
	checkFileFeatures(t, "qwen4exp", fileChanges{
		"norm of each stream":  filled("hc_attn_norm", 1),
		"gates of the streams": filled("hc_ffn_up", 0),
		"gates of the head":    filled("output_hc_up", 0),
		"choice of blocks":     setting("attention.indexer.top_k", uint32(2048)),
		"number of blocks":     setting("attention.indexer.top_k", uint32(20)),
		"size of a block":      setting("attention.compress_ratios", []int32{8, 0, 0, 8}),
		"indexer's key norm":   filled("indexer.k_norm", 1),
		"indexer's query norm": filled("indexer.q_norm", 1),
		"table":                filled(TableTensor, 0),
		"hash":                 setting("ple.layer_multipliers", []uint64{3, 5, 7}),
		"end token":            setting("ple.eos_token_id", uint32(388)),
		"gate of the n-grams":  filled("ple_key", 0),
		"n-grams' convolution": filled("ple_conv1d", 0),
		"n-grams' query norm":  filled("ple_norm_query", 1),
		"convolution's norm":   filled("ple_norm_conv", 1),
	})
	checkFeatures(t, []feature{
		{"qwen4exp", "gains of the streams", each(func(l *gatedLink) { l.gain.factor = 1e-9 })},
		{"qwen4exp", "sigmoid gate", each(func(n *deltaNet) { n.HasSigmoidGate = false })},
		{"qwen4exp", "dilation", each(func(l *ngramLink) { l.convolution.Dilation = 1 })},
		{"qwen4exp", "turn by a block's first position", func(m *Model) {
			m.rotations[m.layers[0].mixer.(*attention).indexer.keys.rotation].lag = 0
		}},
	})
}

// The converter fuses matrices that the published files have apart.
func TestFlashNextRunsWithItsMatricesApart(t *testing.T) {
	got := changedError(t, "qwen4exp", func(c *fileCopy) {
		for _, link := range []string{"hc_attn", "hc_ffn"} {
			c.cut(link+"_down_inject", part{link + "_down", 32}, part{link + "_inject", 4})
		}
		c.cut("attn_qkv_gate", part{"attn_qkv", 128}, part{"attn_gate", 64})
		c.cut("ssm_beta_alpha", part{"ssm_beta", 2}, part{"ssm_alpha", 2})
	})
	if !(got < tolerance) {
		t.Errorf("the error is %.4f", got)
	}
}

func TestFlashNextIsRefusedByName(t *testing.T) {
	checkRefusals(t, familyPath(t, "qwen4exp"), spoils{
		"hyper_connection.count must be at least 2":     set("qwen4exp.hyper_connection.count", uint32(1)),
		"compress_ratios is not supported unless it is": set("qwen4exp.attention.compress_ratios", []int32{3, 0, 0, 3}),
		"compress_ratios must list 4":                   set("qwen4exp.attention.compress_ratios", []int32{4}),
		"top_k must be a multiple of 4":                 set("qwen4exp.attention.indexer.top_k", uint32(18)),
		"ple.layers must list one":                      set("qwen4exp.ple.layers", []int32{1, 2}),
		"ple.ngram_size must be at least 2":             set("qwen4exp.ple.ngram_size", uint32(1)),
		"ple.head_vocab_sizes must list 4":              set("qwen4exp.ple.head_vocab_sizes", []uint64{211, 0, 227, 229}),
		"expert_weights_scale is not supported":         set("qwen4exp.expert_weights_scale", float32(2)),
		TableTensor + " has shape":                      edit(TableTensor, func(t *gguf.Tensor) { t.Shape[1] = 800 }),
		TableTensor + " is missing":                     edit(TableTensor, hide),
	})
}
