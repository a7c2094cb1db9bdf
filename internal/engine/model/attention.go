package model

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// attentionSpec is the settings of grouped-query attention. The zero value of each option is llama's.
type attentionSpec struct {
	kvHeadsSpec
	heads int
	scale float32 // of the scores
	rope  rope
	index indexerSpec

	rotatesHalves bool // value i of a head turns with value i + rope.dims/2, and not with its neighbour
	qkNorm        qkNorm
	hasValueNorm  bool // of each head, without weights
	hasGate       bool // each head of the query matrix is followed by the gates of its output
	hasQKVBias    bool
	hasOutputBias bool
	hasSinks      bool
	mayReuseKeys  bool // as values, if the file has no matrix for those
}

// qkNorm says over which values queries and keys are normalized before they are rotated.
type qkNorm int

const (
	normEachHead qkNorm = iota + 1
	normAllHeads
)

func readAttention(s *settings) attentionSpec {
	var a attentionSpec
	a.heads = a.readHeads(s)
	a.readHead(s, "", s.Hidden/a.heads)
	a.rope.divisors = mayBePresent
	return a
}

// readHead reads a head's size and rotation from the settings whose names end in suffix.
func (a *attentionSpec) readHead(s *settings, suffix string, usualDim int) {
	a.scale = a.readDims(s, suffix, usualDim)
	a.rope = readRope(s, suffix, a.dims.Key)
}

// attention is a mixer that keeps keys and values. The tensors that its spec does not ask for are nil.
type attention struct {
	attentionSpec
	attending
	query, key, value, gate, output      *matrix
	queryNorm, keyNorm, valueNorm, sinks *vector
	rotation                             int // in Pass.angles
	indexer                              *indexer

	gates device.Buffer
}

func (s attentionSpec) bind(b *binder) mixer {
	a := &attention{attentionSpec: s, rotation: b.rotation(s.rope, s.dims.Key)}
	a.bindQueriesAndKeys(b)
	valueName := "attn_v"
	if s.mayReuseKeys && !b.has("attn_v.weight") {
		valueName = "attn_k" // is loaded again, since values must keep the file's order
	}
	a.value = b.matrix(valueName, s.kvHeads*s.dims.Value, b.Hidden, s.hasQKVBias)
	if s.hasValueNorm {
		a.valueNorm = b.ones(s.dims.Value)
	}
	a.output = b.matrix("attn_output", b.Hidden, s.heads*s.dims.Value, s.hasOutputBias)
	if s.hasSinks {
		a.sinks = b.vector("attn_sinks.weight", s.heads)
	}
	if s.index.count > 0 {
		a.indexer = s.index.bindMeans(b, s.rope)
		b.gathers(s.kvHeadsSpec, s.index.mostSeen())
	}
	a.bindBuffers(b, s.heads, &s.kvHeadsSpec)
	return a
}

func (a *attention) bindQueriesAndKeys(b *binder) {
	dim := a.dims.Key
	queries, keys := a.heads*dim, a.kvHeads*dim
	queryRows := queries
	if a.hasGate {
		queryRows *= 2
	}
	b.unfuseQKV(".weight", []int{b.Hidden}, queryRows, keys, a.kvHeads*a.dims.Value)
	if a.hasQKVBias {
		b.unfuseQKV(".bias", nil, queryRows, keys, a.kvHeads*a.dims.Value)
	}
	if a.rotatesHalves {
		b.rowOrder = a.pairedRow
		defer func() { b.rowOrder = nil }()
	}
	if a.hasGate {
		both := b.takeMatrix("attn_q", b.Hidden, queryRows)
		a.query = b.pick(both, queries, func(row int) int { return a.pairedRow(row) + row/dim*dim })
		a.gate = b.pick(both, queries, func(row int) int { return row + (row/dim+1)*dim })
		b.scratch(&a.gates, "gates", 1, queries)
	} else {
		a.query = b.matrix("attn_q", queries, b.Hidden, a.hasQKVBias)
	}
	a.key = b.matrix("attn_k", keys, b.Hidden, a.hasQKVBias)
	switch a.qkNorm {
	case normEachHead:
		a.queryNorm, a.keyNorm = b.vector("attn_q_norm.weight", dim), b.vector("attn_k_norm.weight", dim)
	case normAllHeads:
		a.queryNorm, a.keyNorm = b.vector("attn_q_norm.weight", queries), b.vector("attn_k_norm.weight", keys)
	}
}

func (s attentionSpec) pairedRow(row int) int { return s.rope.pairedRow(row, s.dims.Key) }

// unfuseQKV makes the rows of a tensor attn_qkv, if the layer has one, known as attn_q, attn_k and attn_v.
func (b *binder) unfuseQKV(suffix string, rowShape []int, queries, keys, values int) {
	b.unfuse("attn_qkv", suffix, rowShape, part{"attn_q", queries}, part{"attn_k", keys}, part{"attn_v", values})
}

func (a *attention) editableKV() (heads int, dims kernels.HeadDims) { return a.kvHeads, a.dims }

func (a *attention) forward(p *Pass, out, in device.Buffer, at offsets) {
	d := p.model.device
	p.multiply(in, product{a.queries, a.query}, product{a.gates, a.gate}, product{a.keys, a.key}, product{a.values, a.value})
	p.norm(a.queries, a.queries, a.queryNorm)
	p.norm(a.keys, a.keys, a.keyNorm)
	p.norm(a.values, a.values, a.valueNorm)
	d.Rotate(a.queries, p.angles[a.rotation], len(p.rows))
	d.Rotate(a.keys, p.angles[a.rotation], len(p.rows))
	a.indexer.choose(p, in, in)
	heads := a.describe(a.heads, a.scale, at)
	heads.Sinks, heads.Sparsity = a.sinks.buffer(), a.indexer.sparsity(p)
	a.attend(p, heads, at, a.gates)
	if a.gate != nil && len(p.rows) > 0 {
		d.Gate(a.attended, a.gates, len(p.rows))
	}
	p.multiply(a.attended, product{out, a.output})
}
