package checkpoint

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// visionConfig is the image encoder of SmolVLM, which is SigLIP.
type visionConfig struct {
	Hidden      int     `json:"hidden_size"`
	FeedForward int     `json:"intermediate_size"`
	Layers      int     `json:"num_hidden_layers"`
	Heads       int     `json:"num_attention_heads"`
	ImageSize   int     `json:"image_size"`
	Patch       int     `json:"patch_size"`
	Epsilon     float32 `json:"layer_norm_eps"`
	Activation  string  `json:"hidden_act"`

	merge int
}

// readSmolVLM fills c from a config.json that has the language model's settings beside the image encoder's.
func (c *config) readSmolVLM(dir string) error {
	const activation = "gelu_pytorch_tanh"
	whole := struct { // with transformers' defaults
		Text     json.RawMessage `json:"text_config"`
		Vision   visionConfig    `json:"vision_config"`
		Merge    int             `json:"scale_factor"`
		TiedHead bool            `json:"tie_word_embeddings"`
	}{
		Text: []byte("{}"), Merge: 2,
		Vision: visionConfig{
			Hidden: 1152, FeedForward: 3072, Layers: 12, Heads: 16, ImageSize: 224, Patch: 32, Epsilon: 1e-6, Activation: activation,
		},
	}
	if _, err := readJSON(dir, configFile, &whole); err != nil {
		return err
	}
	if err := decodeJSON(configFile, whole.Text, c); err != nil {
		return err
	}
	c.vision, c.TiedHead, c.Architectures = &whole.Vision, whole.TiedHead, nil
	c.vision.merge = whole.Merge
	if c.ModelType != "llama" || c.vision.Activation != activation {
		return fmt.Errorf("%s joins a model of type %q and an image encoder with %q, which is not supported; use llama with %s",
			configFile, c.ModelType, c.vision.Activation, activation)
	}
	return nil
}

func (v *visionConfig) sizes() []size {
	const maxSide = 1 << 12
	return []size{
		{"vision_config.hidden_size", v.Hidden, maxSize}, {"vision_config.intermediate_size", v.FeedForward, maxSize},
		{"vision_config.num_hidden_layers", v.Layers, maxLayers}, {"vision_config.num_attention_heads", v.Heads, maxSize},
		{"image_size", v.ImageSize, maxSide}, {"patch_size", v.Patch, v.ImageSize}, {"scale_factor", v.merge, maxSide},
	}
}

// describeProjector returns the metadata of the mmproj file.
func (c *config) describeProjector(dir string) (gguf.Metadata, error) {
	v := c.vision
	var settings struct {
		Mean []float32 `json:"image_mean"`
		Std  []float32 `json:"image_std"`
		Size struct {
			Longest uint32 `json:"longest_edge"`
		}
	}
	settings.Size.Longest = uint32(v.ImageSize)
	if _, err := readJSON(dir, preprocessorFile, &settings); err != nil {
		return nil, err
	}
	if len(settings.Mean) != 3 || len(settings.Std) != 3 {
		return nil, fmt.Errorf("%s is missing, or lacks image_mean or image_std; download it", preprocessorFile)
	}
	return gguf.Metadata{
		"general.architecture": "clip", "general.type": "mmproj",
		"clip.has_vision_encoder": true, "clip.projector_type": Idefics3, "clip.use_gelu": true,
		"clip.vision.projection_dim":               uint32(c.Hidden),
		"clip.vision.embedding_length":             uint32(v.Hidden),
		"clip.vision.feed_forward_length":          uint32(v.FeedForward),
		"clip.vision.block_count":                  uint32(v.Layers),
		"clip.vision.attention.head_count":         uint32(v.Heads),
		"clip.vision.attention.layer_norm_epsilon": v.Epsilon,
		"clip.vision.projector.scale_factor":       uint32(v.merge),
		"clip.vision.patch_size":                   uint32(v.Patch),
		"clip.vision.image_size":                   uint32(v.ImageSize),
		"clip.vision.preproc_image_size":           settings.Size.Longest,
		"clip.vision.image_mean":                   settings.Mean,
		"clip.vision.image_std":                    settings.Std,
	}, nil
}

func (c *config) projectorMappings() []mapping {
	const source = "model.vision_model."
	v := c.vision
	hidden, side := v.Hidden, v.ImageSize/v.Patch
	all := append(withBias("v.patch_embd", exact, source+"embeddings.patch_embedding", hidden, 3, v.Patch, v.Patch),
		tensor("v.position_embd", exact, []int{side * side, hidden}, source+"embeddings.position_embedding.weight"))
	for layer := range v.Layers {
		all = append(all, inLayer(layer, "v.blk.%d.", source+"encoder.layers.%d.", slices.Concat(
			withBias("ln1", exact, "layer_norm1", hidden),
			withBias("attn_q", plainMatrix, "self_attn.q_proj", hidden, hidden),
			withBias("attn_k", plainMatrix, "self_attn.k_proj", hidden, hidden),
			withBias("attn_v", plainMatrix, "self_attn.v_proj", hidden, hidden),
			withBias("attn_out", plainMatrix, "self_attn.out_proj", hidden, hidden),
			withBias("ln2", exact, "layer_norm2", hidden),
			withBias("ffn_up", plainMatrix, "mlp.fc1", v.FeedForward, hidden),
			withBias("ffn_down", plainMatrix, "mlp.fc2", hidden, v.FeedForward),
		))...)
	}
	return append(append(all, withBias("v.post_ln", exact, source+"post_layernorm", hidden)...),
		tensor("mm.model.fc", plainMatrix, []int{c.Hidden, hidden * v.merge * v.merge}, "model.connector.modality_projection.proj.weight"))
}
