package prefill

import (
	"context"
	"errors"
	"time"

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
	since := time.Now()
	job, err := s.language.Settle(task.Job(), generation.Owner(task).Tenant)
	if err != nil {
		return err
	}
	limit := max(maxTokenized, s.engine.Info().Context)
	encoded, err := s.prompts.encodeAtMost(job, limit)
	if errors.Is(err, tokenizer.ErrTooLong) || err == nil && len(encoded.tokens) > limit {
		return client.ErrContextExceeded.Withf("the prompt is too long to tokenize: it has more than %d tokens", limit)
	}
	if err != nil {
		return protocol.AsError(err, client.ErrInvalidJob)
	}
	prompt := encoded.tokens
	if err := s.checkTokens("prompt", prompt); err != nil {
		return err
	}
	task.Account(since, map[string]time.Duration{metrics.LedgerPreprocess: time.Since(since)})
	task.Report(stages.Report{Usage: &stages.Usage{PromptTokens: len(prompt)}, Warnings: s.prompts.warnings(job)})
	if err := newEcho(job, s.prompts.tokenizer.Vocabulary, prompt).send(ctx, task, nil); err != nil {
		return err
	}
	return task.Send(ctx, stages.Chunk{Tokens: prompt})
}
