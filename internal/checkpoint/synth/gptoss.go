package synth

import (
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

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
}
