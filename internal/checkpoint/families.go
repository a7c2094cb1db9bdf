package checkpoint

import (
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// family says how the checkpoints of one architecture become GGUF.
type family struct {
	architecture   string // llama.cpp's name
	defaults       string // transformers' values for keys that config.json may leave out, where they are not Llama's
	hasExperts     bool
	hasVision      bool
	normalizesTopK *bool                       // what llama.cpp takes norm_topk_prob to be, since GGUF has no key for it
	metadata       func(*config) gguf.Metadata // beyond the common keys, without the architecture's prefix
	layer          []block
}

// block lists some tensors of a layer, with names relative to it.
type block func(*config) []mapping

// families is keyed by model_type in config.json.
func families() map[string]family {
	const qwen = `"max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096`
	smolVLM := family{
		architecture: "llama", hasVision: true, layer: []block{pairedAttention, denseFeedForward},
		defaults: `{"model_type": "llama", "num_attention_heads": 32}`,
	}
	return map[string]family{
		"idefics3": smolVLM, "smolvlm": smolVLM,
		"bert": {
			architecture: bertArchitecture,
			defaults: `{"max_position_embeddings": 512, "hidden_act": "gelu", "layer_norm_eps": 1e-12, "type_vocab_size": 2,
				"position_embedding_type": "absolute"}`,
		},
		"llama": {architecture: "llama", layer: []block{pairedAttention, denseFeedForward}},
		"mistral": {
			architecture: "llama", layer: []block{pairedAttention, denseFeedForward},
			defaults: `{"max_position_embeddings": 131072, "sliding_window": 4096}`,
		},
		"mixtral": {
			architecture: "llama", hasExperts: true, layer: []block{pairedAttention, mixtralExperts},
			defaults: `{"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e6}`,
		},
		"granitemoe": {
			architecture: "granitemoe", hasExperts: true, layer: []block{pairedAttention, graniteExperts},
			metadata: func(c *config) gguf.Metadata {
				return gguf.Metadata{
					"attention.scale": c.AttentionMultiplier, "embedding_scale": c.EmbeddingMultiplier,
					"residual_scale": c.ResidualMultiplier, "logit_scale": c.LogitsScaling,
				}
			},
		},
		"qwen2": {architecture: "qwen2", layer: []block{attention, qkvBiases, denseFeedForward}, defaults: `{` + qwen + `}`},
		"qwen2_moe": {
			architecture: "qwen2moe", hasExperts: true, layer: []block{attention, qkvBiases, qwenExperts, sharedExpert},
			normalizesTopK: new(false), defaults: `{` + qwen + `}`,
			metadata: func(c *config) gguf.Metadata {
				return gguf.Metadata{
					"expert_feed_forward_length": uint32(c.ExpertSize), "expert_shared_feed_forward_length": uint32(c.SharedSize),
				}
			},
		},
		"qwen3": {
			architecture: "qwen3", layer: []block{attention, qkNormsPerHead, denseFeedForward},
			defaults: `{"head_dim": 128, ` + qwen + `}`,
		},
		"qwen3_moe": {
			architecture: "qwen3moe", hasExperts: true, layer: []block{attention, qkNormsPerHead, qwenExperts},
			normalizesTopK: new(true), defaults: `{` + qwen + `}`,
			metadata: func(c *config) gguf.Metadata {
				return gguf.Metadata{"expert_feed_forward_length": uint32(c.ExpertSize)}
			},
		},
		"olmoe": {
			architecture: "olmoe", hasExperts: true, layer: []block{attention, qkNormsOverAllHeads, qwenExperts},
			normalizesTopK: new(false), defaults: `{"max_position_embeddings": 4096, "rms_norm_eps": 1e-5}`,
		},
	}
}

// ggufOnly names the families that run but are not converted, by model_type.
func ggufOnly() map[string]string {
	return map[string]string{
		"gpt_oss": "gpt-oss", "qwen3_5": "Qwen3.5", "qwen3_5_moe": "Qwen3.5", "gemma4": "Gemma 4", "qwen3_next": "Qwen3-Next",
		"glm4_moe": "GLM", "glm4_moe_lite": "GLM", "minimax_m2": "MiniMax M2", "nemotron_h_moe": "Nemotron with experts",
		"deepseek_v2": "DeepSeek", "deepseek_v3": "DeepSeek", "kimi_k2": "Kimi K2", "kimi_k25": "Kimi K2",
	}
}

// mapping says where a GGUF tensor comes from. Shapes are in PyTorch's order: columns last.
type mapping struct {
	name    string   // in the GGUF, less ".weight" but with ".bias"
	sources []string // its names in checkpoints, old and new
	shape   []int
	role    role

	perExpert   string            // where each expert is a tensor of its own: its name, with its number in place of %d
	computed    []byte            // F32 values that follow from the settings, in place of a source
	sourceShape []int             // if it differs from shape
	sourceRow   func(row int) int // if rows are picked or reordered

	layer int
}

func tensor(name string, role role, shape []int, sources ...string) mapping {
	return mapping{name: name, sources: sources, shape: shape, role: role}
}

const headSource = "lm_head.weight"

// usualName gives a tensor the name that mappings use, whatever holds the model in this checkpoint. It is "" for one to leave out.
func (c *config) usualName(name string) string {
	switch {
	case c.isBERT():
		return c.bertName(name)
	case c.embeds && name != headSource && !strings.HasPrefix(name, "model."):
		return "model." + name
	}
	return strings.Replace(name, "model.text_model.", "model.", 1)
}

// inLayer puts a layer's prefixes, which have %d for its number, before the names in mappings.
func inLayer(layer int, prefix, sourcePrefix string, mappings []mapping) []mapping {
	prefix, sourcePrefix = fmt.Sprintf(prefix, layer), fmt.Sprintf(sourcePrefix, layer)
	for i := range mappings {
		m := &mappings[i]
		m.layer, m.name = layer, prefix+m.name
		for j, source := range m.sources {
			m.sources[j] = sourcePrefix + source
		}
		if m.perExpert != "" {
			m.perExpert = sourcePrefix + m.perExpert
		}
	}
	return mappings
}

// mappings lists every tensor of the model, apart from its image encoder.
func (c *config) mappings() []mapping {
	if c.isBERT() {
		return c.bertMappings()
	}
	table := []int{c.Vocab, c.Hidden}
	embedding := tensor("token_embd", plainMatrix, table, "model.embed_tokens.weight")
	if c.TiedHead {
		embedding.role = headMatrix
	}
	all := []mapping{embedding}
	if divisors := c.ropeDivisors(); divisors != nil {
		all = append(all, mapping{name: "rope_freqs", shape: []int{c.HeadSize / 2}, role: exact, computed: divisors})
	}
	for layer := range c.Layers {
		for _, block := range c.family.layer {
			all = append(all, inLayer(layer, "blk.%d.", "model.layers.%d.", block(c))...)
		}
	}
	all = append(all, tensor("output_norm", exact, []int{c.Hidden}, "model.norm.weight"))
	if !c.TiedHead {
		all = append(all, tensor("output", headMatrix, table, headSource))
	}
	return all
}

func attention(c *config) []mapping {
	queries, keys := c.Heads*c.HeadSize, c.KVHeads*c.HeadSize
	return []mapping{
		tensor("attn_norm", exact, []int{c.Hidden}, "input_layernorm.weight"),
		tensor("attn_q", plainMatrix, []int{queries, c.Hidden}, "self_attn.q_proj.weight"),
		tensor("attn_k", plainMatrix, []int{keys, c.Hidden}, "self_attn.k_proj.weight"),
		tensor("attn_v", sensitiveMatrix, []int{keys, c.Hidden}, "self_attn.v_proj.weight"),
		tensor("attn_output", plainMatrix, []int{c.Hidden, queries}, "self_attn.o_proj.weight"),
		tensor("ffn_norm", exact, []int{c.Hidden}, "post_attention_layernorm.weight"),
	}
}

// pairedAttention is attention for the architectures whose queries and keys llama.cpp reorders.
func pairedAttention(c *config) []mapping {
	all := attention(c)
	for i, m := range all {
		if m.name == "attn_q" || m.name == "attn_k" {
			all[i] = m.pairedForRope(c.HeadSize)
		}
	}
	return all
}

func qkvBiases(c *config) []mapping {
	queries, keys := c.Heads*c.HeadSize, c.KVHeads*c.HeadSize
	return []mapping{
		tensor("attn_q.bias", exact, []int{queries}, "self_attn.q_proj.bias"),
		tensor("attn_k.bias", exact, []int{keys}, "self_attn.k_proj.bias"),
		tensor("attn_v.bias", exact, []int{keys}, "self_attn.v_proj.bias"),
	}
}

func qkNormsPerHead(c *config) []mapping { return qkNorms(c.HeadSize, c.HeadSize) }
func qkNormsOverAllHeads(c *config) []mapping {
	return qkNorms(c.Heads*c.HeadSize, c.KVHeads*c.HeadSize)
}

func qkNorms(queries, keys int) []mapping {
	return []mapping{
		tensor("attn_q_norm", exact, []int{queries}, "self_attn.q_norm.weight"),
		tensor("attn_k_norm", exact, []int{keys}, "self_attn.k_norm.weight"),
	}
}

func mixtralExperts(c *config) []mapping { return experts(c, "block_sparse_moe.", "w1", "w3", "w2") }
func qwenExperts(c *config) []mapping    { return experts(c, "mlp.", "gate_proj", "up_proj", "down_proj") }

// experts takes the names that the hub has, where each expert has its own tensors. Within transformers 5 all of a layer's
// are fused into two, and a checkpoint may be saved so.
func experts(c *config, block, gate, up, down string) []mapping {
	upShape, downShape := []int{c.Experts, c.ExpertSize, c.Hidden}, []int{c.Experts, c.Hidden, c.ExpertSize}
	all := []mapping{
		tensor("ffn_gate_exps", plainMatrix, upShape, "mlp.experts.gate_up_proj").halfOfEachExpert(0),
		tensor("ffn_up_exps", plainMatrix, upShape, "mlp.experts.gate_up_proj").halfOfEachExpert(1),
		tensor("ffn_down_exps", sensitiveMatrix, downShape, "mlp.experts.down_proj"),
	}
	for i, name := range []string{gate, up, down} {
		all[i].perExpert = block + "experts.%d." + name + ".weight"
	}
	return append(all, tensor("ffn_gate_inp", exact, []int{c.Experts, c.Hidden}, block+"gate.weight", "mlp.gate.weight"))
}

func sharedExpert(c *config) []mapping {
	return append(feedForward("_shexp", "mlp.shared_expert.", c.SharedSize, c.Hidden),
		tensor("ffn_gate_inp_shexp", exact, []int{1, c.Hidden}, "mlp.shared_expert_gate.weight"))
}

func denseFeedForward(c *config) []mapping { return feedForward("", "mlp.", c.FeedForward, c.Hidden) }

func feedForward(suffix, source string, size, hidden int) []mapping {
	return []mapping{
		tensor("ffn_gate"+suffix, plainMatrix, []int{size, hidden}, source+"gate_proj.weight"),
		tensor("ffn_up"+suffix, plainMatrix, []int{size, hidden}, source+"up_proj.weight"),
		tensor("ffn_down"+suffix, sensitiveMatrix, []int{hidden, size}, source+"down_proj.weight"),
	}
}

func graniteExperts(c *config) []mapping {
	const moe = "block_sparse_moe."
	upShape, downShape := []int{c.Experts, c.FeedForward, c.Hidden}, []int{c.Experts, c.Hidden, c.FeedForward}
	return []mapping{
		tensor("ffn_gate_inp", exact, []int{c.Experts, c.Hidden}, moe+"router.layer.weight", moe+"router.weight"),
		tensor("ffn_gate_exps", plainMatrix, upShape, moe+"input_linear.weight", moe+"experts.gate_up_proj").halfOfEachExpert(0),
		tensor("ffn_up_exps", plainMatrix, upShape, moe+"input_linear.weight", moe+"experts.gate_up_proj").halfOfEachExpert(1),
		tensor("ffn_down_exps", sensitiveMatrix, downShape, moe+"output_linear.weight", moe+"experts.down_proj"),
	}
}

// pairedForRope interleaves the halves of each head: transformers rotates value i with value
// i + headSize/2, and llama.cpp rotates neighbours.
func (m mapping) pairedForRope(headSize int) mapping {
	m.sourceRow = func(row int) int {
		i := row % headSize
		return row - i + i%2*(headSize/2) + i/2
	}
	return m
}

// halfOfEachExpert takes the first or second half of each expert's rows from a fused tensor.
func (m mapping) halfOfEachExpert(half int) mapping {
	rows := m.shape[1]
	m.sourceShape = []int{m.shape[0], 2 * rows, m.shape[2]}
	m.sourceRow = func(row int) int { return (row/rows*2+half)*rows + row%rows }
	return m
}
