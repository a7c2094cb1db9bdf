package synth

import "github.com/sluice/sluice/internal/checkpoint/gguf"

// inklingModel is an inkling2 model. Each block of layers ends with one that has no window.
type inklingModel struct {
	heads, experts, expertSize int
	blockLayers                int
	loopStart, loopEnd         int
}

func inklingSmall(b *blueprint, vocab int) {
	inklingModel{heads: 48, experts: 384, expertSize: 2304, blockLayers: 6}.describe(b, vocab)
}

// inklingMini has four blocks, of which the middle two run three times. With fewer layers, the blocks are shorter.
func inklingMini(b *blueprint, vocab int) {
	block := max(1, b.layers/4)
	m := inklingModel{heads: 24, experts: 128, expertSize: 1152, blockLayers: block, loopStart: block, loopEnd: 3 * block}
	b.set(gguf.Metadata{
		"loop.start": m.loopStart, "loop.end": m.loopEnd, "loop.count": 3, "loop.gate_rank": loopGateRank, "loop.varying": false,
	})
	m.describe(b, vocab)
}

const loopGateRank = 64

func (m inklingModel) describe(b *blueprint, vocab int) {
	const kvHeads, headSize, window, biasRank, taps, paddedVocab = 8, 128, 1024, 16, 4, 201024
	hasWindow := func(layer int) bool { return (layer+1)%m.blockLayers != 0 }
	b.set(gguf.Metadata{
		"context_length": 1048576, "vocab_size": paddedVocab, "vocab_size_unpadded": vocab, "final_logit_softcapping": 30.0,
		"attention.head_count": m.heads, "attention.head_count_kv": kvHeads, "attention.layer_norm_rms_epsilon": 1e-6,
		"attention.key_length": headSize, "attention.value_length": headSize,
		"attention.key_length_swa": headSize, "attention.value_length_swa": headSize,
		"attention.sliding_window": window, "attention.sliding_window_pattern": byLayer(b, hasWindow),
		"attention.relative_length": biasRank, "attention.relative_extent": window,
		"attention.qk_clip": 22.63, "attention.relative_clip": 8.0, "attention.log_scale_floor": 8192, "attention.log_scale_alpha": 0.1,
		"rope.dimension_count": 0, "shortconv.l_cache": taps, "attn_res.block_size": m.blockLayers,
		"expert_count": m.experts, "expert_used_count": 8, "expert_feed_forward_length": m.expertSize,
		"expert_gating_func": sigmoidRouting, "expert_weights_scale": 8.0,
		"activation.situ_beta": 4.0, "activation.situ_linear_beta": 25.0,
	})
	b.embeddingAndHead(paddedVocab)
	b.norm("token_embd_norm", 1, b.hidden)
	b.exactMatrix("output_res_query", 1, b.hidden)
	for layer := range b.eachLayer {
		inputs, norms := []int{b.hidden}, []string{"attn_norm"}
		if !hasWindow(layer) {
			inputs, norms = []int{b.hidden, 3}, []string{"attn_q_inp_norm", "attn_k_inp_norm", "attn_v_inp_norm"}
			b.matrix("attn_k_conv_proj", 0.5, b.hidden, taps*kvHeads)
			b.matrix("attn_v_conv_proj", 0.5, b.hidden, taps*kvHeads)
		}
		if layer > 0 {
			b.exactMatrix("attn_res_query", 1, inputs...)
		}
		for _, norm := range norms {
			b.norm(norm, 1, b.hidden)
		}
		b.attention(m.heads*headSize, kvHeads*headSize, 1)
		b.matrix("attn_gate", 1, b.hidden, m.heads*headSize)
		b.matrix("attn_sink_proj", 1, b.hidden, m.heads)
		b.matrix("attn_rel", 1, b.hidden, m.heads*biasRank)
		b.add("attn_q_clip.weight", spread{1, 0.1}, headSize, m.heads)
		b.add("attn_rel_clip.weight", spread{1, 0.1}, biasRank, m.heads)
		b.exactMatrix("attn_rel_bias", 1, biasRank, window)
		b.exactMatrix("attn_k_conv", 1, taps, kvHeads*headSize)
		b.exactMatrix("attn_v_conv", 1, taps, kvHeads*headSize)
		b.exactMatrix("attn_post_conv", 1, taps, b.hidden)
		m.addExperts(b)
		b.exactMatrix("ffn_post_conv", 1, taps, b.hidden)
		if m.loopStart <= layer && layer < m.loopEnd {
			addFeedback(b)
		}
	}
}

func (m inklingModel) addExperts(b *blueprint) {
	b.exactMatrix("ffn_res_query", 1, b.hidden)
	b.norm("ffn_norm", 1, b.hidden)
	b.exactMatrix("ffn_gate_inp", 1, b.hidden, m.experts)
	b.selectionBias(m.experts)
	b.matrix("ffn_gate_up_exps", 1, b.hidden, 2*m.expertSize, m.experts)
	// Each block's sum is normalized, so no layerGain can damp it. With a larger share of that sum, one choice of experts that is
	// decided by rounding would change all later ones, and no two engines would agree.
	b.matrix("ffn_down_exps", 0.03, m.expertSize, b.hidden, m.experts)
}

// addFeedback adds what tells a looped layer of the visit before.
func addFeedback(b *blueprint) {
	b.exactMatrix("loop_msg_query", 1, b.hidden, 4)
	for _, input := range []string{"q", "k", "v", "ffn"} {
		b.exactMatrix("loop_"+input+"_ctrl_down", 1, 2*b.hidden, loopGateRank)
		b.exactMatrix("loop_"+input+"_ctrl_gain", 0.25, loopGateRank, b.hidden)
		b.exactMatrix("loop_"+input+"_ctrl_forget", 0.25, loopGateRank, b.hidden)
	}
}
