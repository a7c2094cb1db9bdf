package synth

import (
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
)

const q4KM, mxfp4MoE = "Q4_K_M", "MXFP4_MOE"

// mixes are the ways to give a replica's matrices their types, by the tags that files have.
func mixes() map[string]func(*blueprint) {
	return map[string]func(*blueprint){
		q4KM:         (*blueprint).mixQ4KM,
		mxfp4MoE:     (*blueprint).mixMXFP4,
		"UD-IQ3_XXS": dynamicMix{23, [2]gguf.Type{iq3XXS, iq2S}, [2]gguf.Type{iq3S, iq3XXS}, iq4XS}.apply,
		"UD-IQ1_S":   dynamicMix{24, [2]gguf.Type{iq1S, iq2XXS}, [2]gguf.Type{iq2XXS, iq3XXS}, gguf.Q4_K}.apply,
	}
}

// Mixes lists the mixes of weight types that a replica can have.
func Mixes() []string { return slices.Sorted(maps.Keys(mixes())) }

// dynamicMix imitates one of Unsloth's "UD-" files: few bits for the routed experts, in types that differ
// between layers, and 4 to 8 bits for all else. The real files choose each layer's types by measurement.
type dynamicMix struct {
	fileType uint32
	up, down [2]gguf.Type // of the routed experts: in most layers, and in every fourth
	others   gguf.Type
}

func (m dynamicMix) apply(b *blueprint) {
	b.setFileType(m.fileType)
	b.quantize(func(t tensor) gguf.Type {
		choice := 0
		if t.layer%4 == 3 {
			choice = 1
		}
		kind, inShortBlocks := m.others, iq4NL
		switch {
		case t.role == "ffn_down_exps.weight":
			kind = m.down[choice]
		case t.isRouted():
			kind = m.up[choice]
		case t.role == "attn_k_b.weight" || t.role == "attn_v_b.weight":
			kind = gguf.Q8_0
		case t.role == "token_embd.weight":
			kind = gguf.Q4_K
		case t.role == "output.weight" || strings.HasPrefix(t.role, "ffn_down"):
			kind, inShortBlocks = gguf.Q6_K, gguf.Q8_0
		}
		if t.Shape[0]%kind.BlockValues() != 0 {
			return inShortBlocks
		}
		return kind
	})
}

func (t tensor) isRouted() bool { return strings.HasSuffix(t.role, "_exps.weight") }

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
		if t.isRouted() {
			return gguf.MXFP4
		}
		return gguf.Q8_0
	})
}

func (b *blueprint) setFileType(mix uint32) {
	b.metadata["general.file_type"], b.metadata["general.quantization_version"] = mix, uint32(2)
}
