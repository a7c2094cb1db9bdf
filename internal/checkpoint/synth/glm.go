package synth

import (
	"math"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// glmModel is a glm4moe model.
type glmModel struct {
	denseLayers, denseSize int
	experts, expertSize    int
	hasQKNorm              bool
}

func glm45Air(b *blueprint, vocab int) {
	b.set(gguf.Metadata{"context_length": 131072, "expert_weights_scale": 1.0})
	glmModel{denseLayers: 1, denseSize: 10944, experts: 128, expertSize: 1408}.describe(b, vocab)
	if b.wantsHead { // whose own copies of the embedding and the head later models left out
		b.layer = b.layers
		b.matrix("nextn.embed_tokens", math.Sqrt(float64(b.hidden)), b.hidden, vocab)
		b.matrix("nextn.shared_head_head", 1, b.hidden, vocab)
		b.layer = -1
	}
}

func glm46(b *blueprint, vocab int) {
	b.set(gguf.Metadata{"context_length": 202752, "expert_weights_scale": 2.5})
	glmModel{denseLayers: 3, denseSize: 12288, experts: 160, expertSize: 1536, hasQKNorm: true}.describe(b, vocab)
}

func (m glmModel) describe(b *blueprint, vocab int) {
	const heads, kvHeads, headSize = 96, 8, 128
	b.set(gguf.Metadata{
		"feed_forward_length":  m.denseSize,
		"attention.head_count": heads, "attention.head_count_kv": kvHeads,
		"attention.key_length": headSize, "attention.value_length": headSize,
		"attention.layer_norm_rms_epsilon": 1e-5, "rope.freq_base": 1e6, "rope.dimension_count": headSize / 2,
		"expert_count": m.experts, "expert_used_count": 8, "expert_feed_forward_length": m.expertSize, "expert_shared_count": 1,
		"expert_gating_func": sigmoidRouting, "expert_weights_norm": true,
	})
	denseLayers := b.denseLayers(m.denseLayers)
	b.embeddingAndHead(vocab)
	addLayer := func(isDense bool) {
		b.norm("attn_norm", 1, b.hidden)
		b.attention(heads*headSize, kvHeads*headSize, b.layerGain())
		b.add("attn_q.bias", spread{0, 0.1}, heads*headSize)
		b.add("attn_k.bias", spread{0, 0.1}, kvHeads*headSize)
		b.add("attn_v.bias", spread{0, 0.1}, kvHeads*headSize)
		if m.hasQKNorm {
			b.norm("attn_q_norm", scoreSize, headSize)
			b.norm("attn_k_norm", 1, headSize)
		}
		b.norm("post_attention_norm", 1, b.hidden)
		if isDense {
			b.feedForward("", m.denseSize, b.layerGain())
			return
		}
		b.experts(m.expertSize, m.experts, b.layerGain())
		b.selectionBias(m.experts)
		b.feedForward("_shexp", m.expertSize, b.layerGain())
	}
	for layer := range b.eachLayer {
		addLayer(layer < denseLayers)
	}
	if b.wantsHead {
		b.predictionHead(func() { addLayer(false) })
	}
}
