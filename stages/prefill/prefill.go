// Package prefill is the stage that applies the chat template, tokenizes, computes the prompt's KV cache and samples
// the first token. It sends that token on, and hands the KV cache to decode.
package prefill

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/generation"
	"github.com/sluice/sluice/stages/internal/supply"
)

// Name is the stage's name in a pipeline.
const Name = "prefill"

// maxResumedStates bounds the hidden states that prefill holds after a failover. Decode makes the later tokens again.
const maxResumedStates = 1024

type stage struct {
	engine   *engine.Engine
	prompts  *prompts
	encoded  generation.Shared[prompt]
	rows     rowRoom
	language *generation.Language
	defaults generation.Defaults
}

// New returns the stage for the model that all its arguments come from. sight is nil for a model that cannot see.
func New(
	e *engine.Engine, tok *tokenizer.Tokenizer, metadata gguf.Metadata, language *generation.Language, sight *vision.Model,
) stages.Stage {
	s := &stage{engine: e, prompts: newPrompts(tok, metadata), language: language, defaults: generation.ReadDefaults(metadata)}
	if sight != nil {
		s.prompts.vision, s.rows = sight, rowRoom{semaphore.NewWeighted(sight.RowBytes), semaphore.NewWeighted(queuedWithRows)}
	}
	return s
}

func (s *stage) Process(ctx context.Context, task *stages.Task) error {
	resumed, lease := task.Resume(), task.Job().Lease
	if task.Job().Tokenize {
		return s.tokenize(ctx, task)
	}
	if lease.IsOpen() {
		return s.processLease(ctx, task)
	}
	if lease != nil {
		if err := s.engine.CheckEditable(); err != nil {
			return generation.Coded(err)
		}
		resumed = nil // a lease needs its KV, even if an earlier attempt gave its token
	} else if task.SendsHidden() {
		// Only a forward pass gives the hidden states, so at least the last token is made again.
		resumed = resumed[:min(max(0, len(resumed)-1), maxResumedStates)]
	}
	owner := generation.Owner(task)
	endPreprocess := task.Charge(metrics.LedgerPreprocess)
	prepared, answer, err := s.prepare(task.Job(), owner, resumed)
	endPreprocess()
	if err != nil {
		return err
	}
	prompt := &prepared.tokens
	if task.Last() {
		answer.MaxTokens = min(answer.MaxTokens, 1)
	}
	task.Report(stages.Report{
		TokensIn: len(*prompt) + len(answer.Tokens), Usage: answer.Usage(len(answer.Tokens)), Lossy: s.engine.Info().Lossy,
	})
	task.Report(stages.Report{Warnings: append(answer.Grammar().Warnings(), s.prompts.warnings(answer.Job)...)})
	run := run{
		task: task, answer: answer, defaults: s.defaults, echo: newEcho(task.Job(), answer.Vocabulary, *prompt),
		prompt: prompt, tokens: *prompt,
	}
	isComplete := answer.FinishReason() != "" // max_tokens is 0, or an earlier attempt failed after its last token
	if isComplete && !run.echo.needsLogits() {
		return run.send(ctx, stages.Chunk{})
	}
	if !isComplete && len(answer.Tokens) > 0 {
		run.tokens = slices.Concat(*prompt, answer.Tokens)
	}
	owner.MaxTokens = 1
	if task.NextIsLocal() { // or else the answer grows in another sequence
		owner.MaxTokens = max(1, answer.MaxTokens-len(answer.Tokens))
	}
	if len(prepared.spans) > 0 {
		release, err := s.holdRows(ctx, task, prepared.spans)
		if err != nil {
			return err
		}
		defer release()
	}
	run.sequence = s.engine.NewSequenceFor(owner)
	run.sequence.OnPrompt(func(prompt *engine.Prompt) { task.FetchPrefix(prompt) })
	if len(prepared.spans) > 0 {
		if err := s.connect(ctx, &run, prepared.spans); err != nil {
			run.sequence.Release()
			return generation.Coded(err)
		}
	}
	decodeNeedsKV := !isComplete && len(answer.Tokens)+1 < answer.MaxTokens || lease != nil
	if task.NextIsLocal() || !decodeNeedsKV {
		return run.computeThenPass(ctx)
	}
	return run.computeWhileExporting(ctx)
}

// run is the computation of one job. It owns the sequence.
type run struct {
	task     *stages.Task
	answer   *generation.Answer
	defaults generation.Defaults
	echo     *echo
	sequence *engine.Sequence
	source   *supply.Source // nil without images
	prompt   *[]int32       // shared with the other choices
	tokens   []int32        // the prompt, and after a failover the answer so far
}

func (r *run) computeThenPass(ctx context.Context) error {
	err := r.compute(ctx)
	isComplete := r.answer.FinishReason() != "" && r.task.Job().Lease == nil
	if err != nil || isComplete {
		r.sequence.Release()
		return err
	}
	handoff := generation.Handoff{Sequence: r.sequence, Prompt: r.prompt, Grammar: r.answer.Grammar()}
	return r.task.Pass(ctx, handoff, r.sequence.ExportBytes(len(r.tokens)), r.sequence.Release)
}

func (r *run) computeWhileExporting(ctx context.Context) error {
	defer r.sequence.Release()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.compute(ctx) })
	group.Go(func() error {
		return r.task.Stream(ctx, func(w io.Writer) error { return r.sequence.Export(ctx, w, len(r.tokens)) })
	})
	return group.Wait()
}

// compute scores the prompt if the job asks for that, samples one token unless the answer is complete, and sends it all.
func (r *run) compute(ctx context.Context) error {
	samples := r.answer.FinishReason() == ""
	if samples {
		if err := r.answer.PrepareMask(ctx); err != nil {
			return err
		}
	}
	var chunk stages.Chunk
	var hidden []float32
	last, promptEnd := len(r.tokens)-1, r.answer.PromptTokens-1
	from, keepsHidden := last, samples && r.task.SendsHidden()
	if keepsHidden {
		from = promptEnd // resumed tokens need their states too
		r.sequence.OnHidden(func(state []float32) { hidden = state })
		defer r.sequence.OnHidden(nil)
	}
	if r.echo.needsLogits() {
		from = 0
	}
	use := func(position int, logits []float32) (err error) {
		if position < promptEnd {
			return r.echo.score(position, logits)
		}
		if keepsHidden {
			chunk.Hidden = append(chunk.Hidden, hidden)
		}
		if samples && position == last {
			sampler := r.defaults.Sampler(*r.prompt, r.answer) // made this late so that a waiting job holds no sampler
			chunk.Logprobs, err = r.answer.Sample(sampler, logits, nil)
		}
		return err
	}
	err := generation.Account(r.task, r.sequence, func() error {
		var useErr error
		_, err := r.sequence.Score(ctx, r.tokens, from, func(position int, logits []float32) {
			useErr = cmp.Or(useErr, use(position, logits))
		})
		return errors.Join(err, useErr)
	})
	if err == nil && r.source != nil {
		r.sequence.SetRowSource(nil)
		err = r.source.Finish()
	}
	if err != nil {
		return err
	}
	r.answer.CachedTokens = min(r.sequence.CachedTokens(), r.answer.PromptTokens)
	if samples {
		r.task.Report(stages.Report{TokensOut: 1})
	}
	return r.send(ctx, chunk)
}

// send reports the answer so far, and sends it in chunk, after the prompt if the job asks for that.
func (r *run) send(ctx context.Context, chunk stages.Chunk) error {
	answer := r.answer
	r.task.Report(stages.Report{Usage: answer.Usage(len(answer.Tokens)), FinishReason: answer.FinishReason()})
	chunk.Tokens, chunk.Meta = answer.Tokens, answer.Meta()
	if err := r.echo.send(ctx, r.task, chunk.Meta); err != nil {
		return err
	}
	return r.task.Send(ctx, chunk)
}
