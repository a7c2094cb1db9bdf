// Package synth generates granitemoe models of any shape and weight type, at the speed of the disk.
//
// The weights are random, and scaled so that activations stay near 1. Such a model shows speed and
// memory use. Its text is noise, and its routing says nothing about a trained model's.
package synth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/sluice/sluice/internal/gguf"
	"github.com/sluice/sluice/internal/progress"
	"github.com/sluice/sluice/internal/quant"
	"github.com/sluice/sluice/internal/wholefile"
)

const maxSize = 1 << 20 // of any dimension

// Model describes what to generate. Equal descriptions give equal files.
type Model struct {
	Layers, Hidden, FeedForward int
	Heads, KVHeads              int
	Experts, TopK               int
	Vocab, Context              int

	Type     gguf.Type // of all matrices but the routers
	DownType gguf.Type // of the experts' down matrices, if it is not zero
	Seed     uint64
}

// Small returns the least model whose rows fit every weight type.
func Small(kind gguf.Type) Model {
	return Model{
		Layers: 2, Hidden: 256, FeedForward: 256, Heads: 4, KVHeads: 2,
		Experts: 4, TopK: 2, Vocab: 300, Context: 2048, Type: kind,
	}
}

// TypeNamed returns the weight type with the given name, in any case.
func TypeNamed(name string) (gguf.Type, error) {
	var names []string
	for _, kind := range quant.Types() {
		if strings.EqualFold(kind.String(), name) {
			return kind, nil
		}
		names = append(names, kind.String())
	}
	return 0, fmt.Errorf("use one of %s", strings.Join(names, ", "))
}

// Write generates the model as a GGUF file at path.
func (m Model) Write(ctx context.Context, path string, reporter progress.Reporter) error {
	if err := m.check(); err != nil {
		return err
	}
	header := &gguf.Header{Metadata: m.metadata(), Tensors: m.tensors()}
	return wholefile.Write(path, func(file io.Writer) error {
		out, err := gguf.NewWriter(file, header)
		if err != nil {
			return err
		}
		last := header.Tensors[len(header.Tensors)-1]
		task := reporter.Bytes("generating", last.Offset+last.Bytes)
		defer task.End()
		rows := newRowSource(m.Seed)
		for _, t := range header.Tensors {
			if err := cmp.Or(ctx.Err(), rows.write(out, t)); err != nil {
				return err
			}
			task.Set(t.Offset + t.Bytes)
		}
		return out.Close()
	})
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

func (m Model) metadata() gguf.Metadata {
	headSize := m.Hidden / m.Heads
	metadata := vocabulary(m.Vocab)
	metadata["general.architecture"] = "granitemoe"
	metadata["general.name"] = "generated"
	for key, size := range map[string]int{
		"block_count": m.Layers, "embedding_length": m.Hidden, "feed_forward_length": m.FeedForward,
		"attention.head_count": m.Heads, "attention.head_count_kv": m.KVHeads, "rope.dimension_count": headSize,
		"expert_count": m.Experts, "expert_used_count": m.TopK, "vocab_size": m.Vocab, "context_length": m.Context,
	} {
		metadata["granitemoe."+key] = uint32(size)
	}
	for key, value := range map[string]float64{
		"attention.layer_norm_rms_epsilon": 1e-6,
		"rope.freq_base":                   10000,
		"attention.scale":                  1 / math.Sqrt(float64(headSize)),
		"embedding_scale":                  math.Sqrt(float64(m.Hidden)), // makes the embeddings' values about 1
		"residual_scale":                   0.5,
		"logit_scale":                      0.5,
	} {
		metadata["granitemoe."+key] = float32(value)
	}
	return metadata
}

func (m Model) tensors() []gguf.Tensor {
	var tensors []gguf.Tensor
	add := func(name string, kind gguf.Type, shape ...int) {
		tensors = append(tensors, gguf.Tensor{Name: name + ".weight", Type: kind, Shape: shape})
	}
	add("token_embd", m.Type, m.Hidden, m.Vocab)
	add("output_norm", gguf.F32, m.Hidden)
	add("output", m.Type, m.Hidden, m.Vocab)
	keys := m.Hidden / m.Heads * m.KVHeads
	for layer := range m.Layers {
		blk := fmt.Sprintf("blk.%d.", layer)
		add(blk+"attn_norm", gguf.F32, m.Hidden)
		add(blk+"attn_q", m.Type, m.Hidden, m.Hidden)
		add(blk+"attn_k", m.Type, m.Hidden, keys)
		add(blk+"attn_v", m.Type, m.Hidden, keys)
		add(blk+"attn_output", m.Type, m.Hidden, m.Hidden)
		add(blk+"ffn_norm", gguf.F32, m.Hidden)
		add(blk+"ffn_gate_inp", gguf.F32, m.Hidden, m.Experts)
		add(blk+"ffn_gate_exps", m.Type, m.Hidden, m.FeedForward, m.Experts)
		add(blk+"ffn_up_exps", m.Type, m.Hidden, m.FeedForward, m.Experts)
		add(blk+"ffn_down_exps", cmp.Or(m.DownType, m.Type), m.FeedForward, m.Hidden, m.Experts)
	}
	return tensors
}
