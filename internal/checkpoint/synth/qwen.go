package synth

import "github.com/sluice/sluice/internal/checkpoint/gguf"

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
}

func qwen35(b *blueprint, vocab int) {
	b.set(gguf.Metadata{"expert_used_count": 8, "rope.dimension_sections": []int32{11, 11, 10, 0}})
	qwenHybrid(b, vocab, 256, func(valueHeads int) {
		b.matrix("ssm_alpha", 1, b.hidden, valueHeads)
		b.matrix("ssm_beta", 1, b.hidden, valueHeads)
	})
}

func qwen3Next(b *blueprint, vocab int) {
	b.set(gguf.Metadata{"expert_used_count": 10, "feed_forward_length": 5120})
	qwenHybrid(b, vocab, 512, func(valueHeads int) { b.matrix("ssm_ba", 1, b.hidden, 2*valueHeads) })
}

// qwenHybrid adds what Qwen3-Next and Qwen3.5 share. addGates adds the matrices of a delta net's decay and strength.
func qwenHybrid(b *blueprint, vocab, experts int, addGates func(valueHeads int)) {
	const (
		heads, kvHeads, headSize, expertSize  = 16, 2, 256, 512
		keyHeads, valueHeads, stateSize, taps = 16, 32, 128, 4
		values, mixed                         = valueHeads * stateSize, (2*keyHeads + valueHeads) * stateSize
		attendsEvery                          = 4
	)
	b.set(gguf.Metadata{
		"context_length":       262144,
		"attention.head_count": heads, "attention.head_count_kv": kvHeads,
		"attention.key_length": headSize, "attention.value_length": headSize,
		"attention.layer_norm_rms_epsilon": 1e-6, "full_attention_interval": attendsEvery,
		"rope.freq_base": 1e7, "rope.dimension_count": 64,
		"ssm.conv_kernel": taps, "ssm.state_size": stateSize, "ssm.group_count": keyHeads,
		"ssm.time_step_rank": valueHeads, "ssm.inner_size": values,
		"expert_count":               experts,
		"expert_feed_forward_length": expertSize, "expert_shared_feed_forward_length": expertSize,
	})
	b.embeddingAndHead(vocab)
	addLayer := func(attends bool) {
		b.norm("attn_norm", 1, b.hidden)
		if attends {
			b.gatedAttention(heads, kvHeads, headSize)
		} else {
			b.matrix("attn_qkv", 1, b.hidden, mixed)
			b.matrix("attn_gate", 1, b.hidden, values)
			b.exactMatrix("ssm_conv1d", 1, taps, mixed)
			addGates(valueHeads)
			b.deltaRule(valueHeads, stateSize)
		}
		b.norm("post_attention_norm", 1, b.hidden)
		b.expertsWithGatedShared(expertSize, experts)
	}
	for layer := range b.eachLayer {
		addLayer((layer+1)%attendsEvery == 0)
	}
	if b.wantsHead {
		b.predictionHead(func() { addLayer(true) })
	}
}

// gatedAttention gives each query head a gate too.
func (b *blueprint) gatedAttention(heads, kvHeads, headSize int) {
	b.matrix("attn_q", 1, b.hidden, 2*heads*headSize)
	b.matrix("attn_k", 1, b.hidden, kvHeads*headSize)
	b.matrix("attn_v", 1, b.hidden, kvHeads*headSize)
	b.matrix("attn_output", b.layerGain(), heads*headSize, b.hidden)
	b.norm("attn_q_norm", scoreSize, headSize)
	b.norm("attn_k_norm", 1, headSize)
}

// deltaRule adds all of a delta net but its inputs.
func (b *blueprint) deltaRule(valueHeads, stateSize int) {
	b.add("ssm_dt.bias", spread{-2, 1}, valueHeads)
	b.add("ssm_a", spread{-1, 0.1}, valueHeads) // negative, so that the state decays
	b.norm("ssm_norm", 1, stateSize)
	b.matrix("ssm_out", b.layerGain(), valueHeads*stateSize, b.hidden)
}

func (b *blueprint) expertsWithGatedShared(size, count int) {
	b.experts(size, count, 2*b.layerGain())
	b.exactMatrix("ffn_gate_inp_shexp", 1, b.hidden)
	b.feedForward("_shexp", size, b.layerGain())
}
