package model

import (
	"fmt"

	"github.com/sluice/sluice/internal/portable"
)

// deepSeek2 is DeepSeek V2 to V3.1 and R1, Kimi K2 and GLM-4.7-Flash.
func deepSeek2(s *settings) (mixerSpec, feedForwardSpec) {
	if scale, _ := s.metadata.Float(s.prefix + "attention.temperature_scale"); scale != 0 { // Mistral Large 3
		s.fail("setting %sattention.temperature_scale is not supported unless it is 0", s.prefix)
	}
	s.knowsDraftLayer = true
	l := readLatent(s, true)
	l.rope.yarn = readYarn(s, true)
	if multiplier := readLogMultiplier(s); multiplier != 0 {
		// YaRN's gain is then on all of a query and of a key, and not only on what turns.
		gain := 1 + float64(multiplier*portable.Log(max(1, l.rope.yarn.factor)))
		l.scale, l.rope.hasNoGain = l.scale*float32(gain*gain), true
	}
	// Neither V2's files nor the first of GLM-4.7-Flash name their scoring. Only sigmoid scores come with a bias.
	usual := bySoftmax
	if s.hasTensor(fmt.Sprintf("blk.%d.exp_probs_b.bias", s.layer)) {
		usual = bySigmoid
	}
	return l, readDenseThenRouted(s, usual)
}

// readLogMultiplier returns a tenth of transformers' mscale_all_dim, or 0. llama.cpp's converter writes that tenth for this
// architecture, and the number itself under the same name for later ones. Models have 0.707 or 1, so the size tells which it is.
func readLogMultiplier(s *settings) float64 {
	const key, leastWhole = "rope.scaling.yarn_log_multiplier", 0.5
	if value, isNumber := s.metadata.Float(s.prefix + key); !s.has(key) || isNumber && value == 0 {
		return 0
	}
	value := float64(s.factor(key, required))
	if value >= leastWhole {
		return value / 10
	}
	return value
}
