package openai

import (
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// chatChoices writes the choices of a chat.
type chatChoices struct {
	hasTools, hidesReasoning bool
	sent                     []chatProgress // for each choice
}

type chatProgress struct {
	hasBegun bool
	calls    dialect.Calls
}

func (*chatChoices) kinds() (whole, chunk string) { return "chat.completion", "chat.completion.chunk" }

func (c *chatChoices) whole(_ int, answer *intake.Answer) object {
	message := object{"role": "assistant", "content": answer.Text, "refusal": nil}
	if answer.Reasoning != "" && !c.hidesReasoning {
		message["reasoning_content"] = answer.Reasoning
	}
	calls := answer.ToolCalls
	if answer.PartialToolCall != nil {
		calls = append(slices.Clip(calls), *answer.PartialToolCall)
	}
	if len(calls) > 0 {
		message["tool_calls"] = calls
		if answer.Text == "" {
			message["content"] = nil
		}
	}
	choice := object{"message": message}
	if answer.Packed.Len() > 0 {
		choice["logprobs"] = chatLogprobs(answer.Packed.All())
	}
	return choice
}

func (c *chatChoices) idle(index int) object { return c.next(intake.Event{Job: index}) }

func (c *chatChoices) next(e intake.Event) object {
	sent, delta := &c.sent[e.Job], object{}
	if !sent.hasBegun {
		delta["role"] = "assistant"
	}
	// Text that is held back may turn out to be a call, whose message has no content at all.
	if e.Delta.Text != "" || !sent.hasBegun && !c.hasTools {
		delta["content"] = e.Delta.Text
	}
	sent.hasBegun = true
	if e.Delta.Reasoning != "" && !c.hidesReasoning {
		delta["reasoning_content"] = e.Delta.Reasoning
	}
	if fragments := sent.calls.Fragments(&e.Delta); len(fragments) > 0 {
		delta["tool_calls"] = dialect.ArrayOf(slices.Values(fragments), callFragment)
	}
	choice := object{"delta": delta}
	if len(e.Delta.Logprobs) > 0 {
		choice["logprobs"] = chatLogprobs(slices.Values(e.Delta.Logprobs))
	}
	return choice
}

func callFragment(f client.ToolCallDelta) any {
	if f.Name == "" {
		return object{"index": f.Index, "function": object{"arguments": f.Arguments}}
	}
	return object{"index": f.Index, "id": f.ID, "type": "function", "function": object{"name": f.Name, "arguments": f.Arguments}}
}
