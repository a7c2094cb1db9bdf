package testmodel

import (
	"slices"
	"testing"
)

// Span is a run of a prompt's positions whose rows are given, in lines of GridCols.
type Span struct {
	Start, Rows, GridCols int
	Values                []float32
}

// SpanLogitsEvery is the distance between the positions that WithSpans has logits for, from 0 on.
const SpanLogitsEvery = 16

func spanText() []int32 {
	tokens := make([]int32, 273)
	for i := range tokens {
		tokens[i] = int32(i*i*7%251 + 5)
	}
	return tokens
}

// WithSpans returns a prompt with three pictures, and transformers' logits for it from the Family "llama3", "qwen3_5_moe" or
// "gemma4_moe". testdata/spans.py made them.
func WithSpans(t testing.TB, name string) (tokens []int32, spans []Span, logits [][]float32) {
	t.Helper()
	const hidden, placeholder, vocab = 64, 388, 389
	tokens = spanText()
	spans = []Span{{Start: 3, Rows: 16, GridCols: 8}, {Start: 62, Rows: 180, GridCols: 12}, {Start: 250, Rows: 15, GridCols: 5}}
	for nth := range spans {
		s := &spans[nth]
		copy(tokens[s.Start:], slices.Repeat([]int32{placeholder}, s.Rows))
		for i := range s.Rows * hidden {
			s.Values = append(s.Values, float32((i*i+nth)%1021-510)/1024)
		}
	}
	return tokens, spans, slices.Collect(slices.Chunk(readFloats(t, "families/"+name+"_spans"), vocab))
}

// Pooled returns a text, and transformers' last hidden states for it from the Family "qwen3": their mean, the first and the last.
func Pooled(t testing.TB) (tokens []int32, pooled [][]float32) {
	t.Helper()
	values := readFloats(t, "families/qwen3_pooled")
	return spanText(), slices.Collect(slices.Chunk(values, len(values)/3))
}
