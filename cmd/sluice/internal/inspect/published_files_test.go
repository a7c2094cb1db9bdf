//go:build !race

package inspect

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// The settings of published files, as llama.cpp and ik_llama.cpp print them. A number with a point is F32, and
// one without is U32. A key that starts with a dot is the tokenizer's. A later value replaces an earlier one.
const (
	deepSeekShape = `block_count=61 embedding_length=7168 feed_forward_length=18432 attention.layer_norm_rms_epsilon=0.000001
		attention.q_lora_rank=1536 attention.kv_lora_rank=512 expert_feed_forward_length=2048 expert_used_count=8
		expert_shared_count=1 expert_weights_norm=true expert_gating_func=2 rope.dimension_count=64 rope.scaling.type=yarn
		rope.scaling.original_context_length=4096 rope.scaling.yarn_log_multiplier=0.1 `
	deepSeekV3 = deepSeekShape + `context_length=163840 vocab_size=129280 leading_dense_block_count=3 expert_count=256
		attention.head_count=128 attention.head_count_kv=128 attention.key_length=192 attention.value_length=128
		expert_weights_scale=2.5 rope.freq_base=10000.0 rope.scaling.factor=40.0
		.pre=deepseek-v3 .bos_token_id=0 .eos_token_id=1 .padding_token_id=1 .add_bos_token=true .add_eos_token=false `
	kimiK2 = deepSeekShape + `context_length=131072 vocab_size=163840 leading_dense_block_count=1 expert_count=384
		attention.head_count=64 attention.head_count_kv=64 attention.key_length=192 attention.value_length=128
		expert_weights_scale=2.827 rope.freq_base=50000.0 rope.scaling.factor=32.0
		.pre=kimi-k2 .bos_token_id=163584 .eos_token_id=163585 .padding_token_id=163839 `
	splitByHead = `attention.head_count_kv=1 attention.key_length=576 attention.value_length=512
		attention.key_length_mla=192 attention.value_length_mla=128 `
	oneGroup       = `expert_group_count=1 expert_group_used_count=1 `
	deepSeekV2Lite = `block_count=27 context_length=163840 embedding_length=2048 feed_forward_length=10944 vocab_size=102400
		attention.head_count=16 attention.head_count_kv=16 attention.key_length=192 attention.value_length=128
		attention.kv_lora_rank=512 attention.layer_norm_rms_epsilon=0.000001 leading_dense_block_count=1 expert_count=64
		expert_used_count=6 expert_feed_forward_length=1408 expert_shared_count=2 expert_weights_scale=1.0
		rope.dimension_count=64 rope.freq_base=10000.0 rope.scaling.type=yarn rope.scaling.factor=40.0
		rope.scaling.original_context_length=4096 rope.scaling.yarn_log_multiplier=0.0707
		.pre=deepseek-llm .bos_token_id=100000 .eos_token_id=100001 .add_bos_token=true .add_eos_token=false `
	glm47Flash = splitByHead + oneGroup + `block_count=47 context_length=202752 embedding_length=2048 feed_forward_length=10240
		vocab_size=154880 attention.head_count=20 attention.key_length_mla=256 attention.value_length_mla=256
		attention.q_lora_rank=768 attention.kv_lora_rank=512 attention.layer_norm_rms_epsilon=0.00001
		leading_dense_block_count=1 expert_count=64 expert_used_count=4 expert_feed_forward_length=1536 expert_shared_count=1
		expert_weights_scale=1.8 expert_weights_norm=true rope.dimension_count=64 rope.freq_base=1000000.0
		.pre=glm4 .eos_token_id=154820 `
	glmShape = `attention.head_count=96 attention.head_count_kv=8 attention.key_length=128 attention.value_length=128
		attention.layer_norm_rms_epsilon=0.00001 rope.freq_base=1000000.0 rope.dimension_count=64 expert_used_count=8
		expert_shared_count=1 expert_gating_func=2 expert_weights_norm=true nextn_predict_layers=1 context_length=131072
		.pre=glm4 .bos_token_id=151331 .eos_token_id=151329 .eot_token_id=151336 .eom_token_id=151338 .unknown_token_id=151329 `
	glm45Air = glmShape + `block_count=47 embedding_length=4096 feed_forward_length=10944 leading_dense_block_count=1
		expert_count=128 expert_feed_forward_length=1408 expert_weights_scale=1.0 `
	glm45 = glmShape + `block_count=93 embedding_length=5120 feed_forward_length=12288 leading_dense_block_count=3
		expert_count=160 expert_feed_forward_length=1536 expert_weights_scale=2.5 `
	miniMaxM2 = `block_count=62 context_length=196608 embedding_length=3072 feed_forward_length=1536 attention.head_count=48
		attention.head_count_kv=8 attention.key_length=128 attention.value_length=128 attention.layer_norm_rms_epsilon=0.000001
		rope.freq_base=5000000.0 rope.dimension_count=64 expert_count=256 expert_used_count=8 expert_gating_func=2
		expert_feed_forward_length=1536 .pre=minimax-m2 .bos_token_id=200034 .eos_token_id=200020 .unknown_token_id=200021
		.padding_token_id=200004 .add_bos_token=false .add_sep_token=false `
	qwen3Next = `block_count=48 context_length=262144 embedding_length=2048 feed_forward_length=5120 attention.head_count=16
		attention.head_count_kv=2 attention.key_length=256 attention.value_length=256 attention.layer_norm_rms_epsilon=0.000001
		rope.freq_base=10000000.0 rope.dimension_count=64 expert_count=512 expert_used_count=10 expert_feed_forward_length=512
		expert_shared_feed_forward_length=512 ssm.conv_kernel=4 ssm.state_size=128 ssm.group_count=16 ssm.time_step_rank=32
		ssm.inner_size=4096 .pre=qwen2 .bos_token_id=151643 .eos_token_id=151645 .add_bos_token=false `
	nemotron3Nano = oneGroup + `block_count=52 context_length=1048576 embedding_length=2688 vocab_size=131072
		attention.head_count=32 attention.key_length=128 attention.value_length=128 attention.layer_norm_rms_epsilon=0.00001
		attention.layer_norm_epsilon=0.00001 rope.freq_base=10000.0 rope.dimension_count=84 rope.scaling.finetuned=false
		ssm.conv_kernel=4 ssm.state_size=128 ssm.group_count=8 ssm.inner_size=4096 ssm.time_step_rank=64
		expert_count=128 expert_used_count=6 expert_feed_forward_length=1856 expert_shared_feed_forward_length=3712
		expert_shared_count=1 expert_weights_norm=true expert_weights_scale=2.5 .pre=pixtral
		attention.head_count_kv=[0,0,0,0,0,2,0,0,0,0,0,0,2,0,0,0,0,0,0,2,0,0,0,0,0,0,2,0,0,0,0,0,0,2,0,0,0,0,0,0,0,0,2,` +
		`0,0,0,0,0,0,0,0,0] feed_forward_length=[0,1856,0,1856,0,0,1856,0,1856,0,1856,0,0,1856,0,1856,0,1856,0,0,1856,0,1856,` +
		`0,1856,0,0,1856,0,1856,0,1856,0,0,1856,0,1856,0,1856,0,1856,0,0,1856,0,1856,0,1856,0,1856,0,1856] `
)

// publishedFiles has what public logs say of real files. A source is a thread on GitHub. Of those marked "in part",
// only excerpts could be read: the settings between them follow llama.cpp's converter, and missing figures are left out.
func publishedFiles() []publishedFile {
	return slices.Concat(deepSeek2Files(), partlyKnownFiles(), []publishedFile{{
		name: "GLM-4.5-Air IQ4_KSS", source: "ikawrakow/ik_llama.cpp#675", replica: "glm-4.5-air", settings: glm45Air,
		tensors: 803, types: "F32=331 Q8_0 IQ4_NL", billions: "110.469", // and types of ik_llama.cpp's own
	}, {
		name: "GLM-4.5 IQ4_KSS", source: "ikawrakow/ik_llama.cpp#809", replica: "glm-4.6", settings: glm45, layout: addHeadCopies,
		tensors: 1761, types: "F32=835 Q8_0", billions: "358.338",
	}, {
		name: "GLM-4.6 IQ5_K", source: "ikawrakow/ik_llama.cpp#816", replica: "glm-4.6",
		settings: glm45 + "context_length=202752",
		tensors:  1759, types: "F32=835 Q8_0", billions: "356.786",
	}, {
		name: "GLM-4.7", source: "ikawrakow/ik_llama.cpp#1162, in part", replica: "glm-4.6",
		settings: glm45 + oneGroup + "context_length=202752",
	}, {
		name: "MiniMax-M2.7 UD-IQ3_S", source: "a log of llama-server b8942", replica: "minimax-m2", settings: miniMaxM2,
		tensors: 809, types: "F32=373 Q6_K IQ3_S IQ2_S", billions: "228.69",
	}, {
		name: "Qwen3-Next Q4_K_M of 2025", source: "lmstudio-ai/lmstudio-bug-tracker#1266 and ggml-org/llama.cpp#17578, in part",
		replica: "qwen3-next-80b-a3b", settings: qwen3Next, layout: joinDeltaInputs,
		tensors: 807, types: "F32=313 F16=48 Q4_K=391 Q6_K=55", gib: "45.08",
	}, {
		name: "Qwen3-Coder-Next", source: "ggml-org/llama.cpp#20490 and ikawrakow/ik_llama.cpp#1251, in part",
		replica: "qwen3-next-80b-a3b", settings: qwen3Next + "rope.freq_base=5000000.0 full_attention_interval=4",
		tensors: 843, billions: "79.67",
	}, {
		name: "Nemotron-3-Nano", source: "ggml-org/llama.cpp#20570 and lmstudio-ai/lmstudio-bug-tracker#1311, in part",
		replica: "nemotron-3-nano", settings: nemotron3Nano, billions: "31.58",
	}})
}

func deepSeek2Files() []publishedFile {
	return []publishedFile{{
		name: "DeepSeek-Coder-V2-Lite Q4_K_M", source: "ikawrakow/ik_llama.cpp#230",
		replica: "deepseek-v2-lite", settings: deepSeekV2Lite, layout: joinUpProjections,
		tensors: 377, types: "F32=108 Q5_0=14 Q8_0=13 Q4_K=229 Q6_K=13", billions: "15.706", gib: "9.649",
	}, {
		name: "DeepSeek-R1 Q4_K_M", source: "ikawrakow/ik_llama.cpp#389",
		replica: "deepseek-v3", settings: deepSeekV3 + ".padding_token_id=128815", layout: joinUpProjections,
		tensors: 1025, types: "F32=361 Q4_K=606 Q6_K=58", billions: "671.026", gib: "376.650",
	}, {
		name: "DeepSeek-R1 UD-IQ1_S", source: "unslothai/unsloth#1591 and gpustack/gpustack#1107, in part",
		replica: "deepseek-v3", settings: deepSeekV3, layout: joinUpProjections,
		tensors: 1025, types: "F32=361 Q4_K Q5_K Q6_K IQ2_XXS IQ1_S",
	}, {
		name: "DeepSeek-V3-0324 Q8_0 by ik_llama.cpp", source: "ikawrakow/ik_llama.cpp#286",
		replica: "deepseek-v3", settings: deepSeekV3, layout: keepBothUpProjections,
		tensors: 1147, types: "F32=361 Q8_0", billions: "672.05", gib: "665.31",
	}, {
		name: "DeepSeek-V3.1 UD-Q2_K_XL", source: "ikawrakow/ik_llama.cpp#749",
		replica: "deepseek-v3", settings: deepSeekV3 + splitByHead + ".padding_token_id=2 .add_sep_token=false",
		tensors: 1086, types: "F32=361 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K", billions: "671.026",
	}, {
		name: "Kimi-K2 UD-IQ3_XXS", source: "ikawrakow/ik_llama.cpp#616", replica: "kimi-k2", settings: kimiK2 + splitByHead,
		tensors: 1096, types: "Q8_0 Q4_K Q5_K Q6_K IQ4_XS IQ3_S IQ3_XXS", billions: "1026",
	}, {
		name: "Kimi-K2 Q8_0 by ik_llama.cpp", source: "ikawrakow/ik_llama.cpp#616",
		replica: "kimi-k2", settings: kimiK2, layout: keepBothUpProjections,
		tensors: 1157, types: "F32=365 Q8_0", billions: "1027", gib: "1016.623",
	}, {
		name: "GLM-4.7-Flash Q8_0", source: "ggml-org/llama.cpp#19613 and ollama/ollama#15855, in part",
		replica: "glm-4.7-flash", settings: glm47Flash + "expert_gating_func=2",
		tensors: 844, types: "F32=281 Q8_0", billions: "29.94", gib: "29.65",
	}, {
		name: "GLM-4.7-Flash without a gating function", source: "ggml-org/llama.cpp#18980, in part",
		replica: "glm-4.7-flash", settings: glm47Flash,
	}}
}

// partlyKnownFiles are known from excerpts of logs, and from users' listings of their headers.
func partlyKnownFiles() []publishedFile {
	list := func(entries string, times int) string { return strings.Repeat(entries+",", times-1) + entries }
	deepSeekV4 := `attention.compress_ratios=[0,0,` + list("4,128", 20) + `,4,0] swiglu_clamp_exp=[` + list("10.0", 43) + `]
		attention.compress_rope_freq_base=160000.0 attention.indexer.top_k=512 block_count=43 .pre=joyai-llm `
	return []publishedFile{{
		name: "Qwen3.8-Flash-Next UD-IQ1_S", source: "listings of unsloth/Qwen3.8-Flash-Next-GGUF", replica: "qwen3.8-flash-next",
		isPartial: true, settings: `ple.layers=[1] ple.ngram_size=3 ple.heads_per_ngram=8 ple.conv_kernel=4 ple.eos_token_id=248044
			ple.layer_multipliers=[23703573157769,20109073645365,8052911324071] embedding_length_per_layer_input=160`,
		tensors: 1224, types: "IQ1_S IQ2_XXS IQ4_NL Q5_K Q6_K Q8_0", billions: "176.94",
	}, {
		name: "Inkling-2-Mini Q4_K_M", source: "a listing of nokeepai's file", replica: "inkling-2-mini", isPartial: true,
		settings: `attention.head_count=[` + list("24", 24) + `] attention.head_count_kv=[` + list("8", 24) + `] attn_res.block_size=6
			attention.sliding_window_pattern=[` + list("true,true,true,true,true,false", 4) + `] attention.qk_clip=22.627417
			loop.start=6 loop.end=18 loop.count=3 loop.gate_rank=64 loop.varying=false vocab_size=201024 vocab_size_unpadded=200058`,
		tensors: 704, types: "Q4_K Q5_0 Q6_K Q8_0", billions: "26.070385",
	}, {
		name: "DeepSeek-V4-Flash-0731 IQ3_XXS", source: "ikawrakow/ik_llama.cpp#2218", replica: "deepseek-v4-flash",
		isPartial: true, settings: deepSeekV4, types: "IQ3_XXS Q8_0",
	}, {
		name: "DeepSeek-V4-Flash that counts a head which it lacks", source: "antirez/llama.cpp-deepseek-v4-flash#11",
		replica: "deepseek-v4-flash", isPartial: true, settings: deepSeekV4 + "nextn_predict_layers=1",
		layout: func(tensors []gguf.Tensor) []gguf.Tensor {
			return slices.DeleteFunc(tensors, func(t gguf.Tensor) bool { return strings.HasPrefix(t.Name, "blk.43.") })
		},
	}, {
		name: "GLM-5.3-Flash UD-Q4_K_XL", source: "listings of unsloth/GLM-5.3-Flash-GGUF", replica: "glm-5.3-flash",
		isPartial: true, settings: "block_count=46 nextn_predict_layers=1 attention.indexer.index_share_mtp=true",
		tensors: 1412, types: "Q4_K Q5_K Q6_K Q8_0",
	}}
}
