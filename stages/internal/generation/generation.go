// Package generation holds what the prefill, decode and postprocess stages share: the state of an answer, and the
// note that tells a later stage about the prompt.
package generation

import (
	"encoding/json"
	"errors"
	"math"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/text/sampling"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/internal/wire"
)

// Plan is what prefill has worked out for a job. It travels with the first tokens.
type Plan struct {
	PromptTokens int      `json:"prompt_tokens"`
	MaxTokens    int      `json:"max_tokens"` // the job's, lowered to the rest of the context
	CachedTokens int      `json:"cached_tokens,omitempty"`
	Thinking     Thinking `json:"thinking,omitempty"`
}

// Meta encodes the plan for a chunk.
func (p Plan) Meta() json.RawMessage {
	meta, _ := wire.AppendJSON(nil, p) // numbers cannot fail
	return meta
}

// TakePlan reads the plan from the first chunk's Meta. Later chunks change nothing.
func (p *Plan) TakePlan(meta json.RawMessage) error {
	if p.MaxTokens == 0 && (json.Unmarshal(meta, p) != nil || p.PromptTokens < 1 || p.MaxTokens < 1) {
		return errors.New("the input did not come from prefill; put prefill, decode and postprocess in this order")
	}
	return nil
}

// Usage is the usage of a job that has answered with some tokens.
func (p Plan) Usage(tokens int) *client.Usage {
	return &client.Usage{PromptTokens: p.PromptTokens, CompletionTokens: tokens, CachedTokens: p.CachedTokens}
}

// Answer is the tokens of one job so far.
type Answer struct {
	Plan
	Job        *client.Job
	Vocabulary *tokenizer.Vocabulary
	Tokens     []int32
	matcher    *constrain.Matcher // nil for a free answer
}

// FinishReason says why the answer is complete, and is empty while it is not. Stop strings are postprocess's matter.
func (a *Answer) FinishReason() string {
	switch n := len(a.Tokens); {
	case n > 0 && !a.Job.IgnoreEOS && a.Vocabulary.IsEnd(a.Tokens[n-1]):
		return client.FinishStop
	case n >= a.MaxTokens:
		return client.FinishLength
	}
	return ""
}

// Sample adds a token to the answer, and appends its log-probability to logprobs if the job asks for them.
func (a *Answer) Sample(sampler *sampling.Sampler, logits []float32, logprobs []client.Logprob) ([]client.Logprob, error) {
	choice, err := a.choose(sampler, logits)
	if err != nil {
		return logprobs, err
	}
	a.Tokens = append(a.Tokens, choice.Token)
	if a.Job.Logprobs == nil {
		return logprobs, nil
	}
	logprob := client.Logprob{Token: choice.Token, Logprob: choice.Logprob, Top: slices.Grow([]client.Logprob(nil), len(choice.Top))}
	for _, alternative := range choice.Top {
		logprob.Top = append(logprob.Top, client.Logprob{Token: alternative.Token, Logprob: alternative.Score})
	}
	return append(logprobs, logprob), nil
}

func (a *Answer) choose(sampler *sampling.Sampler, logits []float32) (sampling.Choice, error) {
	if a.matcher == nil {
		return sampler.Next(logits)
	}
	allowed, err := a.matcher.Allowed()
	if err != nil {
		return sampling.Choice{}, client.ErrInvalidJob.Withf("%v", err)
	}
	choice, err := sampler.NextOf(logits, allowed)
	if err != nil {
		return choice, err
	}
	return choice, a.matcher.Accept(choice.Token)
}

// Defaults are the sampling settings of a job that sets none.
type Defaults sampling.Settings

// ReadDefaults takes the checkpoint's sampling settings where it has them. As in llama.cpp, a temperature below 0 is greedy,
// and a top_k below 1 keeps all.
func ReadDefaults(metadata gguf.Metadata) Defaults {
	number := func(key string, otherwise float64) float64 {
		if value, ok := metadata.Float("general.sampling." + key); ok && !math.IsNaN(value) {
			return min(max(0, value), math.MaxInt32)
		}
		return otherwise
	}
	d := Defaults{
		Temperature:       number("temp", 1),
		TopP:              number("top_p", 0.95),
		TopK:              int(number("top_k", 64)),
		MinP:              number("min_p", 0),
		RepetitionPenalty: number("penalty_repeat", 1),
		RepetitionWindow:  int(number("penalty_last_n", 0)),
	}
	if last, ok := metadata.Float("general.sampling.penalty_last_n"); ok && last == 0 { // -1 is all, and 0 is none
		d.RepetitionPenalty = 1
	}
	return d
}

// IgnoredDefaults names the checkpoint's settings that turn on, or reorder, samplers of llama.cpp's alone.
func IgnoredDefaults(metadata gguf.Metadata) (keys []string) {
	for _, key := range []string{"general.sampling.sequence", "general.sampling.xtc_probability", "general.sampling.mirostat"} {
		text, _ := metadata.Text(key)
		if value, _ := metadata.Float(key); text != "" || value > 0 {
			keys = append(keys, key)
		}
	}
	return keys
}

// Sampler returns the sampler for the next token of an answer.
func (d Defaults) Sampler(prompt []int32, answer *Answer) *sampling.Sampler {
	job := answer.Job
	if job.RepetitionPenalty != nil { // the window belongs to the checkpoint's penalty
		d.RepetitionWindow = 0
	}
	return sampling.New(sampling.Settings{
		Seed:              uint64(valueOr(job.Seed, 0)),
		Temperature:       valueOr(job.Temperature, d.Temperature),
		TopK:              max(0, valueOr(job.TopK, d.TopK)),
		TopP:              valueOr(job.TopP, d.TopP),
		MinP:              valueOr(job.MinP, d.MinP),
		RepetitionPenalty: valueOr(job.RepetitionPenalty, d.RepetitionPenalty),
		RepetitionWindow:  d.RepetitionWindow,
		PresencePenalty:   job.PresencePenalty,
		FrequencyPenalty:  job.FrequencyPenalty,
		Bias:              job.LogitBias,
		Suppressed:        answer.Vocabulary.Suppressed(),
		Logprobs:          job.Logprobs != nil,
		Alternatives:      valueOr(job.Logprobs, 0),
	}, prompt, answer.Tokens)
}

func valueOr[T any](value *T, otherwise T) T {
	if value == nil {
		return otherwise
	}
	return *value
}
