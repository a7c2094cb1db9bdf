package messages

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// reply puts an answer in the API's shapes.
type reply struct {
	pipeline                dialect.Pipeline
	id, model               string
	maxTokens, budgetTokens int
	// hasThinking allows thinking blocks. A caller that asked for none reads its text from content[0].
	hasThinking bool
	// sealsThinking puts reasoning in a block's signature, and not in its text.
	sealsThinking bool
}

// message has no content and no end yet. It names the model that writes it, unless the pipeline has none.
func (r *reply) message(model string) object {
	return object{
		"id": r.id, "type": "message", "role": "assistant", "model": cmp.Or(model, r.model), "content": []object{},
		"stop_reason": nil, "stop_sequence": nil, "usage": r.usage(&client.Usage{}),
	}
}

func (r *reply) whole(answers []intake.Answer) object {
	answer := &answers[0]
	message := r.message(answer.Model)
	blocks := slices.DeleteFunc(dialect.BlocksOf(&answer.Result), func(b *dialect.Block) bool { return !r.shows(b.Kind) })
	for i, b := range blocks {
		if b.Kind == dialect.Call && !b.IsCut && !json.Valid([]byte(b.Text())) { // a custom stage may write anything
			b.IsCut = true
			answer.Warnings = append(answer.Warnings, fmt.Sprintf("content[%d].input is empty: the call's arguments are not JSON", i))
		}
	}
	message["content"] = dialect.ArrayOf(slices.Values(blocks), r.block)
	message["stop_reason"], message["stop_sequence"] = r.stop(answer)
	message["usage"] = r.usage(answer.Usage)
	return dialect.WithWarnings(message, r.warnings(answer))
}

func (r *reply) shows(kind dialect.Kind) bool {
	return r.maxTokens > 0 && (kind != dialect.Reasoning || r.hasThinking)
}

func (r *reply) block(b *dialect.Block) any {
	block := emptyBlock(b)
	switch {
	case b.Kind == dialect.Text:
		block["text"] = b.Text()
	case b.Kind == dialect.Call && !b.IsCut:
		block["input"] = json.RawMessage(b.Text())
	case b.Kind == dialect.Reasoning:
		block["signature"] = r.signature(b)
		if !r.sealsThinking {
			block["thinking"] = b.Text()
		}
	}
	return block
}

func (r *reply) signature(b *dialect.Block) string {
	if r.sealsThinking {
		return dialect.Seal(b.Text())
	}
	return dialect.Seal("")
}

func emptyBlock(b *dialect.Block) object {
	switch b.Kind {
	case dialect.Reasoning:
		return object{"type": "thinking", "thinking": "", "signature": ""}
	case dialect.Call:
		return object{"type": "tool_use", "id": b.ID, "name": b.Name, "input": object{}}
	}
	return object{"type": "text", "text": ""}
}

func (r *reply) stop(answer *intake.Answer) (reason string, sequence *string) {
	isCut := answer.FinishReason == client.FinishLength
	switch {
	case isCut && answer.PartialToolCall == nil && r.fillsContext(answer):
		return "model_context_window_exceeded", nil
	case isCut || r.maxTokens == 0:
		return "max_tokens", nil
	case answer.FinishReason == client.FinishToolCalls:
		return "tool_use", nil
	case answer.StopString != "":
		return "stop_sequence", &answer.StopString
	}
	return "end_turn", nil
}

// fillsContext tells a full context from the other causes of an early "length", such as a call that broke off before its name.
func (r *reply) fillsContext(answer *intake.Answer) bool {
	u, context := answer.Usage, dialect.ContextOf(r.pipeline, answer.Model)
	return u.CompletionTokens < r.maxTokens && u.PromptTokens+u.CompletionTokens >= context
}

// usage divides the prompt's tokens, as the API does. Caching a prompt costs nothing, so none count as written to the cache.
func (r *reply) usage(u *client.Usage) object {
	usage := object{
		"input_tokens": u.PromptTokens - u.CachedTokens, "cache_read_input_tokens": u.CachedTokens, "cache_creation_input_tokens": 0,
		"output_tokens": min(u.CompletionTokens, r.maxTokens),
	}
	if u.ReasoningTokens > 0 {
		usage["output_tokens_details"] = object{"thinking_tokens": min(u.ReasoningTokens, r.maxTokens)}
	}
	return usage
}

func (r *reply) warnings(answer *intake.Answer) []string {
	used, budget := answer.Usage.ReasoningTokens, r.budgetTokens
	if budget == 0 || used <= budget {
		return answer.Warnings
	}
	return append(answer.Warnings, fmt.Sprintf("thinking.budget_tokens only picks a level of effort: the model thought for %d tokens", used))
}
