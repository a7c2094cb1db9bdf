package openai

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// message is one of a chat's messages.
type message struct {
	Role             string          `json:"role"`
	Content          dialect.Span    `json:"content"`
	Name             string          `json:"name"`
	Refusal          string          `json:"refusal"`
	ReasoningContent string          `json:"reasoning_content"`
	Reasoning        string          `json:"reasoning"` // vLLM's name
	ToolCalls        json.RawMessage `json:"tool_calls"`
	ToolCallID       string          `json:"tool_call_id"`
	Audio            any             `json:"audio"`
	FunctionCall     any             `json:"function_call"`
}

// part is one of the parts of a message's content.
type part struct{ Type, Text, Refusal, Thinking, Reasoning string }

func (m *message) translate(path string) (client.Message, error) {
	if m.Audio != nil || m.FunctionCall != nil {
		return client.Message{}, client.ErrInvalidJob.Withf("%s: audio and function_call are not supported; use text and tool_calls", path)
	}
	text, reasoning, err := m.readContent(path + ".content")
	return client.Message{
		Role: m.Role, Content: paragraphs(text, m.Refusal), ReasoningContent: paragraphs(m.ReasoningContent, m.Reasoning, reasoning),
		Name: m.Name, ToolCalls: dialect.Present(m.ToolCalls), ToolCallID: m.ToolCallID,
	}, err
}

// paragraphs joins the texts of several fields for one thing, as prefill does for a job. Some clients put the same text in each.
func paragraphs(texts ...string) string {
	var distinct []string
	for _, text := range texts {
		if text != "" && !slices.Contains(distinct, text) {
			distinct = append(distinct, text)
		}
	}
	return strings.Join(distinct, "\n\n")
}

// readContent reads a string or a list of parts. Clients that serve several APIs also send the others' types of part.
func (m *message) readContent(path string) (text, reasoning string, err error) {
	if m.Content.Decode(path, &text) == nil {
		return text, "", nil
	}
	var parts []part
	if m.Content.Decode(path, &parts) != nil {
		found := wire.Clip(string(m.Content[:min(len(m.Content), 80)]), 40)
		return "", "", client.ErrInvalidJob.Withf("%s must be a string or an array of parts (found %s)", path, found)
	}
	var texts, thoughts []string
	for _, part := range parts {
		switch {
		case part.Type == "text" || part.Type == "refusal" || part.Type == "input_text" || part.Type == "output_text":
			texts = append(texts, part.Text+part.Refusal)
		case m.Role == "assistant" && (part.Type == "thinking" || part.Type == "reasoning"):
			thoughts = append(thoughts, paragraphs(part.Thinking, part.Reasoning, part.Text))
		default:
			return "", "", client.ErrInvalidJob.Withf("%s has a part of the type %.40q, and only text is supported", path, part.Type)
		}
	}
	return strings.Join(texts, "\n"), strings.Join(thoughts, "\n"), nil
}
