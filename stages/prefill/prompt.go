package prefill

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/chat"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/generation"
	"github.com/sluice/sluice/internal/gguf"
	"github.com/sluice/sluice/internal/tokenizer"
	"github.com/sluice/sluice/internal/wire"
)

// prompts turns jobs into tokens, and refuses those that the model cannot take.
type prompts struct {
	tokenizer   *tokenizer.Tokenizer
	template    *chat.Template
	templateErr error // why there is no template
	model       engine.Info
}

func newPrompts(tok *tokenizer.Tokenizer, metadata gguf.Metadata, model engine.Info) *prompts {
	p := &prompts{tokenizer: tok, model: model}
	p.template, p.templateErr = chat.New(metadata, tok)
	return p
}

// prepare returns the job's prompt, and its answer so far.
func (p *prompts) prepare(job *wire.Job, resumed []int32) ([]int32, *generation.Answer, error) {
	prompt, err := p.encode(job)
	if err != nil {
		return nil, nil, wire.ErrInvalidJob.Withf("%v", err)
	}
	room := p.model.Context - len(prompt)
	switch bad := generation.OutOfRange(prompt, p.model.Vocab); {
	case len(prompt) == 0:
		return nil, nil, wire.ErrInvalidJob.Withf("the prompt is empty: the model has no token for any of it")
	case bad >= 0:
		return nil, nil, wire.ErrInvalidJob.Withf("prompt[%d] is %d, and the model's token ids end at %d", bad, prompt[bad], p.model.Vocab-1)
	case room < 1:
		return nil, nil, wire.ErrContextExceeded.Withf(
			"the prompt has %d tokens, which leaves no room for an answer in the context of %d: shorten it, or raise --context if the model and --memory allow",
			len(prompt), p.model.Context)
	case generation.OutOfRange(resumed, p.model.Vocab) >= 0:
		return nil, nil, errors.New("the tokens to resume from are not this model's")
	}
	if job.MaxTokens != nil {
		room = min(room, *job.MaxTokens)
	}
	return prompt, &generation.Answer{
		Plan: generation.Plan{PromptTokens: len(prompt), MaxTokens: max(room, len(resumed))},
		Job:  job, Vocabulary: p.tokenizer.Vocabulary, Tokens: slices.Clone(resumed),
	}, nil
}

func (p *prompts) encode(job *wire.Job) ([]int32, error) {
	switch {
	case len(job.Prompt.Tokens) > 0:
		return job.Prompt.Tokens, nil
	case job.Raw:
		return p.tokenizer.EncodeRaw(job.Prompt.Text), nil
	case p.templateErr != nil:
		return nil, errors.New(p.templateErr.Error() + `; send a prompt with "raw": true (--raw)`)
	}
	messages := job.Messages
	if len(messages) == 0 {
		messages = []wire.Message{{Role: "user", Content: job.Prompt.Text}}
	}
	encoded, err := json.Marshal(messages)
	if err != nil {
		return nil, err
	}
	date, err := time.Parse(time.DateOnly, job.Date)
	if err != nil {
		return nil, err
	}
	return p.template.Encode(chat.Conversation{Messages: encoded, Tools: job.Tools, Kwargs: job.ChatTemplateKwargs, Date: date})
}
