package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

type chatFields struct {
	Messages []struct {
		Role             string          `json:"role"`
		Content          json.RawMessage `json:"content"`
		Name             string          `json:"name"`
		Refusal          string          `json:"refusal"`
		ReasoningContent string          `json:"reasoning_content"`
		ToolCalls        json.RawMessage `json:"tool_calls"`
		ToolCallID       string          `json:"tool_call_id"`
		Audio            any             `json:"audio"`
		FunctionCall     any             `json:"function_call"`
	} `json:"messages"`
	Logprobs           bool               `json:"logprobs"`
	TopLogprobs        int                `json:"top_logprobs"`
	Tools              json.RawMessage    `json:"tools"`
	ToolChoice         *client.ToolChoice `json:"tool_choice"`
	ParallelToolCalls  *bool              `json:"parallel_tool_calls"`
	ReasoningEffort    string             `json:"reasoning_effort"`
	ChatTemplateKwargs json.RawMessage    `json:"chat_template_kwargs"`
}

func parseChat(body []byte) (*dialect.Request, error) {
	var shared sharedFields
	var f chatFields
	err := dialect.Decode(body, refusals(), &shared, &f)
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
	if f.Logprobs {
		job.Logprobs = &f.TopLogprobs
	}
	for i, m := range f.Messages {
		if m.Audio != nil || m.FunctionCall != nil {
			return nil, client.ErrInvalidJob.Withf("messages[%d]: audio and function_call are not supported; use text and tool_calls", i)
		}
		content, err := textOf(m.Content)
		if err != nil {
			return nil, client.ErrInvalidJob.Withf("messages[%d].content %v", i, err)
		}
		job.Messages = append(job.Messages, client.Message{
			Role: m.Role, Content: cmp.Or(content, m.Refusal), Name: m.Name, ReasoningContent: m.ReasoningContent,
			ToolCalls: dialect.Present(m.ToolCalls), ToolCallID: m.ToolCallID,
		})
	}
	return shared.request("chatcmpl-", []client.Job{job}, func(count int) choices {
		return &chatChoices{hasTools: job.ToolMode() != client.ToolsNone, sent: make([]chatProgress, count)}
	})
}

// textOf reads content, which is a string or a list of parts.
func textOf(content json.RawMessage) (text string, err error) {
	if content == nil || json.Unmarshal(content, &text) == nil {
		return text, nil
	}
	var parts []struct{ Type, Text, Refusal string }
	if json.Unmarshal(content, &parts) != nil {
		return "", fmt.Errorf("must be a string or an array of parts (found %s)", wire.Clip(string(content), 40))
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = part.Text + part.Refusal
		if part.Type != "text" && part.Type != "refusal" {
			return "", fmt.Errorf("has a part of the type %.40q, and only text is supported", part.Type)
		}
	}
	return strings.Join(texts, "\n"), nil
}
