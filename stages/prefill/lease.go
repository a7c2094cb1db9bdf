package prefill

import (
	"context"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/stages"
)

// processLease handles a job of an open lease. Decode holds its KV, so this stage only tokenizes a continuation to score.
func (s *stage) processLease(ctx context.Context, task *stages.Task) error {
	job := task.Job()
	if !job.Lease.Is(wire.PassScore) {
		return nil
	}
	if len(job.Prompt.Tokens) > 0 {
		return task.Send(ctx, stages.Chunk{Tokens: job.Prompt.Tokens})
	}
	contextTokens := s.engine.Info().Context
	tokens, err := s.prompts.tokenizer.EncodeAtMost(job.Prompt.Text, countLimit(contextTokens))
	if err != nil {
		return asContextError(err, contextTokens)
	}
	return task.Send(ctx, stages.Chunk{Tokens: tokens})
}
