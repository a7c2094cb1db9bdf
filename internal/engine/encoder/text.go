package encoder

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/kernels"
)

// maxPositions limits a text encoder's context.
const maxPositions = 1 << 16

// Text is BERT. It turns a text into an embedding, or a pair of texts into a score.
type Text struct {
	encoder
	checkpoint.Embedding

	tokens             *linear
	positions, types   *vector
	typeCount          int
	embeddingNorm      *norm
	pooler             *linear // nil unless it reranks, as are the next two
	classifier, offset *vector
}

// Input is a text's tokens, with the special ones.
type Input struct {
	Tokens   []int32
	SecondAt int // where the second text of a pair starts; 0 if there is none
}

// NewText checks a file's header, and reads no weights.
func NewText(file *gguf.File) (*Text, error) {
	if !checkpoint.IsEncoder(&file.Header) {
		return nil, fmt.Errorf("%s is no BERT model", file.Path)
	}
	w := newWeights(file, "bert.")
	t := &Text{encoder: encoder{transformer: newTransformer(w), weights: w}, Embedding: checkpoint.EmbeddingOf(&file.Header)}
	hidden, vocabulary := t.hidden, w.dimension("token_embd.weight", 1)
	t.activation, t.typeCount = erfGELU, w.dimension("token_types.weight", 1)
	t.tokens = w.matrix("token_embd.weight", 0, vocabulary, hidden, vocabulary)
	t.positions = w.vector("position_embd.weight", hidden, w.size("context_length", 0, maxPositions))
	t.types = w.vector("token_types.weight", hidden, t.typeCount)
	t.embeddingNorm = w.layerNorm("token_embd_norm", hidden)
	for i := range t.layers {
		l, prefix := &t.layers[i], fmt.Sprintf("blk.%d.", i)
		l.query, l.key, l.value = t.projections(w, prefix)
		l.output, l.attention.after = w.linear(prefix+"attn_output", hidden, hidden), w.layerNorm(prefix+"attn_output_norm", hidden)
		l.up, l.down = w.linear(prefix+"ffn_up", hidden, t.inner), w.linear(prefix+"ffn_down", t.inner, hidden)
		l.network.after = w.layerNorm(prefix+"layer_output_norm", hidden)
	}
	switch {
	case t.Pooling > checkpoint.RankPooling:
		w.fail("pooling_type %d is not supported", t.Pooling)
	case t.Pooling != checkpoint.RankPooling:
	case !w.has("cls.weight"):
		w.fail("this reranker lacks its pooler (cls.weight), which llama.cpp's converter leaves out, so its scores would be wrong; " +
			"name its safetensors checkpoint instead")
	default:
		t.pooler = w.linear("cls", hidden, hidden)
		t.classifier, t.offset = w.vector("cls.output.weight", hidden), w.vector("cls.output.bias", 1)
	}
	if err := w.finish(func(string) bool { return true }); err != nil {
		return nil, err
	}
	return t, nil
}

// Dimensions is the length of a result: that of an embedding, or 1 for a score.
func (t *Text) Dimensions() int {
	if t.pooler != nil {
		return 1
	}
	return t.hidden
}

// PassTokens is about how many tokens Encode computes at once. A larger batch is no faster.
func (t *Text) PassTokens() int { return max(chunkRows, storedPositions(t.MaxTokens)) }

// ScratchBytes is the most memory that Encode takes besides its results. It is kept until Unload.
func (t *Text) ScratchBytes() int64 { return t.scratchBytes(t.PassTokens()) }

// Check tells why Encode would refuse an input, with [ErrInput].
func (t *Text) Check(in Input) error {
	isUnknown := func(token int32) bool { return token < 0 || int(token) >= t.tokens.Rows }
	switch {
	case len(in.Tokens) == 0 || len(in.Tokens) > t.MaxTokens:
		return fmt.Errorf("%w: a text has %d tokens, and the model takes from 1 to %d", ErrInput, len(in.Tokens), t.MaxTokens)
	case slices.ContainsFunc(in.Tokens, isUnknown):
		return fmt.Errorf("%w: a token is outside the vocabulary of %d", ErrInput, t.tokens.Rows)
	case in.SecondAt < 0 || in.SecondAt > len(in.Tokens):
		return fmt.Errorf("%w: the second text starts outside the pair", ErrInput)
	}
	return nil
}

// Encode returns the embedding of each input, or for a reranker its logit. It takes any number of inputs, and fails for all
// if one does not pass Check.
func (t *Text) Encode(ctx context.Context, threads Threads, inputs []Input) ([][]float32, error) {
	for _, in := range inputs {
		if err := t.Check(in); err != nil {
			return nil, err
		}
	}
	results := make([][]float32, 0, len(inputs))
	for len(results) < len(inputs) {
		rest, room := inputs[len(results):], t.PassTokens()
		var lengths []int
		for _, in := range rest {
			room -= storedPositions(len(in.Tokens))
			if room < 0 {
				break
			}
			lengths = append(lengths, len(in.Tokens))
		}
		p, err := t.newPass(ctx, threads, lengths...)
		if err != nil {
			return nil, err
		}
		t.embed(p, rest)
		p.forward()
		pooled := t.pool(p)
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := checkFinite(pooled); err != nil {
			return nil, err
		}
		results = slices.AppendSeq(results, slices.Chunk(pooled, t.Dimensions()))
	}
	return results, nil
}

// embed fills x. The pass has a sequence for each of the first inputs.
func (t *Text) embed(p *pass, inputs []Input) {
	p.eachRow(p.rows, func(core *kernels.Core, row int) {
		index := p.sequenceAt(row)
		in, position, x := inputs[index], row-p.sequences[index].first, p.x.row(row)
		tokenType := 0
		if in.SecondAt > 0 && position >= in.SecondAt {
			tokenType = min(1, t.typeCount-1)
		}
		t.tokens.Row(x[:t.tokens.Cols], int(in.Tokens[position]))
		addRow(core, x, t.types, tokenType, 1)
		addRow(core, x, t.positions, position, 1)
		t.normalize(core, t.embeddingNorm, x, x)
	})
}

// pool returns the results of a pass's sequences, one after the other.
func (t *Text) pool(p *pass) []float32 {
	if t.pooler != nil {
		return t.score(p)
	}
	results := make([]float32, len(p.sequences)*t.hidden)
	p.eachRow(len(p.sequences), func(core *kernels.Core, i int) {
		s, result := p.sequences[i], results[i*t.hidden:][:t.hidden]
		from, to := s.first, s.first+s.rows
		switch t.Pooling {
		case checkpoint.FirstPooling:
			to = from + 1
		case checkpoint.LastPooling:
			from = to - 1
		default: // the mean of all
		}
		for row := from; row < to; row++ {
			core.AddScaled(result, p.x.row(row), 1/float32(to-from))
		}
		if t.Normalizes {
			const leastLength = 1e-12 // as in PyTorch
			core.Scale(result, float32(1/max(leastLength, math.Sqrt(float64(core.Dot(result, result))))))
		}
	})
	return results
}

// score runs the classifier on the first row of each sequence.
func (t *Text) score(p *pass) []float32 {
	scores := make([]float32, len(p.sequences))
	tanh := func(core *kernels.Core, values []float32) { core.Softcap(values, 1) }
	for first, count := range chunks(len(scores)) {
		p.project(count, func(_ *kernels.Core, i int) []float32 { return p.x.row(p.sequences[first+i].first) }, product{p.a, t.pooler, tanh})
		p.eachRow(count, func(core *kernels.Core, i int) {
			scores[first+i] = core.Dot(p.a.row(i), t.classifier.values) + t.offset.values[0]
		})
	}
	return scores
}
