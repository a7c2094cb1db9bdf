package model

import (
	"math"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// families gives, for each architecture, how it differs from llama.
func families() map[string]func(*Config, *settings) {
	return map[string]func(*Config, *settings){
		"llama": func(c *Config, s *settings) {
			if s.optional("expert_count", maxExperts) > 0 { // Mixtral
				c.readExperts(s)
			}
		},
		"granitemoe": func(c *Config, s *settings) {
			c.readExperts(s)
			c.EmbeddingScale = s.factor("embedding_scale", 1)
			c.AttentionScale = s.factor("attention.scale", c.AttentionScale)
			c.ResidualScale = s.factor("residual_scale", 1)
			c.LogitScale = 1 / s.factor("logit_scale", 1)
		},
		"qwen2": func(c *Config, s *settings) {
			c.RotatesHalves, c.HasQKVBias = true, true
			c.readYarn(s, true)
		},
		"qwen2moe": func(c *Config, s *settings) {
			c.RotatesHalves, c.HasQKVBias, c.SoftmaxOverAll = true, true, true
			c.SharedFeedForward = s.count("expert_shared_feed_forward_length", c.FeedForward, maxWidth)
			c.readExperts(s)
		},
		"qwen3": func(c *Config, s *settings) {
			c.RotatesHalves, c.QKNorm = true, normEachHead
			c.readYarn(s, true)
		},
		"qwen3moe": func(c *Config, s *settings) {
			c.RotatesHalves, c.QKNorm = true, normEachHead
			c.readYarn(s, true)
			c.readExperts(s)
		},
		"qwen35": qwen35,
		"qwen35moe": func(c *Config, s *settings) {
			qwen35(c, s)
			c.SharedFeedForward = s.count("expert_shared_feed_forward_length", c.FeedForward, maxWidth)
			c.readExperts(s)
		},
		"olmoe": func(c *Config, s *settings) {
			c.RotatesHalves, c.QKNorm, c.SoftmaxOverAll = true, normAllHeads, true
			c.readExperts(s)
		},
		"gpt-oss": func(c *Config, s *settings) {
			c.RotatesHalves, c.HasQKVBias, c.HasOtherBiases, c.HasSinks = true, true, true, true
			c.GateLimit, c.FeedForwardNormName = 7, "post_attention_norm"
			c.readExperts(s)
			c.readYarn(s, false)
			for i := 0; i < c.Layers; i += 2 {
				c.Mixers[i].Window = s.count("attention.sliding_window", required, maxContext)
			}
		},
		"gemma4": gemma4,
	}
}

// qwen35 has rotary sections for an image's axes too. For text they all turn by the one position.
func qwen35(c *Config, s *settings) {
	c.RotatesHalves, c.QKNorm, c.HasAttentionGate = true, normEachHead, true
	c.FeedForwardNormName = "post_attention_norm"
	c.Delta = readDeltaHeads(s)
	interval := s.count("full_attention_interval", 4, maxLayers)
	for i := range c.Mixers {
		const list = "attention.recurrent_layers"
		if s.has(list) && s.flag(list, i) || !s.has(list) && (i+1)%interval != 0 {
			c.Mixers[i] = Mixer{IsRecurrent: true}
		}
	}
}

func gemma4(c *Config, s *settings) {
	c.RotatesHalves, c.QKNorm, c.HasValueNorm, c.HasOutputNorms, c.IsGELU = true, normEachHead, true, true, true
	c.EmbeddingScale, c.AttentionScale = float32(math.Sqrt(float64(c.Hidden))), 1
	if s.has("final_logit_softcapping") {
		c.LogitLimit = s.factor("final_logit_softcapping", required)
	}
	for i := range c.Mixers {
		mixer := &c.Mixers[i]
		if s.flag("attention.sliding_window_pattern", i) {
			mixer.HeadDim, mixer.Rope = readHead(s, "_swa", required)
			mixer.Window, mixer.HasRing = s.count("attention.sliding_window", required, maxContext), true
		} else {
			mixer.Rope.Divisors, mixer.MayReuseKeys = mustBePresent, true
		}
	}
	if s.optional("expert_count", maxExperts) > 0 {
		c.SharedFeedForward, c.NormsEachBranch = s.count("feed_forward_length", required, maxWidth), true
		c.readExperts(s)
	}
}

func (c *Config) readExperts(s *settings) {
	c.Experts = s.count("expert_count", required, maxExperts)
	c.TopK = s.count("expert_used_count", required, c.Experts)
	c.FeedForward = s.count("expert_feed_forward_length", c.FeedForward, maxWidth)
	if addsUpToOne, ok := s.metadata.Bool(s.prefix + "norm_top_k_prob"); ok { // only Ollama writes it
		c.SoftmaxOverAll = !addsUpToOne
	}
}

func (c *Config) readYarn(s *settings, roundsOutward bool) {
	if s.ropeScaling() != "yarn" {
		return
	}
	yarn := Yarn{
		Factor:          float64(s.factor("rope.scaling.factor", required)),
		OriginalContext: float64(s.count("rope.scaling.original_context_length", required, maxContext)),
		FastTurns:       float64(s.factor("rope.scaling.yarn_beta_fast", 32)),
		SlowTurns:       float64(s.factor("rope.scaling.yarn_beta_slow", 1)),
		RoundsOutward:   roundsOutward,
	}
	for i := range c.Mixers {
		c.Mixers[i].Rope.Yarn = yarn
	}
}

func readDeltaHeads(s *settings) device.DeltaHeads {
	h := device.DeltaHeads{
		KeyHeads:   s.count("ssm.group_count", required, maxHeads),
		ValueHeads: s.count("ssm.time_step_rank", required, maxHeads),
		Dim:        s.count("ssm.state_size", required, kernels.MaxHeadDim),
	}
	s.require("ssm.conv_kernel", kernels.ConvolutionTaps)
	s.require("ssm.inner_size", h.ValueHeads*h.Dim)
	if h.Dim%kernels.DeltaCols != 0 {
		s.fail("a delta-net head size of %d is not supported; it must be a multiple of %d", h.Dim, kernels.DeltaCols)
	}
	if h.ValueHeads%h.KeyHeads != 0 {
		s.fail("%d delta-net value heads cannot share %d key heads evenly", h.ValueHeads, h.KeyHeads)
	}
	return h
}
