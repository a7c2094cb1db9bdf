package synth

import (
	"math"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// latentModel is a deepseek2 model, with its up-projections split for each head as llama.cpp has done since April 2025.
type latentModel struct {
	heads, queryRank, keySize, valueSize int // queryRank is 0 where queries are not compressed
	denseLayers, denseSize               int
	experts, expertSize, sharedExperts   int
	isSigmoid                            bool
}

func deepSeekV2Lite(b *blueprint, vocab int) {
	b.set(gguf.Metadata{
		"context_length": 163840, "attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e4,
		"expert_used_count": 6, "expert_weights_scale": 1.0,
	})
	setYaRN(b, 40, 0.0707)
	latentModel{
		heads: 16, keySize: 192, valueSize: 128,
		denseLayers: 1, denseSize: 10944, experts: 64, expertSize: 1408, sharedExperts: 2,
	}.describe(b, vocab)
}

func deepSeekV3(b *blueprint, vocab int) {
	b.set(gguf.Metadata{
		"context_length": 163840, "attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e4,
		"expert_used_count": 8, "expert_weights_scale": 2.5, "expert_group_count": 8, "expert_group_used_count": 4,
	})
	setYaRN(b, 40, 0.1)
	latentModel{
		heads: 128, queryRank: 1536, keySize: 192, valueSize: 128,
		denseLayers: 3, denseSize: 18432, experts: 256, expertSize: 2048, sharedExperts: 1, isSigmoid: true,
	}.describe(b, vocab)
}

func kimiK2(b *blueprint, vocab int) {
	b.set(gguf.Metadata{
		"context_length": 131072, "attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 5e4,
		"expert_used_count": 8, "expert_weights_scale": 2.827,
	})
	setYaRN(b, 32, 0.1)
	latentModel{
		heads: 64, queryRank: 1536, keySize: 192, valueSize: 128,
		denseLayers: 1, denseSize: 18432, experts: 384, expertSize: 2048, sharedExperts: 1, isSigmoid: true,
	}.describe(b, vocab)
}

func glm47Flash(b *blueprint, vocab int) {
	b.set(gguf.Metadata{
		"context_length": 202752, "attention.layer_norm_rms_epsilon": 1e-5, "rope.freq_base": 1e6,
		"expert_used_count": 4, "expert_weights_scale": 1.8, "expert_group_count": 1, "expert_group_used_count": 1,
	})
	latentModel{
		heads: 20, queryRank: 768, keySize: 256, valueSize: 256,
		denseLayers: 1, denseSize: 10240, experts: 64, expertSize: 1536, sharedExperts: 1, isSigmoid: true,
	}.describe(b, vocab)
}

func setYaRN(b *blueprint, factor, logMultiplier float64) {
	b.set(gguf.Metadata{
		"rope.scaling.type": "yarn", "rope.scaling.factor": factor,
		"rope.scaling.original_context_length": 4096, "rope.scaling.yarn_log_multiplier": logMultiplier,
	})
}

func (m latentModel) describe(b *blueprint, vocab int) {
	const latent, rotated = 512, 64
	b.set(gguf.Metadata{
		"vocab_size": vocab, "feed_forward_length": m.denseSize,
		"attention.head_count": m.heads, "attention.head_count_kv": 1,
		"attention.q_lora_rank":  m.queryRank, // also if it is 0, since llama.cpp knows V2-Lite only by its number of layers
		"attention.kv_lora_rank": latent, "rope.dimension_count": rotated,
		"attention.key_length": latent + rotated, "attention.value_length": latent,
		"attention.key_length_mla": m.keySize, "attention.value_length_mla": m.valueSize,
		"expert_count": m.experts, "expert_feed_forward_length": m.expertSize, "expert_shared_count": m.sharedExperts,
	})
	if m.isSigmoid {
		b.set(gguf.Metadata{"expert_gating_func": sigmoidRouting, "expert_weights_norm": true})
	}
	denseLayers := b.denseLayers(m.denseLayers)
	b.embeddingAndHead(vocab)
	for layer := range b.eachLayer {
		b.norm("attn_norm", 1, b.hidden)
		if m.queryRank > 0 {
			b.matrix("attn_q_a", 1, b.hidden, m.queryRank)
			b.norm("attn_q_a_norm", scoreSize, m.queryRank)
			b.matrix("attn_q_b", 1, m.queryRank, m.heads*m.keySize)
		} else {
			b.matrix("attn_q", scoreSize, b.hidden, m.heads*m.keySize)
		}
		b.matrix("attn_kv_a_mqa", 1, b.hidden, latent+rotated)
		b.norm("attn_kv_a_norm", 1, latent)
		// This matrix is stored transposed: a key is a sum over its rows.
		b.matrix("attn_k_b", math.Sqrt(float64(m.keySize-rotated)/latent), m.keySize-rotated, latent, m.heads)
		b.matrix("attn_v_b", 1, latent, m.valueSize, m.heads)
		b.matrix("attn_output", b.layerGain(), m.heads*m.valueSize, b.hidden)
		b.norm("ffn_norm", 1, b.hidden)
		if layer < denseLayers {
			b.feedForward("", m.denseSize, b.layerGain())
			continue
		}
		b.experts(m.expertSize, m.experts, b.layerGain())
		b.feedForward("_shexp", m.sharedExperts*m.expertSize, b.layerGain())
		if m.isSigmoid {
			b.selectionBias(m.experts)
		}
	}
}
