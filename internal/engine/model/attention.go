package model

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// attentionSpec is the settings of grouped-query attention. The zero value of each option is llama's.
type attentionSpec struct {
	kvHeadsSpec
	heads int
	scale float32 // of the scores
	rope  rope

	window  int  // the positions that a query sees; 0 is all
	hasRing bool // it keeps little more than its window, in a ring buffer in the state, and has no pages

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
	a := attentionSpec{heads: s.count("attention.head_count", required, maxHeads)}
	a.kvHeads = s.layerCount("attention.head_count_kv", a.heads, a.heads)
	if a.heads%a.kvHeads != 0 {
		s.fail("%d heads cannot share %d KV heads evenly", a.heads, a.kvHeads)
	}
	a.readHead(s, "", s.Hidden/a.heads)
	a.rope.divisors = mayBePresent
	return a
}

// readHead reads a head's size and rotation from the settings whose names end in suffix.
func (a *attentionSpec) readHead(s *settings, suffix string, usualDim int) {
	dim := s.count("attention.key_length"+suffix, usualDim, maxHeadDim)
	s.require("attention.value_length"+suffix, dim)
	if dim%kernels.TileRows != 0 || dim > maxHeadDim {
		s.fail("head size %d is not supported; it must be a multiple of %d, up to %d", dim, kernels.TileRows, maxHeadDim)
	}
	a.dims = kernels.HeadDims{Key: dim, Value: dim}
	a.scale = float32(1 / math.Sqrt(float64(dim)))
	a.rope = readRope(s, suffix, dim)
}

// attention is a mixer that keeps keys and values. The tensors that its spec does not ask for are nil.
type attention struct {
	attentionSpec
	query, key, value, gate, output      *matrix
	queryNorm, keyNorm, valueNorm, sinks *vector
	rotation                             int // in Pass.angles

	queries, keys, values, gates, attended device.Buffer
	group                                  rowGroup // see attendInWindows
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
	b.scratch(&a.queries, "queries", 1, s.heads*s.dims.Key)
	b.scratch(&a.keys, "keys", 1, s.kvHeads*s.dims.Key)
	b.scratch(&a.values, "values", 1, s.kvHeads*s.dims.Value)
	b.scratch(&a.attended, "attended", 1, s.heads*s.dims.Value)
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

// pairedRow orders the rows of queries or keys so that the two halves of what turns in each head are
// interleaved. A family that rotates halves then rotates neighbours like the others. The scores stay the
// same, since queries and keys are reordered alike.
func (s attentionSpec) pairedRow(row int) int {
	if i := row % s.dims.Key; i < s.rope.dims {
		return row - i + i%2*(s.rope.dims/2) + i/2
	}
	return row
}

// unfuseQKV makes the rows of a tensor attn_qkv, if the layer has one, known as attn_q, attn_k and attn_v.
func (b *binder) unfuseQKV(suffix string, rowShape []int, queries, keys, values int) {
	if !b.has("attn_qkv" + suffix) {
		return
	}
	shape := func(rows int) []int { return slices.Concat(rowShape, []int{rows}) }
	t := b.take("attn_qkv"+suffix, shape(queries+keys+values)...)
	rowBytes := t.Bytes / int64(queries+keys+values)
	for i, rows := range []int{queries, keys, values} {
		name := b.prefix + []string{"attn_q", "attn_k", "attn_v"}[i] + suffix
		t.Shape, t.Bytes = shape(rows), int64(rows)*rowBytes
		b.tensors[name] = t
		t.Offset += t.Bytes
	}
}

func (a *attention) pageBytes() int {
	if a.hasRing {
		return 0
	}
	return a.kvHeadsSpec.pageBytes()
}

func (a *attention) stateBytes() int { return a.ringSlots() * a.kvHeadsSpec.pageBytes() }

func (a *attention) editableKV() (heads int, dims kernels.HeadDims) { return a.kvHeads, a.dims }

func (a *attention) forward(p *Pass, out, in device.Buffer, at offsets) {
	d := p.model.device
	heads := device.Heads{
		Queries: a.heads, KVs: a.kvHeads, Dims: a.dims, Scale: a.scale,
		Offset: at.page, Window: a.window, Sinks: a.sinks.buffer(),
	}
	p.multiply(in, product{a.queries, a.query}, product{a.gates, a.gate}, product{a.keys, a.key}, product{a.values, a.value})
	p.norm(a.queries, a.queries, a.queryNorm)
	p.norm(a.keys, a.keys, a.keyNorm)
	p.norm(a.values, a.values, a.valueNorm)
	d.Rotate(a.queries, p.angles[a.rotation], len(p.rows))
	d.Rotate(a.keys, p.angles[a.rotation], len(p.rows))
	if a.hasRing {
		a.attendInWindows(p, heads, at)
		p.keepNeeded(a.attended, a.gates)
	} else {
		d.StoreKV(a.keys, a.values, p.onDevice, heads)
		p.keepNeeded(a.queries, a.gates)
		if len(p.rows) > 0 {
			d.Attend(a.attended, a.queries, p.onDevice, heads)
		}
	}
	if a.gate != nil && len(p.rows) > 0 {
		d.Gate(a.attended, a.gates, len(p.rows))
	}
	p.multiply(a.attended, product{out, a.output})
}
