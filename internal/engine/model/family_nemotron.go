package model

// nemotronH is Nemotron 3 Nano and Super. Each layer has one half, which the lists of sizes give away. The Mamba layers carry
// the order of the positions, so attention rotates nothing, whatever the file says of a rope.
func nemotronH(s *settings) (mixerSpec, feedForwardSpec) {
	s.feedForwardNormName, s.isUngated = "attn_norm", true
	if s.has("attention.layer_norm_epsilon") {
		s.normEpsilon = s.factor("attention.layer_norm_epsilon", required)
	}
	hasExperts := s.layerOptional("feed_forward_length", maxWidth) > 0
	hasAttention := s.layerOptional("attention.head_count_kv", maxHeads) > 0
	switch {
	case hasExperts:
		r := readRouted(s, readScoredRule(s, bySigmoid))
		r.sharedSize = s.count("expert_shared_feed_forward_length", required, maxWidth)
		r.latentSize = s.optional("moe_latent_size", s.Hidden)
		return nil, r
	case hasAttention:
		a := readAttention(s)
		a.rope = rope{}
		return a, nil
	}
	return readMamba(s), nil
}
