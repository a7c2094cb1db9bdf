package synth

import (
	"math"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// residualStreams is the same in all published models that have several.
const residualStreams = 4

// flashNext is Qwen3.8-Flash-Next.
func flashNext(b *blueprint, vocab int) {
	const (
		heads, kvHeads, headSize, experts, expertSize = 24, 2, 256, 512, 640
		keyHeads, valueHeads, stateSize, taps         = 16, 48, 128, 4
		values, mixed                                 = valueHeads * stateSize, (2*keyHeads + valueHeads) * stateSize
		indexHeads, indexSize, blockSize              = 4, 128, 4
		attendsEvery, rank                            = 4, 320
	)
	attends := func(layer int) bool { return (layer+1)%attendsEvery == 0 || layer == b.layers }
	b.set(gguf.Metadata{
		"context_length":       262144,
		"attention.head_count": heads, "attention.head_count_kv": kvHeads,
		"attention.key_length": headSize, "attention.value_length": headSize,
		"attention.layer_norm_rms_epsilon": 1e-6, "full_attention_interval": attendsEvery,
		"attention.recurrent_layers": byLayer(b, func(layer int) bool { return !attends(layer) }),
		"attention.compress_ratios": byLayer(b, func(layer int) int32 {
			if attends(layer) {
				return blockSize
			}
			return 0
		}),
		"attention.indexer.head_count": indexHeads, "attention.indexer.key_length": indexSize, "attention.indexer.top_k": 2048,
		"rope.freq_base": 1e7, "rope.dimension_count": 64, "rope.dimension_sections": []int32{11, 11, 10, 0},
		"ssm.conv_kernel": taps, "ssm.state_size": stateSize, "ssm.group_count": keyHeads,
		"ssm.time_step_rank": valueHeads, "ssm.inner_size": values,
		"expert_count": experts, "expert_used_count": 10,
		"expert_feed_forward_length": expertSize, "expert_shared_feed_forward_length": expertSize,
		"hyper_connection.count": residualStreams, "hyper_connection.low_rank": rank,
	})
	width := residualStreams * b.hidden
	// A link reads half the mean of its normalized streams, since its gates are about a half.
	addLink := func(name string, size float64) {
		b.norm(name+"_norm", 2*size, width)
		b.exactMatrix(name+"_down", 2, width, rank).Type = gguf.Q8_0
		b.exactMatrix(name+"_up", 1, rank, width).Type = gguf.Q8_0
	}
	b.matrix("token_embd", math.Sqrt(float64(b.hidden)), b.hidden, vocab)
	addLink("output_hc", 2)
	b.matrix("output", 1, b.hidden, vocab)
	addLayer := func() {
		for _, name := range []string{"hc_attn", "hc_ffn"} {
			addLink(name, 1)
			b.exactMatrix(name+"_inject", 2, width, residualStreams)
		}
		if attends(b.layer) {
			b.gatedAttention(heads, kvHeads, headSize)
			b.halfMatrix("indexer.q_proj", 1, b.hidden, indexHeads*indexSize)
			b.halfMatrix("indexer.k_proj", 1, b.hidden, indexSize)
			b.norm("indexer.q_norm", 1, indexSize)
			b.norm("indexer.k_norm", 1, indexSize)
		} else {
			b.matrix("attn_qkv", 1, b.hidden, mixed)
			b.matrix("attn_gate", 1, b.hidden, values)
			b.exactMatrix("ssm_conv1d", 1, taps, mixed)
			b.matrix("ssm_alpha", 1, b.hidden, valueHeads)
			b.matrix("ssm_beta", 1, b.hidden, valueHeads)
			b.deltaRule(valueHeads, stateSize)
		}
		b.expertsWithGatedShared(expertSize, experts)
	}
	for range b.eachLayer {
		addLayer()
	}
	addNGrams(b)
	if b.wantsHead {
		b.predictionHead(func() {
			addLayer()
			b.norm("nextn.hnorm", 1, width)
			addLink("nextn.hc_head", 2)
		})
	}
}

// addNGrams adds the table of n-grams, which shrinks with the number of layers, and what the second layer needs to read it.
func addNGrams(b *blueprint) {
	const (
		longest, heads, rowCols, taps  = 3, 16, 160, 4
		publishedRows, publishedLayers = 320_001_536, 48
	)
	layer, headRows := min(1, b.layers-1), publishedRows/heads*b.layers/publishedLayers
	var offsets, sizes []uint64
	for head := range heads {
		offsets, sizes = append(offsets, uint64(head*headRows)), append(sizes, uint64(headRows-head)) // so that the hashes differ
	}
	b.set(gguf.Metadata{
		"ple.layers": []int32{int32(layer)}, "ple.ngram_size": longest, "ple.heads_per_ngram": heads / (longest - 1),
		"ple.conv_kernel": taps, "ple.eos_token_id": 1, "embedding_length_per_layer_input": rowCols,
		"ple.layer_multipliers": []uint64{23_703_573_157_769, 20_109_073_645_365, 8_052_911_324_071},
		"ple.head_offsets":      offsets, "ple.head_vocab_sizes": sizes,
	})
	b.exactMatrix("per_layer_token_embd", math.Sqrt(rowCols), rowCols, heads*headRows).Type = iq4NL
	b.layer = layer
	width := residualStreams * b.hidden
	b.matrix("ple_key", 1, heads*rowCols, width)
	b.matrix("ple_value", 1, heads*rowCols, b.hidden)
	for _, norm := range []string{"key", "query", "conv"} {
		b.norm("ple_norm_"+norm, 1, width)
	}
	b.exactMatrix("ple_conv1d", b.layerGain(), taps, width)
	b.layer = -1
}
