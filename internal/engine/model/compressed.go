package model

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

const (
	// indexedRatio is that of the layers whose entries overlap, and are chosen by an indexer.
	indexedRatio = 4
	// maxRatio is eight times the largest that published models have.
	maxRatio = 1 << 10
)

// compressedSpec is the settings of DeepSeek V4's attention. All heads share one key, which is the value too. A row sees a short window,
// and in most layers also an entry for each block of ratio positions. The heads' outputs are turned back by the row's position, and
// leave in groups through matrices of low rank.
type compressedSpec struct {
	kvHeadsSpec
	heads, queryRank   int
	groups, outputRank int
	scale              float32
	rope               rope
	ratio              int // 0 if there are no entries
	index              indexerSpec
}

func readCompressed(s *settings) compressedSpec {
	c := compressedSpec{
		heads: s.count("attention.head_count", required, maxHeads), queryRank: s.count("attention.q_lora_rank", required, maxWidth),
		outputRank: s.count("attention.output_lora_rank", required, maxWidth), ratio: s.compressRatio(),
	}
	c.groups = s.count("attention.output_group_count", required, c.heads)
	s.require("attention.head_count_kv", 1)
	c.scale = c.readDims(s, "", required)
	c.kvHeads, c.dims.IsLatent, c.window, c.hasRing = 1, true, s.slidingWindow(), true
	if c.heads%c.groups != 0 {
		s.fail("%d heads cannot form %d equal groups", c.heads, c.groups)
	}
	if c.dims.Key%kernels.ColsMultiple != 0 || c.outputRank%kernels.ColsMultiple != 0 {
		s.fail("settings %sattention.key_length and output_lora_rank must be multiples of %d", s.prefix, kernels.ColsMultiple)
	}
	c.rope = readRope(s, "", c.dims.Key)
	c.rope.turnsEnd, c.rope.hasNoGain = true, true
	stretch := readYarn(s, true)
	if c.ratio > 0 {
		s.checkRatio("attention.compress_ratios", c.ratio, maxRatio)
		c.rope.base, c.rope.yarn = float64(s.factor("attention.compress_rope_freq_base", required)), stretch
	}
	if c.ratio == indexedRatio {
		c.index = readIndexer(s, c.ratio, 1)
	}
	return c
}

// compressed is the mixer of a compressedSpec. It may lack entries and indexer.
type compressed struct {
	compressedSpec
	attending
	queryDown, query, key, output      *matrix
	groupOutputs                       []*matrix
	lowNorm, queryNorm, keyNorm, sinks *vector
	entries                            *compressor
	indexer                            *indexer
	rotation, rotationBack             int // in Pass.angles

	low, grouped device.Buffer
}

func (s compressedSpec) bind(b *binder) mixer {
	dim, back := s.dims.Key, s.rope
	back.isInverse = true
	c := &compressed{
		compressedSpec: s, rotation: b.rotation(s.rope, dim), rotationBack: b.rotation(back, dim),
		queryDown: b.matrix("attn_q_a", s.queryRank, b.Hidden, false), lowNorm: b.vector("attn_q_a_norm.weight", s.queryRank),
		query: b.matrix("attn_q_b", s.heads*dim, s.queryRank, false), queryNorm: b.ones(dim),
		key: b.matrix("attn_kv", dim, b.Hidden, false), keyNorm: b.vector("attn_kv_a_norm.weight", dim),
		sinks:  b.vector("attn_sinks.weight", s.heads),
		output: b.matrix("attn_output_b", b.Hidden, s.groups*s.outputRank, false),
	}
	all := b.takeHeadMatrices("attn_output_a", s.groups, s.outputRank, s.heads/s.groups*dim)
	for group := range s.groups {
		c.groupOutputs = append(c.groupOutputs, b.pick(all, s.outputRank, func(row int) int { return group*s.outputRank + row }))
	}
	if s.ratio > 0 {
		c.bindEntries(b)
	}
	c.bindBuffers(b, s.heads, &s.kvHeadsSpec)
	b.scratch(&c.low, "compressed queries", 1, s.queryRank)
	b.scratch(&c.grouped, "grouped outputs", 1, s.groups*s.outputRank)
	return c
}

func (c *compressed) bindEntries(b *binder) {
	bindValues := func(entries *compressor, name string) {
		entries.value = b.matrix(name+"_kv", entries.width(), b.Hidden, false)
		entries.entryNorm = b.vector(name+"_norm.weight", entries.Size)
	}
	c.entries = b.compressor(c.dims.Key, c.ratio, c.ratio == indexedRatio, c.rope)
	c.entries.takesKVType = true
	c.entries.bindGates(b, "attn_compressor")
	bindValues(c.entries, "attn_compressor")
	seen := b.Context / c.ratio
	if c.ratio == indexedRatio {
		c.indexer, seen = c.index.bindWeighted(b, c.queryRank, true, c.rope), c.index.count
		bindValues(c.indexer.keys, "indexer_compressor")
	}
	b.gathers(c.kvHeadsSpec, c.window+seen)
}

func (c *compressed) forward(p *Pass, out, in device.Buffer, at offsets) {
	d := p.model.device
	p.multiply(in, product{c.low, c.queryDown}, product{c.keys, c.key})
	p.norm(c.low, c.low, c.lowNorm)
	p.multiply(c.low, product{c.queries, c.query})
	p.norm(c.queries, c.queries, c.queryNorm)
	p.norm(c.keys, c.keys, c.keyNorm)
	d.Rotate(c.queries, p.angles[c.rotation], len(p.rows))
	d.Rotate(c.keys, p.angles[c.rotation], len(p.rows))
	c.indexer.choose(p, in, c.low)
	heads := c.describe(c.heads, c.scale, at)
	heads.Sinks, heads.Sparsity = c.sinks.buffer(), c.indexer.sparsity(p)
	if c.entries != nil {
		c.entries.store(p, in)
		heads.Sparsity.Ratio, heads.Sparsity.Entries = c.ratio, c.entries.entries(p)
	}
	c.attend(p, heads, at, nil)
	if len(p.rows) == 0 {
		return
	}
	d.Rotate(c.attended, p.angles[c.rotationBack], len(p.rows))
	cols := c.attended.Cols() / c.groups
	for group, weights := range c.groupOutputs {
		p.multiply(c.attended.Columns(group*cols, cols), product{c.grouped.Columns(group*c.outputRank, c.outputRank), weights})
	}
	p.multiply(c.grouped, product{out, c.output})
}
