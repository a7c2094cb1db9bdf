package model

import (
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
)

func TestEveryFeatureOfInklingMovesTheLogits(t *testing.T) {
	const never = float32(1e4)
	checkFileFeatures(t, "inkling2", fileChanges{
		"embedding's norm":         filled("token_embd_norm", 1),
		"mixer's choice of blocks": filled("attn_res_query", 0),
		"experts' choice":          filled("ffn_res_query", 0),
		"head's choice":            filled("output_res_query", 0),
		"size of a block":          setting("attn_res.block_size", uint32(1)),
		"norm of the keys' input":  filled("attn_k_inp_norm", 1),
		"keys' convolution":        filled("attn_k_conv.", 0),
		"values' convolution":      filled("attn_v_conv.", 0),
		"keys' own taps":           filled("attn_k_conv_proj", 0),
		"values' own taps":         filled("attn_v_conv_proj", 0),
		"mixer's convolution":      filled("attn_post_conv", 0),
		"experts' convolution":     filled("ffn_post_conv", 0),
		"relative bias":            filled("attn_rel_bias", 0),
		"queries' scales":          filled("attn_q_clip", 1),
		"limit of queries":         setting("attention.qk_clip", never),
		"limit of the bias":        setting("attention.relative_clip", never),
		"sharpening":               setting("attention.log_scale_alpha", float32(0)),
		"sinks":                    filled("attn_sink_proj", 0),
		"attention gate":           filled("attn_gate", 0),
		"gate's cap":               setting("activation.situ_beta", never),
		"up's cap":                 setting("activation.situ_linear_beta", never),
		"selection bias":           filled("exp_probs_b", 0),
		"experts' scale":           setting("expert_weights_scale", float32(1)),
		"softcap":                  setting("final_logit_softcapping", float32(0)),
	})
	checkFileFeatures(t, "inkling2_loop", fileChanges{
		"third visit":       setting("loop.count", uint32(2)),
		"messages' queries": filled("loop_msg_query", 0),
		"gains":             filled("_ctrl_gain", 0),
		"forgetting":        filled("_ctrl_forget", 0),
		"keys' own blend":   filled("loop_k_ctrl_down", 0),
		"experts' blend":    filled("loop_ffn_ctrl_down", 0),
	})
	checkFeatures(t, []feature{
		{"inkling2", "window", func(m *Model) { m.layers[0].mixer.(*relative).window-- }},
		{"inkling2", "values' norm", each(func(r *relative) { r.valueNorm = nil })},
		{"inkling2", "capped GLU", each(func(c *convolved) { c.feedForward.(*routed).glu.Form = device.ClampedSwiGLU })},
	})
}

func TestInklingIsRefusedByName(t *testing.T) {
	checkRefusals(t, familyPath(t, "inkling2"), spoils{"makes 31 blocks, and at most 30": func(f *gguf.File) {
		f.Metadata["inkling2.block_count"], f.Metadata["inkling2.attn_res.block_size"] = uint32(31), uint32(1)
	}})
	checkRefusals(t, familyPath(t, "inkling2_loop"), spoils{
		"must enclose whole blocks of 2 layers":  set("inkling2_loop.loop.start", uint32(3)),
		"loop.count must be":                     set("inkling2_loop.loop.count", uint32(100)),
		"sliding_window_pattern must list 7":     set("inkling2_loop.attention.sliding_window_pattern", []bool{true}),
		"must be multiples of 8":                 set("inkling2_loop.attention.sliding_window", uint32(20)),
		"activation.situ_beta must be":           set("inkling2_loop.activation.situ_beta", float32(0)),
		"token_embd.weight has shape":            set("inkling2_loop.vocab_size_unpadded", uint32(401)),
		"blk.2.loop_msg_query.weight is missing": edit("blk.2.loop_msg_query.weight", hide),
	})
}
