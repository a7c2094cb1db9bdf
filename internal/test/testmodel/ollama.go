package testmodel

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// OllamaFamilies lists the families whose files Ollama's converter writes otherwise than llama.cpp's.
func OllamaFamilies() []string {
	return []string{"gpt_oss", "qwen3_5", "qwen3_5_moe", "qwen3_moe", "gemma4_moe", "llama3", "qwen3next", "nemotron_h_moe_latent"}
}

// OllamaBlob returns the file of [Family] with the settings and tensor names that Ollama has for it, and under a name
// like a blob's. The differences are those that Ollama's converters and its layer for llama.cpp describe.
func OllamaBlob(t testing.TB, family string) (path string) {
	t.Helper()
	source, _, _ := Family(t, family)
	file, err := gguf.Open(source)
	must(t, err)
	defer file.Close()
	architecture, _ := file.Metadata.Text("general.architecture")
	b := blob{gguf.Header{Metadata: file.Metadata, Tensors: file.Tensors}, architecture + "."}
	delete(b.Metadata, "general.name")
	switch architecture {
	case "gpt-oss":
		b.likeGPTOSS()
	case "qwen35", "qwen35moe":
		b.likeQwen35()
		b.set("ssm.v_head_reordered", true)
	case "qwen3next":
		b.likeQwen35()
	case "nemotron_h_moe":
		b.remove("moe_latent_size")
		b.rename("ffn_latent_down", "ffn_latent_in")
		b.rename("ffn_latent_up", "ffn_latent_out")
		b.bundle("mtp.layers.0.enorm.weight")
	case "qwen3moe":
		b.remove("expert_feed_forward_length")
		b.set("feed_forward_length", uint32(6144))
		b.set("norm_top_k_prob", true)
	case "gemma4":
		b.rename("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale")
		b.bundle("v.blk.0.attn_q.weight", "a.blk.0.attn_q.weight", "mm.input_projection.weight", "model.vision_tower.std_bias")
	case "llama":
		b.set("attention.head_dim", b.Metadata["llama.attention.key_length"])
		b.set("rope.dimension_count", uint32(8)) // as if that were hidden size over heads
	}

	path = filepath.Join(t.TempDir(), "sha256-"+strings.Repeat("5e", 32))
	writeGGUF(t, path, b.Header, file)
	return path
}

type blob struct {
	gguf.Header
	prefix string // of the architecture's settings
}

func (b *blob) likeGPTOSS() {
	b.remove("feed_forward_length", "expert_feed_forward_length", "rope.scaling.type")
	settings := gguf.Metadata{}
	for key, value := range b.Metadata {
		settings[strings.Replace(key, "gpt-oss.", "gptoss.", 1)] = value
	}
	b.Metadata = settings
	b.Metadata["general.architecture"] = "gptoss"
	b.rename("attn_output", "attn_out")
	b.rename("attn_sinks.weight", "attn_sinks")
	b.rename("post_attention_norm", "ffn_norm")
}

func (b *blob) likeQwen35() {
	blocks, _ := b.Metadata.Int(b.prefix + "block_count")
	draftLayers, _ := b.Metadata.Int(b.prefix + "nextn_predict_layers")
	heads, _ := b.Metadata.Int(b.prefix + "attention.head_count_kv")
	kvHeads := make([]uint32, blocks-draftLayers)
	for layer := range kvHeads {
		if _, hasAttention := b.Tensor(fmt.Sprintf("blk.%d.attn_k.weight", layer)); hasAttention {
			kvHeads[layer] = uint32(heads)
		}
	}
	b.remove("nextn_predict_layers", "attention.recurrent_layers", "full_attention_interval")
	b.set("block_count", uint32(len(kvHeads)))
	b.set("attention.head_count_kv", kvHeads)
	b.rename("ssm_dt.bias", "ssm_dt")
	b.rename(fmt.Sprintf("blk.%d.", len(kvHeads)), "mtp.layers.0.")
	b.bundle("v.patch_embed.weight", "mtp.fc.weight")
}

func (b *blob) set(key string, value any) { b.Metadata[b.prefix+key] = value }

func (b *blob) remove(keys ...string) {
	for _, key := range keys {
		delete(b.Metadata, b.prefix+key)
	}
}

// rename replaces a substring of the tensors' names.
func (b *blob) rename(from, to string) {
	for i, tensor := range b.Tensors {
		b.Tensors[i].Name = strings.Replace(tensor.Name, from, to, 1)
	}
}

// bundle adds copies of the final norm, under these names.
func (b *blob) bundle(names ...string) {
	tensor, _ := b.Tensor("output_norm.weight")
	for _, name := range names {
		tensor.Name = name
		b.Tensors = append(b.Tensors, tensor)
	}
}
