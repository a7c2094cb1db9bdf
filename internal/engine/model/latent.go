package model

import (
	"math"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// latentRows are attended to at a time. A row's queries and results for the latent take 544 KiB with DeepSeek's 128 heads, which
// is too much to keep for a whole chunk.
const latentRows = 48

// latentSpec is the settings of multi-head latent attention (MLA). All heads' keys and values are linear maps of one short vector,
// the latent. Beside its own part, each head's key has a rotary part that all heads share.
//
// A position keeps only its latent and that rotary part, as one latent head. The heads' keys and values are never computed, in
// prefill either: a query goes through the transpose of its key's map, and the weighted latents go through the value's map.
type latentSpec struct {
	kvHeadsSpec
	heads            int
	keyDim, valueDim int // of a head; keyDim includes the rotary part
	queryRank        int // the size of what the queries are computed from; 0 is the layer's input itself
	scale            float32
	rope             rope
	bindIndexer      func(b *binder, queryRank int) *indexer // nil if it has none
}

// readLatent takes whether any part of a key turns.
func readLatent(s *settings, isRotary bool) latentSpec {
	l := latentSpec{heads: s.count("attention.head_count", required, maxHeads)}
	l.queryRank = s.optional("attention.q_lora_rank", maxWidth)
	// Newer files give the latent head's sizes under the usual names, and a real head's with a suffix.
	suffix := ""
	if s.has("attention.key_length_mla") || s.has("attention.value_length_mla") {
		suffix = "_mla"
	}
	l.keyDim = s.count("attention.key_length"+suffix, required, maxHeadDim)
	l.valueDim = s.count("attention.value_length"+suffix, required, maxHeadDim)
	l.scale = float32(1 / math.Sqrt(float64(l.keyDim)))
	if isRotary {
		l.rope = readRope(s, "", l.keyDim)
		l.rope.turnsEnd = true
	}
	rank := s.count("attention.kv_lora_rank", required, kernels.MaxHeadDim-l.rope.dims)
	l.kvHeads, l.dims = 1, kernels.HeadDims{Key: rank + l.rope.dims, Value: rank, IsLatent: true}
	if suffix != "" {
		s.require("attention.key_length", l.dims.Key)
		s.require("attention.value_length", l.dims.Value)
	}
	if kvHeads := s.layerCount("attention.head_count_kv", 1, l.heads); kvHeads != 1 {
		s.require("attention.head_count_kv", l.heads)
	}
	if l.rope.dims%kernels.TileRows != 0 || l.rope.dims >= min(rank, l.keyDim) {
		s.fail("setting %srope.dimension_count must be a multiple of %d, and less than the latent's size and a key's",
			s.prefix, kernels.TileRows)
	}
	if l.valueDim%kernels.TileRows != 0 {
		s.fail("setting %sattention.value_length%s must be a multiple of %d", s.prefix, suffix, kernels.TileRows)
	}
	return l
}

// latent is the mixer of a latentSpec. Without a queryRank, queryDown and queryNorm are nil.
type latent struct {
	latentSpec
	queryDown, query, key, output *matrix
	keyMaps, valueMaps            *matrix // with a matrix for each head
	queryNorm, latentNorm         *vector
	queryRotation, keyRotation    int // in Pass.angles
	indexer                       *indexer

	compressed, queries, keys, attended device.Buffer
	latentQueries, latentSums           device.Buffer    // of a group
	group                               []device.Segment // at most latentRows neighbouring rows
}

func (s latentSpec) bind(b *binder) mixer {
	l := &latent{latentSpec: s, queryRotation: b.rotation(s.rope, s.keyDim), keyRotation: b.rotation(s.rope, s.dims.Key)}
	if s.bindIndexer != nil || s.queryRank > 0 && !b.has("attn_q.weight") {
		l.queryDown, l.queryNorm = b.matrix("attn_q_a", s.queryRank, b.Hidden, false), b.vector("attn_q_a_norm.weight", s.queryRank)
		l.query = b.matrix("attn_q_b", s.heads*s.keyDim, s.queryRank, false)
		b.scratch(&l.compressed, "compressed queries", 1, s.queryRank)
	} else {
		l.query = b.matrix("attn_q", s.heads*s.keyDim, b.Hidden, false)
	}
	l.key, l.latentNorm = b.matrix("attn_kv_a_mqa", s.dims.Key, b.Hidden, false), b.vector("attn_kv_a_norm.weight", s.dims.Value)
	l.keyMaps, l.valueMaps = s.bindMaps(b)
	l.output = b.matrix("attn_output", b.Hidden, s.heads*s.valueDim, false)
	if s.bindIndexer != nil {
		l.indexer = s.bindIndexer(b, s.queryRank)
		b.gathers(s.kvHeadsSpec, l.indexer.mostSeen())
	}
	b.scratch(&l.queries, "queries", 1, s.heads*s.keyDim)
	b.scratch(&l.keys, "keys", 1, s.dims.Key)
	b.scratch(&l.attended, "attended", 1, s.heads*s.valueDim)
	b.groupScratch(&l.latentQueries, "latent queries", latentRows, s.heads*s.dims.Key)
	b.groupScratch(&l.latentSums, "latent sums", latentRows, s.heads*s.dims.Value)
	return l
}

func (l *latent) forward(p *Pass, out, in device.Buffer, at offsets) {
	d, heads := p.model.device, l.describe(l.heads, l.scale, at)
	if l.queryDown == nil {
		p.multiply(in, product{l.queries, l.query}, product{l.keys, l.key})
	} else {
		p.multiply(in, product{l.compressed, l.queryDown}, product{l.keys, l.key})
		p.norm(l.compressed, l.compressed, l.queryNorm)
		p.multiply(l.compressed, product{l.queries, l.query})
	}
	p.norm(l.keys, l.keys, l.latentNorm) // which leaves out the rotary part
	d.Rotate(l.queries, p.angles[l.queryRotation], len(p.rows))
	d.Rotate(l.keys, p.angles[l.keyRotation], len(p.rows))
	l.indexer.choose(p, in, l.compressed)
	heads.Sparsity = l.indexer.sparsity(p)
	d.StoreKV(l.keys, nil, p.onDevice, heads) // Only a prediction head has a ring buffer, and that has room for all its rows.
	p.keepNeeded(l.queries)
	for first := 0; first < len(p.rows); first += latentRows {
		rows := min(latentRows, len(p.rows)-first)
		l.group, heads.Sparsity.ChoiceRow = appendRows(l.group[:0], p.onDevice, first, first+rows), first
		d.MatMulHeads(device.HeadProduct{
			Out: l.latentQueries, In: l.queries, InRow: first, Rows: rows, Heads: l.heads,
			Weights: l.keyMaps.loaded, Scale: l.keyMaps.scale.at(0),
		})
		d.Attend(l.latentSums, l.latentQueries, l.group, heads)
		d.MatMulHeads(device.HeadProduct{
			Out: l.attended, OutRow: first, In: l.latentSums, Rows: rows, Heads: l.heads,
			Weights: l.valueMaps.loaded, Scale: l.valueMaps.scale.at(0),
		})
	}
	p.multiply(l.attended, product{out, l.output})
}

// appendRows appends the pieces of the segments that lie in a batch's rows from from to to.
func appendRows(pieces, segments []device.Segment, from, to int) []device.Segment {
	start := 0
	for _, s := range segments {
		if first, end := max(from, start), min(to, start+s.Rows); first < end {
			pieces = append(pieces, rowsOf(&s, first-start, end-start))
		}
		start += s.Rows
	}
	return pieces
}
