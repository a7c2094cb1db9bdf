package model

import (
	"math"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

// logitError runs a family's model, changed by change, and returns the root mean square of the error of its
// logits as a share of transformers'.
func logitError(t *testing.T, family string, change func(*Model)) float64 {
	path, tokens, want := testmodel.Family(t, family)
	r := newRig(t, path, 1, change)
	part := r.newSequence().at(tokens, 0, len(tokens))
	part.Logits = len(want)
	got := r.run(part)
	var errors, squares float64
	for i, expected := range slices.Concat(want...) {
		errors += math.Pow(float64(got[i]-expected), 2)
		squares += math.Pow(float64(expected), 2)
	}
	return math.Sqrt(errors / squares)
}

// tolerance covers keeping KV in half precision.
const tolerance = 0.003

func TestFamiliesMatchTransformers(t *testing.T) {
	for _, family := range append(testmodel.Families(), "qwen3_yarn") {
		if got := logitError(t, family, unchanged); !(got < tolerance) {
			t.Errorf("%s has an error of %.4f", family, got)
		}
	}
}

func TestEveryFeatureMovesTheLogits(t *testing.T) {
	inLayers := func(change func(*layer)) func(*Model) {
		return func(m *Model) {
			for i := range m.layers {
				change(&m.layers[i])
			}
		}
	}
	// withOnes replaces a vector's values, in the layers that have it.
	withOnes := func(pick func(*layer) *vector) func(*Model) {
		return inLayers(func(l *layer) {
			if v := pick(l); v != nil {
				v.file = nil
			}
		})
	}
	longerWindow := func(m *Model) { m.Mixers[0].Window++ }
	noDivisors := func(m *Model) { m.rotations[len(m.rotations)-1].divisors = nil }
	noQKNorm := inLayers(func(l *layer) { l.queryNorm = nil })
	otherSoftmax := func(m *Model) { m.SoftmaxOverAll = !m.SoftmaxOverAll }
	for _, c := range []struct {
		family, feature string
		switchOff       func(*Model)
	}{
		{"qwen2", "query bias", inLayers(func(l *layer) { l.query.bias = nil })},
		{"qwen2", "key bias", inLayers(func(l *layer) { l.key.bias = nil })},
		{"qwen2", "value bias", inLayers(func(l *layer) { l.value.bias = nil })},
		{"qwen2_moe", "shared expert", inLayers(func(l *layer) { l.dense = nil })},
		{"qwen2_moe", "softmax over all", otherSoftmax},
		{"qwen3", "norm of each head", noQKNorm},
		{"qwen3_yarn", "rounding", func(m *Model) { m.rotations[0].Yarn.RoundsOutward = false }},
		{"qwen3_moe", "softmax over the chosen", otherSoftmax},
		{"qwen3_moe", "rotating halves", inLayers(func(l *layer) { l.key.source.File = l.value.source.File })},
		{"olmoe", "norm of all heads", noQKNorm},
		{"olmoe", "softmax over all", otherSoftmax},
		{"mixtral", "softmax over the chosen", otherSoftmax},
		{"gpt_oss", "sinks", inLayers(func(l *layer) { l.sinks = nil })},
		{"gpt_oss", "window", longerWindow},
		{"gpt_oss", "YaRN's gain", func(m *Model) { m.rotations[0].gain = 1 }},
		{"gpt_oss", "YaRN's frequencies", func(m *Model) { m.rotations[0].Yarn = Yarn{} }},
		{"gpt_oss", "gate limit", func(m *Model) { m.GateLimit = 1000 }},
		{"gpt_oss", "output bias", inLayers(func(l *layer) { l.mixerOutput.bias = nil })},
		{"gpt_oss", "router bias", inLayers(func(l *layer) { l.router.bias = nil })},
		{"gpt_oss", "gate bias", inLayers(func(l *layer) { l.expertBiases[0] = nil })},
		{"gpt_oss", "up bias", inLayers(func(l *layer) { l.expertBiases[1] = nil })},
		{"gpt_oss", "down bias", inLayers(func(l *layer) { l.expertBiases[2] = nil })},
		{"llama3", "divided frequencies", noDivisors},
		{"qwen3_5_moe", "partial rotation", func(m *Model) { m.rotations[0].Dims = m.rotations[0].headDim }},
		{"qwen3_5_moe", "attention gate", inLayers(func(l *layer) { l.gate = nil })},
		{"qwen3_5_moe", "norm of each head", noQKNorm},
		{"qwen3_5_moe", "shared expert", inLayers(func(l *layer) { l.dense = nil })},
		{"qwen3_5_moe", "order of taps", func(m *Model) { m.layers[1].convolution.arrange = nil }},
		{"qwen3_5_moe", "decay", func(m *Model) { m.layers[1].decayScale.scale = 0 }},
		{"qwen3_5_moe", "decay's bias", func(m *Model) { m.layers[1].decayBias.scale = 0 }},
		{"qwen3_5_moe", "decay's input", func(m *Model) { m.layers[1].decay = nil }},
		{"qwen3_5_moe", "rate", func(m *Model) { m.layers[1].rate = nil }},
		{"qwen3_5_moe", "output gate", func(m *Model) { m.layers[1].outputGate = nil }},
		{"qwen3_5_moe", "delta heads' norm", withOnes(func(l *layer) *vector { return l.headNorm })},
		{"gemma4", "GELU", func(m *Model) { m.IsGELU = false }},
		{"gemma4", "layer scale", inLayers(func(l *layer) { l.outputScale = nil })},
		{"gemma4", "feed-forward output norm", inLayers(func(l *layer) { l.feedForwardOutputNorm = nil })},
		{"gemma4_moe", "embedding scale", func(m *Model) { m.EmbeddingScale = 1 }},
		{"gemma4_moe", "window", longerWindow},
		{"gemma4_moe", "windowed layers' rope", func(m *Model) { m.rotations[0].Base = m.rotations[1].Base }},
		{"gemma4_moe", "pairs that do not turn", noDivisors},
		{"gemma4_moe", "norm of each head", noQKNorm},
		{"gemma4_moe", "value norm", inLayers(func(l *layer) { l.valueNorm = nil })},
		{"gemma4_moe", "order of keys as values", func(m *Model) { m.layers[2].value = m.layers[2].key }},
		{"gemma4_moe", "attention output norm", inLayers(func(l *layer) { l.mixerOutputNorm = nil })},
		{"gemma4_moe", "GELU", func(m *Model) { m.IsGELU = false }},
		{"gemma4_moe", "router norm", withOnes(func(l *layer) *vector { return l.routerNorm })},
		{"gemma4_moe", "router scale", inLayers(func(l *layer) { l.routerNorm.scale = 1 })},
		{"gemma4_moe", "experts' norm", inLayers(func(l *layer) { l.routedNorm = l.feedForwardNorm })},
		{"gemma4_moe", "experts' scales", inLayers(func(l *layer) { l.expertScales = nil })},
		{"gemma4_moe", "experts' output norm", inLayers(func(l *layer) { l.routedOutputNorm = nil })},
		{"gemma4_moe", "shared output norm", inLayers(func(l *layer) { l.denseOutputNorm = nil })},
		{"gemma4_moe", "feed-forward output norm", inLayers(func(l *layer) { l.feedForwardOutputNorm = nil })},
		{"gemma4_moe", "layer scale", inLayers(func(l *layer) { l.outputScale = nil })},
		{"gemma4_moe", "softcap", func(m *Model) { m.LogitLimit = 0 }},
	} {
		t.Run(c.family+" without its "+c.feature, func(t *testing.T) {
			if got := logitError(t, c.family, c.switchOff); !(got > 2*tolerance) {
				t.Errorf("the error is only %.4f", got)
			}
		})
	}
}
