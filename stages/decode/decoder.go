package decode

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/draft"
	"github.com/sluice/sluice/internal/text/sampling"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/generation"
)

// decoder samples an answer into an outbox. It is an engine.Decoder.
type decoder struct {
	engine  *engine.Engine
	answer  *generation.Answer
	sampler *sampling.Sampler
	box     *outbox
	forced  *forcedTokens // nil without speculation
	hidden  []float32     // of the position that is being sampled, if the task sends those

	plannedTokens int // answer.MaxTokens, before this engine's context lowered it

	// Of one call to the engine.
	ctx  context.Context
	mask *nextMask
	err  error

	logprobs []stages.Logprob // scratch
}

// fillOutbox samples until the answer is complete, the outbox is full, or a mask is late.
func (d *decoder) fillOutbox(ctx context.Context, task *stages.Task, sequence *engine.Sequence, mask *nextMask) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d.ctx, d.mask = ctx, mask
	err := generation.Account(task, sequence, func() error {
		_, err := sequence.Decode(ctx, d.answer.Tokens[len(d.answer.Tokens)-1], d)
		return err
	})
	if err != nil {
		cancel()
	}
	maskErr := mask.finish(func(logits []float32) {
		if err == nil {
			d.sample(logits)
		}
	})
	return cmp.Or(err, maskErr, d.err)
}

func (d *decoder) sample(logits []float32) (token int32, more bool) {
	d.logprobs, d.err = d.answer.Sample(d.sampler, logits, d.logprobs[:0])
	if d.err != nil {
		return 0, false
	}
	d.fitToContext(len(d.answer.Tokens))
	token = d.answer.Tokens[len(d.answer.Tokens)-1]
	d.forced.follow(d.answer)
	return token, d.box.put(token, d.logprobs, d.hidden) && d.answer.FinishReason() == ""
}

// fitToContext limits the answer to the context as it is now. That may be shorter than prefill's was, and may grow again.
func (d *decoder) fitToContext(leastTokens int) {
	d.answer.MaxTokens = max(leastTokens, min(d.plannedTokens, d.engine.Context()-d.answer.PromptTokens))
}

// warnings says so if the context has ended the answer before its plan.
func (d *decoder) warnings() []string {
	tokens := len(d.answer.Tokens)
	if d.answer.FinishReason() != client.FinishLength || tokens >= d.plannedTokens {
		return nil
	}
	return []string{fmt.Sprintf("max_tokens: the answer ends after %d tokens and not %d, since decode's context is shorter than "+
		"when the job began: its worker was resized, or has less memory than prefill's", tokens, d.plannedTokens)}
}

func (d *decoder) Pick(logits []float32) (token int32, more bool) {
	if d.mask.holdIfLate(logits) {
		return 0, false
	}
	token, more = d.sample(logits)
	return token, more && d.mask.begin(d.ctx)
}

func (d *decoder) Guess(dst []draft.Guess) []draft.Guess { return d.forced.guess(dst) }

func (d *decoder) Left() int { return d.answer.MaxTokens - len(d.answer.Tokens) }

// forcedTokens guesses the tokens of the text that an answer's grammar forces. Nil guesses none.
type forcedTokens struct {
	tokens []int32
	// The last token is less sure than the inner ones, since it may also take in what follows the forced text.
	inner, last draft.Odds
}

// follow scores the guess at the answer's last token, and finds the next ones. No mask may be under way.
func (f *forcedTokens) follow(answer *generation.Answer) {
	if f == nil {
		return
	}
	if len(f.tokens) > 0 {
		odds, _ := f.odds(0)
		odds.Record(f.tokens[0] == answer.Tokens[len(answer.Tokens)-1])
	}
	f.tokens = answer.Forced(f.tokens[:0])
}

func (f *forcedTokens) odds(index int) (odds *draft.Odds, prior float32) {
	if index == len(f.tokens)-1 {
		return &f.last, 0.7
	}
	return &f.inner, 0.9
}

func (f *forcedTokens) guess(dst []draft.Guess) []draft.Guess {
	for i := 0; f != nil && i < len(f.tokens); i++ {
		odds, prior := f.odds(i)
		dst = append(dst, draft.Guess{Token: f.tokens[i], Chance: odds.Chance(prior)})
	}
	return dst
}
