package model

// miniMaxM2 always normalizes its experts' weights, and its files do not say so.
func miniMaxM2(s *settings) (mixerSpec, feedForwardSpec) {
	a := readAttention(s)
	a.rotatesHalves, a.qkNorm = true, normAllHeads
	rule := readScoredRule(s, bySigmoid)
	rule.isNormalized = s.flag("expert_weights_norm", true)
	return a, readRouted(s, rule)
}
