package checkpoint

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
)

// role says how much a tensor's precision matters.
type role int

const (
	plainMatrix     role = iota
	sensitiveMatrix      // attention values and feed-forward outputs
	outlierMatrix        // its inputs have a few very large values, beside which the others lose much in 8 bits
	headMatrix           // makes the logits
	exact                // norms and routers: small, and always F32
)

// recipe gives each role a weight type. The mixes are those of llama-quantize.
type recipe struct {
	name                   string
	fileType               uint32 // llama.cpp's number for the mix
	keep                   bool   // matrices stay in the checkpoint's type
	plain, sensitive, head gguf.Type
}

// recipes starts with the default.
func recipes() []recipe {
	return []recipe{
		{name: "q8_0", fileType: 7, plain: gguf.Q8_0, sensitive: gguf.Q8_0, head: gguf.Q8_0},
		{name: "bf16", fileType: 32, keep: true},
		{name: "q4_0", fileType: 2, plain: gguf.Q4_0, sensitive: gguf.Q4_0, head: gguf.Q6_K},
		{name: "q4_k_m", fileType: 15, plain: gguf.Q4_K, sensitive: gguf.Q6_K, head: gguf.Q6_K},
	}
}

// Quants lists the values of [Options.Quant], the default first.
func Quants() []string {
	var names []string
	for _, r := range recipes() {
		names = append(names, r.name)
	}
	return names
}

func recipeNamed(name string) (recipe, error) {
	for _, r := range recipes() {
		if strings.EqualFold(r.name, cmp.Or(name, r.name)) {
			return r, nil
		}
	}
	return recipe{}, fmt.Errorf("there is no quantization %q; use one of %s", name, strings.Join(Quants(), ", "))
}

// forImages returns the recipe for an image encoder, which gets at least 8 bits.
func (r recipe) forImages() recipe {
	if r.keep {
		return r
	}
	return recipes()[0]
}

// typeOf chooses the type of a tensor that the checkpoint stores as source.
func (r recipe) typeOf(m mapping, source gguf.Type, layers int) gguf.Type {
	kind := r.plain
	switch {
	case m.role == exact:
		return gguf.F32
	case r.keep:
		return source
	case m.role == outlierMatrix && r.plain == gguf.Q8_0: // whoever asks for 4 bits accepts more loss
		return gguf.F16
	case m.role == headMatrix:
		kind = r.head
	case m.role == sensitiveMatrix && quant.GetsMoreBits(m.layer, layers):
		kind = r.sensitive
	}
	// A row must be whole blocks. Where it is not, spend bytes rather than precision.
	for _, kind := range []gguf.Type{kind, gguf.Q8_0} {
		if m.shape[len(m.shape)-1]%kind.BlockValues() == 0 {
			return kind
		}
	}
	return gguf.F16
}
