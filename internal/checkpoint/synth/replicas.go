package synth

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/host/progress"
)

// Replica describes a file with the settings, tensor names, shapes and types of a published model.
// Its weights and its vocabulary are made up.
type Replica struct {
	Of      string // one of Originals
	Mix     string // one of Mixes, or empty for the model's usual one
	Layers  int    // fewer than the model has, or 0 for all
	Seed    uint64
	HasHead bool // add the prediction head that the model was published with
}

// original is a published model, as llama.cpp's converter and quantizer make it.
type original struct {
	architecture, preTokenizer string
	layers, hidden, vocab      int
	describe                   func(b *blueprint, vocab int)
	mix                        string
}

func originals() map[string]original {
	return map[string]original{
		"qwen3-30b-a3b":      {"qwen3moe", "qwen2", 48, 2048, 151936, qwen3, q4KM},
		"qwen3.5-35b-a3b":    {"qwen35moe", "qwen35", 40, 2048, 248320, qwen35, q4KM},
		"gpt-oss-20b":        {"gpt-oss", "gpt-4o", 24, 2880, 201088, gptOSS, mxfp4MoE},
		"gemma-4-26b-a4b":    {"gemma4", "gpt-2", 30, 2816, 262144, gemma4, q4KM}, // the real tokenizer is not byte-level
		"qwen3-next-80b-a3b": {"qwen3next", "qwen2", 48, 2048, 151936, qwen3Next, q4KM},
		"glm-4.5-air":        {"glm4moe", "glm4", 46, 4096, 151552, glm45Air, q4KM},
		"glm-4.6":            {"glm4moe", "glm4", 92, 5120, 151552, glm46, q4KM},
		"minimax-m2":         {"minimax-m2", "minimax-m2", 62, 3072, 200064, miniMaxM2, q4KM},
		"glm-4.7-flash":      {"deepseek2", "glm4", 47, 2048, 154880, glm47Flash, q4KM},
		"deepseek-v2-lite":   {"deepseek2", "deepseek-llm", 27, 2048, 102400, deepSeekV2Lite, q4KM},
		"deepseek-v3":        {"deepseek2", "deepseek-v3", 61, 7168, 129280, deepSeekV3, q4KM},
		"kimi-k2":            {"deepseek2", "kimi-k2", 61, 7168, 163840, kimiK2, q4KM},
		"nemotron-3-nano":    {"nemotron_h_moe", "pixtral", 52, 2688, 131072, nemotron3Nano, q4KM},
		"qwen3.8-flash-next": {"qwen4exp", "qwen35", 48, 2560, 248320, flashNext, "UD-IQ3_XXS"},
		"inkling-2-mini":     {"inkling2_loop", "inkling2", 24, 2304, 200058, inklingMini, q4KM},
		"inkling-2-small":    {"inkling2", "inkling2", 48, 4608, 200058, inklingSmall, q4KM},
		"deepseek-v4-flash":  {"deepseek4", "joyai-llm", 43, 4096, 129280, deepSeekV4Flash, mxfp4MoE},
		"glm-5.3-flash":      {"glm5-next", "glm4", 45, 4096, 154880, glm53Flash, q4KM},
	}
}

// Originals lists the models of which there are replicas.
func Originals() []string { return slices.Sorted(maps.Keys(originals())) }

func (r Replica) Write(ctx context.Context, path string, reporter progress.Reporter) error {
	b, err := r.blueprint()
	if err != nil {
		return err
	}
	return b.write(ctx, path, r.Seed, reporter)
}

// Header returns what Write would put before the weights. The tensors have no sizes and offsets yet.
func (r Replica) Header() (*gguf.Header, error) {
	b, err := r.blueprint()
	if err != nil {
		return nil, err
	}
	return b.header(), nil
}

func (r Replica) blueprint() (*blueprint, error) {
	o, ok := originals()[strings.ToLower(r.Of)]
	if !ok {
		return nil, fmt.Errorf("there is no replica of %q; use one of %s", r.Of, strings.Join(Originals(), ", "))
	}
	if r.Layers < 0 || r.Layers > o.layers {
		return nil, fmt.Errorf("a replica of %s has from 1 to %d layers", r.Of, o.layers)
	}
	mix, ok := mixes()[strings.ToUpper(cmp.Or(r.Mix, o.mix))]
	if !ok {
		return nil, fmt.Errorf("there is no mix %q; use one of %s", r.Mix, strings.Join(Mixes(), ", "))
	}
	b := newBlueprint(o.architecture, o.hidden, cmp.Or(r.Layers, o.layers), vocabulary(o.vocab, o.preTokenizer))
	b.metadata["general.name"] = "generated-" + strings.ToLower(r.Of)
	b.wantsHead = r.HasHead
	o.describe(b, o.vocab)
	mix(b)
	if _, ok := b.metadata[o.architecture+".nextn_predict_layers"]; r.HasHead && !ok {
		return nil, fmt.Errorf("%s has no prediction head", r.Of)
	}
	return b, nil
}

// layerGain makes all layers together add about as much as the embedding has. With more, random layers
// make all tokens alike, and the last routers choose the same experts for each.
func (b *blueprint) layerGain() float64 { return 1 / math.Sqrt(float64(b.layers)) }

// embeddingAndHead adds an embedding with values of about 1, and a head that makes logits of about 2.
func (b *blueprint) embeddingAndHead(vocab int) {
	b.matrix("token_embd", math.Sqrt(float64(b.hidden)), b.hidden, vocab)
	b.norm("output_norm", 2, b.hidden)
	b.matrix("output", 1, b.hidden, vocab)
}

// scoreSize is the size of attention's scores. At 1, a query gets little but the mean of its context.
const scoreSize = 2

// sigmoidRouting is the value of expert_gating_func that stands for the sigmoid.
const sigmoidRouting = 2

// denseLayers sets and returns how many layers come before the first routed one. A replica of
// few layers has fewer than the model, so that its last layer is routed.
func (b *blueprint) denseLayers(published int) int {
	count := min(published, b.layers-1)
	b.set(gguf.Metadata{"leading_dense_block_count": count})
	return count
}

// selectionBias adds the bias of a sigmoid router. It is small, so that all experts are still chosen.
func (b *blueprint) selectionBias(experts int) { b.add("exp_probs_b.bias", spread{0, 0.01}, experts) }
