package model

import (
	"math"

	"github.com/sluice/sluice/internal/device"
)

// maxNGram is the most tokens in an n-gram. Published models have 3.
const maxNGram = 8

// ngramSpec is the settings of Qwen3.8-Flash-Next's n-gram embeddings. The n-grams that end at a token are hashed to rows of a huge
// table. Before one layer, each residual stream takes in as much of those rows as suits it.
type ngramSpec struct {
	layer, taps, rowCols int
	endToken             int32 // stands for what is before a text's start
	multipliers          []int // of a token, of the one before it, and so on
	// Each length of n-gram, from 2 on, has as many heads, and each head has rows of the table to itself.
	headOffsets, headRows []int
}

// readNGrams returns nil for a model that has none.
func readNGrams(s *settings) *ngramSpec {
	layers, _ := s.metadata.Ints(s.prefix + "ple.layers")
	if !s.has("ple.layers") {
		return nil
	}
	if len(layers) != 1 || layers[0] < 0 || layers[0] >= s.Layers {
		s.fail("setting %sple.layers must list one of the layers", s.prefix)
		return nil
	}
	longest := s.count("ple.ngram_size", required, maxNGram)
	heads := (longest - 1) * s.count("ple.heads_per_ngram", required, maxHeads)
	if heads == 0 || !s.has("ple.eos_token_id") {
		s.fail("settings %sple.ngram_size must be at least 2, and ple.eos_token_id must be present", s.prefix)
	}
	s.TokensBefore = longest - 1
	return &ngramSpec{
		layer: layers[0], taps: s.count("ple.conv_kernel", required, maxTaps),
		rowCols:     s.count("embedding_length_per_layer_input", required, maxWidth),
		endToken:    int32(s.optional("ple.eos_token_id", math.MaxInt32)),
		multipliers: s.list("ple.layer_multipliers", longest, 0, math.MaxInt),
		headOffsets: s.list("ple.head_offsets", heads, 0, math.MaxInt32), headRows: s.list("ple.head_vocab_sizes", heads, 1, math.MaxInt32),
	}
}

// appendRows appends the table's row for each head, for a segment's nth token.
func (s *ngramSpec) appendRows(rows []int32, segment *Segment, nth int) []int32 {
	hash, isCut := uint64(segment.Tokens[nth])*uint64(s.multipliers[0]), false
	heads := len(s.headRows) / (len(s.multipliers) - 1)
	for back := 1; back < len(s.multipliers); back++ {
		token := s.endToken
		if i := nth - back; i >= 0 && !isCut {
			token = segment.Tokens[i]
		} else if i >= -len(segment.Before) && !isCut {
			token = segment.Before[len(segment.Before)+i]
		}
		hash, isCut = hash^uint64(token)*uint64(s.multipliers[back]), token == s.endToken
		for head := (back - 1) * heads; head < back*heads; head++ {
			rows = append(rows, int32(s.headOffsets[head])+int32(hash%uint64(s.headRows[head])))
		}
	}
	return rows
}

// withNGrams is a form of the residual stream with n-gram embeddings.
type withNGrams struct {
	residualSpec
	ngrams *ngramSpec
}

// ngramLink adds the embeddings to the streams before the mixer's own link reads those.
type ngramLink struct {
	link
	table                             *diskTable
	key, value                        *matrix
	keyNorm, queryNorm, convolvedNorm *vector
	convolution                       *shortConvolution

	keys, queries, values, scores device.Buffer
}

func (w withNGrams) bindLink(b *binder, to linked) link {
	s, own := w.ngrams, w.residualSpec.bindLink(b, to)
	if to != toMixer || b.layer != s.layer {
		return own
	}
	width, cols, rows := b.StreamCols(), len(s.headRows)*s.rowCols, 0
	for head, offset := range s.headOffsets {
		rows = max(rows, offset+s.headRows[head])
	}
	l := &ngramLink{
		link: own, table: b.diskTable(s.rowCols, rows, len(s.headRows), s.appendRows),
		key: b.matrix("ple_key", width, cols, false), value: b.matrix("ple_value", b.Hidden, cols, false),
		keyNorm: b.flatVector("ple_norm_key.weight", width), queryNorm: b.flatVector("ple_norm_query.weight", width),
		convolvedNorm: b.flatVector("ple_norm_conv.weight", width),
		convolution: b.shortConvolution("ple_conv1d", width,
			device.Convolution{Taps: s.taps, Dilation: len(s.multipliers), Scale: 1, IsActivated: true}),
	}
	b.scratch(&l.keys, "stream gates", 1, width) // These two are free until the mixer's link reads.
	b.scratch(&l.queries, "normed streams", 1, width)
	b.scratch(&l.values, "n-gram values", 1, b.Hidden)
	b.scratch(&l.scores, "n-gram scores", 1, w.streams())
	return l
}

func (l *ngramLink) read(p *Pass) device.Buffer {
	m := p.model
	p.multiply(l.table.out, product{l.keys, l.key}, product{l.values, l.value})
	p.normEach(l.keys, l.keys, l.keyNorm)
	p.normEach(l.queries, p.x, l.queryNorm)
	m.device.Dot(l.scores, l.keys, l.queries, len(p.rows))
	gated := l.keys
	p.combine(gated, l.values, p.factorsFrom(l.scores, func(gates, scores []float32) []float32 {
		for _, score := range scores {
			scaled := float64(score) / math.Sqrt(float64(m.Hidden))
			gates = append(gates, float32(sigmoid(math.Copysign(math.Sqrt(math.Abs(scaled)), scaled))))
		}
		return gates
	}), 0)
	p.add(p.x, gated, 1, 1)
	p.normEach(gated, gated, l.convolvedNorm)
	l.convolution.apply(p, gated, nil)
	p.add(p.x, gated, 1, 1)
	return l.link.read(p)
}
