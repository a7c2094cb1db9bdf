package synth

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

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
}
