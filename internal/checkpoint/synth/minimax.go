package synth

import "github.com/sluice/sluice/internal/checkpoint/gguf"

func miniMaxM2(b *blueprint, vocab int) {
	const heads, kvHeads, headSize, experts, expertSize = 48, 8, 128, 256, 1536
	b.set(gguf.Metadata{
		"context_length": 196608, "feed_forward_length": expertSize,
		"attention.head_count": heads, "attention.head_count_kv": kvHeads,
		"attention.key_length": headSize, "attention.value_length": headSize,
		"attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 5e6, "rope.dimension_count": headSize / 2,
		"expert_count": experts, "expert_used_count": 8, "expert_feed_forward_length": expertSize,
		"expert_gating_func": sigmoidRouting,
	})
	b.embeddingAndHead(vocab)
	for range b.eachLayer {
		b.norm("attn_norm", 1, b.hidden)
		b.attention(heads*headSize, kvHeads*headSize, b.layerGain())
		b.norm("attn_q_norm", scoreSize, heads*headSize)
		b.norm("attn_k_norm", 1, kvHeads*headSize)
		b.norm("ffn_norm", 1, b.hidden)
		b.experts(expertSize, experts, 2*b.layerGain())
		b.selectionBias(experts)
	}
}
