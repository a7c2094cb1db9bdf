package openai

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// maxChoices bounds the jobs of one request: n for each prompt.
const maxChoices = 128

// sharedFields are those of both routes. Fields that are not listed are ignored.
type sharedFields struct {
	Model         string `json:"model"`
	N             *int   `json:"n"`
	Stream        bool   `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	MaxTokens           *int              `json:"max_tokens"`
	MaxCompletionTokens *int              `json:"max_completion_tokens"`
	Temperature         *float64          `json:"temperature"`
	TopP                *float64          `json:"top_p"`
	TopK                *int              `json:"top_k"`
	MinP                *float64          `json:"min_p"`
	RepetitionPenalty   *float64          `json:"repetition_penalty"`
	PresencePenalty     float64           `json:"presence_penalty"`
	FrequencyPenalty    float64           `json:"frequency_penalty"`
	LogitBias           map[int32]float64 `json:"logit_bias"`
	Stop                client.Strings    `json:"stop"`
	Seed                *int64            `json:"seed"`
	IgnoreEOS           bool              `json:"ignore_eos"`
	CacheSalt           string            `json:"cache_salt"`
	User                string            `json:"user"`
	SafetyIdentifier    string            `json:"safety_identifier"`
	Priority            int               `json:"priority"`

	ResponseFormat *client.ResponseFormat `json:"response_format"`
}

// request adds the shared fields to each prompt, which is a job with the fields of its own route.
func (f *sharedFields) request(idPrefix string, prompts []client.Job, newChoices func(count int) choices) (*dialect.Request, error) {
	r := &dialect.Request{Request: intake.Request{ID: idPrefix + wire.NewID(), Choices: *cmp.Or(f.N, new(1))}}
	if r.Choices < 1 || r.Choices > maxChoices/len(prompts) {
		return nil, client.ErrInvalidJob.Withf("n must be at least 1, and n times the number of prompts at most %d", maxChoices)
	}
	if n := f.MaxCompletionTokens; n != nil && (*n < 1 || *n > math.MaxInt32) { // the job would call it max_tokens
		return nil, client.ErrInvalidJob.Withf("max_completion_tokens must be from 1 to %d (found %d)", math.MaxInt32, *n)
	}
	stops := slices.DeleteFunc(f.Stop, func(stop string) bool { return stop == "" })
	for _, job := range prompts {
		job.MaxTokens = cmp.Or(f.MaxCompletionTokens, f.MaxTokens, job.MaxTokens)
		job.Temperature, job.TopP, job.TopK, job.MinP = f.Temperature, dialect.TopP(f.TopP), f.TopK, f.MinP
		job.RepetitionPenalty, job.PresencePenalty, job.FrequencyPenalty = f.RepetitionPenalty, f.PresencePenalty, f.FrequencyPenalty
		job.LogitBias, job.Stop, job.IgnoreEOS, job.ResponseFormat = f.LogitBias, stops, f.IgnoreEOS, f.ResponseFormat
		job.Stream, job.CacheSalt, job.User, job.Priority = f.Stream, f.CacheSalt, dialect.User(f.User, f.SafetyIdentifier), f.Priority
		if f.Seed != nil {
			job.Seed = new(*f.Seed & wire.MaxSeed)
		}
		r.Prompts = append(r.Prompts, job)
	}
	if err := r.Prompts[0].Validate(); err != nil { // admission checks the others
		return nil, err
	}
	count := len(prompts) * r.Choices
	reply := &reply{
		choices: newChoices(count), id: r.ID, model: f.Model, created: time.Now().Unix(),
		perPrompt: r.Choices, includeUsage: f.StreamOptions.IncludeUsage, ended: make([]bool, count),
	}
	r.Reply = reply.body
	if f.Stream {
		r.Events = reply
	}
	return r, nil
}
