package generation

import (
	"cmp"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/sampling"
)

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

// IgnoredDefaults names the checkpoint's settings that turn on or reorder samplers which only llama.cpp has.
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
		Seed:              uint64(*cmp.Or(job.Seed, new(int64))),
		Temperature:       *cmp.Or(job.Temperature, &d.Temperature),
		TopK:              max(0, *cmp.Or(job.TopK, &d.TopK)),
		TopP:              *cmp.Or(job.TopP, &d.TopP),
		MinP:              *cmp.Or(job.MinP, &d.MinP),
		RepetitionPenalty: *cmp.Or(job.RepetitionPenalty, &d.RepetitionPenalty),
		RepetitionWindow:  cmp.Or(job.RepetitionWindow, d.RepetitionWindow),
		PresencePenalty:   job.PresencePenalty,
		FrequencyPenalty:  job.FrequencyPenalty,
		Bias:              job.LogitBias,
		Suppressed:        answer.Vocabulary.Suppressed(),
		MinTokens:         job.MinTokens,
		Ends:              slices.Concat(answer.Vocabulary.Ends(), job.StopTokenIDs),
		Logprobs:          job.Logprobs != nil,
		Alternatives:      *cmp.Or(job.Logprobs, new(int)),
	}, prompt, answer.Tokens)
}
