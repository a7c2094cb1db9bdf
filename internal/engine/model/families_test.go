package model

import (
	"math"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// logitError runs a family's model, changed by change, and returns the root mean square of the error of its
// logits as a share of transformers'.
func logitError(t *testing.T, family string, change func(*Model)) float64 {
	return errorOfFile(t, family, familyPath(t, family), change)
}

// changedError is logitError for a family's file after a change.
func changedError(t *testing.T, family string, change func(*fileCopy)) float64 {
	return errorOfFile(t, family, changedCopy(t, familyPath(t, family), change), unchanged)
}

func errorOfFile(t *testing.T, family, path string, change func(*Model)) float64 {
	_, tokens, want := testmodel.Family(t, family)
	r := newRig(t, path, 1, change)
	segment := r.newSequence().at(tokens, 0, len(tokens))
	segment.Logits = len(want)
	return relativeError(r.run(segment), slices.Concat(want...))
}

func relativeError(got, want []float32) float64 {
	var errors, squares float64
	for i, expected := range want {
		errors += math.Pow(float64(got[i]-expected), 2)
		squares += math.Pow(float64(expected), 2)
	}
	return math.Sqrt(errors / squares)
}

// tolerance covers keeping KV in half precision.
const tolerance = 0.003

func TestFamiliesMatchTransformers(t *testing.T) {
	for _, family := range append(testmodel.Families(), "qwen3_yarn", "deepseek4_long") {
		if got := logitError(t, family, unchanged); !(got < tolerance) {
			t.Errorf("%s has an error of %.4f", family, got)
		}
	}
}

// The two checkpoints round YaRN's blend in opposite ways.
func TestAFileSaysHowYarnRounds(t *testing.T) {
	for family, truncates := range map[string]bool{"qwen3_yarn": true, "gpt_oss": false} {
		for _, value := range []bool{true, false} {
			got := changedError(t, family, setting("rope.scaling.yarn_truncate", value))
			if got < tolerance != (value == truncates) {
				t.Errorf("%s with a yarn_truncate of %v has an error of %.4f", family, value, got)
			}
		}
	}
}

// each returns a change to every layer, half or link of one type, also where it is one of two branches.
func each[T any](change func(T)) func(*Model) {
	return func(m *Model) {
		for _, l := range m.layers {
			all := []any{l, l.mixer, l.feedForward, l.mixerLink, l.feedForwardLink}
			if both, ok := l.feedForward.(*branches); ok {
				all = append(all, both.dense, both.routed)
			}
			for _, one := range all {
				if found, ok := one.(T); ok {
					change(found)
				}
			}
		}
	}
}

// feature is a part of a family's arithmetic.
type feature struct {
	family, name string
	switchOff    func(*Model)
}

// checkFeatures shows that the comparison with transformers would notice the lack of each.
func checkFeatures(t *testing.T, features []feature) {
	for _, f := range features {
		t.Run(f.family+" without its "+f.name, func(t *testing.T) {
			if got := logitError(t, f.family, f.switchOff); !(got > 2*tolerance) {
				t.Errorf("the error is only %.4f", got)
			}
		})
	}
}

func TestEveryFeatureMovesTheLogits(t *testing.T) {
	longerWindow := func(m *Model) { m.layers[0].mixer.(*attention).window++ }
	noDivisors := func(m *Model) { m.rotations[len(m.rotations)-1].slowdown = nil }
	noQKNorm := each(func(a *attention) { a.queryNorm = nil })
	softmax := func(rule softmaxRule) func(*Model) { return each(func(r *routed) { r.rule = rule }) }
	inSecond := func(change func(*deltaNet)) func(*Model) {
		return func(m *Model) { change(m.layers[1].mixer.(*deltaNet)) }
	}
	checkFeatures(t, []feature{
		{"qwen2", "query bias", each(func(a *attention) { a.query.bias = nil })},
		{"qwen2", "key bias", each(func(a *attention) { a.key.bias = nil })},
		{"qwen2", "value bias", each(func(a *attention) { a.value.bias = nil })},
		{"qwen2_moe", "shared expert's gate", each(func(r *routed) { r.sharedGate = nil })},
		{"qwen2_moe", "softmax over all", softmax(overChosen)},
		{"qwen3", "norm of each head", noQKNorm},
		{"qwen3_yarn", "rounding", func(m *Model) { m.rotations[0].yarn.roundsOutward = false }},
		{"qwen3_moe", "softmax over the chosen", softmax(overAll)},
		{"qwen3_moe", "rotating halves", each(func(a *attention) { a.key.source.File = a.value.source.File })},
		{"olmoe", "norm of all heads", noQKNorm},
		{"olmoe", "softmax over all", softmax(overChosen)},
		{"mixtral", "softmax over the chosen", softmax(overAll)},
		{"gpt_oss", "sinks", each(func(a *attention) { a.sinks = nil })},
		{"gpt_oss", "window", longerWindow},
		{"gpt_oss", "YaRN's gain", func(m *Model) { m.rotations[0].gain = 1 }},
		{"gpt_oss", "YaRN's frequencies", func(m *Model) { m.rotations[0].yarn = yarn{} }},
		{"gpt_oss", "gate limit", each(func(r *routed) { r.glu.GateLimit, r.glu.UpLimit = 1000, 1000 })},
		{"gpt_oss", "output bias", each(func(a *attention) { a.output.bias = nil })},
		{"gpt_oss", "router bias", each(func(r *routed) { r.router.bias = nil })},
		{"gpt_oss", "gate bias", each(func(r *routed) { r.expertBiases[0] = nil })},
		{"gpt_oss", "up bias", each(func(r *routed) { r.expertBiases[1] = nil })},
		{"gpt_oss", "down bias", each(func(r *routed) { r.expertBiases[2] = nil })},
		{"llama3", "divided frequencies", noDivisors},
		{"qwen3_5_moe", "partial rotation", func(m *Model) { m.rotations[0].dims = m.rotations[0].headDim }},
		{"qwen3_5_moe", "attention gate", each(func(a *attention) { a.gate = nil })},
		{"qwen3_5_moe", "norm of each head", noQKNorm},
		{"qwen3_5_moe", "shared expert's gate", each(func(r *routed) { r.sharedGate = nil })},
		{"qwen3_5_moe", "order of taps", inSecond(func(n *deltaNet) { n.convolution.arrange = nil })},
		{"qwen3_5_moe", "decay", inSecond(func(n *deltaNet) { n.decayScale.scale = 0 })},
		{"qwen3_5_moe", "decay's bias", inSecond(func(n *deltaNet) { n.decayBias.scale = 0 })},
		{"qwen3_5_moe", "decay's input", inSecond(func(n *deltaNet) { n.decay = nil })},
		{"qwen3_5_moe", "rate", inSecond(func(n *deltaNet) { n.rate = nil })},
		{"qwen3_5_moe", "output gate", inSecond(func(n *deltaNet) { n.outputGate = nil })},
		{"qwen3_5_moe", "delta heads' norm", each(func(n *deltaNet) { n.headNorm.file = nil })},
		{"gemma4", "GELU", each(func(d *dense) { d.glu.Form = device.SwiGLU })},
		{"gemma4", "layer scale", each(func(a *addition) { a.sumScale = nil })},
		{"gemma4", "feed-forward output norm", each(func(l *layer) { l.feedForwardOutputNorm = nil })},
		{"gemma4_moe", "embedding scale", func(m *Model) { m.embeddingScale = 1 }},
		{"gemma4_moe", "window", longerWindow},
		{"gemma4_moe", "windowed layers' rope", func(m *Model) { m.rotations[0].base = m.rotations[1].base }},
		{"gemma4_moe", "pairs that do not turn", noDivisors},
		{"gemma4_moe", "norm of each head", noQKNorm},
		{"gemma4_moe", "value norm", each(func(a *attention) { a.valueNorm = nil })},
		{"gemma4_moe", "order of keys as values", func(m *Model) {
			full := m.layers[2].mixer.(*attention)
			full.value = full.key
		}},
		{"gemma4_moe", "attention output norm", each(func(l *layer) { l.mixerOutputNorm = nil })},
		{"gemma4_moe", "GELU", each(func(r *routed) { r.glu.Form = device.SwiGLU })},
		{"gemma4_moe", "router norm", each(func(r *routed) { r.routerNorm.file = nil })},
		{"gemma4_moe", "router scale", each(func(r *routed) { r.routerNorm.scale = 1 })},
		{"gemma4_moe", "experts' norm", each(func(f *branches) { f.routed.expertNorm = f.dense.norm })},
		{"gemma4_moe", "experts' scales", each(func(r *routed) { r.expertScales[2] = nil })},
		{"gemma4_moe", "experts' output norm", each(func(f *branches) { f.routedOutputNorm = nil })},
		{"gemma4_moe", "shared output norm", each(func(f *branches) { f.denseOutputNorm = nil })},
		{"gemma4_moe", "feed-forward output norm", each(func(l *layer) { l.feedForwardOutputNorm = nil })},
		{"gemma4_moe", "layer scale", each(func(a *addition) { a.sumScale = nil })},
		{"gemma4_moe", "softcap", func(m *Model) { m.logitLimit = 0 }},
	})
}

// fileChanges are by the name of the feature that each switches off.
type fileChanges map[string]func(*fileCopy)

// checkFileFeatures is checkFeatures for features that a change to the file can switch off.
func checkFileFeatures(t *testing.T, family string, changes fileChanges) {
	for name, change := range changes {
		t.Run(family+" without its "+name, func(t *testing.T) {
			if got := changedError(t, family, change); !(got > 2*tolerance) {
				t.Errorf("the error is only %.4f", got)
			}
		})
	}
}

// The tests of every setting and every instruction set go through testmodel.Families, and so cover a new family too.
func TestEveryFamilyHasATinyModel(t *testing.T) {
	missing := families()
	delete(missing, "granitemoe") // it is "moe"
	for _, name := range testmodel.Families() {
		file, err := gguf.Open(familyPath(t, name))
		if err != nil {
			t.Fatal(err)
		}
		architecture, _ := file.Metadata.Text("general.architecture")
		delete(missing, architecture)
		file.Close()
	}
	for architecture := range missing {
		t.Errorf("testmodel.Families has no model of %s", architecture)
	}
}
