package synth

import "github.com/sluice/sluice/internal/checkpoint/gguf"

func nemotron3Nano(b *blueprint, vocab int) {
	const (
		pattern = "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME" // each layer is Mamba-2, experts or attention

		heads, kvHeads, headSize                   = 32, 2, 128
		experts, expertSize, sharedSize            = 128, 1856, 3712
		mambaHeads, inner, groups, stateSize, taps = 64, 4096, 8, 128, 4
		mixed                                      = inner + 2*groups*stateSize
	)
	b.embeddingAndHead(vocab)
	kvHeadCounts, feedForwardSizes := make([]int32, b.layers), make([]int32, b.layers)
	for layer := range b.eachLayer {
		b.norm("attn_norm", 1, b.hidden)
		switch pattern[layer] {
		case 'M':
			b.matrix("ssm_in", 1, b.hidden, inner+mixed+mambaHeads)
			b.exactMatrix("ssm_conv1d", 1, taps, mixed)
			b.add("ssm_conv1d.bias", spread{0, 0.1}, mixed)
			b.add("ssm_dt.bias", spread{-2, 1}, mambaHeads)
			b.add("ssm_a", spread{-1, 0.1}, 1, mambaHeads) // negative, so that the state decays
			b.add("ssm_d", spread{1, 0.1}, 1, mambaHeads)
			b.add("ssm_norm.weight", spread{1, 0.1}, inner/groups, groups)
			b.matrix("ssm_out", b.layerGain(), inner, b.hidden)
		case '*':
			kvHeadCounts[layer] = kvHeads
			b.attention(heads*headSize, kvHeads*headSize, b.layerGain())
		case 'E':
			feedForwardSizes[layer] = expertSize
			b.exactMatrix("ffn_gate_inp", 1, b.hidden, experts)
			b.selectionBias(experts)
			b.matrix("ffn_up_exps", 1, b.hidden, expertSize, experts)
			b.matrix("ffn_down_exps", b.layerGain()/2, expertSize, b.hidden, experts)
			b.matrix("ffn_up_shexp", 1, b.hidden, sharedSize)
			b.matrix("ffn_down_shexp", b.layerGain()/2, sharedSize, b.hidden)
		}
	}
	b.set(gguf.Metadata{
		"context_length": 1048576, "vocab_size": vocab, "feed_forward_length": feedForwardSizes,
		"attention.head_count": heads, "attention.head_count_kv": kvHeadCounts,
		"attention.key_length": headSize, "attention.value_length": headSize,
		"attention.layer_norm_rms_epsilon": 1e-5, "attention.layer_norm_epsilon": 1e-5,
		"rope.freq_base": 1e4, "rope.dimension_count": b.hidden / heads, "rope.scaling.finetuned": false,
		"ssm.conv_kernel": taps, "ssm.state_size": stateSize, "ssm.group_count": groups,
		"ssm.inner_size": inner, "ssm.time_step_rank": mambaHeads,
		"expert_count": experts, "expert_used_count": 6, "expert_group_count": 1, "expert_group_used_count": 1,
		"expert_feed_forward_length": expertSize, "expert_shared_feed_forward_length": sharedSize, "expert_shared_count": 1,
		"expert_weights_norm": true, "expert_weights_scale": 2.5,
	})
}
