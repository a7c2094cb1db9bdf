// Package decode is the stage that takes over prefill's KV cache and samples the rest of an answer. The engine steps
// all sequences as one batch, which a job joins and leaves at any step.
package decode

import (
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/generation"
	"github.com/sluice/sluice/stages/internal/lease"
)

// Name is the stage's name in a pipeline.
const Name = "decode"

type stage struct {
	engine     *engine.Engine
	vocabulary *tokenizer.Vocabulary
	defaults   generation.Defaults
	leases     *lease.Table
	language   *generation.Language
	overlaps   *semaphore.Weighted
}

// New returns the stage for the model that all its arguments come from.
func New(
	e *engine.Engine, vocabulary *tokenizer.Vocabulary, metadata gguf.Metadata, leases *lease.Table,
	language *generation.Language,
) stages.Stage {
	return &stage{
		engine: e, vocabulary: vocabulary, defaults: generation.ReadDefaults(metadata), leases: leases, language: language,
		overlaps: semaphore.NewWeighted(maxOverlaps),
	}
}

func (s *stage) Process(ctx context.Context, task *stages.Task) error {
	if held := task.Job().Lease; held != nil {
		return s.processLease(ctx, task, *held)
	}
	answer := &generation.Answer{Job: task.Job(), Vocabulary: s.vocabulary}
	var sequence *engine.Sequence

	// The first token goes on at once, while the KV cache may still be on its way.
	receiving, receiveCtx := errgroup.WithContext(ctx)
	receiving.Go(func() error { return forwardInput(receiveCtx, task, answer) })
	receiving.Go(func() (err error) {
		sequence, err = s.receiveSequence(receiveCtx, task)
		return err
	})
	err := receiving.Wait()
	if sequence != nil {
		defer sequence.Release()
	}
	received := len(answer.Tokens)
	task.Report(stages.Report{TokensIn: received})
	defer func() {
		task.Report(stages.Report{
			Usage: answer.Usage(len(answer.Tokens)), FinishReason: answer.FinishReason(), Lossy: s.engine.Info().Lossy,
			Warnings: answer.Warnings(),
		})
	}()
	switch {
	case err != nil || answer.FinishReason() != "":
		return err
	case sequence == nil || received == 0 || sequence.Len() != answer.PromptTokens+received-1:
		return errors.New("the KV cache from prefill is missing, or does not match its tokens")
	case generation.OutOfRange(answer.Tokens, s.engine.Info().Vocab) >= 0:
		return errors.New("the tokens from prefill are not this model's")
	}
	return s.generate(ctx, task, sequence, answer)
}

// forwardInput passes on all that prefill sends, and notes it in answer.
func forwardInput(ctx context.Context, task *stages.Task, answer *generation.Answer) error {
	for {
		chunk, err := task.Recv(ctx)
		if errors.Is(err, io.EOF) {
			return answer.TakePlan(nil)
		}
		if err != nil {
			return err
		}
		if err := answer.TakePlan(chunk.Meta); err != nil {
			return err
		}
		answer.Tokens = append(answer.Tokens, chunk.Tokens...)
		if err := task.Send(ctx, chunk); err != nil {
			return err
		}
	}
}

// receiveSequence returns nil if prefill hands over none. The caller must release it, even after an error.
func (s *stage) receiveSequence(ctx context.Context, task *stages.Task) (*engine.Sequence, error) {
	handoff, err := task.Handoff(ctx)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if passed, ok := handoff.Value().(generation.Handoff); ok {
		return passed.Sequence, nil
	}
	sequence := s.engine.NewSequenceFor(generation.Owner(task))
	if err := sequence.Import(ctx, handoff); err != nil {
		return sequence, generation.Coded(fmt.Errorf("cannot take over the KV cache: %w", err))
	}
	task.HoldPrefix(sequence.PageKeys)
	// The transfer is verified and timed only at its end.
	extra, err := io.CopyN(io.Discard, handoff, 1)
	if extra > 0 {
		return sequence, errors.New("the hand-off goes on after the KV cache")
	}
	if !errors.Is(err, io.EOF) {
		return sequence, err
	}
	return sequence, nil
}

// generate samples on the engine's loop, and sends from another goroutine, so that a slow reader holds up nobody.
func (s *stage) generate(ctx context.Context, task *stages.Task, sequence *engine.Sequence, answer *generation.Answer) error {
	if err := s.language.Constrain(answer, generation.Owner(task).Tenant); err != nil {
		return err
	}
	box := newOutbox()
	d := &decoder{engine: s.engine, answer: answer, plannedTokens: answer.MaxTokens, box: box}
	d.fitToContext(len(answer.Tokens) + 1)
	d.sampler = s.defaults.Sampler(sequence.Tokens()[:answer.PromptTokens], answer)
	if sequence.MayGetDrafts() {
		d.forced = &forcedTokens{}
		d.forced.follow(answer)
	}
	if task.SendsHidden() {
		sequence.OnHidden(func(state []float32) { d.hidden = state })
		defer sequence.OnHidden(nil)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return box.drain(func(chunk stages.Chunk) error {
			task.Report(stages.Report{TokensOut: len(chunk.Tokens)})
			return task.Send(ctx, chunk)
		})
	})
	group.Go(func() error {
		defer box.close()
		for answer.FinishReason() == "" {
			if err := box.awaitEmpty(ctx); err != nil {
				return err
			}
			if err := answer.PrepareMask(ctx); err != nil {
				return err
			}
			if err := d.fillOutbox(ctx, task, sequence, &nextMask{answer: answer, overlaps: s.overlaps}); err != nil {
				return err
			}
		}
		return nil
	})
	err := group.Wait()
	task.Report(stages.Report{Warnings: d.warnings()})
	return err
}
