package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"

	"github.com/sluice/sluice/internal/wire"
)

// Sampling is a pass's settings, which mean what they do in a [Job]. What it leaves at zero comes from the stream's job.
type Sampling struct {
	// MaxTokens is how many tokens a Decode adds at most. Prefill always makes one.
	MaxTokens                                  int
	Temperature, TopP, MinP, RepetitionPenalty *float64
	TopK, Logprobs                             *int
	PresencePenalty, FrequencyPenalty          float64
	Seed                                       *int64
	Stop                                       []string
	IgnoreEOS                                  bool
}

func (s Sampling) applyTo(job Job) Job {
	if s.MaxTokens != 0 {
		job.MaxTokens = &s.MaxTokens
	}
	if s.Stop != nil {
		job.Stop = s.Stop
	}
	job.Temperature, job.TopP, job.MinP = cmp.Or(s.Temperature, job.Temperature), cmp.Or(s.TopP, job.TopP), cmp.Or(s.MinP, job.MinP)
	job.TopK, job.Logprobs, job.Seed = cmp.Or(s.TopK, job.TopK), cmp.Or(s.Logprobs, job.Logprobs), cmp.Or(s.Seed, job.Seed)
	job.RepetitionPenalty = cmp.Or(s.RepetitionPenalty, job.RepetitionPenalty)
	job.PresencePenalty = cmp.Or(s.PresencePenalty, job.PresencePenalty)
	job.FrequencyPenalty = cmp.Or(s.FrequencyPenalty, job.FrequencyPenalty)
	job.IgnoreEOS = s.IgnoreEOS || job.IgnoreEOS
	job.FinalStage = "postprocess" // whatever follows it may not pass the tokens on
	return job
}

// prefillJob returns the job that opens a stream, under a new lease.
func (s Sampling) prefillJob(job Job) Job {
	job = s.applyTo(job)
	job.MaxTokens, job.Lease = new(1), &wire.Lease{ID: rand.Text(), Stage: wire.LeaseStage, Pass: wire.PassPrefill}
	return job
}

// Prefill computes each stream's prompt, and samples one token. A stream that was prefilled before starts afresh,
// without its output and its edits.
func (b *Batch) Prefill(ctx context.Context, selection Selection, sampling Sampling) (Report, error) {
	return b.run(ctx, wire.PassPrefill, selection, func(s *stream) (Result, error) {
		job := sampling.prefillJob(s.job)
		result, err := b.client.Submit(ctx, job)
		if err != nil {
			return result, err
		}
		if result.Usage == nil || len(result.Tokens) != 1 {
			return result, ErrStageFailed.Withf("this pipeline's stages do not hold streams")
		}
		s.close()
		s.lease = b.client.hold(b.lifetime, wire.Lease{ID: job.Lease.ID, Stage: job.Lease.Stage, Worker: result.LeaseWorker})
		s.Stream, s.seed, s.decoded = Stream{ID: s.ID}, result.Seed, false
		s.advance(result, result.Usage.PromptTokens)
		return result, nil
	})
}

// Decode goes on with each stream's answer. With the same settings and no edit, the tokens of all its passes
// together are those of one job. A stream that has sampled an end token gets no more, unless IgnoreEOS is set.
func (b *Batch) Decode(ctx context.Context, selection Selection, sampling Sampling) (Report, error) {
	return b.run(ctx, wire.PassDecode, selection, func(s *stream) (Result, error) {
		job := sampling.applyTo(s.job)
		job.Prompt, job.Messages, job.Tools, job.ChatTemplateKwargs = Prompt{Tokens: s.Tokens}, nil, nil, nil
		job.PromptLogprobs, job.Echo, job.AddSpecialTokens, job.ContinueFinalMessage = nil, false, nil, nil // Prefill has seen to the prompt
		job.Seed, job.Lease = cmp.Or(job.Seed, s.seed), s.lease.next(wire.PassDecode)
		result, err := b.client.Submit(ctx, job)
		if err == nil && len(result.Tokens) > 0 {
			s.decoded = true
			s.cutSpanningStop(&result, job.Stop)
			s.advance(result, len(result.Tokens))
		}
		return result, err
	})
}

// cutSpanningStop removes a stop string that an earlier pass began. The text of the result is then the rest of it.
func (s *stream) cutSpanningStop(result *Result, stops []string) {
	if result.FinishReason != FinishStop || result.Text == "" {
		return
	}
	shown := 0
	for _, stop := range stops {
		start, isRest := strings.CutSuffix(stop, result.Text)
		if isRest && strings.HasSuffix(s.Text, start) {
			shown = max(shown, len(start))
		}
	}
	if shown > 0 {
		s.Text, result.Text = s.Text[:len(s.Text)-shown], ""
	}
}

func (s *stream) advance(result Result, positions int) {
	s.Text, s.FinishReason = s.Text+result.Text, result.FinishReason
	s.Tokens, s.Logprobs = append(s.Tokens, result.Tokens...), append(s.Logprobs, result.Logprobs...)
	s.Positions += positions
	s.lease.Positions = s.Positions
}

// Score measures how likely each stream finds a continuation, and leaves it as it was. The report has the perplexity,
// and the stream's Last.Logprobs each token's figure. Text is tokenized as it is. Before any Decode, the continuation
// follows the prompt, in place of Prefill's token. After one, it follows all of the output.
func (b *Batch) Score(ctx context.Context, selection Selection, continuation func(id string) Prompt) (Report, error) {
	return b.run(ctx, wire.PassScore, selection, func(s *stream) (Result, error) {
		job := Job{FinalStage: wire.LeaseStage, Lease: s.lease.next(wire.PassScore)}
		if err := catchPanic(func() error { job.Prompt = continuation(s.ID); return nil }); err != nil {
			return Result{}, err
		}
		if s.decoded {
			job.Lease.After = &s.Tokens[len(s.Tokens)-1]
		}
		return b.client.Submit(ctx, job)
	})
}
