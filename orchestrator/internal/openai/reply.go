package openai

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// choices writes what differs between the two routes: the fields of a choice beside its index and finish_reason.
type choices interface {
	// kinds returns the "object" of a whole answer and of a chunk.
	kinds() (whole, chunk string)
	whole(index int, answer *intake.Answer) object
	next(e intake.Event) object
	// idle adds nothing to a choice.
	idle(index int) object
}

// reply puts the answers to one request in OpenAI's shapes.
type reply struct {
	choices
	id, model    string
	created      int64
	perPrompt    int // choices
	includeUsage bool
	ended        []bool // for each choice
	// last is the chunk that ends the last choice. It waits for the timings, since many clients cannot read one without choices.
	last object
}

// envelope takes the name of the model that wrote the choices. Only a pipeline without a model has none.
func (r *reply) envelope(kind, model string, choices dialect.Array) object {
	return object{"id": r.id, "object": kind, "created": r.created, "model": cmp.Or(model, r.model), "choices": choices}
}

// numbered completes a choice.
func numbered(choice object, index int, finishReason string) object {
	choice["index"], choice["finish_reason"] = index, nil
	if finishReason != "" {
		choice["finish_reason"] = finishReason
	}
	if choice["logprobs"] == nil {
		choice["logprobs"] = nil // the specification wants the key
	}
	return choice
}

func (r *reply) body(answers []intake.Answer) object {
	kind, _ := r.kinds()
	body := r.envelope(kind, answers[0].Model, func(yield func(any) bool) {
		for i := range answers {
			if !yield(numbered(r.whole(i, &answers[i]), i, answers[i].FinishReason)) {
				return
			}
		}
	})
	body["usage"] = r.usage(answers)
	r.addChatPrompt(body, answers[0].PromptLogprobs)
	var warnings []string
	for i := range answers {
		warnings = append(warnings, answers[i].Warnings...)
	}
	slices.Sort(warnings)
	return dialect.WithWarnings(body, slices.Compact(warnings))
}

// addChatPrompt puts prompt_logprobs beside a chat's choices, which share one prompt. A completion has them in each choice.
func (r *reply) addChatPrompt(body object, prompt []client.PromptLogprob) {
	if _, isChat := r.choices.(*chatChoices); isChat && len(prompt) > 0 {
		body["prompt_logprobs"] = promptLogprobs(prompt, wire.MaxLogprobs)
	}
}

func (r *reply) chunk(model string, choices ...any) object {
	_, kind := r.kinds()
	chunk := r.envelope(kind, model, dialect.Array(slices.Values(choices)))
	if r.includeUsage {
		chunk["usage"] = nil
	}
	return chunk
}

func (r *reply) KeepAlive(out *dialect.Stream) {
	index := max(0, slices.Index(r.ended, false))
	out.Send(r.chunk(out.Model, numbered(r.idle(index), index, "")))
}

func (r *reply) Next(out *dialect.Stream, e intake.Event) {
	r.ended[e.Job] = e.FinishReason != ""
	chunk := r.chunk(out.Model, numbered(r.next(e), e.Job, e.FinishReason))
	if e.Job == 0 {
		r.addChatPrompt(chunk, e.Delta.PromptLogprobs)
	}
	chunk = dialect.WithWarnings(chunk, e.Warnings)
	if r.includeUsage || slices.Contains(r.ended, false) {
		out.Send(chunk)
	} else {
		r.last = chunk
	}
}

func (r *reply) End(out *dialect.Stream, answers []intake.Answer) {
	if r.includeUsage {
		r.last = r.chunk(out.Model)
		r.last["usage"] = r.usage(answers)
	}
	if r.last != nil {
		out.Send(out.Timings.AddTo(r.last))
	}
	out.SendText("[DONE]")
}

func (r *reply) Fail(out *dialect.Stream, f dialect.Failure) {
	if out.Started() {
		out.Send(out.Timings.AddTo(dialect.OpenAIError(f)))
	}
}

func (r *reply) usage(answers []intake.Answer) object {
	var total client.Usage
	for choices := range slices.Chunk(answers, r.perPrompt) {
		dialect.AddUsage(&total, choices)
	}
	usage := object{
		"prompt_tokens": total.PromptTokens, "completion_tokens": total.CompletionTokens,
		"total_tokens": total.PromptTokens + total.CompletionTokens, "prompt_tokens_details": object{"cached_tokens": total.CachedTokens},
	}
	if total.ReasoningTokens > 0 {
		usage["completion_tokens_details"] = object{"reasoning_tokens": total.ReasoningTokens}
	}
	return usage
}
