package model

import (
	"math"

	"github.com/sluice/sluice/internal/device"
)

// family reads the settings of layer s.layer, and returns its two halves, either of which may be nil. It runs once for each
// layer. It also sets the fields of s.Config in which its model differs from llama, whose values are the defaults.
type family func(s *settings) (mixerSpec, feedForwardSpec)

// families has the architectures that can run, by their names in GGUF.
func families() map[string]family {
	return map[string]family{
		"llama": func(s *settings) (mixerSpec, feedForwardSpec) {
			s.TakesSpans = true                             // SmolVLM
			if s.optional("expert_count", maxExperts) > 0 { // Mixtral
				return readAttention(s), readRouted(s, readSoftmax(s, overChosen))
			}
			return readAttention(s), readDense(s)
		},
		"granitemoe": func(s *settings) (mixerSpec, feedForwardSpec) {
			s.embeddingScale = s.factor("embedding_scale", 1)
			s.residualScale = s.factor("residual_scale", 1)
			s.logitScale = 1 / s.factor("logit_scale", 1)
			a := readAttention(s)
			a.scale = s.factor("attention.scale", a.scale)
			return a, readRouted(s, readSoftmax(s, overChosen))
		},
		"qwen2": func(s *settings) (mixerSpec, feedForwardSpec) {
			a := qwen2Attention(s)
			a.rope.yarn = readYarn(s, true)
			return a, readDense(s)
		},
		"qwen2moe": func(s *settings) (mixerSpec, feedForwardSpec) { return qwen2Attention(s), qwenExperts(s, overAll) },
		"qwen3":    func(s *settings) (mixerSpec, feedForwardSpec) { return qwen3Attention(s), readDense(s) },
		"qwen3moe": func(s *settings) (mixerSpec, feedForwardSpec) {
			return qwen3Attention(s), readRouted(s, readSoftmax(s, overChosen))
		},
		"qwen35": func(s *settings) (mixerSpec, feedForwardSpec) { return withMRoPE(s, qwen35Mixer(s)), readDense(s) },
		"qwen35moe": func(s *settings) (mixerSpec, feedForwardSpec) {
			return withMRoPE(s, qwen35Mixer(s)), qwenExperts(s, overChosen)
		},
		"olmoe": func(s *settings) (mixerSpec, feedForwardSpec) {
			a := readAttention(s)
			a.rotatesHalves, a.qkNorm = true, normAllHeads
			return a, readRouted(s, readSoftmax(s, overAll))
		},
		"gpt-oss":        gptOSS,
		"gemma4":         gemma4,
		"qwen3next":      qwen3Next,
		"nemotron_h_moe": nemotronH,
		"deepseek2":      deepSeek2,
		"glm4moe":        glm4MoE,
		"minimax-m2":     miniMaxM2,
		"qwen4exp":       qwen4Exp,
		"inkling2":       inkling2,
		"inkling2_loop":  inkling2Loop,
		"deepseek4":      deepSeek4,
		"glm5-next":      glm5Next,
	}
}

func qwen2Attention(s *settings) attentionSpec {
	a := readAttention(s)
	a.rotatesHalves, a.hasQKVBias = true, true
	return a
}

func qwen3Attention(s *settings) attentionSpec {
	a := readAttention(s)
	a.rotatesHalves, a.qkNorm = true, normEachHead
	a.rope.yarn = readYarn(s, true)
	return a
}

func qwen35Mixer(s *settings) mixerSpec {
	s.feedForwardNormName, s.knowsDraftLayer = "post_attention_norm", true
	isRecurrent := (s.layer+1)%s.count("full_attention_interval", 4, maxLayers) != 0
	if s.has("attention.recurrent_layers") {
		isRecurrent = s.layerFlag("attention.recurrent_layers")
	}
	if isRecurrent && s.layer < s.Layers {
		return readDeltaNet(s)
	}
	a := readAttention(s)
	a.rotatesHalves, a.qkNorm, a.hasGate = true, normEachHead, true
	return a
}

func qwenExperts(s *settings, usual softmaxRule) routedSpec {
	r := readRouted(s, readSoftmax(s, usual))
	r.sharedSize = s.count("expert_shared_feed_forward_length", s.optional("feed_forward_length", maxWidth), maxWidth)
	r.hasSharedGate = true
	return r
}

// readDenseThenRouted is DeepSeek's feed-forward half. The first layers are dense, and the others have experts, with shared ones
// that a file keeps as one wide network.
func readDenseThenRouted(s *settings, usual scoring) feedForwardSpec {
	if s.layer < s.optional("leading_dense_block_count", maxLayers) {
		return readDense(s)
	}
	r := readRouted(s, readScoredRule(s, usual))
	r.sharedSize = r.size * s.optional("expert_shared_count", maxWidth/r.size)
	return r
}

// readClamps reads the limits on the layer's gates and ups.
func readClamps(s *settings) {
	read := func(key string) device.GLU {
		if limit := s.optionalFactor(key); limit > 0 {
			return device.GLU{Form: device.ClampedSwiGLU, GateLimit: limit, UpLimit: limit}
		}
		return device.GLU{}
	}
	s.expertGLU = read("swiglu_clamp_exp")
	s.glu = s.expertGLU
	if s.has("swiglu_clamp_shexp") {
		s.glu = read("swiglu_clamp_shexp")
	}
}

func gptOSS(s *settings) (mixerSpec, feedForwardSpec) {
	s.feedForwardNormName = "post_attention_norm"
	a := readAttention(s)
	a.rotatesHalves, a.hasQKVBias, a.hasOutputBias, a.hasSinks = true, true, true, true
	a.rope.yarn = readYarn(s, false)
	if s.layer%2 == 0 {
		a.window, a.hasRing = s.slidingWindow(), true
	}
	r := readRouted(s, readSoftmax(s, overChosen))
	r.hasBiases, r.glu = true, device.GLU{Form: device.ClampedOffset, GateLimit: 7, UpLimit: 7}
	return a, r
}

func gemma4(s *settings) (mixerSpec, feedForwardSpec) {
	s.hasOutputNorms, s.glu.Form, s.expertGLU.Form = true, device.GeGLU, device.GeGLU
	s.embeddingScale, s.TakesSpans = float32(math.Sqrt(float64(s.Hidden))), true
	if s.has("final_logit_softcapping") {
		s.logitLimit = s.factor("final_logit_softcapping", required)
	}
	a := readAttention(s)
	if s.layerFlag("attention.sliding_window_pattern") {
		a.readHead(s, "_swa", required)
		// GGUF has no setting for this. The models without it have per-layer inputs, and are refused.
		s.IsBidirectional = true
		a.window, a.hasRing = s.slidingWindow(), true
	} else {
		a.rope.divisors, a.mayReuseKeys = mustBePresent, true
	}
	a.rotatesHalves, a.qkNorm, a.hasValueNorm, a.scale = true, normEachHead, true, 1
	if s.optional("expert_count", maxExperts) > 0 {
		return a, branchesSpec{readDense(s), readRouted(s, readSoftmax(s, overChosen))}
	}
	return a, readDense(s)
}
