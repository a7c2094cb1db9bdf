package model

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// maxChosen is the most positions or entries that an indexer may choose: 32 times what published models do.
const maxChosen = 1 << 16

// indexerSpec is the settings of what chooses the blocks of positions that a row attends to. It keeps a short key for each block, and
// scores those with heads of its own. The zero value is no indexer.
type indexerSpec struct {
	heads, dim   int
	ratio, count int // the positions in a block, and how many blocks it chooses
}

// readIndexer takes the size of a block, and how many of the file's top_k make one.
func readIndexer(s *settings, ratio, unit int) indexerSpec {
	x := indexerSpec{
		heads: s.count("attention.indexer.head_count", required, maxHeads), ratio: ratio,
		dim: s.count("attention.indexer.key_length", required, kernels.MaxIndexDim),
	}
	chosen := s.count("attention.indexer.top_k", required, maxChosen)
	if x.dim%kernels.ColsMultiple != 0 {
		s.fail("setting %sattention.indexer.key_length must be a multiple of %d", s.prefix, kernels.ColsMultiple)
	}
	if chosen%unit != 0 {
		s.fail("setting %sattention.indexer.top_k must be a multiple of %d, the size of a block", s.prefix, unit)
	}
	x.count = max(1, chosen/unit)
	return x
}

// indexer may lack queryNorm and weight. A nil indexer chooses nothing.
type indexer struct {
	indexerSpec
	keys          *compressor
	query, weight *matrix
	queryNorm     *vector
	rotation      int // in Pass.angles
	choice        int // in Pass.carried
	layer         int

	queries, weights device.Buffer
}

// indexer returns one without tensors.
func (b *binder) indexer(s indexerSpec, overlaps bool, turn rope) *indexer {
	if turn.dims > s.dim {
		b.fail("setting %s.attention.indexer.key_length must be at least %d, which is how many values turn", b.Architecture, turn.dims)
	}
	x := &indexer{
		indexerSpec: s, keys: b.compressor(s.dim, s.ratio, overlaps, turn), rotation: b.rotation(turn, s.dim),
		choice: b.carried("choice", s.count), layer: b.layer,
	}
	b.scratch(&x.queries, "index queries", 1, s.heads*s.dim)
	b.sparseBytes, b.lastIndexer = max(b.sparseBytes, device.ScoreBytes(b.Context/s.ratio)), x
	return x
}

// bindMeans is Qwen's indexer. A block's key is the mean of its positions', and the heads count alike.
func (s indexerSpec) bindMeans(b *binder, turn rope) *indexer {
	x := b.indexer(s, false, turn)
	b.rowOrder = func(row int) int { return turn.pairedRow(row, s.dim) }
	defer func() { b.rowOrder = nil }()
	x.query, x.queryNorm = b.matrix("indexer.q_proj", s.heads*s.dim, b.Hidden, false), b.vector("indexer.q_norm.weight", s.dim)
	x.keys.value, x.keys.entryNorm = b.matrix("indexer.k_proj", s.dim, b.Hidden, false), b.vector("indexer.k_norm.weight", s.dim)
	return x
}

// bindWeighted is what DeepSeek's indexer and GLM's share. The queries come from the attention's compressed ones, and a block's
// positions and the heads have weights.
func (s indexerSpec) bindWeighted(b *binder, queryRank int, overlaps bool, turn rope) *indexer {
	x := b.indexer(s, overlaps, turn)
	x.query, x.weight = b.matrix("indexer.attn_q_b", s.heads*s.dim, queryRank, false), b.matrix("indexer.proj", s.heads, b.Hidden, false)
	x.keys.bindGates(b, "indexer_compressor")
	b.scratch(&x.weights, "index weights", 1, s.heads)
	return x
}

// choose takes in a layer's input, and makes the choice. Its queries are computed from queryIn.
func (x *indexer) choose(p *Pass, in, queryIn device.Buffer) {
	if x == nil || x.layer != p.layer { // or the layer shares an earlier one's choice
		return
	}
	x.keys.store(p, in)
	if !slices.ContainsFunc(p.onDevice, func(s device.Segment) bool { return (s.Position+s.Rows)/x.ratio > x.count }) {
		return
	}
	d, index := p.model.device, device.Index{Keys: x.keys.entries(p), Queries: x.queries}
	p.multiply(queryIn, product{x.queries, x.query})
	p.norm(x.queries, x.queries, x.queryNorm)
	d.Rotate(x.queries, p.angles[x.rotation], len(p.rows))
	if x.weight != nil {
		p.multiply(in, product{x.weights, x.weight})
		index.Weights = x.weights
	}
	d.Choose(p.carried[x.choice], p.onDevice, index)
}

func (x *indexer) sparsity(p *Pass) device.Sparsity {
	if x == nil {
		return device.Sparsity{}
	}
	return device.Sparsity{Ratio: x.ratio, Choice: p.carried[x.choice]}
}

// mostSeen is how many positions a row sees, if the choice is among blocks of positions.
func (s indexerSpec) mostSeen() int { return (s.count + 1) * s.ratio }

// gathers notes that a row of the layer may see so many positions and entries, which sparse attention gathers.
func (b *binder) gathers(heads kvHeadsSpec, positions int) {
	b.sparseBytes = max(b.sparseBytes, heads.describe(0, 0, offsets{}).GatheredBytes(positions)) // in KVF16, the largest type
}
