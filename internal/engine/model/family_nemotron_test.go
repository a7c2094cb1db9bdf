package model

import (
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

func TestEveryFeatureOfNemotronMovesTheLogits(t *testing.T) {
	const nano, super = "nemotron_h_moe", "nemotron_h_moe_latent"
	firstGroup := func(n *mamba) {
		n.groupNorm.file = pickedRows{n.groupNorm.file, n.groupNorm.tensor.Offset, 4 * n.groupNorm.cols, func(int) int { return 0 }}
	}
	checkFeatures(t, []feature{
		{nano, "order of taps", each(func(n *mamba) { n.convolution.arrange = nil })},
		{nano, "convolution's bias", each(func(n *mamba) { n.convolutionBias.scale = 0 })},
		{nano, "step's input", each(func(n *mamba) { n.step = nil })},
		{nano, "step's bias", each(func(n *mamba) { n.stepBias.scale = 0 })},
		{nano, "decay", each(func(n *mamba) { n.decayScale.scale = 0 })},
		{nano, "memory", each(func(n *mamba) { n.decayScale.scale = 1e6 })},
		{nano, "skip", each(func(n *mamba) { n.skip.scale = 0 })},
		{nano, "output gate", each(func(n *mamba) { n.outputGate = nil })},
		{nano, "norm of each group", each(firstGroup)},
		{nano, "unrotated keys", func(m *Model) { m.rotations[0].rope = rope{dims: m.rotations[0].headDim, base: 10000} }},
		{nano, "squared ReLU", each(func(r *routed) { r.shared.gate = r.shared.up })},
		{nano, "shared expert", each(func(r *routed) { r.sharedSize = 0 })},
		{nano, "sigmoid", eachScoredRule(func(r *scoredRule) { r.scoring = bySoftmax })},
		{nano, "selection bias", eachScoredRule(func(r *scoredRule) { r.bias = nil })},
		{nano, "normalized weights", eachScoredRule(func(r *scoredRule) { r.isNormalized = false })},
		{nano, "scale", eachScoredRule(func(r *scoredRule) { r.scale = 1 })},
		{super, "projection to the latent", each(func(r *routed) { r.toLatent = nil })},
		{super, "projection from the latent", each(func(r *routed) { r.fromLatent = nil })},
		{super, "shared expert", each(func(r *routed) { r.sharedSize = 0 })},
	})
}

func TestNemotronTakesEitherEpsilon(t *testing.T) {
	const usual, other = "nemotron_h_moe.attention.layer_norm_rms_epsilon", "nemotron_h_moe.attention.layer_norm_epsilon"
	file, _ := describe(t, familyPath(t, "nemotron_h_moe"))
	file.Metadata[usual], file.Metadata[other] = float32(0.5), float32(0.25)
	ofBoth := must(Describe(file)).normEpsilon
	delete(file.Metadata, usual)
	if ofOther := must(Describe(file)).normEpsilon; ofBoth != 0.5 || ofOther != 0.25 {
		t.Errorf("the epsilon is %v with both settings, and %v with one", ofBoth, ofOther)
	}
}

func TestNemotronIsRefusedByName(t *testing.T) {
	const prefix = "nemotron_h_moe."
	checkRefusals(t, familyPath(t, "nemotron_h_moe"), spoils{
		"ssm.conv_kernel is not supported":    set(prefix+"ssm.conv_kernel", uint32(3)),
		"4 Mamba heads with 320 values":       set(prefix+"ssm.inner_size", uint32(4*80)),
		"ssm.state_size is not supported":     set(prefix+"ssm.state_size", uint32(48)),
		"cannot form 3 equal groups":          set(prefix+"ssm.group_count", uint32(3)),
		"feed_forward_length must list 5":     set(prefix+"feed_forward_length", []int32{0, 96}),
		"head_count_kv must list 5":           set(prefix+"attention.head_count_kv", []int32{0, 0, 0, -2, 0}),
		"expert_used_count must be one whole": set(prefix+"expert_used_count", []int32{0, 2, 0, 0, 3}),
		"blk.1.ffn_up_exps.weight has shape":  set(prefix+"moe_latent_size", uint32(16)),
		"moe_latent_size must be":             set(prefix+"moe_latent_size", uint32(64)),
		"blk.0.ssm_conv1d.bias is missing":    edit("blk.0.ssm_conv1d.bias", hide),
		"blk.2.ssm_d is missing":              edit("blk.2.ssm_d", hide),
		"blk.4.ffn_gate_inp.weight has shape": edit("blk.4.ffn_gate_inp.weight", func(t *gguf.Tensor) { t.Shape[1]-- }),
		"attention.layer_norm_rms_epsilon must be": func(f *gguf.File) {
			delete(f.Metadata, prefix+"attention.layer_norm_rms_epsilon")
			delete(f.Metadata, prefix+"attention.layer_norm_epsilon")
		},
	})
}
