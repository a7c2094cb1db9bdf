package model

// glm4MoE is GLM-4.5 to 4.7. Only the large models have norms on their queries and keys. The rotary sections of GLM-4.5V are
// ignored, since for text they all turn by the one position.
func glm4MoE(s *settings) (mixerSpec, feedForwardSpec) {
	s.feedForwardNormName, s.knowsDraftLayer = "post_attention_norm", true
	a := readAttention(s)
	a.rotatesHalves = true
	a.hasQKVBias = s.hasTensor("blk.0.attn_q.bias") || s.hasTensor("blk.0.attn_qkv.bias")
	if s.hasTensor("blk.0.attn_q_norm.weight") {
		a.qkNorm = normEachHead
	}
	return a, readDenseThenRouted(s, bySigmoid)
}
