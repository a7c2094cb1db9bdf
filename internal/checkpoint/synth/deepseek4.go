package synth

import (
	"math/rand/v2"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// deepSeekV4Flash has two layers with only a window, and then by turns blocks of 4 positions with an indexer, and blocks of 128.
func deepSeekV4Flash(b *blueprint, vocab int) {
	const (
		heads, headSize, rank, groups, indexHeads, indexSize = 64, 512, 1024, 8, 64, 128
		experts, topK, expertSize, sqrtSoftplusRouting       = 256, 6, 2048, 4
	)
	ratio := func(layer int) int32 {
		if layer < min(2, b.layers/4) || layer == b.layers {
			return 0
		}
		return [2]int32{4, 128}[layer%2]
	}
	hashLayers := min(3, b.layers/4)
	b.set(gguf.Metadata{
		"context_length": 1048576, "embedding_length_out": residualStreams * b.hidden,
		"attention.head_count": heads, "attention.head_count_kv": 1, "attention.layer_norm_rms_epsilon": 1e-6,
		"attention.key_length": headSize, "attention.value_length": headSize, "attention.sliding_window": 128,
		"attention.q_lora_rank": rank, "attention.output_group_count": groups, "attention.output_lora_rank": rank,
		"attention.compress_ratios": byLayer(b, ratio), "attention.compress_rope_freq_base": 1.6e5,
		"attention.indexer.head_count": indexHeads, "attention.indexer.key_length": indexSize, "attention.indexer.top_k": 512,
		"rope.freq_base": 1e4, "rope.dimension_count": 64,
		"rope.scaling.type": "yarn", "rope.scaling.factor": 16.0, "rope.scaling.original_context_length": 65536,
		"expert_count": experts, "expert_used_count": topK, "expert_feed_forward_length": expertSize, "expert_shared_count": 1,
		"expert_gating_func": sqrtSoftplusRouting, "expert_weights_scale": 1.5, "expert_weights_norm": true,
		"hash_layer_count": hashLayers,
	})
	setHyperConnections(b)
	b.embeddingAndHead(vocab)
	b.hyperConnection("output_hc", residualStreams, 1)
	addCompressor := func(name string, size, ratio int) {
		width := size
		if ratio == 4 { // whose entries overlap
			width *= 2
		}
		b.halfMatrix(name+"_kv", 1, b.hidden, width)
		b.halfMatrix(name+"_gate", 1, b.hidden, width)
		b.add(name+"_ape.weight", spread{0, 1}, width, ratio)
		b.norm(name+"_norm", 1, size)
	}
	addLayer := func() {
		b.hyperConnections()
		b.norm("attn_norm", 1, b.hidden)
		b.matrix("attn_q_a", 1, b.hidden, rank)
		b.norm("attn_q_a_norm", 1, rank)
		b.matrix("attn_q_b", 1, rank, heads*headSize)
		b.matrix("attn_kv", 1, b.hidden, headSize)
		b.norm("attn_kv_a_norm", scoreSize, headSize)
		b.add("attn_sinks.weight", spread{0, 1}, heads)
		b.matrix("attn_output_a", 1, heads/groups*headSize, groups*rank)
		b.matrix("attn_output_b", b.layerGain(), groups*rank, b.hidden)
		if r := int(ratio(b.layer)); r > 0 {
			addCompressor("attn_compressor", headSize, r)
		}
		if ratio(b.layer) == 4 {
			addCompressor("indexer_compressor", indexSize, 4)
			b.matrix("indexer.attn_q_b", 1, rank, indexHeads*indexSize)
			b.exactMatrix("indexer.proj", 1, b.hidden, indexHeads)
		}
		b.norm("ffn_norm", 1, b.hidden)
		b.experts(expertSize, experts, b.layerGain())
		b.feedForward("_shexp", expertSize, b.layerGain())
		if b.layer < hashLayers {
			addExpertTable(b, vocab, experts, topK)
		} else {
			b.selectionBias(experts)
		}
	}
	for range b.eachLayer {
		addLayer()
	}
	if b.wantsHead {
		b.predictionHead(addLayer)
	}
}

// addExpertTable gives each token its own random experts.
func addExpertTable(b *blueprint, vocab, experts, topK int) {
	random, table := rand.New(rand.NewPCG(uint64(b.layer), 0)), make([]int32, 0, vocab*topK)
	for range vocab {
		first, step := random.IntN(experts), 1+random.IntN(experts/topK)
		for nth := range topK {
			table = append(table, int32((first+nth*step)%experts))
		}
	}
	t := b.add("ffn_gate_tid2eid.weight", spread{}, topK, vocab)
	t.Type, t.fixed = gguf.I32, table
}

// setHyperConnections adds the settings that DeepSeek V4 and GLM-5.3-Flash share.
func setHyperConnections(b *blueprint) {
	limits := byLayer(b, func(int) float32 { return 10 })
	b.set(gguf.Metadata{
		"hyper_connection.count": residualStreams, "hyper_connection.sinkhorn_iterations": 20, "hyper_connection.epsilon": 1e-6,
		"swiglu_clamp_exp": limits, "swiglu_clamp_shexp": limits,
	})
}

// hyperConnections adds those of a layer's two halves.
func (b *blueprint) hyperConnections() {
	for _, name := range []string{"hc_attn", "hc_ffn"} {
		b.hyperConnection(name, (2+residualStreams)*residualStreams, 3)
	}
}

func (b *blueprint) hyperConnection(name string, logits, parts int) {
	b.exactMatrix(name+"_fn", 1, residualStreams*b.hidden, logits)
	b.add(name+"_base.weight", spread{0, 1}, logits)
	b.add(name+"_scale.weight", spread{0.5, 0.1}, parts)
}
