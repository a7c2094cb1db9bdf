package openai

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// reply puts the answers to one request in OpenAI's shapes.
type reply struct {
	*request
	created int64
	choices []progress
}

// progress is how much of a choice has been sent.
type progress struct {
	begun             bool
	calls, characters int
}

func newReply(r *request) *reply {
	return &reply{request: r, created: time.Now().Unix(), choices: make([]progress, len(r.Prompts)*r.Choices)}
}

// envelope takes the name of the model that wrote the choices. Only a pipeline without a model has none.
func (r *reply) envelope(model string, choices array) object {
	kind := "text_completion"
	if r.chat && r.stream {
		kind = "chat.completion.chunk"
	} else if r.chat {
		kind = "chat.completion"
	}
	return object{"id": r.ID, "object": kind, "created": r.created, "model": cmp.Or(model, r.model), "choices": choices}
}

func (r *reply) whole(answers []intake.Answer) object {
	body := r.envelope(answers[0].Model, func(yield func(any) bool) {
		for i := range answers {
			if !yield(r.wholeChoice(i, &answers[i])) {
				return
			}
		}
	})
	body["usage"] = r.usage(answers)
	return body
}

func (r *reply) wholeChoice(index int, answer *intake.Answer) object {
	choice := r.choice(intake.Event{Job: index, Delta: client.Delta{Text: answer.Text}, FinishReason: answer.FinishReason})
	if answer.Packed.Len() > 0 {
		choice["logprobs"] = r.logprobs(index, answer.Packed.All())
	}
	if !r.chat {
		return choice
	}
	message := object{"role": "assistant", "content": answer.Text, "refusal": nil}
	if answer.Reasoning != "" {
		message["reasoning_content"] = answer.Reasoning
	}
	if len(answer.ToolCalls) > 0 {
		message["tool_calls"] = answer.ToolCalls
		if answer.Text == "" {
			message["content"] = nil
		}
	}
	choice["message"] = message
	return choice
}

func (r *reply) chunk(e intake.Event) object {
	first := !r.choices[e.Job].begun
	choice := r.choice(e)
	if len(e.Delta.Logprobs) > 0 {
		choice["logprobs"] = r.logprobs(e.Job, slices.Values(e.Delta.Logprobs))
	}
	if r.chat {
		choice["delta"] = r.delta(e, first)
	}
	body := r.envelope(e.Model, func(yield func(any) bool) { yield(choice) })
	if r.includeUsage {
		body["usage"] = nil
	}
	return body
}

func (r *reply) delta(e intake.Event, first bool) object {
	delta := object{}
	if first {
		delta["role"] = "assistant"
	}
	// Text that is held back may turn out to be a call, whose message has no content at all.
	if e.Delta.Text != "" || first && !r.hasTools {
		delta["content"] = e.Delta.Text
	}
	if e.Delta.Reasoning != "" {
		delta["reasoning_content"] = e.Delta.Reasoning
	}
	var calls []object
	for _, call := range e.Delta.ToolCalls {
		sent := &r.choices[e.Job].calls
		calls = append(calls, object{"index": *sent, "id": call.ID, "type": call.Type, "function": call.Function})
		delta["tool_calls"] = calls
		*sent++
	}
	return delta
}

func (r *reply) usageChunk(answers []intake.Answer) object {
	body := r.envelope(answers[0].Model, func(func(any) bool) {})
	body["usage"] = r.usage(answers)
	return body
}

// choice has all but the log-probabilities, and a chat's message or delta.
func (r *reply) choice(e intake.Event) object {
	choice := object{"index": e.Job, "finish_reason": nil, "logprobs": nil}
	if e.FinishReason != "" {
		choice["finish_reason"] = e.FinishReason
	}
	sent := &r.choices[e.Job]
	if r.echoes != nil && !sent.begun {
		choice["text"] = r.echoes[e.Job/r.Choices] + e.Delta.Text
	} else if !r.chat {
		choice["text"] = e.Delta.Text
	}
	sent.begun = true
	return choice
}

func (r *reply) logprobs(choice int, logprobs iter.Seq[client.Logprob]) object {
	if r.chat {
		return chatLogprobs(logprobs)
	}
	return r.choices[choice].textLogprobs(logprobs)
}

// usage counts each prompt once. KV that its choices shared with each other does not count as cached.
func (r *reply) usage(answers []intake.Answer) object {
	var prompt, cached, completion int
	for choices := range slices.Chunk(answers, r.Choices) {
		var none client.Usage // from a pipeline without a model
		first := cmp.Or(choices[0].Usage, &none)
		leastCached := first.CachedTokens
		for _, choice := range choices {
			usage := cmp.Or(choice.Usage, &none)
			completion += usage.CompletionTokens
			leastCached = min(leastCached, usage.CachedTokens)
		}
		prompt += first.PromptTokens
		cached += leastCached
	}
	return object{
		"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion,
		"prompt_tokens_details": object{"cached_tokens": cached},
	}
}
