package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// Limits on config.json, which keep a damaged one from exhausting memory.
const (
	maxLayers  = 1 << 10
	maxExperts = 1 << 12
	maxVocab   = 1 << 21
	maxSize    = 1 << 26 // of any other dimension
)

// config is what conversion reads of config.json.
type config struct {
	ModelType     string   `json:"model_type"`
	Architectures []string `json:"architectures"`

	Vocab       int     `json:"vocab_size"`
	Context     int     `json:"max_position_embeddings"`
	Layers      int     `json:"num_hidden_layers"`
	Hidden      int     `json:"hidden_size"`
	FeedForward int     `json:"intermediate_size"`
	Heads       int     `json:"num_attention_heads"`
	KVHeads     int     `json:"num_key_value_heads"`
	HeadSize    int     `json:"head_dim"`
	Experts     int     `json:"num_local_experts"`
	NumExperts  int     `json:"num_experts"` // another name for it
	ExpertSize  int     `json:"moe_intermediate_size"`
	SharedSize  int     `json:"shared_expert_intermediate_size"`
	TopK        int     `json:"num_experts_per_tok"`
	NormEpsilon float32 `json:"rms_norm_eps"`
	TiedHead    bool    `json:"tie_word_embeddings"`

	rope                // before transformers 5
	RopeScaling    rope `json:"rope_scaling"`
	RopeParameters rope `json:"rope_parameters"`

	AttentionMultiplier float32 `json:"attention_multiplier"`
	EmbeddingMultiplier float32 `json:"embedding_multiplier"`
	ResidualMultiplier  float32 `json:"residual_multiplier"`
	LogitsScaling       float32 `json:"logits_scaling"`

	BOS tokenIDs `json:"bos_token_id"`
	EOS tokenIDs `json:"eos_token_id"`

	// Read only to be refused.
	Activation      string `json:"hidden_act"`
	AttentionBias   bool   `json:"attention_bias"`
	MLPBias         bool   `json:"mlp_bias"`
	RopeInterleaved bool   `json:"rope_interleaved"`
	SlidingWindow   *int   `json:"sliding_window"`
	UsesWindow      *bool  `json:"use_sliding_window"`
	NormalizesTopK  bool   `json:"norm_topk_prob"`
	ExpertsEvery    int    `json:"decoder_sparse_step"`
	DenseLayers     []int  `json:"mlp_only_layers"`
	Clip            any    `json:"clip_qkv"`
	Quantization    any    `json:"quantization_config"`
	IsCausal        *bool  `json:"is_causal"`

	bertConfig

	family family
	embeds bool          // it makes vectors or scores, and no text
	vision *visionConfig // nil if it has no image encoder
}

func readConfig(dir string) (*config, error) {
	// The family comes first: another one may use the same keys for values of other types.
	modelType, err := readModelType(dir)
	if err != nil {
		return nil, err
	}
	if name, ok := ggufOnly()[strings.TrimSuffix(modelType, "_text")]; ok {
		return nil, fmt.Errorf("%s is read from GGUF only; use a repository with GGUF files of this model, "+
			"and name it as org/repo:TAG", name)
	}
	family, ok := families()[modelType]
	if !ok {
		known := strings.Join(slices.Sorted(maps.Keys(families())), ", ")
		return nil, fmt.Errorf("the architecture %q is not supported; use a model of type %s, "+
			"or a GGUF file of %s", modelType, known, strings.Join(slices.Compact(slices.Sorted(maps.Values(ggufOnly()))), ", "))
	}
	c := &config{ // with transformers' defaults
		family: family, Context: 2048, NormEpsilon: 1e-6, Activation: "silu",
		AttentionMultiplier: 1, EmbeddingMultiplier: 1, ResidualMultiplier: 1, LogitsScaling: 1,
	}
	if err := json.Unmarshal([]byte(cmp.Or(family.defaults, "{}")), c); err != nil {
		return nil, err
	}
	if family.hasVision {
		err = c.readSmolVLM(dir)
	} else {
		_, err = readJSON(dir, configFile, c)
	}
	if err != nil {
		return nil, err
	}
	c.embeds = c.isBERT() || exists(filepath.Join(dir, modulesFile))
	c.TiedHead = c.TiedHead || c.embeds // which needs no head
	if setting := c.unsupported(); setting != "" {
		return nil, fmt.Errorf("%s sets %s, which is not supported; use a model without it", configFile, setting)
	}
	c.Theta = cmp.Or(c.RopeParameters.Theta, c.Theta, 10000)
	c.Experts, c.ExpertSize = cmp.Or(c.Experts, c.NumExperts), cmp.Or(c.ExpertSize, c.FeedForward)
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	c.HeadSize = cmp.Or(c.HeadSize, c.Hidden/max(c.Heads, 1))
	if err := c.checkSizes(); err != nil {
		return nil, fmt.Errorf("%s: %w; correct it, or download the file again", configFile, err)
	}
	return c, nil
}

func readModelType(dir string) (string, error) {
	data, err := readText(dir, configFile)
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("there is no %s; name a checkpoint folder or a GGUF file", configFile)
	}
	if err != nil {
		return "", err
	}
	var head struct {
		ModelType string `json:"model_type"`
		TopK      any    `json:"num_experts_per_tok"`
	}
	// Python writes Infinity, which JSON lacks, as the time_step_limit of Mamba-2 models.
	err = decodeJSON(configFile, bytes.ReplaceAll(data, []byte("Infinity"), []byte("0")), &head)
	if head.ModelType == "nemotron_h" && head.TopK != nil { // only llama.cpp tells those with experts by their name
		return "nemotron_h_moe", err
	}
	return head.ModelType, err
}

// unsupported names a setting that would change the model's output, and that the engine lacks.
func (c *config) unsupported() string {
	if c.isBERT() {
		return c.unsupportedInBERT()
	}
	for _, r := range []rope{c.rope, c.RopeScaling, c.RopeParameters} {
		if setting := r.unsupported(c.family.architecture); setting != "" {
			return setting
		}
	}
	switch {
	case len(c.Architectures) > 0 && !strings.HasSuffix(c.Architectures[0], "ForCausalLM") &&
		(!c.embeds || !strings.HasSuffix(c.Architectures[0], "Model")):
		return fmt.Sprintf("architectures to %q", c.Architectures[0])
	case c.IsCausal != nil && !*c.IsCausal:
		return "is_causal to false"
	case c.Activation != "silu" && c.Activation != "swish":
		return fmt.Sprintf("hidden_act to %q", c.Activation)
	case c.AttentionBias:
		return "attention_bias"
	case c.MLPBias:
		return "mlp_bias"
	case c.RopeInterleaved:
		return "rope_interleaved"
	case c.SlidingWindow != nil && *c.SlidingWindow > 0 && *c.SlidingWindow < c.Context && (c.UsesWindow == nil || *c.UsesWindow):
		return "sliding_window"
	case c.family.normalizesTopK != nil && *c.family.normalizesTopK != c.NormalizesTopK:
		return fmt.Sprintf("norm_topk_prob to %v", c.NormalizesTopK)
	case c.family.hasExperts && (c.ExpertsEvery > 1 || len(c.DenseLayers) > 0):
		return "decoder_sparse_step or mlp_only_layers"
	case c.Clip != nil:
		return "clip_qkv"
	case c.Quantization != nil:
		return "quantization_config"
	}
	return ""
}

// size is a setting that must be from 1 to its limit.
type size struct {
	key          string
	value, limit int
}

func (c *config) checkSizes() error {
	sizes := []size{
		{"vocab_size", c.Vocab, maxVocab}, {"num_hidden_layers", c.Layers, maxLayers},
		{"max_position_embeddings", c.Context, maxSize}, {"hidden_size", c.Hidden, maxSize},
		{"intermediate_size", c.FeedForward, maxSize}, {"num_attention_heads", c.Heads, maxSize},
		{"num_key_value_heads", c.KVHeads, c.Heads}, {"head_dim", c.HeadSize, maxSize},
	}
	if c.family.hasExperts {
		sizes = append(sizes, size{"num_local_experts", c.Experts, maxExperts}, size{"num_experts_per_tok", c.TopK, c.Experts})
	}
	if c.isBERT() {
		sizes = append(sizes, size{"type_vocab_size", c.TokenTypes, maxVocab})
	}
	if c.vision != nil {
		sizes = append(sizes, c.vision.sizes()...)
	}
	for _, s := range sizes {
		if s.value < 1 || s.value > s.limit {
			return fmt.Errorf("%s is %d, and must be from 1 to %d", s.key, s.value, s.limit)
		}
	}
	if c.Heads%c.KVHeads != 0 {
		return errors.New("num_attention_heads is no multiple of num_key_value_heads")
	}
	if c.HeadSize%2 != 0 {
		return errors.New("head_dim is odd")
	}
	return nil
}

// describe adds the model's sizes to m, under llama.cpp's keys.
func (c *config) describe(m gguf.Metadata) {
	if c.isBERT() {
		c.describeBERT(m)
		return
	}
	own := gguf.Metadata{
		"vocab_size":                       uint32(c.Vocab),
		"context_length":                   uint32(c.Context),
		"block_count":                      uint32(c.Layers),
		"embedding_length":                 uint32(c.Hidden),
		"feed_forward_length":              uint32(c.FeedForward),
		"attention.head_count":             uint32(c.Heads),
		"attention.head_count_kv":          uint32(c.KVHeads),
		"attention.key_length":             uint32(c.HeadSize),
		"attention.value_length":           uint32(c.HeadSize),
		"attention.layer_norm_rms_epsilon": c.NormEpsilon,
		"rope.dimension_count":             uint32(c.HeadSize),
		"rope.freq_base":                   c.Theta,
	}
	if c.family.hasExperts {
		own["expert_count"], own["expert_used_count"] = uint32(c.Experts), uint32(c.TopK)
	}
	if c.family.metadata != nil {
		maps.Copy(own, c.family.metadata(c))
	}
	m["general.architecture"] = c.family.architecture
	for key, value := range own {
		m[c.family.architecture+"."+key] = value
	}
}
