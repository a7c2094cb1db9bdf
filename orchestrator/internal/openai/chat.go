package openai

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

type chatFields struct {
	Messages             []message          `json:"messages"`
	Logprobs             bool               `json:"logprobs"`
	TopLogprobs          int                `json:"top_logprobs"`
	Tools                json.RawMessage    `json:"tools"`
	ToolChoice           *client.ToolChoice `json:"tool_choice"`
	ParallelToolCalls    *bool              `json:"parallel_tool_calls"`
	ReasoningEffort      string             `json:"reasoning_effort"`
	ChatTemplateKwargs   json.RawMessage    `json:"chat_template_kwargs"`
	IncludeReasoning     *bool              `json:"include_reasoning"`
	ContinueFinalMessage *bool              `json:"continue_final_message"`
	AddGenerationPrompt  *bool              `json:"add_generation_prompt"`
}

func parseChat(encoded []byte) (*dialect.Request, error) {
	var f chatFields
	return f.parse(encoded, &f)
}

// parse reads a body into target, which is f or embeds it.
func (f *chatFields) parse(encoded []byte, target any) (*dialect.Request, error) {
	b, err := decode(encoded, target,
		dialect.Refusal{Field: "echo", Harmless: "false", Advice: "a chat's answer has only the new text"},
		dialect.Refusal{Field: "add_special_tokens", Harmless: "false", Advice: "the chat template adds them"})
	switch {
	case err != nil:
		return nil, err
	case len(f.Messages) == 0:
		return nil, client.ErrInvalidJob.Withf("messages must hold at least one message")
	case f.TopLogprobs < 0 || f.TopLogprobs > wire.MaxLogprobs || f.TopLogprobs > 0 && !f.Logprobs:
		return nil, client.ErrInvalidJob.Withf(`top_logprobs must be from 0 to %d, and needs "logprobs": true`, wire.MaxLogprobs)
	}
	job := client.Job{
		Tools: dialect.Present(f.Tools), ToolChoice: f.ToolChoice, ParallelToolCalls: f.ParallelToolCalls,
		ReasoningEffort: f.ReasoningEffort, ChatTemplateKwargs: dialect.Present(f.ChatTemplateKwargs),
	}
	job.ContinueFinalMessage, err = f.continues()
	if err != nil {
		return nil, err
	}
	if f.Logprobs {
		job.Logprobs = new(f.TopLogprobs)
	}
	for i, m := range f.Messages {
		translated, err := m.translate(fmt.Sprintf("messages[%d]", i))
		if err != nil {
			return nil, err
		}
		job.Messages = append(job.Messages, translated)
	}
	return b.finish("chatcmpl-", []client.Job{job}, func(count int) choices {
		return &chatChoices{
			hasTools: job.ToolMode() != client.ToolsNone, hidesReasoning: !*cmp.Or(f.IncludeReasoning, new(true)),
			sent: make([]chatProgress, count),
		}
	})
}

// continues reads the two fields by which vLLM says whether the answer is a new turn.
func (f *chatFields) continues() (*bool, error) {
	continues, opens := f.ContinueFinalMessage, f.AddGenerationPrompt
	switch {
	case opens == nil:
		return continues, nil
	case continues != nil && *continues == *opens:
		return nil, client.ErrInvalidJob.Withf("add_generation_prompt must be the opposite of continue_final_message")
	case !*opens && f.Messages[len(f.Messages)-1].Role != "assistant":
		return nil, client.ErrInvalidJob.Withf("add_generation_prompt is false, which needs a last assistant message to continue")
	}
	return new(!*opens), nil
}
