package openai

import (
	"encoding/json"
	"fmt"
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
type part struct {
	Type, Text, Refusal, Thinking, Reasoning string
	ImageURL                                 dialect.Span `json:"image_url"`
}

// addImage takes image_url as an object with a url, or as that string alone.
func (p *part) addImage(content *dialect.Content, path string) error {
	var image struct{ URL string }
	if p.ImageURL.Decode(path, &image.URL) != nil {
		if err := p.ImageURL.Decode(path, &image); err != nil {
			return err
		}
	}
	return content.AddImageURL(path, image.URL)
}

func (m *message) translate(path string) (client.Message, error) {
	if m.Audio != nil || m.FunctionCall != nil {
		return client.Message{}, client.ErrInvalidJob.Withf("%s: audio and function_call are not supported; use text and tool_calls", path)
	}
	content, reasoning, err := m.readContent(path + ".content")
	text, images := content.Join()
	return client.Message{
		Role: m.Role, Content: paragraphs(text, m.Refusal), Images: images,
		ReasoningContent: paragraphs(m.ReasoningContent, m.Reasoning, reasoning),
		Name:             m.Name, ToolCalls: dialect.Present(m.ToolCalls), ToolCallID: m.ToolCallID,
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
func (m *message) readContent(path string) (content dialect.Content, reasoning string, err error) {
	var text string
	if m.Content.Decode(path, &text) == nil {
		content.AddText(text)
		return content, "", nil
	}
	var parts []part
	if m.Content.Decode(path, &parts) != nil {
		found := wire.Clip(string(m.Content[:min(len(m.Content), 80)]), 40)
		return content, "", client.ErrInvalidJob.Withf("%s must be a string or an array of parts (found %s)", path, found)
	}
	var thoughts []string
	for i, part := range parts {
		switch {
		case part.Type == "text" || part.Type == "refusal" || part.Type == "input_text" || part.Type == "output_text":
			content.AddText(part.Text + part.Refusal)
		case part.Type == "image_url" || part.Type == "input_image":
			if err := part.addImage(&content, fmt.Sprintf("%s[%d].image_url", path, i)); err != nil {
				return content, "", err
			}
		case m.Role == "assistant" && (part.Type == "thinking" || part.Type == "reasoning"):
			thoughts = append(thoughts, paragraphs(part.Thinking, part.Reasoning, part.Text))
		default:
			return content, "", client.ErrInvalidJob.Withf("%s has a part of the type %.40q, and only text and image_url are supported", path, part.Type)
		}
	}
	return content, strings.Join(thoughts, "\n"), nil
}
