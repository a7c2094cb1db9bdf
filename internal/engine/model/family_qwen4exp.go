package model

import "github.com/sluice/sluice/kernels"

// qwen4Exp is Qwen3.8-Flash-Next: Qwen3.5's layers between gated residual streams, with an indexer in its attention, and n-gram
// embeddings.
func qwen4Exp(s *settings) (mixerSpec, feedForwardSpec) {
	mixer := qwen35Mixer(s)
	s.residual = readGatedStreams(s)
	if ngrams := readNGrams(s); ngrams != nil {
		s.residual = withNGrams{s.residual, ngrams}
	}
	switch spec := mixer.(type) {
	case deltaNetSpec:
		spec.HasSigmoidGate = true
		mixer = spec
	case attentionSpec:
		spec.rope.yarn = readYarn(s, true)
		// A prediction head sees fewer positions than an indexer would choose.
		if ratio := s.compressRatio(); ratio > 0 && s.layer < s.Layers {
			s.checkRatio("attention.compress_ratios", ratio, kernels.PagePositions)
			spec.index = readIndexer(s, ratio, ratio)
		}
		mixer = spec
	}
	if scale := s.optionalFactor("expert_weights_scale"); scale != 0 && scale != 1 {
		s.fail("setting %sexpert_weights_scale is not supported unless it is 1", s.prefix)
	}
	return mixer, qwenExperts(s, overChosen)
}
