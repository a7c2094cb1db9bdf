package model

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func logitsOf(t *testing.T, path string, tokens []int32) []float32 {
	r := newRig(t, path, 1, unchanged)
	return r.run(r.newSequence().at(tokens, 0, len(tokens)))
}

func TestOllamasBlobsGiveTheSameLogits(t *testing.T) {
	for _, family := range testmodel.OllamaFamilies() {
		t.Run(family, func(t *testing.T) {
			path, tokens, _ := testmodel.Family(t, family)
			if !slices.Equal(logitsOf(t, testmodel.OllamaBlob(t, family), tokens), logitsOf(t, path, tokens)) {
				t.Error("the blob has other logits")
			}
		})
	}
}

func TestOllamasQwen3NextMayHaveTheNameOfQwen35(t *testing.T) {
	file, plain := describe(t, testmodel.OllamaBlob(t, "qwen3next"))
	renamed := gguf.Metadata{}
	for key, value := range file.Metadata {
		renamed[strings.Replace(key, "qwen3next.", "qwen35moe.", 1)] = value
	}
	file.Metadata, renamed["general.architecture"] = renamed, "qwen35moe"
	if got := must(Describe(file)).mixers; !slices.Equal(got, plain.mixers) {
		t.Errorf("got %+v, want %+v", got, plain.mixers)
	}
}

func TestOllamasSettingForTheRoutersWeightsIsHonoured(t *testing.T) {
	file, normalized := describe(t, testmodel.OllamaBlob(t, "qwen3_moe"))
	file.Metadata["qwen3moe.norm_top_k_prob"] = false
	rule := func(m *Model) routingRule { return m.routedLayers[0].rule }
	if rule(normalized) != overChosen || rule(must(Describe(file))) != overAll {
		t.Error("the chosen experts' weights should add up to 1 only with norm_top_k_prob")
	}
}

// Ollama can add a draft layer to a file, and then leaves its list of KV heads as it was.
func TestOllamasListOfKVHeadsMayLeaveOutTheDraftLayers(t *testing.T) {
	file, plain := describe(t, testmodel.OllamaBlob(t, "qwen3_5_moe"))
	file.Metadata["qwen35moe.block_count"], file.Metadata["qwen35moe.nextn_predict_layers"] = uint32(4), uint32(1)
	if got := must(Describe(file)).mixers; !slices.Equal(got, plain.mixers) {
		t.Errorf("got %+v, want %+v", got, plain.mixers)
	}
}

func TestWhatOllamaLaysOutOtherwiseIsRefusedByName(t *testing.T) {
	add := func(name string) func(*gguf.File) {
		return func(f *gguf.File) { f.Tensors = append(f.Tensors, gguf.Tensor{Name: name, Shape: []int{4}}) }
	}
	for family, cases := range map[string]spoils{
		"gpt_oss": {
			"ffn_gate_up_exps.weight has gate and up in alternate rows": edit("blk.0.ffn_gate_exps.weight", func(t *gguf.Tensor) {
				t.Name, t.Shape[1] = "blk.0.ffn_gate_up_exps.weight", 2*t.Shape[1]
			}),
		},
		"qwen3_5_moe": {
			"v_head_reordered is not supported": set("qwen35moe.ssm.v_head_reordered", false),
			"must list 3":                       set("qwen35moe.attention.head_count_kv", []uint32{0, 2}),
			"blk.1.ssm_alpha.weight is missing": edit("blk.1.ssm_alpha.weight", func(t *gguf.Tensor) {
				t.Name = "blk.1.ssm_ba.weight"
			}),
			`tensor "blk.0.ssm_dt" belongs`:   add("blk.0.ssm_dt.bias"),
			`tensor "vision.weight" belongs`:  add("vision.weight"),
			`tensor "blk.0.v.weight" belongs`: add("blk.0.v.weight"),
		},
	} {
		path := testmodel.OllamaBlob(t, family)
		for want, spoil := range cases {
			file, _ := describe(t, path)
			spoil(file)
			if _, err := Describe(file); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}
