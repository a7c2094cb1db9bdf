package prefill

import (
	"context"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/stages"
)

// passOn is this stage's part in the job of an open stream. Decode holds its KV, so all that is left
// is to tokenize a continuation.
func (s *stage) passOn(ctx context.Context, task *stages.Task) error {
	job := task.Job()
	if !job.Lease.Is(wire.PassScore) {
		return nil
	}
	tokens := job.Prompt.Tokens
	if len(tokens) == 0 {
		tokens = s.prompts.tokenizer.Encode(job.Prompt.Text)
	}
	return task.Send(ctx, stages.Chunk{Tokens: tokens})
}
