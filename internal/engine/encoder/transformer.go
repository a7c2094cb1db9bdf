package encoder

import (
	"math"
	"slices"

	"github.com/sluice/sluice/kernels"
)

// vectorValues divides every size that the kernels' vector routines work on.
const vectorValues = 8

// transformer is the layers that all encoders share.
type transformer struct {
	hidden, inner   int // the widths of x, and within a feed-forward network
	heads, headSize int
	widest          int // of all matrices' inputs and outputs
	epsilon         float32
	scoreScale      float32
	activation      func(core *kernels.Core, values []float32)
	layers          []layer
	ones            *vector // as wide as x
}

// layer is attention, and then a feed-forward network.
type layer struct {
	attention, network            norms
	query, key, value, output     *linear
	queryNorm, keyNorm, valueNorm *norm   // of each head; nil if there is none
	gate, up, down                *linear // gate may be nil
}

// norms are those around one half of a layer: x = after(x + result(half(before(x)))). Each may be nil.
type norms struct{ before, result, after *norm }

// norm is a layer norm if it has a bias, and otherwise an RMS norm.
type norm struct{ weights, bias *vector }

// newTransformer reads the sizes. The spec adds the layers.
func newTransformer(w *weights) transformer {
	t := transformer{
		hidden: w.size("embedding_length", 0, maxWidth), inner: w.size("feed_forward_length", 0, maxWidth),
		heads: w.size("attention.head_count", 0, maxWidth), epsilon: w.epsilon(),
		layers: make([]layer, w.size("block_count", 0, maxLayers)),
	}
	t.headSize = max(1, t.hidden/t.heads)
	t.widest = max(t.hidden, t.inner, t.dims().Key)
	t.scoreScale = float32(1 / math.Sqrt(float64(t.headSize)))
	t.ones = &vector{slices.Repeat([]float32{1}, t.hidden)}
	switch {
	case t.hidden%vectorValues != 0 || t.inner%vectorValues != 0:
		w.fail("embedding_length and feed_forward_length must be multiples of %d", vectorValues)
	case t.hidden%t.heads != 0 || t.headSize > kernels.MaxHeadDim:
		w.fail("embedding_length must be a multiple of head_count, and a head at most %d values", kernels.MaxHeadDim)
	}
	return t
}

// projections takes a layer's matrices for queries, keys and values, which the file may have as one.
func (t *transformer) projections(w *weights, prefix string) (query, key, value *linear) {
	size := t.hidden
	if !w.has(prefix + "attn_qkv.weight") {
		return w.linear(prefix+"attn_q", size, size), w.linear(prefix+"attn_k", size, size), w.linear(prefix+"attn_v", size, size)
	}
	bias := w.vector(prefix+"attn_qkv.bias", 3*size)
	third := func(i int) *linear {
		l := w.matrix(prefix+"attn_qkv.weight", i*size, size, size, 3*size)
		l.bias, l.firstBias = bias, i*size
		return l
	}
	return third(0), third(1), third(2)
}

// normalize writes the norm of x to dst, which may be x, and returns it. With no norm, it returns x.
func (t *transformer) normalize(core *kernels.Core, n *norm, dst, x []float32) []float32 {
	if n == nil {
		return x
	}
	dst = dst[:len(x)]
	if n.bias == nil {
		core.RMSNorm(dst, x, n.weights.values, t.epsilon)
		return dst
	}
	mean := core.Dot(x, t.ones.values) / float32(len(x))
	copy(dst, x)
	core.AddScaled(dst, t.ones.values[:len(x)], -mean)
	core.RMSNorm(dst, dst, n.weights.values, t.epsilon)
	core.AddScaled(dst, n.bias.values, 1)
	return dst
}

// forward takes x through all layers.
func (p *pass) forward() {
	for i := range p.layers {
		l := &p.layers[i]
		for first, rows := range chunks(p.rows) {
			p.project(rows, p.normalized(l.attention, p.up, first),
				product{out: p.a, weights: l.query}, product{out: p.b, weights: l.key}, product{out: p.c, weights: l.value})
			p.storeHeads(l, first, rows)
		}
		p.attend()
		for first, rows := range chunks(p.rows) {
			p.project(rows, p.attended(first), product{out: p.a, weights: l.output})
			p.addResult(l.attention, first, rows)
			p.feedForward(l, first, rows)
			p.addResult(l.network, first, rows)
		}
	}
}

// normalized is the input of a half, for the rows of x from first on. It may use dst.
func (p *pass) normalized(n norms, dst grid, first int) source {
	return func(core *kernels.Core, row int) []float32 {
		return p.normalize(core, n.before, dst.row(row), p.x.row(first+row))
	}
}

// feedForward leaves its result in a.
func (p *pass) feedForward(l *layer, first, rows int) {
	in := p.normalized(l.network, p.b, first)
	if l.gate == nil {
		p.project(rows, in, product{p.up, l.up, p.activation})
	} else {
		p.project(rows, in, product{p.gate, l.gate, p.activation}, product{out: p.up, weights: l.up})
	}
	p.project(rows, func(core *kernels.Core, row int) []float32 {
		up := p.up.row(row)[:l.up.Rows]
		if l.gate != nil {
			core.Multiply(up, p.gate.row(row))
		}
		return up
	}, product{out: p.a, weights: l.down})
}

// addResult adds a half's result, which is in a, to the rows of x from first on.
func (p *pass) addResult(n norms, first, rows int) {
	p.eachRow(rows, func(core *kernels.Core, row int) {
		x, result := p.x.row(first+row), p.a.row(row)
		core.AddScaled(x, p.normalize(core, n.result, result, result), 1)
		p.normalize(core, n.after, x, x)
	})
}
