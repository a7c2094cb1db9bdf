// Package synth generates models at the speed of the disk: granitemoe of any shape and weight type,
// and replicas of published models.
//
// The weights are random, and scaled so that activations stay near 1. Such a model shows speed and
// memory use. Its text is noise, and its routing says nothing about a trained model's.
package synth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/host/progress"
)

const maxSize = 1 << 20 // of any dimension

// Model describes a granitemoe model. Equal descriptions give equal files.
type Model struct {
	Layers, Hidden, FeedForward int
	Heads, KVHeads              int
	Experts, TopK               int
	Vocab, Context              int

	Type     gguf.Type // of all matrices but the routers
	DownType gguf.Type // of the experts' down matrices, if it is not zero
	Seed     uint64
}

func (m Model) Write(ctx context.Context, path string, reporter progress.Reporter) error {
	if err := m.check(); err != nil {
		return err
	}
	return m.blueprint().write(ctx, path, m.Seed, reporter)
}

func (m Model) check() error {
	sizes := []int{m.Layers, m.Hidden, m.FeedForward, m.Heads, m.KVHeads, m.Experts, m.TopK, m.Vocab, m.Context}
	for _, size := range sizes {
		if size < 1 || size > maxSize {
			return fmt.Errorf("every size must be from 1 to %d", maxSize)
		}
	}
	switch {
	case m.Hidden%(2*m.Heads) != 0 || m.Heads%m.KVHeads != 0:
		return errors.New("the hidden size must be an even multiple of the heads, and the heads a multiple of the KV heads")
	case m.TopK > m.Experts:
		return errors.New("a token cannot use more experts than a layer has")
	case m.Vocab < minVocab:
		return fmt.Errorf("the vocabulary needs at least %d tokens", minVocab)
	}
	return nil
}

func (m Model) blueprint() *blueprint {
	headSize := m.Hidden / m.Heads
	b := newBlueprint("granitemoe", m.Hidden, m.Layers, vocabulary(m.Vocab, "gpt-2"))
	b.metadata["general.name"] = "generated"
	b.set(gguf.Metadata{
		"feed_forward_length": m.FeedForward, "attention.head_count": m.Heads, "attention.head_count_kv": m.KVHeads,
		"rope.dimension_count": headSize, "expert_count": m.Experts, "expert_used_count": m.TopK,
		"vocab_size": m.Vocab, "context_length": m.Context,

		"attention.layer_norm_rms_epsilon": 1e-6,
		"rope.freq_base":                   10000.0,
		"attention.scale":                  1 / math.Sqrt(float64(headSize)),
		"embedding_scale":                  math.Sqrt(float64(m.Hidden)), // makes the embeddings' values about 1
		"residual_scale":                   0.5,
		"logit_scale":                      0.5,
	})
	b.matrix("token_embd", 1, m.Hidden, m.Vocab)
	b.norm("output_norm", 1, m.Hidden)
	b.matrix("output", 1, m.Hidden, m.Vocab)
	for range b.eachLayer {
		b.norm("attn_norm", 1, m.Hidden)
		b.attention(m.Hidden, headSize*m.KVHeads, 1)
		b.norm("ffn_norm", 1, m.Hidden)
		b.experts(m.FeedForward, m.Experts, 1)
	}
	b.quantize(func(t tensor) gguf.Type {
		if strings.HasPrefix(t.role, "ffn_down") {
			return cmp.Or(m.DownType, m.Type)
		}
		return m.Type
	})
	return b
}
