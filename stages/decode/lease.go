package decode

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/text/sampling"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/generation"
)

// processLease runs one job of a lease: a client's sequence that this worker holds between jobs.
func (s *stage) processLease(ctx context.Context, task *stages.Task, lease wire.Lease) error {
	if lease.HolderStage() != Name {
		return client.ErrInvalidJob.Withf("lease.stage must be %s", Name)
	}
	task.Report(stages.Report{Lossy: s.engine.Info().Lossy})
	if lease.Edits > 0 || lease.Pass == wire.PassModify {
		task.Report(stages.Report{Lossy: []string{wire.LossyEdited}})
	}
	run := s.continueLease
	switch lease.Pass {
	case wire.PassPrefill:
		return s.openLease(ctx, task, lease)
	case wire.PassModify:
		return s.leases.Commit(lease)
	case wire.PassScore:
		run = s.scoreLease
	}
	return s.leases.Use(ctx, lease, func(ctx context.Context, sequence *engine.Sequence) error {
		return run(ctx, task, sequence)
	})
}

func (s *stage) openLease(ctx context.Context, task *stages.Task, lease wire.Lease) error {
	sequence, err := s.receiveSequence(ctx, task)
	if err != nil {
		if sequence != nil {
			sequence.Release()
		}
		return err
	}
	if sequence == nil {
		return errors.New("the KV cache from prefill is missing")
	}
	task.Watch(sequence.Progress) // opening computes again any KV that had no memory when it arrived
	if err := s.leases.Open(ctx, lease, sequence); err != nil {
		return err
	}
	// The first token goes on last: if it is a stop string, postprocess stops this stage, and the lease must be open by then.
	return forwardInput(ctx, task, &generation.Answer{Job: task.Job(), Vocabulary: s.vocabulary})
}

// continueLease samples as if the lease's earlier jobs and this one were one job. To the next stage
// and in the stats, it is a job whose prompt is the one token that had no KV.
func (s *stage) continueLease(ctx context.Context, task *stages.Task, sequence *engine.Sequence) error {
	job, info, length := task.Job(), s.engine.Info(), sequence.Len()+1
	earlier := job.Prompt.Tokens[max(0, len(job.Prompt.Tokens)-length):] // an edit may have left fewer
	if generation.OutOfRange(earlier, info.Vocab) >= 0 {
		return client.ErrInvalidJob.Withf("the stream's tokens are not this model's")
	}
	plan := generation.Plan{PromptTokens: 1, MaxTokens: info.Context - length}
	if plan.MaxTokens < 1 {
		return client.ErrContextExceeded.Withf("the stream fills the context of %d tokens: drop some of its positions",
			info.Context)
	}
	if job.MaxTokens != nil {
		plan.MaxTokens = min(plan.MaxTokens, *job.MaxTokens)
	}
	sequence.SetLeaseEnd(length + plan.MaxTokens)
	defer sequence.SetLeaseEnd(0)
	answer := &generation.Answer{
		Plan: generation.Plan{PromptTokens: length - len(earlier), MaxTokens: len(earlier) + plan.MaxTokens},
		Job:  job, Vocabulary: s.vocabulary, Tokens: slices.Clone(earlier),
	}
	if err := task.Send(ctx, stages.Chunk{Meta: plan.Meta()}); err != nil || answer.FinishReason() != "" {
		return err
	}
	err := s.generate(ctx, task, sequence, answer)
	made := len(answer.Tokens) - len(earlier)
	task.Report(stages.Report{TokensIn: 1, Usage: plan.Usage(made), FinishReason: answer.FinishReason()})
	return err
}

// scoreLease sends the continuation's tokens with their log-probabilities, and leaves the sequence as it was.
func (s *stage) scoreLease(ctx context.Context, task *stages.Task, sequence *engine.Sequence) error {
	var tokens []int32
	for {
		chunk, err := task.Recv(ctx)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		tokens = append(tokens, chunk.Tokens...)
	}
	lease, info := task.Job().Lease, s.engine.Info()
	var inputs []int32
	if lease.After != nil {
		inputs = append(inputs, *lease.After)
	}
	inputs = append(inputs, tokens...)
	if len(tokens) == 0 || generation.OutOfRange(inputs, info.Vocab) >= 0 {
		return client.ErrInvalidJob.Withf("the continuation must have at least one token, and the model's token ids end at %d",
			info.Vocab-1)
	}
	inputs = inputs[:len(inputs)-1]

	logprobs := make([]stages.Logprob, 0, len(tokens))
	var scorer sampling.Scorer
	var err, scoreErr error
	note := func(logits []float32) {
		choice, err := scorer.Score(logits, tokens[len(logprobs)], 0)
		logprobs, scoreErr = append(logprobs, stages.Logprob{Token: choice.Token, Logprob: choice.Logprob}), cmp.Or(scoreErr, err)
	}
	if lease.After == nil {
		err = generation.Account(task, sequence, func() error {
			_, err := sequence.LastLogits(ctx, note)
			return err
		})
	}
	if err == nil && len(inputs) > 0 {
		err = generation.Account(task, sequence, func() error {
			_, err := sequence.Score(ctx, inputs, 0, func(_ int, logits []float32) { note(logits) })
			return err
		})
	}
	if err := errors.Join(err, scoreErr, sequence.Rewind(lease.Positions)); err != nil {
		return err
	}
	task.Report(stages.Report{TokensIn: len(tokens), Usage: &stages.Usage{PromptTokens: len(tokens)}})
	return task.Send(ctx, stages.Chunk{Tokens: tokens, Logprobs: logprobs})
}
