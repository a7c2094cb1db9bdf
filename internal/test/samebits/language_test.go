//go:build integration

package samebits

import (
	"bytes"
	"context"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/text/sampling"
	"github.com/sluice/sluice/kernels"
)

// Decoding starts just before the end of a page, and goes on beyond it.
const decodeSteps, stepsBeforeEdge = 6, 3

// generation is a prompt and its answer on one model.
type generation struct {
	path   func(t *testing.T) string
	kvType kernels.KVType
	pages  int // that the prompt nearly fills
}

func family(name string) func(*testing.T) string {
	return func(t *testing.T) string {
		path, _, _ := testmodel.Family(t, name)
		return path
	}
}

func converted(name, quant string) func(*testing.T) string {
	return func(t *testing.T) string { return testmodel.GGUF(t, name, quant) }
}

func languageTrials() map[string]trial {
	const spanPages = kernels.SpanPositions / kernels.PagePositions
	trials := map[string]trial{
		slowTrials + "moe/f16":  generation{converted("moe", "q8_0"), kernels.KVF16, spanPages}.run,
		slowTrials + "moe/q8_0": generation{converted("moe", "q4_0"), kernels.KVQ8, spanPages}.run,
		// Its coarsest entries stand for 128 positions.
		slowTrials + "deepseek4": generation{family("deepseek4_long"), kernels.KVF16, 4}.run,
	}
	models := map[string]func(*testing.T) string{"moe": converted("moe", "q8_0"), "dense": converted("dense", "bf16")}
	for _, name := range append(testmodel.Families(), "qwen3_yarn") {
		models[name] = family(name)
	}
	for name, path := range models {
		for _, kvType := range []kernels.KVType{kernels.KVF16, kernels.KVQ8} {
			trials["family/"+name+"/"+kvType.String()] = generation{path, kvType, 1}.run
		}
	}
	for _, name := range []string{"llama3", "qwen3_5_moe", "gemma4_moe"} {
		trials["pictures/"+name] = withPictures(name)
	}
	trials["family/embedding"] = func(t *testing.T, d digest, isa kernels.ISA) {
		embedding, _, err := newSequence(t, testmodel.Embedder(t), isa, kernels.KVF16).Embed(t.Context(), randomTokens(20))
		check(t, err)
		d.add(embedding)
	}
	trials["family/edit"] = func(t *testing.T, d digest, isa kernels.ISA) {
		s := newSequence(t, family("qwen3_yarn")(t), isa, kernels.KVF16)
		answer(t, d, s, randomTokens(12))
		check(t, s.MakeEditable(t.Context()))
		check(t, s.Keep([]int32{0, 3, 4, 9, 15}))
		answer(t, d, s, randomTokens(1))
		check(t, s.WriteKV(t.Context(), d))
	}
	return trials
}

// sequence is the only one of its engine.
type sequence struct {
	*engine.Sequence
	engine *engine.Engine
}

func newSequence(t *testing.T, path string, isa kernels.ISA, kvType kernels.KVType) sequence {
	e, err := engine.Open(t.Context(), open(t, path), engine.Config{
		ISA: string(isa), KVType: kvType, Threads: 1, MaxBatch: 1, PrefillChunk: 256, Prefix: engine.PrefixOptions{IsOff: true},
	})
	check(t, err)
	s := e.NewSequence()
	t.Cleanup(func() {
		s.Release()
		check(t, e.Close())
	})
	return sequence{s, e}
}

func (g generation) run(t *testing.T, d digest, isa kernels.ISA) {
	path, tokens := g.path(t), randomTokens(g.pages*kernels.PagePositions-stepsBeforeEdge)
	metadata := open(t, path).Metadata
	architecture, _ := metadata.Text("general.architecture")
	if window, _ := metadata.Int(architecture + ".attention.sliding_window"); window >= len(tokens) {
		tokens = randomTokens((window/kernels.PagePositions+2)*kernels.PagePositions - stepsBeforeEdge)
	}
	s := newSequence(t, path, isa, g.kvType)
	answer(t, d, s, tokens)
	addKV(t, d, s)
}

// answer adds the logits, the tokens and the log-probabilities of a sampled answer.
func answer(t *testing.T, d digest, s sequence, prompt []int32) {
	sampler := sampling.New(sampling.Settings{Seed: 1, Temperature: 0.9, TopP: 0.95, Logprobs: true, Alternatives: 3}, prompt, nil)
	var steps []any
	_, err := s.Extend(t.Context(), prompt, func(logits []float32) (int32, bool) {
		choice, err := sampler.Next(logits)
		if err != nil {
			t.Error(err)
		}
		steps = append(steps, slices.Clone(logits), append([]sampling.Scored{{Token: choice.Token, Score: choice.Logprob}}, choice.Top...))
		return choice.Token, len(steps)/2 <= decodeSteps
	})
	check(t, err)
	d.add(steps...)
}

// addKV adds the pages and the state as another worker would get them.
func addKV(t *testing.T, d digest, s sequence) {
	var handoff bytes.Buffer
	check(t, s.Export(t.Context(), &handoff, s.Len()))
	if cache := s.engine.Experts(); cache != nil { // its summary, at the end, has a random id
		handoff.Truncate(handoff.Len() - cache.NewJob().SummaryBytes())
	}
	d.add(handoff.Bytes())
}

func withPictures(name string) trial {
	return func(t *testing.T, d digest, isa kernels.ISA) {
		tokens, spans, _ := testmodel.WithSpans(t, name)
		first, s := spans[0], newSequence(t, family(name)(t), isa, kernels.KVF16)
		check(t, s.SetSpans([]engine.Span{{Span: model.Span{Start: first.Start, Rows: first.Rows, GridCols: first.GridCols}}}))
		s.SetRowSource(func(context.Context, int) ([]float32, error) { return first.Values, nil })
		answer(t, d, s, tokens[:first.Start+first.Rows+2])
		addKV(t, d, s)
	}
}

// samplers draws from a vocabulary of a real size, under each kind of setting.
func samplers(t *testing.T, d digest, _ kernels.ISA) {
	random := newRandom()
	for _, settings := range []sampling.Settings{
		{Temperature: 1, TopP: 1},
		{Temperature: 0.7, TopK: 40, TopP: 0.9, MinP: 0.01},
		{Temperature: 1.3, TopP: 0.8, RepetitionPenalty: 1.1, PresencePenalty: 0.3, FrequencyPenalty: 0.7, Bias: map[int32]float64{7: 9.1}},
	} {
		settings.Logprobs, settings.Alternatives = true, 20
		sampler := sampling.New(settings, randomTokens(100), randomTokens(900))
		for range 8 {
			choice, err := sampler.Next(randomFloats(random, 30000, 12))
			check(t, err)
			d.add(choice.Token, choice.Logprob, choice.Top)
		}
	}
}
