package model

import "github.com/sluice/sluice/kernels"

// glm5Next is GLM-5.3-Flash. Most layers have KDA, which carries the order of the positions. The others have latent attention that
// rotates nothing, and an indexer.
func glm5Next(s *settings) (mixerSpec, feedForwardSpec) {
	s.residual, s.knowsDraftLayer = readHyperConnections(s, false), true
	readClamps(s)
	half := readDenseThenRouted(s, bySigmoid)
	if s.layerOptional("attention.head_count_kv", maxHeads) == 0 && s.layer < s.Layers {
		return readKDA(s), half
	}
	s.require("rope.dimension_count", 0)
	l := readLatent(s, false)
	if s.layer == s.Layers { // The prediction head has one stream, and sees fewer positions than an indexer would choose.
		s.residual = singleStream{}
		return l, half
	}
	if !s.flag("attention.indexer.kpool_select_tail", true) {
		s.fail("setting %sattention.indexer.kpool_select_tail is not supported unless it is true", s.prefix)
	}
	ratio := s.count("attention.indexer.kpool", required, maxContext)
	s.checkRatio("attention.indexer.kpool", ratio, kernels.PagePositions)
	spec := glmIndexerSpec{readIndexer(s, ratio, ratio), s.factor("attention.layer_norm_epsilon", 1e-6), false}
	if s.has("attention.indexer.types") {
		spec.isShared = !s.layerFlag("attention.indexer.types")
	}
	l.queryRank, l.bindIndexer = s.count("attention.q_lora_rank", required, maxWidth), spec.bind
	return l, half
}

// glmIndexerSpec is an indexer whose positions' keys go through a layer norm.
type glmIndexerSpec struct {
	indexerSpec
	epsilon  float32
	isShared bool // the layer takes the choice of the last one that has an indexer
}

func (s glmIndexerSpec) bind(b *binder, queryRank int) *indexer {
	if s.isShared && b.lastIndexer != nil {
		b.joinLayers(b.lastIndexer.layer)
		b.ignore("indexer")
		return b.lastIndexer
	}
	if s.isShared {
		b.fail("setting %s.attention.indexer.types must give the first layer with attention an indexer", b.Architecture)
	}
	x := s.bindWeighted(b, queryRank, false, rope{})
	x.keys.value, x.keys.valueEpsilon = b.matrix("indexer.attn_k", s.dim, b.Hidden, false), s.epsilon
	x.keys.valueNorm, x.keys.valueBias = b.vector("indexer.k_norm.weight", s.dim), b.vector("indexer.k_norm.bias", s.dim)
	return x
}
