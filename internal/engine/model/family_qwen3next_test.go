package model

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestEveryFeatureOfQwen3NextMovesTheLogits(t *testing.T) {
	checkFeatures(t, []feature{
		{"qwen3next", "grouped value heads", each(func(n *deltaNet) { n.IsGrouped = false })},
		{"qwen3next", "order of rates and decays", each(func(n *deltaNet) { n.rate, n.decay = n.decay, n.rate })},
		{"qwen3next", "rates by key head", each(func(n *deltaNet) { n.rate.source.File = n.output.source.File })},
		{"qwen3next", "attention gate", each(func(a *attention) { a.gate = nil })},
		{"qwen3next", "norm of each head", each(func(a *attention) { a.queryNorm = nil })},
		{"qwen3next", "partial rotation", func(m *Model) { m.rotations[0].dims = m.rotations[0].headDim }},
		{"qwen3next", "YaRN's gain", func(m *Model) { m.rotations[0].gain = 1 }},
		{"qwen3next", "YaRN's frequencies", func(m *Model) { m.rotations[0].yarn = yarn{} }},
		{"qwen3next", "shared expert's gate", each(func(r *routed) { r.sharedGate = nil })},
		{"qwen3next", "softmax over the chosen", each(func(r *routed) { r.rule = overAll })},
	})
}

func TestOlderQwen3NextFilesGiveTheSameLogits(t *testing.T) {
	path, tokens, _ := testmodel.Family(t, "qwen3next")
	if !slices.Equal(logitsOf(t, testmodel.OlderQwen3Next(t), tokens), logitsOf(t, path, tokens)) {
		t.Error("the file with ssm_in has other logits")
	}
}

func TestQwen3NextIsRefusedByName(t *testing.T) {
	checkRefusals(t, familyPath(t, "qwen3next"), spoils{
		"blk.0.ssm_ba.weight is missing":    edit("blk.0.ssm_ba.weight", hide),
		"blk.2.attn_gate.weight is missing": edit("blk.2.attn_gate.weight", hide),
		"cannot share 4 key heads":          set("qwen3next.ssm.group_count", uint32(4)),
		"cannot share 7 key heads":          set("qwen3next.ssm.group_count", uint32(7)),
		"v_head_reordered is not supported": set("qwen3next.ssm.v_head_reordered", true),
		`rope scaling "linear"`:             set("qwen3next.rope.scaling.type", "linear"),
	})
	checkRefusals(t, testmodel.OlderQwen3Next(t), spoils{
		"blk.0.ssm_in.weight has shape": edit("blk.0.ssm_in.weight", func(t *gguf.Tensor) { t.Shape[1]-- }),
	})
}
