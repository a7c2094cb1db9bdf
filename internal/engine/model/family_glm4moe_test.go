package model

import "testing"

// eachScoredRule returns a change to the routing of every layer.
func eachScoredRule(change func(*scoredRule)) func(*Model) {
	return each(func(r *routed) {
		rule := r.rule.(scoredRule)
		change(&rule)
		r.rule = rule
	})
}

func TestEveryFeatureOfGLMMovesTheLogits(t *testing.T) {
	checkFeatures(t, []feature{
		{"glm4moe", "query bias", each(func(a *attention) { a.query.bias = nil })},
		{"glm4moe", "key bias", each(func(a *attention) { a.key.bias = nil })},
		{"glm4moe", "value bias", each(func(a *attention) { a.value.bias = nil })},
		{"glm4moe", "norm of each head", each(func(a *attention) { a.queryNorm = nil })},
		{"glm4moe", "partial rotation", func(m *Model) { m.rotations[0].dims = m.rotations[0].headDim }},
		{"glm4moe", "leading dense layer", func(m *Model) { m.layers[0].feedForward = nil }},
		{"glm4moe", "shared expert", each(func(r *routed) { r.sharedSize = 0 })},
		{"glm4moe", "sigmoid", eachScoredRule(func(r *scoredRule) { r.scoring = bySoftmax })},
		{"glm4moe", "selection bias", eachScoredRule(func(r *scoredRule) { r.bias = nil })},
		{"glm4moe", "groups", eachScoredRule(func(r *scoredRule) { r.groupsUsed = r.groups })},
		{"glm4moe", "normalized weights", eachScoredRule(func(r *scoredRule) { r.isNormalized = false })},
		{"glm4moe", "scale", eachScoredRule(func(r *scoredRule) { r.scale = 1 })},
	})
}

func TestGLMIsRefusedByName(t *testing.T) {
	checkRefusals(t, familyPath(t, "glm4moe"), spoils{
		"expert_gating_func is not supported":     set("glm4moe.expert_gating_func", uint32(3)),
		"expert_weights_scale must be":            set("glm4moe.expert_weights_scale", float32(-1)),
		"expert_weights_norm must be":             set("glm4moe.expert_weights_norm", "yes"),
		"expert_group_count does not suit":        set("glm4moe.expert_group_count", uint32(3)),
		"expert_group_used_count must be":         set("glm4moe.expert_group_used_count", uint32(5)),
		"blk.1.ffn_gate.weight is missing":        set("glm4moe.leading_dense_block_count", uint32(2)),
		"blk.1.ffn_gate_shexp.weight has shape":   set("glm4moe.expert_shared_count", uint32(1)),
		"blk.1.exp_probs_b.bias is missing":       edit("blk.1.exp_probs_b.bias", hide),
		"blk.1.attn_q_norm.weight is missing":     edit("blk.1.attn_q_norm.weight", hide),
		"prism.hadamard.version is not supported": set("prism.hadamard.version", uint32(1)),
	})
}
