package model

import "fmt"

// deepSeek4 is DeepSeek V4.
func deepSeek4(s *settings) (mixerSpec, feedForwardSpec) {
	if s.layer == 0 && !s.hasTensor(fmt.Sprintf("blk.%d.nextn.eh_proj.weight", s.Layers)) {
		s.Layers, s.draftLayers = s.blocks, 0 // Some files count a prediction head that is neither in them nor among their blocks.
	}
	s.residual, s.knowsDraftLayer = readHyperConnections(s, true), true
	s.require("leading_dense_block_count", 0)
	readClamps(s)
	half := readDenseThenRouted(s, bySqrtSoftplus)
	if r, ok := half.(routedSpec); ok && s.layer < s.optional("hash_layer_count", maxLayers) {
		r.rule = hashedRule{scoredRule: r.rule.(scoredRule)}
		half = r
	}
	c := readCompressed(s)
	if s.layer == s.Layers && c.ratio > 0 {
		s.fail("setting %sattention.compress_ratios is not supported unless it has 0 for the prediction head", s.prefix)
	}
	return c, half
}
