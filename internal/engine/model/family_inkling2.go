package model

import "github.com/sluice/sluice/internal/device"

// inkling2 is Inkling 2. Its embedding and its head have rows beyond the vocabulary, which are left out.
func inkling2(s *settings) (mixerSpec, feedForwardSpec) {
	if s.layer == 0 {
		s.residual, s.mixerNormName = readAttentionResiduals(s), ""
		s.Vocab, s.logitLimit = s.count("vocab_size_unpadded", required, maxVocab), s.optionalFactor("final_logit_softcapping")
		s.expertGLU = device.GLU{
			Form: device.Capped, GateLimit: s.factor("activation.situ_beta", required), UpLimit: s.factor("activation.situ_linear_beta", required),
		}
	}
	hasWindow, inputs := s.layerFlag("attention.sliding_window_pattern"), separateInputs
	if hasWindow {
		inputs = 1
	}
	residual := s.residual.(*attentionResiduals)
	residual.mixerInputs = append(residual.mixerInputs, inputs)
	mixer, rule := readRelative(s, hasWindow), readScoredRule(s, bySigmoid)
	rule.isNormalized, rule.mayLackBias = true, true
	return mixer, convolvedSpec{readRouted(s, rule), mixer.taps}
}

// inkling2Loop is Inkling-2-Mini, some of whose layers run several times.
func inkling2Loop(s *settings) (mixerSpec, feedForwardSpec) {
	mixer, feedForward := inkling2(s)
	s.residual.(*attentionResiduals).readLoop(s)
	return mixer, feedForward
}
