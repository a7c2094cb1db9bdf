package prefill

import (
	"cmp"
	"errors"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/stages/internal/generation"
)

// sharedPrompt renders and tokenizes once for all choices of a request, as long as one of them holds the result.
func (s *stage) sharedPrompt(job *client.Job, owner rank.Owner, contextTokens int) (*prompt, error) {
	choice := *job
	choice.ID, choice.Seed, choice.TimeoutSeconds = "", nil, nil
	choice.Temperature, choice.TopP, choice.TopK, choice.MinP, choice.LogitBias = nil, nil, nil, nil, nil
	choice.RepetitionPenalty, choice.PresencePenalty, choice.FrequencyPenalty = nil, 0, 0
	return s.encoded.Get([]any{owner.Tenant, owner.Request, contextTokens, &choice}, func() (*prompt, error) {
		return s.prompts.encode(job, contextTokens)
	})
}

// prepare returns the job's prompt, and its answer so far.
func (s *stage) prepare(job *client.Job, owner rank.Owner, resumed []int32) (*prompt, *generation.Answer, error) {
	model := s.engine.Info()
	job, err := s.language.Settle(job, owner.Tenant)
	if err != nil {
		return nil, nil, err
	}
	shared, err := s.sharedPrompt(job, owner, model.Context)
	if err != nil {
		return nil, nil, protocol.AsError(err, client.ErrInvalidJob)
	}
	prompt := shared.tokens
	room := model.Context - len(prompt)
	if err := cmp.Or(s.checkTokens("prompt", prompt), s.checkTokens("stop_token_ids", job.StopTokenIDs)); err != nil {
		return nil, nil, err
	}
	wantsAnswer := job.MaxTokens == nil || *job.MaxTokens > 0
	switch {
	case len(prompt) == 0:
		return nil, nil, client.ErrInvalidJob.Withf("the prompt is empty: the model has no token for any of it")
	case room < 0 || room == 0 && wantsAnswer:
		return nil, nil, client.ErrContextExceeded.Withf("%s", wire.ContextMessage(len(prompt), model.Context))
	case generation.OutOfRange(resumed, model.Vocab) >= 0:
		return nil, nil, errors.New("the tokens to resume from are not this model's")
	}
	for token := range job.LogitBias {
		if int(token) >= model.Vocab {
			return nil, nil, client.ErrInvalidJob.Withf("logit_bias has the token %d, and the model's token ids end at %d",
				token, model.Vocab-1)
		}
	}
	if job.MaxTokens != nil {
		room = min(room, *job.MaxTokens)
	}
	answer := &generation.Answer{
		Plan: generation.Plan{
			PromptTokens: len(prompt), MaxTokens: max(room, len(resumed)), Thinking: s.language.Thinking(job, prompt),
			Given: s.language.Given(job),
		},
		Job: job, Vocabulary: s.prompts.tokenizer.Vocabulary, Tokens: slices.Clone(resumed),
	}
	return shared, answer, s.language.Constrain(answer, owner.Tenant)
}

// checkTokens refuses a field with a token id that the model lacks.
func (s *stage) checkTokens(field string, tokens []int32) error {
	size := s.engine.Info().Vocab
	if bad := generation.OutOfRange(tokens, size); bad >= 0 {
		return client.ErrInvalidJob.Withf("%s[%d] is %d, and the model's token ids end at %d", field, bad, tokens[bad], size-1)
	}
	return nil
}
