package synth

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
)

// mixQ4KM gives the matrices the types that llama-quantize does for Q4_K_M.
func (b *blueprint) mixQ4KM() {
	b.setFileType(15)
	makesValues := func(t tensor) bool { return t.role == "attn_v.weight" || t.role == "attn_qkv.weight" }
	valueMatrices := slices.DeleteFunc(slices.Clone(b.tensors), func(t tensor) bool { return !makesValues(t) })
	head := "output.weight"
	if !slices.ContainsFunc(b.tensors, func(t tensor) bool { return t.Name == head }) {
		head = "token_embd.weight"
	}
	b.quantize(func(t tensor) gguf.Type {
		rank := slices.IndexFunc(valueMatrices, func(v tensor) bool { return v.Name == t.Name })
		kind, inShortBlocks := gguf.Q4_K, gguf.Q5_0
		if t.Name == head || rank >= 0 && quant.GetsMoreBits(rank, len(valueMatrices)) ||
			strings.HasPrefix(t.role, "ffn_down") && quant.GetsMoreBits(t.layer, b.layers) {
			kind, inShortBlocks = gguf.Q6_K, gguf.Q8_0
		}
		if t.Shape[0]%kind.BlockValues() != 0 {
			return inShortBlocks
		}
		return kind
	})
}

// mixMXFP4 gives the matrices the types that llama-quantize does for MXFP4_MOE.
func (b *blueprint) mixMXFP4() {
	b.setFileType(38)
	b.quantize(func(t tensor) gguf.Type {
		if len(t.Shape) == 3 {
			return gguf.MXFP4
		}
		return gguf.Q8_0
	})
}

func (b *blueprint) setFileType(mix uint32) {
	b.metadata["general.file_type"], b.metadata["general.quantization_version"] = mix, uint32(2)
}
