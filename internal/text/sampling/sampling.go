// Package sampling chooses the next token from logits.
//
// The steps are those of transformers and vLLM, in their order: penalties, temperature, top_k, top_p, min_p. A
// choice depends only on the settings, the tokens so far and the logits, so a sampler can be rebuilt anywhere.
package sampling

import (
	"errors"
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

	// The first MinTokens of the answer are none of Ends, unless no other token is allowed.
	MinTokens int
	Ends      []int32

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
	Top     []Scored // likeliest first; valid until the next call
}

// Sampler samples one sequence. It is not safe for concurrent use.
type Sampler struct {
	settings  Settings
	position  int
	firstEnd  int // the first position that may have one of Ends
	penalties penalties
	scorer    Scorer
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
		firstEnd:  len(prompt) + settings.MinTokens,
		penalties: newPenalties(settings, prompt, answer),
	}
}

// Next chooses a token and adds it to the answer. It changes logits while it runs, and then restores them.
func (s *Sampler) Next(logits []float32) (Choice, error) { return s.NextOf(logits, nil) }

// NextOf is Next among the allowed tokens, each of which is bit token%64 of word token/64. Nil allows all.
func (s *Sampler) NextOf(logits []float32, allowed []uint64) (Choice, error) {
	var heldBack []int32
	if s.position < s.firstEnd {
		heldBack = s.settings.Ends
	}
	token, err := s.pick(logits, allowed, heldBack)
	if err != nil && heldBack != nil { // nothing but an end is left
		token, err = s.pick(logits, allowed, nil)
	}
	if err != nil {
		return Choice{}, err
	}
	s.penalties.add(token, 1)
	s.position++
	if !s.settings.Logprobs {
		return Choice{Token: token}, nil
	}
	return s.scorer.Score(logits, token, s.settings.Alternatives)
}

func (s *Sampler) pick(logits []float32, allowed []uint64, heldBack []int32) (int32, error) {
	buffers := scratchPool.Get().(*scratch)
	defer scratchPool.Put(buffers)
	candidates := s.restrict(logits, allowed, heldBack, buffers)
	s.penalties.apply(candidates)
	defer s.penalties.undo(candidates)
	return s.choose(candidates, &buffers.candidates)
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
