package openai

import (
	"fmt"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/wire"
)

// object is a JSON object. The specification tells null from absent in many places, which a map says most plainly.
type object = map[string]any

// reply spells the answers to one request.
type reply struct {
	*request
	created   int64
	modelName func() string
	choices   []progress
}

// progress is how much of a choice has been sent.
type progress struct {
	begun             bool
	calls, characters int
}

// newReply asks for the model's name only when there is output, since the model may be loading until then.
func newReply(r *request, modelName func() string) *reply {
	return &reply{request: r, created: time.Now().Unix(), modelName: sync.OnceValue(modelName), choices: make([]progress, len(r.jobs))}
}

func (r *reply) envelope(choices []object) object {
	kind := "text_completion"
	if r.chat && r.stream {
		kind = "chat.completion.chunk"
	} else if r.chat {
		kind = "chat.completion"
	}
	return object{"id": r.id, "object": kind, "created": r.created, "model": r.modelName(), "choices": choices}
}

func (r *reply) whole(results []wire.Result) object {
	choices := make([]object, len(results))
	for i, result := range results {
		all := wire.Delta{Text: result.Text, Logprobs: result.Logprobs}
		if choices[i] = r.choice(event{i, all, result.FinishReason}); !r.chat {
			continue
		}
		message := object{"role": "assistant", "content": result.Text, "refusal": nil}
		if result.Reasoning != "" {
			message["reasoning_content"] = result.Reasoning
		}
		if len(result.ToolCalls) > 0 {
			if message["tool_calls"] = result.ToolCalls; result.Text == "" {
				message["content"] = nil
			}
		}
		choices[i]["message"] = message
	}
	body := r.envelope(choices)
	body["usage"] = r.usage(results)
	return body
}

func (r *reply) chunk(e event) object {
	first := !r.choices[e.choice].begun
	choice := r.choice(e)
	if r.chat {
		choice["delta"] = r.delta(e, first)
	}
	body := r.envelope([]object{choice})
	if r.includeUsage {
		body["usage"] = nil
	}
	return body
}

func (r *reply) delta(e event, first bool) object {
	delta := object{}
	if first {
		delta["role"] = "assistant"
	}
	// Text that is held back may turn out to be a call, whose message has no content at all.
	if e.delta.Text != "" || first && r.jobs[e.choice].ToolMode() == wire.ToolsNone {
		delta["content"] = e.delta.Text
	}
	if e.delta.Reasoning != "" {
		delta["reasoning_content"] = e.delta.Reasoning
	}
	var calls []object
	for _, call := range e.delta.ToolCalls {
		sent := &r.choices[e.choice].calls
		calls = append(calls, object{"index": *sent, "id": call.ID, "type": call.Type, "function": call.Function})
		delta["tool_calls"] = calls
		*sent++
	}
	return delta
}

func (r *reply) usageChunk(results []wire.Result) object {
	body := r.envelope([]object{})
	body["usage"] = r.usage(results)
	return body
}

// choice has all but a chat's message or delta.
func (r *reply) choice(e event) object {
	choice := object{"index": e.choice, "finish_reason": nil, "logprobs": nil}
	if e.finishReason != "" {
		choice["finish_reason"] = e.finishReason
	}
	sent := &r.choices[e.choice]
	if !r.chat {
		if choice["text"] = e.delta.Text; r.echo && !sent.begun {
			choice["text"] = r.jobs[e.choice].Prompt.Text + e.delta.Text
		}
	}
	switch sent.begun = true; {
	case len(e.delta.Logprobs) == 0:
	case r.chat:
		choice["logprobs"] = object{"content": chatLogprobs(e.delta.Logprobs), "refusal": nil}
	default:
		choice["logprobs"] = sent.textLogprobs(e.delta.Logprobs)
	}
	return choice
}

// usage counts each prompt once, however many choices it has.
func (r *reply) usage(results []wire.Result) object {
	var prompt, cached, completion int
	for i, result := range results {
		if result.Usage == nil { // a pipeline without a model
			continue
		}
		if completion += result.Usage.CompletionTokens; i%r.perPrompt == 0 {
			prompt, cached = prompt+result.Usage.PromptTokens, cached+result.Usage.CachedTokens
		}
	}
	return object{
		"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion,
		"prompt_tokens_details": object{"cached_tokens": cached},
	}
}

func chatLogprobs(logprobs []wire.Logprob) []object {
	entry := func(logprob wire.Logprob) object {
		numbers := make([]int, len(logprob.Bytes))
		for i, b := range logprob.Bytes {
			numbers[i] = int(b)
		}
		return object{"token": tokenName(logprob), "logprob": logprob.Logprob, "bytes": numbers}
	}
	entries := make([]object, len(logprobs))
	for i, logprob := range logprobs {
		top := make([]object, len(logprob.Top))
		for j, alternative := range logprob.Top {
			top[j] = entry(alternative)
		}
		entries[i] = entry(logprob)
		entries[i]["top_logprobs"] = top
	}
	return entries
}

func (p *progress) textLogprobs(logprobs []wire.Logprob) object {
	var tokens, scores, tops, offsets []any
	for _, logprob := range logprobs {
		top := object{tokenName(logprob): logprob.Logprob}
		for _, alternative := range logprob.Top {
			if _, taken := top[tokenName(alternative)]; !taken { // special tokens all have the empty name
				top[tokenName(alternative)] = alternative.Logprob
			}
		}
		tokens, scores = append(tokens, tokenName(logprob)), append(scores, logprob.Logprob)
		tops, offsets = append(tops, top), append(offsets, p.characters)
		for _, b := range logprob.Bytes {
			if utf8.RuneStart(b) {
				p.characters++
			}
		}
	}
	return object{"tokens": tokens, "token_logprobs": scores, "top_logprobs": tops, "text_offset": offsets}
}

// tokenName is a token's text, or its bytes written out if it holds part of a character.
func tokenName(logprob wire.Logprob) string {
	if utf8.Valid(logprob.Bytes) {
		return string(logprob.Bytes)
	}
	name := "bytes:"
	for _, b := range logprob.Bytes {
		name += fmt.Sprintf(`\x%02x`, b)
	}
	return name
}
