package model

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/gguf"
	"github.com/sluice/sluice/internal/testmodel"
)

func TestDescribeRefusesByName(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	set := func(key string, value any) func(*gguf.File) {
		return func(f *gguf.File) { f.Metadata[key] = value }
	}
	edit := func(name string, change func(*gguf.Tensor)) func(*gguf.File) {
		return func(f *gguf.File) {
			change(&f.Tensors[slices.IndexFunc(f.Tensors, func(t gguf.Tensor) bool { return t.Name == name })])
		}
	}
	for want, spoil := range map[string]func(*gguf.File){
		`architecture "mamba" is not supported`:    set("general.architecture", "mamba"),
		"granitemoe.block_count must be":           set("granitemoe.block_count", uint32(1<<30)),
		"granitemoe.attention.head_count must":     set("granitemoe.attention.head_count", uint32(0)),
		"granitemoe.expert_used_count must":        set("granitemoe.expert_used_count", uint32(9)),
		"granitemoe.logit_scale must be":           set("granitemoe.logit_scale", "six"),
		`rope scaling "yarn"`:                      set("granitemoe.rope.scaling.type", "yarn"),
		"rope.dimension_count is not supported":    set("granitemoe.rope.dimension_count", uint32(2)),
		"tensor blk.3.attn_norm.weight is missing": set("granitemoe.block_count", uint32(4)),
		`tensor "blk.2.`:                           set("granitemoe.block_count", uint32(2)),
		"blk.1.attn_k.weight has shape":            edit("blk.1.attn_k.weight", func(t *gguf.Tensor) { t.Shape[1]++ }),
		"has weight type IQ2_XXS":                  edit("blk.0.ffn_up_exps.weight", func(t *gguf.Tensor) { t.Type = 16 }),
	} {
		file, err := gguf.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		spoil(file)
		if _, err := Describe(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		file.Close()
	}
}

func TestChooseExperts(t *testing.T) {
	logits := []float32{1, 5, 1, 5, 0}
	chosen, weights := make([]int32, 3), make([]float32, 3)
	chooseExperts(chosen, logits, nil)
	weigh(weights, chosen, logits, false)
	if !slices.Equal(chosen, []int32{1, 3, 0}) || weights[0] != weights[1] || weights[2] < 0.009 || weights[2] > 0.0091 {
		t.Errorf("chose %v with weights %v", chosen, weights)
	}
	chooseExperts(chosen, logits, []bool{true, true, false, false, false})
	if !slices.Equal(chosen, []int32{3, 2, 4}) {
		t.Errorf("with 0 and 1 absent, chose %v", chosen)
	}
}
