package model

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// IsBundled reports whether a tensor belongs to an image encoder, an audio encoder or a draft head, which Ollama
// keeps in the model's file. Text needs none of them, so they are not read.
func IsBundled(name string) bool {
	prefixes := []string{"v.", "a.", "mm.", "mtp.", "model.vision_tower."}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// fromOllama returns a header as llama.cpp's converter would have written it, if Ollama's did. Each rule goes by a
// name that only Ollama uses, or by a setting that only Ollama leaves out, so other files stay as they are.
func fromOllama(header gguf.Header) (gguf.Header, error) {
	architecture, _ := header.Metadata.Text("general.architecture")
	h := ollamaHeader{gguf.Header{Metadata: maps.Clone(header.Metadata)}, architecture + "."}
	h.Tensors = slices.DeleteFunc(slices.Clone(header.Tensors), func(t gguf.Tensor) bool { return IsBundled(t.Name) })
	var err error
	switch architecture {
	case "gptoss":
		err = h.translateGPTOSS()
	case "qwen35", "qwen35moe":
		err = h.translateQwen35()
	case "qwen3next":
		h.translateDeltaNets()
	case "nemotron_h_moe":
		h.translateNemotron()
	case "qwen3moe":
		h.inferExpertSize()
	case "gemma4":
		h.renameTensors("ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale")
	case "llama":
		// Ollama gives hidden size over heads as the values that turn, even where a head has another size.
		if headDim, ok := h.Metadata["llama.attention.head_dim"]; ok {
			h.Metadata["llama.rope.dimension_count"] = headDim
		}
	}
	return h.Header, err
}

// ollamaHeader is a copy of a header, on its way through fromOllama.
type ollamaHeader struct {
	gguf.Header
	prefix string // of the architecture's settings
}

func (h *ollamaHeader) translateGPTOSS() error {
	if _, isFused := h.Tensor("blk.0.ffn_gate_up_exps.weight"); isFused {
		return errors.New("tensor blk.0.ffn_gate_up_exps.weight has gate and up in alternate rows, as Ollama wrote gpt-oss " +
			"until October 2025, which is not supported; pull the model again, or use another GGUF file of it")
	}
	h.renameArchitecture("gpt-oss")
	h.renameTensors("attn_out.weight", "attn_output.weight")
	h.renameTensors("attn_out.bias", "attn_output.bias")
	h.renameTensors("attn_sinks", "attn_sinks.weight")
	h.renameTensors("ffn_norm.weight", "post_attention_norm.weight")
	h.setDefault("rope.scaling.type", "yarn")
	h.inferExpertSize()
	return nil
}

func (h *ollamaHeader) translateQwen35() error {
	const order = "ssm.v_head_reordered"
	isReordered, isOrderSet := h.Metadata.Bool(h.prefix + order)
	// Ollama converts Qwen3-Next under this name too. Only that has ssm_ba.
	if _, isQwen3Next := h.layerTensor("ssm_ba.weight"); isQwen3Next && !isReordered {
		h.renameArchitecture("qwen3next")
	} else if isOrderSet && !isReordered {
		return fmt.Errorf("setting %s is not supported unless it is true", h.prefix+order)
	}
	h.translateDeltaNets()
	return nil
}

func (h *ollamaHeader) translateDeltaNets() {
	h.renameTensors("ssm_dt", "ssm_dt.bias")

	// A list of KV heads has 0 for each recurrent layer. It may leave out the draft layers.
	kvHeads, _ := h.Metadata.Ints(h.prefix + "attention.head_count_kv")
	blocks, _ := h.Metadata.Int(h.prefix + "block_count")
	draftLayers, _ := h.Metadata.Int(h.prefix + "nextn_predict_layers")
	if !slices.Contains(kvHeads, 0) || blocks > maxLayers {
		return
	}
	if draftLayers > 0 && len(kvHeads) == blocks-draftLayers {
		kvHeads = append(kvHeads, make([]int, draftLayers)...)
	}
	isRecurrent := make([]bool, len(kvHeads))
	for layer, heads := range kvHeads {
		isRecurrent[layer] = heads == 0
	}
	h.Metadata[h.prefix+"attention.head_count_kv"] = kvHeads
	h.setDefault("attention.recurrent_layers", isRecurrent)
}

func (h *ollamaHeader) translateNemotron() {
	if down, ok := h.layerTensor("ffn_latent_in.weight"); ok {
		h.setDefault("moe_latent_size", down.Shape[len(down.Shape)-1])
	}
	h.renameTensors("ffn_latent_in.weight", "ffn_latent_down.weight")
	h.renameTensors("ffn_latent_out.weight", "ffn_latent_up.weight")
}

// layerTensor returns the tensor of that name in the first layer that has one.
func (h *ollamaHeader) layerTensor(name string) (gguf.Tensor, bool) {
	for _, t := range h.Tensors {
		if strings.HasSuffix(t.Name, "."+name) {
			return t, true
		}
	}
	return gguf.Tensor{}, false
}

// inferExpertSize is for files whose feed_forward_length is absent, or is not that of the experts.
func (h *ollamaHeader) inferExpertSize() {
	if down, ok := h.Tensor("blk.0.ffn_down_exps.weight"); ok {
		h.setDefault("expert_feed_forward_length", down.Shape[0])
	}
}

func (h *ollamaHeader) setDefault(key string, value any) {
	if _, isSet := h.Metadata[h.prefix+key]; !isSet {
		h.Metadata[h.prefix+key] = value
	}
}

func (h *ollamaHeader) renameArchitecture(name string) {
	for key, value := range maps.Clone(h.Metadata) {
		if setting, ok := strings.CutPrefix(key, h.prefix); ok {
			h.Metadata[name+"."+setting] = value
		}
	}
	h.Metadata["general.architecture"], h.prefix = name, name+"."
}

// renameTensors renames a tensor of each layer. Where a layer has both names, it keeps them, and bind refuses the old one.
func (h *ollamaHeader) renameTensors(from, to string) {
	isTaken := map[string]bool{}
	for _, t := range h.Tensors {
		isTaken[t.Name] = true
	}
	for i, t := range h.Tensors {
		layer, ok := strings.CutSuffix(t.Name, "."+from)
		if ok && !isTaken[layer+"."+to] {
			h.Tensors[i].Name = layer + "." + to
		}
	}
}
