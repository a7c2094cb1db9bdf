package model

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/portable"
	"github.com/sluice/sluice/kernels"
)

// separateInputs are those of a mixer that reads one each for its queries, keys and values.
const separateInputs = 3

// relativeSpec is the settings of Inkling 2's attention. Nothing is rotated. Instead each query gives the near positions a bias by their
// distance, and keys, values and the output go through short convolutions. Queries and keys have a limit on their length.
//
// A layer without a window has three norms for its inputs, and convolutions whose weights also depend on the token.
type relativeSpec struct {
	kvHeadsSpec
	heads, taps      int
	scale            float32
	rank, extent     int     // of the bias: a query's factors, and the distances that have one
	limit, biasLimit float32 // of the length of a query or a key, and of a query's factors
	// Beyond sharpenFrom positions, scores grow by sharpening times the logarithm of the ratio.
	sharpenFrom, sharpening float64
}

func readRelative(s *settings, hasWindow bool) relativeSpec {
	r := relativeSpec{
		taps: s.count("shortconv.l_cache", required, maxTaps), rank: s.count("attention.relative_length", required, maxHeadDim),
		limit: s.factor("attention.qk_clip", required), biasLimit: s.factor("attention.relative_clip", required),
	}
	suffix := ""
	if hasWindow {
		r.window, r.hasRing = s.slidingWindow(), true
		r.extent, suffix = r.window, "_swa"
	} else {
		r.extent = s.count("attention.relative_extent", required, maxContext)
		r.sharpenFrom = float64(s.count("attention.log_scale_floor", required, math.MaxInt32))
		r.sharpening = float64(s.optionalFactor("attention.log_scale_alpha"))
	}
	r.heads = r.readHeads(s)
	r.scale = r.readDims(s, suffix, s.count("attention.key_length", s.Hidden/r.heads, maxHeadDim))
	const lanes = kernels.TileRows / 2
	if r.rank%lanes != 0 || r.extent%lanes != 0 {
		s.fail("settings %sattention.relative_length, relative_extent and sliding_window must be multiples of %d", s.prefix, lanes)
	}
	return r
}

// relative is the mixer of a relativeSpec. With a window, keyTaps and valueTaps are nil.
type relative struct {
	relativeSpec
	attending
	norms                                             [separateInputs]*vector
	query, key, value, gate, sink, factor, output     *matrix
	keyTaps, valueTaps                                *matrix
	queryScales, factorScales, valueNorm, biases      *vector
	keyConvolution, valueConvolution, lastConvolution *shortConvolution

	normed, gates, sinks, factors, keyWeights, valueWeights device.Buffer
}

func (s relativeSpec) bind(b *binder) mixer {
	queries, keys, isGlobal := s.heads*s.dims.Key, s.kvHeads*s.dims.Key, s.window == 0
	r := &relative{
		relativeSpec: s,
		query:        b.matrix("attn_q", queries, b.Hidden, false),
		key:          b.matrix("attn_k", keys, b.Hidden, false),
		value:        b.matrix("attn_v", keys, b.Hidden, false),
		gate:         b.matrix("attn_gate", queries, b.Hidden, false),
		sink:         b.matrix("attn_sink_proj", s.heads, b.Hidden, false),
		factor:       b.matrix("attn_rel", s.heads*s.rank, b.Hidden, false),
		output:       b.matrix("attn_output", b.Hidden, queries, false),
		queryScales:  b.flatVector("attn_q_clip.weight", queries),
		factorScales: b.flatVector("attn_rel_clip.weight", s.heads*s.rank),
		valueNorm:    b.ones(s.dims.Value),
		biases:       b.vector("attn_rel_bias.weight", s.rank, s.extent),

		keyConvolution:   b.residualConvolution("attn_k_conv", keys, s.taps, isGlobal),
		valueConvolution: b.residualConvolution("attn_v_conv", keys, s.taps, isGlobal),
		lastConvolution:  b.residualConvolution("attn_post_conv", b.Hidden, s.taps, false),
	}
	r.biases.cols, r.biases.arrange = s.rank*s.extent, s.farthestFirst
	if isGlobal {
		r.norms = [...]*vector{b.norm("attn_q_inp_norm"), b.norm("attn_k_inp_norm"), b.norm("attn_v_inp_norm")}
		r.keyTaps = b.matrix("attn_k_conv_proj", s.taps*s.kvHeads, b.Hidden, false)
		r.valueTaps = b.matrix("attn_v_conv_proj", s.taps*s.kvHeads, b.Hidden, false)
		b.scratch(&r.keyWeights, "key taps", 1, s.taps*s.kvHeads)
		b.scratch(&r.valueWeights, "value taps", 1, s.taps*s.kvHeads)
	} else {
		norm := b.norm("attn_norm")
		r.norms = [...]*vector{norm, norm, norm}
	}
	r.bindBuffers(b, s.heads, &s.kvHeadsSpec)
	b.scratch(&r.normed, "normed input", 1, b.Hidden)
	b.scratch(&r.gates, "gates", 1, queries)
	b.scratch(&r.sinks, "sinks", 1, s.heads)
	b.scratch(&r.factors, "bias factors", 1, s.heads*s.rank)
	return r
}

// farthestFirst turns a file's biases, which are distance by distance from 0 on, into a kernels.RelativeBias's table.
func (s relativeSpec) farthestFirst(table []float32) {
	transposed(s.rank)(table)
	for run := range slices.Chunk(table, s.extent) {
		slices.Reverse(run)
	}
}

// forward takes one input, or separateInputs, and normalizes them itself.
func (r *relative) forward(p *Pass, out, in device.Buffer, at offsets) {
	d, rows := p.model.device, len(p.rows)
	r.project(p, in)
	r.keyConvolution.apply(p, r.keys, r.keyWeights)
	r.valueConvolution.apply(p, r.values, r.valueWeights)
	d.Clip(r.queries, r.queryScales.buffer(), r.dims.Key, rows, r.limit)
	d.Clip(r.keys, nil, r.dims.Key, rows, r.limit)
	d.Clip(r.factors, r.factorScales.buffer(), r.rank, rows, r.biasLimit)
	p.norm(r.values, r.values, r.valueNorm)
	if r.sharpening > 0 {
		r.sharpen(p)
	}
	heads := r.describe(r.heads, r.scale, at)
	heads.Sinks, heads.HasRowSinks = r.sinks, true
	heads.Bias = device.RelativeBias{Extent: r.extent, Table: r.biases.loaded, Factors: r.factors}
	r.attend(p, heads, at, nil) // which drops no rows, since the second half has a convolution too
	d.Gate(r.attended, r.gates, rows)
	p.multiply(r.attended, product{out, r.output})
	r.lastConvolution.apply(p, out, nil)
}

func (r *relative) project(p *Pass, in device.Buffer) {
	inputs := in.Cols() / p.model.Hidden
	for i, products := range [separateInputs][]product{
		{{r.queries, r.query}, {r.gates, r.gate}, {r.sinks, r.sink}, {r.factors, r.factor}},
		{{r.keys, r.key}, {r.keyWeights, r.keyTaps}},
		{{r.values, r.value}, {r.valueWeights, r.valueTaps}},
	} {
		if i < inputs || r.norms[i] != r.norms[0] {
			p.norm(r.normed, p.stream(in, i%inputs), r.norms[i])
		}
		p.multiply(r.normed, products...)
	}
}

func (r *relative) sharpen(p *Pass) {
	m := p.model
	m.factors = m.factors[:0]
	for _, row := range p.rows {
		m.factors = append(m.factors, float32(r.sharpening*portable.Log(max(1, float64(row.Position+1)/r.sharpenFrom))))
	}
	m.device.AddWeighted(r.queries, r.queries, 1, m.factors, 1)
	m.device.AddWeighted(r.factors, r.factors, 1, m.factors, 1)
}
