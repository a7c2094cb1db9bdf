package model

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// attention is the tensors of a layer that keeps keys and values.
type attention struct {
	query, key, value, gate       *matrix
	queryNorm, keyNorm, valueNorm *vector
	sinks                         *vector
	rotation                      int // in weights.rotations
}

// attentionScratch is shared by the layers whose heads have one shape.
type attentionScratch struct{ queries, keys, values, gates, attended device.Buffer }

func (s *attentionScratch) shapes(c *Config, mixer Mixer, rows int) []bufferShape {
	queries, keys := c.Heads*mixer.HeadDim, mixer.KVHeads*mixer.HeadDim
	shapes := []bufferShape{{&s.queries, rows, queries}, {&s.attended, rows, queries}, {&s.keys, rows, keys}, {&s.values, rows, keys}}
	if c.HasAttentionGate {
		shapes = append(shapes, bufferShape{&s.gates, rows, queries})
	}
	return shapes
}

// rotation returns the place of a mixer's rotation, which it adds if it is new.
func (b *binder) rotation(mixer Mixer) int {
	isSame := func(r *rotation) bool { return r.Rope == mixer.Rope && r.headDim == mixer.HeadDim }
	if i := slices.IndexFunc(b.rotations, isSame); i >= 0 {
		return i
	}
	r := &rotation{Rope: mixer.Rope, headDim: mixer.HeadDim, gain: mixer.Rope.Yarn.gain()}
	if name := "rope_freqs.weight"; r.Divisors == mustBePresent || r.Divisors == mayBePresent && b.has(name) {
		r.divisors = b.numbers(name, r.Dims/2)
	}
	b.rotations = append(b.rotations, r)
	return len(b.rotations) - 1
}

// unfuseQKV makes the rows of a tensor attn_qkv, if the layer has one, known as attn_q, attn_k and attn_v.
func (b *binder) unfuseQKV(suffix string, rowShape []int, queries, keys int) {
	if !b.has("attn_qkv" + suffix) {
		return
	}
	shape := func(rows int) []int { return slices.Concat(rowShape, []int{rows}) }
	part := b.take("attn_qkv"+suffix, shape(queries+2*keys)...)
	rowBytes := part.Bytes / int64(queries+2*keys)
	for i, rows := range []int{queries, keys, keys} {
		name := b.prefix + []string{"attn_q", "attn_k", "attn_v"}[i] + suffix
		part.Shape, part.Bytes = shape(rows), int64(rows)*rowBytes
		b.tensors[name] = part
		part.Offset += part.Bytes
	}
}

func (b *binder) bindAttention(c *Config, mixer Mixer, l *layer) {
	dim := mixer.HeadDim
	queries, keys := c.Heads*dim, mixer.KVHeads*dim
	queryRows := queries
	if c.HasAttentionGate {
		queryRows *= 2
	}
	b.unfuseQKV(".weight", []int{c.Hidden}, queryRows, keys)
	if c.HasQKVBias {
		b.unfuseQKV(".bias", nil, queryRows, keys)
	}

	if c.RotatesHalves {
		b.rowOrder = mixer.pairedRow
	}
	if c.HasAttentionGate {
		both := b.takeMatrix("attn_q", c.Hidden, queryRows)
		l.query = b.pick(both, queries, func(row int) int { return mixer.pairedRow(row) + row/dim*dim })
		l.gate = b.pick(both, queries, func(row int) int { return row + (row/dim+1)*dim })
	} else {
		l.query = b.matrix("attn_q", queries, c.Hidden, c.HasQKVBias)
	}
	l.key = b.matrix("attn_k", keys, c.Hidden, c.HasQKVBias)
	switch c.QKNorm {
	case normEachHead:
		l.queryNorm, l.keyNorm = b.vector("attn_q_norm.weight", dim), b.vector("attn_k_norm.weight", dim)
	case normAllHeads:
		l.queryNorm, l.keyNorm = b.vector("attn_q_norm.weight", queries), b.vector("attn_k_norm.weight", keys)
	}
	b.rowOrder = nil

	valueName := "attn_v"
	if mixer.MayReuseKeys && !b.has("attn_v.weight") {
		valueName = "attn_k" // is loaded again, since values must keep the file's order
	}
	l.value = b.matrix(valueName, keys, c.Hidden, c.HasQKVBias)
	if c.HasValueNorm {
		l.valueNorm = b.ones(dim)
	}
	l.mixerOutput = b.matrix("attn_output", c.Hidden, queries, c.HasOtherBiases)
	if c.HasSinks {
		l.sinks = b.vector("attn_sinks.weight", c.Heads)
	}
}

// attend takes m.normed through a layer's attention, and returns the heads' outputs.
func (p *Pass) attend(index int) device.Buffer {
	m, d, l, rows := p.model, p.model.device, &p.model.layers[index], len(p.rows)
	mixer, s := &m.Mixers[index], m.attentionScratch[index]
	heads := device.Heads{
		Queries: m.Heads, KVs: mixer.KVHeads, Dim: mixer.HeadDim, Scale: m.AttentionScale,
		PageOffset: m.offset(index), Window: mixer.Window, Ring: mixer.ringSlots(), Sinks: l.sinks.buffer(),
	}
	m.multiply(m.normed, rows, product{s.queries, l.query}, product{s.gates, l.gate}, product{s.keys, l.key}, product{s.values, l.value})
	m.norm(s.queries, s.queries, l.queryNorm, rows)
	m.norm(s.keys, s.keys, l.keyNorm, rows)
	m.norm(s.values, s.values, l.valueNorm, rows)
	d.Rotate(s.queries, p.angles[l.rotation], rows)
	d.Rotate(s.keys, p.angles[l.rotation], rows)
	if mixer.HasRing {
		p.attendInTurns(s, heads)
		p.keepNeeded(index, s.attended, s.gates)
	} else {
		d.StoreKV(s.keys, s.values, p.onDevice, heads)
		p.keepNeeded(index, s.queries, s.gates)
		if len(p.rows) > 0 {
			d.Attend(s.attended, s.queries, p.onDevice, heads)
		}
	}
	if l.gate != nil && len(p.rows) > 0 {
		m.recurrent.Gate(s.attended, s.gates, len(p.rows))
	}
	return s.attended
}
