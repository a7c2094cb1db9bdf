package model

// qwen3Next computes as Qwen3.5 does, but its files keep the checkpoint's order of value heads, and its fused projections.
func qwen3Next(s *settings) (mixerSpec, feedForwardSpec) {
	if s.flag("ssm.v_head_reordered", false) { // only Ollama writes it
		s.fail("setting %sssm.v_head_reordered is not supported unless it is false", s.prefix)
	}
	mixer := qwen35Mixer(s)
	switch spec := mixer.(type) {
	case deltaNetSpec:
		spec.IsGrouped = true
		mixer = spec
	case attentionSpec:
		spec.rope.yarn = readYarn(s, true)
		mixer = spec
	}
	return mixer, qwenExperts(s, overChosen)
}
