package synth

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/host/progress"
)

// Replica describes a file with the settings, tensor names, shapes and types of a published model.
// Its weights and its vocabulary are made up.
type Replica struct {
	Of      string // one of Originals
	Layers  int    // fewer than the model has, or 0 for all
	Seed    uint64
	HasHead bool // add the prediction head that the model was published with
}

// original is a published model, as llama.cpp's converter and quantizer make it.
type original struct {
	architecture, preTokenizer string
	layers, hidden, vocab      int
	describe                   func(b *blueprint, vocab int)
}

func originals() map[string]original {
	return map[string]original{
		"qwen3-30b-a3b":   {"qwen3moe", "qwen2", 48, 2048, 151936, qwen3},
		"qwen3.5-35b-a3b": {"qwen35moe", "qwen35", 40, 2048, 248320, qwen35},
		"gpt-oss-20b":     {"gpt-oss", "gpt-4o", 24, 2880, 201088, gptOSS},
		"gemma-4-26b-a4b": {"gemma4", "gpt-2", 30, 2816, 262144, gemma4}, // the real tokenizer is not byte-level
	}
}

// Originals lists the models of which there are replicas.
func Originals() []string { return slices.Sorted(maps.Keys(originals())) }

func (r Replica) Write(ctx context.Context, path string, reporter progress.Reporter) error {
	b, err := r.blueprint()
	if err != nil {
		return err
	}
	return b.write(ctx, path, r.Seed, reporter)
}

func (r Replica) blueprint() (*blueprint, error) {
	o, ok := originals()[strings.ToLower(r.Of)]
	if !ok {
		return nil, fmt.Errorf("there is no replica of %q; use one of %s", r.Of, strings.Join(Originals(), ", "))
	}
	if r.Layers < 0 || r.Layers > o.layers {
		return nil, fmt.Errorf("a replica of %s has from 1 to %d layers", r.Of, o.layers)
	}
	b := newBlueprint(o.architecture, o.hidden, cmp.Or(r.Layers, o.layers), vocabulary(o.vocab, o.preTokenizer))
	b.metadata["general.name"] = "generated-" + strings.ToLower(r.Of)
	b.wantsHead = r.HasHead
	o.describe(b, o.vocab)
	if _, ok := b.metadata[o.architecture+".nextn_predict_layers"]; r.HasHead && !ok {
		return nil, fmt.Errorf("%s has no prediction head", r.Of)
	}
	return b, nil
}

// layerGain makes all layers together add about as much as the embedding has. With more, random layers
// make all tokens alike, and the last routers choose the same experts for each.
func (b *blueprint) layerGain() float64 { return 1 / math.Sqrt(float64(b.layers)) }

// embeddingAndHead adds an embedding with values of about 1, and a head that makes logits of about 2.
func (b *blueprint) embeddingAndHead(vocab int) {
	b.matrix("token_embd", math.Sqrt(float64(b.hidden)), b.hidden, vocab)
	b.norm("output_norm", 2, b.hidden)
	b.matrix("output", 1, b.hidden, vocab)
}

func qwen3(b *blueprint, vocab int) {
	const heads, kvHeads, headSize, experts, expertSize = 32, 4, 128, 128, 768
	b.set(gguf.Metadata{
		"context_length": 40960, "feed_forward_length": 6144,
		"attention.head_count": heads, "attention.head_count_kv": kvHeads,
		"attention.key_length": headSize, "attention.value_length": headSize,
		"attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e6,
		"expert_count": experts, "expert_used_count": 8, "expert_feed_forward_length": expertSize,
	})
	b.embeddingAndHead(vocab)
	for range b.eachLayer {
		b.norm("attn_norm", 1, b.hidden)
		b.attention(heads*headSize, kvHeads*headSize, b.layerGain())
		b.norm("attn_q_norm", scoreSize, headSize)
		b.norm("attn_k_norm", 1, headSize)
		b.norm("ffn_norm", 1, b.hidden)
		b.experts(expertSize, experts, 2*b.layerGain())
	}
	b.mixQ4KM()
}

// scoreSize is the size of attention's scores. At 1, a query gets little but the mean of its context.
const scoreSize = 2

func gptOSS(b *blueprint, vocab int) {
	const heads, kvHeads, headSize, experts, expertSize = 64, 8, 64, 32, 2880
	b.set(gguf.Metadata{
		"context_length": 131072, "feed_forward_length": expertSize,
		"attention.head_count": heads, "attention.head_count_kv": kvHeads,
		"attention.key_length": headSize, "attention.value_length": headSize, "attention.sliding_window": 128,
		"attention.layer_norm_rms_epsilon": 1e-5, "rope.freq_base": 150000.0,
		"rope.scaling.type": "yarn", "rope.scaling.factor": 32.0, "rope.scaling.original_context_length": 4096,
		"expert_count": experts, "expert_used_count": 4, "expert_feed_forward_length": expertSize,
	})
	b.embeddingAndHead(vocab)
	for range b.eachLayer {
		b.norm("attn_norm", 1, b.hidden)
		b.add("attn_sinks.weight", spread{2, 1}, heads)
		b.norm("post_attention_norm", 1, b.hidden)
		first := len(b.tensors)
		b.attention(heads*headSize, kvHeads*headSize, b.layerGain()) // YaRN's gain makes it sharp
		b.experts(expertSize, experts, b.layerGain())
		for _, t := range b.tensors[first:] {
			b.add(strings.TrimSuffix(t.role, "weight")+"bias", spread{0, b.layerGain() / 10}, t.Shape[1:]...)
		}
	}
	b.mixMXFP4()
}

func qwen35(b *blueprint, vocab int) {
	const (
		heads, kvHeads, headSize, experts, expertSize = 16, 2, 256, 256, 512
		keyHeads, valueHeads, stateSize, taps         = 16, 32, 128, 4
		values, mixed                                 = valueHeads * stateSize, (2*keyHeads + valueHeads) * stateSize
		attendsEvery                                  = 4
	)
	b.set(gguf.Metadata{
		"context_length":       262144,
		"attention.head_count": heads, "attention.head_count_kv": kvHeads,
		"attention.key_length": headSize, "attention.value_length": headSize,
		"attention.layer_norm_rms_epsilon": 1e-6, "full_attention_interval": attendsEvery,
		"rope.freq_base": 1e7, "rope.dimension_count": 64, "rope.dimension_sections": []int32{11, 11, 10, 0},
		"ssm.conv_kernel": taps, "ssm.state_size": stateSize, "ssm.group_count": keyHeads,
		"ssm.time_step_rank": valueHeads, "ssm.inner_size": values,
		"expert_count": experts, "expert_used_count": 8,
		"expert_feed_forward_length": expertSize, "expert_shared_feed_forward_length": expertSize,
	})
	b.embeddingAndHead(vocab)
	addLayer := func(attends bool) {
		b.norm("attn_norm", 1, b.hidden)
		if attends {
			b.matrix("attn_q", 1, b.hidden, 2*heads*headSize) // each head has a gate too
			b.matrix("attn_k", 1, b.hidden, kvHeads*headSize)
			b.matrix("attn_v", 1, b.hidden, kvHeads*headSize)
			b.matrix("attn_output", b.layerGain(), heads*headSize, b.hidden)
			b.norm("attn_q_norm", scoreSize, headSize)
			b.norm("attn_k_norm", 1, headSize)
		} else {
			b.matrix("attn_qkv", 1, b.hidden, mixed)
			b.matrix("attn_gate", 1, b.hidden, values)
			b.exactMatrix("ssm_conv1d", 1, taps, mixed)
			b.matrix("ssm_alpha", 1, b.hidden, valueHeads)
			b.matrix("ssm_beta", 1, b.hidden, valueHeads)
			b.add("ssm_dt.bias", spread{-2, 1}, valueHeads)
			b.add("ssm_a", spread{-1, 0.1}, valueHeads) // negative, so that the state decays
			b.norm("ssm_norm", 1, stateSize)
			b.matrix("ssm_out", b.layerGain(), values, b.hidden)
		}
		b.norm("post_attention_norm", 1, b.hidden)
		b.experts(expertSize, experts, 2*b.layerGain())
		b.exactMatrix("ffn_gate_inp_shexp", 1, b.hidden)
		b.feedForward("_shexp", expertSize, b.layerGain())
	}
	for layer := range b.eachLayer {
		addLayer((layer+1)%attendsEvery == 0)
	}
	if b.wantsHead {
		b.predictionHead(func() { addLayer(true) })
	}
	b.mixQ4KM()
}

func gemma4(b *blueprint, vocab int) {
	const (
		heads, experts, expertSize, denseSize = 16, 128, 704, 2112
		windowKVHeads, windowHeadSize         = 8, 256
		fullKVHeads, fullHeadSize             = 2, 512
		fullEvery                             = 6
	)
	// The head is the embedding. Random signs in the last norm keep a token from predicting only itself.
	b.matrix("token_embd", 1, b.hidden, vocab)
	b.add("output_norm.weight", spread{0, 2}, b.hidden)
	const rotatedPairs = fullHeadSize / 8 // of a head in a full layer; the others' frequencies are divided to about zero
	b.add("rope_freqs.weight", spread{}, fullHeadSize/2).fixed = slices.Concat(
		slices.Repeat([]float32{1}, rotatedPairs), slices.Repeat([]float32{1e30}, fullHeadSize/2-rotatedPairs))
	var hasWindow []bool
	var kvHeadCounts []int32
	for layer := range b.eachLayer {
		isFull, kvHeads, headSize := (layer+1)%fullEvery == 0, windowKVHeads, windowHeadSize
		if isFull {
			kvHeads, headSize = fullKVHeads, fullHeadSize
		}
		hasWindow, kvHeadCounts = append(hasWindow, !isFull), append(kvHeadCounts, int32(kvHeads))
		b.matrix("attn_q", 1, b.hidden, heads*headSize)
		b.matrix("attn_k", 1, b.hidden, kvHeads*headSize)
		if !isFull { // whose values are its keys
			b.matrix("attn_v", 1, b.hidden, kvHeads*headSize)
		}
		b.matrix("attn_output", 1, heads*headSize, b.hidden)
		b.norm("attn_q_norm", scoreSize, headSize)
		b.norm("attn_k_norm", 1/math.Sqrt(float64(headSize)), headSize) // scores have no other scale
		b.feedForward("", denseSize, 1)
		b.exactMatrix("ffn_gate_inp", 1, b.hidden, experts)
		b.add("ffn_gate_inp.scale", spread{math.Sqrt(float64(b.hidden)), 5}, b.hidden)
		b.matrix("ffn_gate_up_exps", 1, b.hidden, 2*expertSize, experts)
		b.matrix("ffn_down_exps", 1, expertSize, b.hidden, experts)
		b.add("ffn_down_exps.scale", spread{1, 0.1}, experts)
		for _, name := range []string{"attn_norm", "ffn_norm", "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"} {
			b.norm(name, 1, b.hidden)
		}
		b.norm("post_attention_norm", b.layerGain()/2, b.hidden)
		b.norm("post_ffw_norm", b.layerGain()/2, b.hidden)
		b.norm("layer_output_scale", 1, 1)
	}
	if b.layers < fullEvery { // llama.cpp refuses a tensor that no layer reads
		b.tensors = slices.DeleteFunc(b.tensors, func(t tensor) bool { return t.fixed != nil })
	}
	b.set(gguf.Metadata{
		"context_length": 262144, "feed_forward_length": denseSize, "embedding_length_per_layer_input": 0,
		"attention.head_count": heads, "attention.head_count_kv": kvHeadCounts, "attention.shared_kv_layers": 0,
		"attention.key_length": fullHeadSize, "attention.value_length": fullHeadSize,
		"attention.key_length_swa": windowHeadSize, "attention.value_length_swa": windowHeadSize,
		"attention.sliding_window": 1024, "attention.sliding_window_pattern": hasWindow,
		"attention.layer_norm_rms_epsilon": 1e-6, "final_logit_softcapping": 30.0,
		"rope.freq_base": 1e6, "rope.dimension_count": fullHeadSize,
		"rope.freq_base_swa": 1e4, "rope.dimension_count_swa": windowHeadSize,
		"expert_count": experts, "expert_used_count": 8, "expert_feed_forward_length": expertSize,
	})
	b.mixQ4KM()
}
