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

// glm53Flash has KDA in three layers of four, and latent attention with an indexer in the others.
func glm53Flash(b *blueprint, vocab int) {
	const (
		heads, headSize, latent, queryRank = 64, 256, 512, 1536
		stateSize, taps                    = 128, 4
		width                              = heads * stateSize
		indexHeads, indexSize, blockSize   = 32, 128, 4
		experts, expertSize, denseSize     = 288, 2048, 12288
	)
	attends := func(layer int) bool { return layer%4 == 3 || layer == b.layers }
	b.set(gguf.Metadata{
		"context_length": 1048576, "vocab_size": vocab, "feed_forward_length": denseSize, "attention.head_count": heads,
		"attention.head_count_kv": byLayer(b, func(layer int) int32 {
			if attends(layer) {
				return 1
			}
			return 0
		}),
		"attention.layer_norm_rms_epsilon": 1e-5, "attention.layer_norm_epsilon": 1e-6,
		"attention.q_lora_rank": queryRank, "attention.kv_lora_rank": latent, "rope.dimension_count": 0,
		"attention.key_length": latent, "attention.value_length": latent,
		"attention.key_length_mla": headSize, "attention.value_length_mla": headSize,
		"attention.indexer.head_count": indexHeads, "attention.indexer.key_length": indexSize, "attention.indexer.top_k": 2048,
		"attention.indexer.kpool": blockSize, "attention.indexer.kpool_select_tail": true,
		"ssm.conv_kernel": taps, "kda.head_dim": stateSize, "kda.gate_lower_bound": -5.0,
		"expert_count": experts, "expert_used_count": 8, "expert_feed_forward_length": expertSize, "expert_shared_count": 1,
		"expert_weights_scale": 2.5, "expert_weights_norm": true, "expert_group_count": 1, "expert_group_used_count": 1,
	})
	setHyperConnections(b)
	denseLayers := b.denseLayers(min(3, b.layers/4))
	b.embeddingAndHead(vocab)
	addKDA := func() {
		b.attention(width, width, b.layerGain())
		for _, input := range []string{"q", "k", "v"} {
			b.exactMatrix("ssm_conv1d_"+input, 1, taps, 1, width, 1)
		}
		for _, name := range []string{"ssm_f", "ssm_g"} {
			b.halfMatrix(name+"_a", 1, b.hidden, stateSize)
			b.halfMatrix(name+"_b", 1, stateSize, width)
		}
		b.halfMatrix("ssm_beta", 1, b.hidden, heads)
		b.add("ssm_dt.bias", spread{-4, 1}, width)
		b.add("ssm_a", spread{-1, 0.1}, heads)
		b.norm("ssm_norm", 1, stateSize)
	}
	addAttention := func() {
		b.exactMatrix("attn_q_a", 1, b.hidden, queryRank).Type = gguf.Q8_0
		b.norm("attn_q_a_norm", scoreSize, queryRank)
		b.exactMatrix("attn_q_b", 1, queryRank, heads*headSize).Type = gguf.Q8_0
		b.halfMatrix("attn_kv_a_mqa", 1, b.hidden, latent)
		b.norm("attn_kv_a_norm", 1, latent)
		b.halfMatrix("attn_k_b", math.Sqrt(float64(headSize)/latent), headSize, latent, heads) // stored transposed
		b.halfMatrix("attn_v_b", 1, latent, headSize, heads)
		b.matrix("attn_output", b.layerGain(), heads*headSize, b.hidden)
		b.halfMatrix("indexer.attn_q_b", 1, queryRank, indexHeads*indexSize)
		b.halfMatrix("indexer.attn_k", 1, b.hidden, indexSize)
		b.norm("indexer.k_norm", 1, indexSize)
		b.add("indexer.k_norm.bias", spread{0, 0.1}, indexSize)
		b.exactMatrix("indexer.proj", 1, b.hidden, indexHeads)
		b.exactMatrix("indexer_compressor_gate", 1, b.hidden, indexSize)
		b.add("indexer_compressor_ape.weight", spread{0, 1}, indexSize, blockSize)
	}
	addLayer := func() {
		b.norm("attn_norm", 1, b.hidden)
		if attends(b.layer) {
			addAttention()
		} else {
			addKDA()
		}
		b.norm("ffn_norm", 1, b.hidden)
		if b.layer < denseLayers {
			b.feedForward("", denseSize, b.layerGain())
			return
		}
		b.experts(expertSize, experts, b.layerGain())
		b.selectionBias(experts)
		b.feedForward("_shexp", expertSize, b.layerGain())
	}
	for range b.eachLayer {
		b.hyperConnections()
		addLayer()
	}
	if b.wantsHead {
		b.predictionHead(addLayer)
	}
}
