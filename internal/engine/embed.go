package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/checkpoint"
)

// ErrNoPooling says that a model's file does not tell how its hidden states make an embedding.
var ErrNoPooling = errors.New("the model makes no embeddings: its file has no pooling_type of mean, first or last")

// Embed computes tokens in an empty sequence, and returns their last hidden states, pooled as the model's file says. It computes no
// logits, and does not normalize the result.
func (s *Sequence) Embed(ctx context.Context, tokens []int32) ([]float32, Usage, error) {
	m, pooling := s.engine.model, s.engine.pooling
	if pooling < checkpoint.MeanPooling || pooling > checkpoint.LastPooling {
		return nil, Usage{}, ErrNoPooling
	}
	err := s.whileIdle(func() error {
		if len(s.table.Tokens()) > 0 {
			return errors.New("the sequence is not empty")
		}
		return s.engine.checkLength(len(tokens))
	})
	if err != nil {
		return nil, Usage{}, fmt.Errorf("embed: %w", err)
	}
	from := 0
	switch pooling {
	case checkpoint.LastPooling:
		from = len(tokens) - 1
	case checkpoint.FirstPooling:
		tokens = tokens[:min(1, len(tokens))] // it sees none of the others
	default: // the mean of all
	}
	sums := make([]float64, m.Hidden)
	add := func(_ int, hidden []float32) (int32, bool) {
		for i, value := range hidden {
			sums[i] += float64(value)
		}
		return 0, false
	}
	usage, err := s.compute(&call{ctx: ctx, consume: add, takesHidden: true}, tokens, from)
	if err != nil {
		return nil, usage, err
	}
	pooled := make([]float32, len(sums))
	for i, sum := range sums {
		pooled[i] = float32(sum / float64(len(tokens)-from))
	}
	return pooled, usage, nil
}
