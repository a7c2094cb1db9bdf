package model

import "testing"

func TestEveryFeatureOfGLM5NextMovesTheLogits(t *testing.T) {
	checkFileFeatures(t, "glm5-next", hyperConnectionChanges())
	checkFileFeatures(t, "glm5-next", fileChanges{
		"decay of each channel": filled("ssm_f_b", 0),
		"decay's bias":          filled("ssm_dt.bias", -4),
		"decay's bound":         setting("kda.gate_lower_bound", float32(-1)),
		"output gate":           filled("ssm_g_b", 0),
		"rate":                  filled("ssm_beta", 0),
		"keys' convolution":     filled("ssm_conv1d_k", 0.5),
		"choice of blocks":      setting("attention.indexer.top_k", uint32(2048)),
		"number of blocks":      setting("attention.indexer.top_k", uint32(32)),
		"indexer's weights":     filled("indexer.proj", 1),
		"indexer's gates":       filled("indexer_compressor_gate", 0),
		"places in a block":     filled("indexer_compressor_ape", 0),
		"keys' bias":            filled("indexer.k_norm.bias", 0),
	})
	checkFeatures(t, []feature{
		{"glm5-next", "shared choice", func(m *Model) { m.layers[2].mixer.(*latent).indexer = nil }},
		{"glm5-next", "sigmoid gate", each(func(k *kda) { k.HasSigmoidGate = false })},
	})
}

func TestGLM5NextIsRefusedByName(t *testing.T) {
	checkRefusals(t, familyPath(t, "glm5-next"), spoils{
		"kda.gate_lower_bound must be a negative":  set("glm5-next.kda.gate_lower_bound", float32(0)),
		"kpool_select_tail is not supported":       set("glm5-next.attention.indexer.kpool_select_tail", false),
		"kpool is not supported":                   set("glm5-next.attention.indexer.kpool", uint32(6)),
		"rope.dimension_count is not supported":    set("glm5-next.rope.dimension_count", uint32(8)),
		"must give the first layer with attention": set("glm5-next.attention.indexer.types", []bool{true, false, false, true}),
	})
}
