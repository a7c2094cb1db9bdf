package prefill

import (
	"context"
	"errors"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/generation"
)

// maxTokenized bounds the tokens of a job that only tokenizes, unless the context is longer.
const maxTokenized = 1 << 21

// tokenize sends a job's prompt as its answer. The engine takes no part, so the job waits for no other.
func (s *stage) tokenize(ctx context.Context, task *stages.Task) error {
	endPreprocess := task.Charge(metrics.LedgerPreprocess)
	job, prompt, err := s.tokensOf(task)
	endPreprocess()
	if err != nil {
		return err
	}
	task.Report(stages.Report{Usage: &stages.Usage{PromptTokens: len(prompt)}, Warnings: s.prompts.warnings(job)})
	if err := newEcho(job, s.prompts.tokenizer.Vocabulary, prompt).send(ctx, task, nil); err != nil {
		return err
	}
	return task.Send(ctx, stages.Chunk{Tokens: prompt})
}

// tokensOf returns a task's job as the model takes it, and the tokens of its prompt.
func (s *stage) tokensOf(task *stages.Task) (*stages.Job, []int32, error) {
	job, err := s.language.Settle(task.Job(), generation.Owner(task).Tenant)
	if err != nil {
		return nil, nil, err
	}
	limit := max(maxTokenized, s.engine.Info().Context)
	encoded, err := s.prompts.encodeAtMost(job, limit)
	if errors.Is(err, tokenizer.ErrTooLong) || err == nil && len(encoded.tokens) > limit {
		return nil, nil, client.ErrContextExceeded.Withf("the prompt is too long to tokenize: it has more than %d tokens", limit)
	}
	if err != nil {
		return nil, nil, protocol.AsError(err, client.ErrInvalidJob)
	}
	return job, encoded.tokens, s.checkTokens("prompt", encoded.tokens)
}
