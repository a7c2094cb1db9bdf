package model

// families gives, for each architecture, how it differs from llama.
func families() map[string]func(*Config, *settings) {
	return map[string]func(*Config, *settings){
		"llama": func(c *Config, s *settings) {
			if count, _ := s.metadata.Int(s.prefix + "expert_count"); count != 0 { // Mixtral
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
		"qwen2": func(c *Config, _ *settings) {
			c.RotatesHalves, c.HasQKVBias = true, true
		},
		"qwen2moe": func(c *Config, s *settings) {
			c.RotatesHalves, c.HasQKVBias, c.SoftmaxOverAll = true, true, true
			c.SharedFeedForward = s.count("expert_shared_feed_forward_length", c.FeedForward, maxWidth)
			c.readExperts(s)
		},
		"qwen3": func(c *Config, _ *settings) {
			c.RotatesHalves, c.QKNorm = true, normEachHead
		},
		"qwen3moe": func(c *Config, s *settings) {
			c.RotatesHalves, c.QKNorm = true, normEachHead
			c.readExperts(s)
		},
		"olmoe": func(c *Config, s *settings) {
			c.RotatesHalves, c.QKNorm, c.SoftmaxOverAll = true, normAllHeads, true
			c.readExperts(s)
		},
		"gpt-oss": func(c *Config, s *settings) {
			c.RotatesHalves, c.HasQKVBias, c.HasOtherBiases, c.HasSinks = true, true, true, true
			c.EvenLayerWindow = s.count("attention.sliding_window", required, maxContext)
			c.GateLimit, c.FeedForwardNormName = 7, "post_attention_norm"
			c.readExperts(s)
			c.readYarn(s)
		},
	}
}

func (c *Config) readExperts(s *settings) {
	c.Experts = s.count("expert_count", required, maxExperts)
	c.TopK = s.count("expert_used_count", required, c.Experts)
	c.FeedForward = s.count("expert_feed_forward_length", c.FeedForward, maxWidth)
}

func (c *Config) readYarn(s *settings) {
	if s.ropeScaling() == "yarn" {
		c.Yarn = &Yarn{
			Factor:          float64(s.factor("rope.scaling.factor", required)),
			OriginalContext: float64(s.count("rope.scaling.original_context_length", required, maxContext)),
			FastTurns:       float64(s.factor("rope.scaling.yarn_beta_fast", 32)),
			SlowTurns:       float64(s.factor("rope.scaling.yarn_beta_slow", 1)),
		}
	}
}
