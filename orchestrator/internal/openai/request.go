package openai

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// maxChoices bounds the jobs of one request: n for each prompt.
const maxChoices = 128

// repeatLastN is llama-server's default for repeat_last_n.
const repeatLastN = 64

// sharedFields are those of both routes.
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

	MinTokens      int             `json:"min_tokens"`
	StopTokenIDs   client.TokenIDs `json:"stop_token_ids"`
	PromptLogprobs *int            `json:"prompt_logprobs"`

	// llama-server's
	NPredict      *int     `json:"n_predict"`
	NCmpl         *int     `json:"n_cmpl"`
	RepeatPenalty *float64 `json:"repeat_penalty"`
	RepeatLastN   *int     `json:"repeat_last_n"`
}

// body is a request of either route that is being read.
type body struct {
	sharedFields
	request *dialect.Request
	format  *client.ResponseFormat
}

// decode reads the shared fields, and the route's own into ofRoute.
func decode(encoded []byte, ofRoute any, refusals ...dialect.Refusal) (b body, err error) {
	b.request = &dialect.Request{}
	var formats formatFields
	if err := b.request.Decode(encoded, otherFields(refusals...), &b.sharedFields, &formats, ofRoute); err != nil {
		return b, err
	}
	b.format, err = formats.format(b.request)
	return b, err
}

// finish adds the shared fields to each prompt, which is a job with the fields of its own route.
func (b *body) finish(idPrefix string, prompts []client.Job, newChoices func(count int) choices) (*dialect.Request, error) {
	r := b.request
	r.ID, r.Choices = idPrefix+wire.NewID(), *cmp.Or(b.NCmpl, b.N, new(1))
	if r.Choices < 1 || r.Choices > maxChoices/len(prompts) {
		return nil, client.ErrInvalidJob.Withf("n must be at least 1, and n times the number of prompts at most %d", maxChoices)
	}
	for _, job := range prompts {
		if err := cmp.Or(b.setEnd(&job), b.setSampling(&job)); err != nil {
			return nil, err
		}
		job.Model, job.ResponseFormat, job.PromptLogprobs = b.Model, b.format, cmp.Or(job.PromptLogprobs, b.PromptLogprobs)
		job.Stream, job.CacheSalt, job.User, job.Priority = b.Stream, b.CacheSalt, dialect.User(b.User, b.SafetyIdentifier), b.Priority
		r.Prompts = append(r.Prompts, job)
	}
	count := len(prompts) * r.Choices
	reply := &reply{
		choices: newChoices(count), id: r.ID, model: dialect.ModelName(b.Model), created: time.Now().Unix(),
		perPrompt: r.Choices, includeUsage: b.StreamOptions.IncludeUsage, ended: make([]bool, count),
	}
	r.Reply = reply.body
	if b.Stream {
		r.Events = reply
	}
	return r, nil
}

// setEnd sets all that ends the answer.
func (f *sharedFields) setEnd(job *client.Job) error {
	field, limit := "n_predict", f.NPredict
	if limit == nil {
		field, limit = "max_completion_tokens", f.MaxCompletionTokens
	}
	switch {
	case limit == nil:
		job.MaxTokens = cmp.Or(f.MaxTokens, job.MaxTokens)
	case *limit == -1 && f.NPredict != nil:
		job.MaxTokens = nil
	case *limit < 1 || *limit > math.MaxInt32: // the job would call it max_tokens
		return client.ErrInvalidJob.Withf("%s must be from 1 to %d (found %d)", field, math.MaxInt32, *limit)
	default:
		job.MaxTokens = limit
	}
	f.Stop = slices.DeleteFunc(f.Stop, func(stop string) bool { return stop == "" })
	job.Stop, job.StopTokenIDs, job.MinTokens, job.IgnoreEOS = f.Stop, f.StopTokenIDs, f.MinTokens, f.IgnoreEOS
	return nil
}

func (f *sharedFields) setSampling(job *client.Job) error {
	job.Temperature, job.TopP, job.TopK, job.MinP = f.Temperature, dialect.TopP(f.TopP), f.TopK, f.MinP
	job.RepetitionPenalty, job.PresencePenalty, job.FrequencyPenalty = f.RepetitionPenalty, f.PresencePenalty, f.FrequencyPenalty
	job.LogitBias, job.Seed = f.LogitBias, dialect.Seed(f.Seed)
	if f.RepeatPenalty != nil && f.RepetitionPenalty != nil && *f.RepeatPenalty != *f.RepetitionPenalty {
		return client.ErrInvalidJob.Withf("repeat_penalty cannot go with another repetition_penalty: give one")
	}
	if penalty := f.RepeatPenalty; penalty != nil && (*penalty <= 0 || *penalty > 100) { // the job would call it repetition_penalty
		return client.ErrInvalidJob.Withf("repeat_penalty must be above 0 and at most 100 (found %v)", *penalty)
	}
	if f.RepeatPenalty == nil && f.RepeatLastN == nil {
		return nil
	}
	job.RepetitionPenalty = cmp.Or(f.RepeatPenalty, f.RepetitionPenalty)
	switch window := *cmp.Or(f.RepeatLastN, new(repeatLastN)); {
	case window < -1 || window > math.MaxInt32:
		return client.ErrInvalidJob.Withf("repeat_last_n must be from -1 to %d (found %d)", math.MaxInt32, window)
	case window == 0:
		job.RepetitionPenalty = new(1.0)
	case window > 0: // -1 is all tokens
		job.RepetitionWindow = window
	}
	return nil
}
