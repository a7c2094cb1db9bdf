// Package sampling chooses the next token from logits.
//
// The steps are those of transformers and vLLM, in their order: penalties, temperature, top_k, top_p, min_p. A
// choice depends only on the settings, the tokens so far and the logits, so a sampler can be rebuilt anywhere.
package sampling

import (
	"errors"
	"math"
	"sync"
)

// ErrNotFinite means that the logits hold NaN or +Inf, or nothing but -Inf.
var ErrNotFinite = errors.New("the model's logits are not finite numbers, so its weights are probably corrupt")

// Settings say how to sample. The zero value is greedy.
type Settings struct {
	Seed        uint64
	Temperature float64 // 0 is greedy
	TopK        int     // 0 keeps all
	TopP        float64 // 1 keeps all
	MinP        float64 // 0 keeps all

	RepetitionPenalty float64 // on tokens of prompt and answer; 0 and 1 are none
	RepetitionWindow  int     // how many of the last tokens it counts; 0 is all
	PresencePenalty   float64 // on tokens of the answer
	FrequencyPenalty  float64 // on tokens of the answer

	Bias       map[int32]float64 // added to logits, by token
	Suppressed []int32           // never chosen

	Logprobs     bool
	Alternatives int // how many of the likeliest tokens come with Logprobs
}

// Scored is a token with its logit or its log-probability.
type Scored struct {
	Token int32
	Score float32
}

// Choice is a sampled token. Log-probabilities are the model's own, before penalties and temperature.
type Choice struct {
	Token   int32
	Logprob float32
	Top     []Scored // likeliest first; valid until the next call of Next
}

// Sampler samples one sequence. It is not safe for concurrent use.
type Sampler struct {
	settings  Settings
	position  int
	penalties penalties

	alternatives ranking
}

// scratch is the working memory of one choice, up to several times that of the logits. It is pooled, since there may be
// hundreds of samplers, of which few run at once.
type scratch struct {
	restricted []float32
	candidates ranking
}

var scratchPool = sync.Pool{New: func() any { return new(scratch) }}

// New returns the sampler for the token after prompt and answer.
func New(settings Settings, prompt, answer []int32) *Sampler {
	return &Sampler{
		settings:  settings,
		position:  len(prompt) + len(answer),
		penalties: newPenalties(settings, prompt, answer),
	}
}

// Next chooses a token and adds it to the answer. It changes logits while it runs, and then restores them.
func (s *Sampler) Next(logits []float32) (Choice, error) { return s.NextOf(logits, nil) }

// NextOf is Next among the allowed tokens, each of which is bit token%64 of word token/64. Nil allows all.
func (s *Sampler) NextOf(logits []float32, allowed []uint64) (Choice, error) {
	buffers := scratchPool.Get().(*scratch)
	defer scratchPool.Put(buffers)
	candidates := s.restrict(logits, allowed, buffers)
	s.penalties.apply(candidates)
	token, err := s.choose(candidates, &buffers.candidates)
	s.penalties.undo(candidates)
	if err != nil {
		return Choice{}, err
	}
	s.penalties.add(token, 1)
	s.position++
	if !s.settings.Logprobs {
		return Choice{Token: token}, nil
	}
	return s.withLogprobs(token, logits)
}

func (s *Sampler) withLogprobs(token int32, logits []float32) (Choice, error) {
	top, err := s.alternatives.topK(logits, max(1, s.settings.Alternatives))
	if err != nil {
		return Choice{}, err
	}
	peak := float64(top[0].Score)
	logTotal := math.Log(softmax{peak: peak, scale: 1}.total(logits))
	logprob := func(logit float32) float32 { return float32(max(float64(logit)-peak-logTotal, -math.MaxFloat32)) }
	for i := range top {
		top[i].Score = logprob(top[i].Score)
	}
	return Choice{token, logprob(logits[token]), top[:min(len(top), s.settings.Alternatives)]}, nil
}

func (s *Sampler) choose(logits []float32, candidates *ranking) (int32, error) {
	const firstGuess = 64 // tokens that usually hold the nucleus
	set := &s.settings
	greedy := set.Temperature < minTemperature
	limited := 0 < set.TopK && set.TopK < len(logits)
	k := 1
	if !greedy && limited {
		k = set.TopK
	} else if !greedy && set.TopP < 1 {
		k = firstGuess
	}
	ranked, err := candidates.topK(logits, k)
	if err != nil {
		return 0, err
	}
	if greedy {
		return ranked[0].Token, nil
	}

	weights := softmax{peak: float64(ranked[0].Score), scale: 1 / set.Temperature}
	random := uniform(set.Seed, s.position)
	if limited {
		ranked, mass := weights.cutNucleus(ranked, set.TopP*weights.totalOf(ranked), set.MinP)
		return weights.drawRanked(ranked, random*mass), nil
	}
	if set.TopP >= 1 {
		weights.floor = set.MinP
		return weights.draw(logits, random*weights.total(logits), ranked[0].Token), nil
	}
	// Rank more and more tokens until they hold the nucleus, which spares sorting the long tail.
	wanted := set.TopP * weights.total(logits)
	for {
		nucleus, mass := weights.cutNucleus(ranked, wanted, set.MinP)
		if len(nucleus) < k || k >= len(logits) {
			return weights.drawRanked(nucleus, random*mass), nil
		}
		k *= 8
		ranked, err = candidates.topK(logits, k)
		if err != nil {
			return 0, err
		}
	}
}

// minTemperature is where sampling becomes greedy, well before its inverse overflows.
const minTemperature = 1e-6

// uniform returns the number in [0, 1) that belongs to a seed and a position: that output of SplitMix64.
func uniform(seed uint64, position int) float64 {
	const increment = 0x9e3779b97f4a7c15
	mix := func(z uint64) uint64 {
		z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
		z = (z ^ z>>27) * 0x94d049bb133111eb
		return z ^ z>>31
	}
	return float64(mix(mix(seed+increment)+uint64(position)*increment)>>11) / (1 << 53)
}
