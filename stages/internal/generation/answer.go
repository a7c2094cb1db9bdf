package generation

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/text/sampling"
	"github.com/sluice/sluice/internal/text/tokenizer"
)

// Answer is the tokens of one job so far.
type Answer struct {
	Plan
	Job        *client.Job
	Vocabulary *tokenizer.Vocabulary
	Tokens     []int32
	matcher    *constrain.Matcher // nil for a free answer
}

// FinishReason says why the answer is complete, and is empty while it is not. Postprocess looks for stop strings.
func (a *Answer) FinishReason() string {
	switch n := len(a.Tokens); {
	case n > 0 && a.isEnd(a.Tokens[n-1]):
		return client.FinishStop
	case n >= a.MaxTokens:
		return client.FinishLength
	}
	return ""
}

func (a *Answer) isEnd(token int32) bool {
	return !a.Job.IgnoreEOS && a.Vocabulary.IsEnd(token) || slices.Contains(a.Job.StopTokenIDs, token)
}

// Warnings says so if the answer has ended before min_tokens, as it must when its grammar or the context allows no more.
func (a *Answer) Warnings() []string {
	switch reason, n := a.FinishReason(), len(a.Tokens); {
	case reason == client.FinishStop && n <= a.Job.MinTokens:
		return []string{fmt.Sprintf("min_tokens: the answer ends after %d tokens, where its format allows nothing else", n)}
	case reason == client.FinishLength && n < a.Job.MinTokens && a.Job.Lease == nil:
		return []string{fmt.Sprintf("min_tokens: there is room for only %d tokens", n)}
	}
	return nil
}

// Sample adds a token to the answer, and appends its log-probability to logprobs if the job asks for them.
func (a *Answer) Sample(sampler *sampling.Sampler, logits []float32, logprobs []client.Logprob) ([]client.Logprob, error) {
	choice, err := a.choose(sampler, logits)
	if err != nil {
		return logprobs, err
	}
	a.Tokens = append(a.Tokens, choice.Token)
	if a.Job.Logprobs == nil {
		return logprobs, nil
	}
	logprob := client.Logprob{
		Token: choice.Token, Logprob: choice.Logprob, Top: slices.Grow([]client.Logprob(nil), len(choice.Top)),
	}
	for _, alternative := range choice.Top {
		logprob.Top = append(logprob.Top, client.Logprob{Token: alternative.Token, Logprob: alternative.Score})
	}
	return append(logprobs, logprob), nil
}

func (a *Answer) choose(sampler *sampling.Sampler, logits []float32) (sampling.Choice, error) {
	if a.matcher == nil {
		return sampler.Next(logits)
	}
	allowed, err := a.matcher.Allowed()
	if err != nil {
		return sampling.Choice{}, client.ErrInvalidJob.Withf("%v", err)
	}
	choice, err := sampler.NextOf(logits, allowed)
	if err != nil {
		return choice, err
	}
	return choice, a.matcher.Accept(choice.Token)
}

// Grammar returns nil for a free answer.
func (a *Answer) Grammar() *constrain.Grammar {
	if a.matcher == nil {
		return nil
	}
	return a.matcher.Grammar()
}

// Forced appends the tokens that most likely spell the text which the grammar forces next.
func (a *Answer) Forced(tokens []int32) []int32 {
	if a.matcher == nil {
		return tokens
	}
	return a.matcher.Forced(tokens)
}

// IsMaskReady reports whether the next Sample has its mask, and so may run on the engine's loop. If not, PrepareMask comes first.
func (a *Answer) IsMaskReady() bool { return a.matcher == nil || a.matcher.IsReady() }

// PrepareMask works out which tokens may come next. That may take long, so it must not run on the engine's loop.
func (a *Answer) PrepareMask(ctx context.Context) error {
	if a.matcher == nil {
		return nil
	}
	return a.matcher.Prepare(ctx)
}
