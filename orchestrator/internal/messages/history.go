package messages

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

type message struct {
	Role         string       `json:"role"`
	Content      dialect.Span `json:"content"`
	ClearAt      string       `json:"clear_at"`
	OutputConfig outputConfig `json:"output_config"`
}

// billingHeader starts a line that Claude Code puts first in its system prompt. It is not meant for the model, and it
// changes between requests, so that no prompt with it would be found in the prefix cache.
const billingHeader = "x-anthropic-billing-header:"

// setMessages keeps every message in its place, so that each prompt of a conversation extends the one before.
func (f *fields) setMessages(job *client.Job, request *dialect.Request) error {
	if len(f.Messages) == 0 {
		return client.ErrInvalidJob.Withf("messages must hold at least one message")
	}
	system, err := textOf(f.System, "system", 0)
	if err != nil {
		return err
	}
	if strings.HasPrefix(system, billingHeader) {
		_, system, _ = strings.Cut(system, "\n")
	}
	h := history{request: request}
	if system != "" {
		h.messages = append(h.messages, client.Message{Role: "system", Content: system})
	}
	lastUser := -1
	for i, m := range f.Messages {
		if m.Role == "user" {
			lastUser = i
		}
	}
	for i, m := range f.Messages {
		if m.ClearAt == "next_user_message" && i < lastUser {
			continue
		}
		if err := h.add(m, fmt.Sprintf("messages[%d]", i)); err != nil {
			return err
		}
	}
	h.endTurn()
	job.Messages = h.messages
	return nil
}

// history turns messages of blocks into a job's messages. As in the API, messages in a row with one role are one turn.
type history struct {
	request  *dialect.Request
	messages []client.Message

	// The turn so far. Its role is empty between turns.
	role      string
	content   dialect.Content
	reasoning []string
	calls     []client.ToolCall
}

func (h *history) add(m message, path string) error {
	if !slices.Contains([]string{"user", "assistant", "system"}, m.Role) {
		return client.ErrInvalidJob.Withf("%s.role must be user, assistant or system (found %.40q)", path, m.Role)
	}
	if m.Content.IsNull() && m.Role != "system" { // which may hold only settings
		return client.ErrInvalidJob.Withf("%s.content is missing", path)
	}
	if m.Role != h.role {
		h.endTurn()
	}
	return eachBlock(m.Content, path+".content", func(b *block, path string) error {
		if b.Type == "tool_result" {
			return h.addResult(b, path)
		}
		h.role = m.Role
		if m.Role == "assistant" && slices.Contains([]string{"thinking", "redacted_thinking", "tool_use"}, b.Type) {
			return h.addOwn(b, path)
		}
		return b.addTo(&h.content, path, 0)
	})
}

// addOwn adds what only an assistant says.
func (h *history) addOwn(b *block, path string) error {
	if b.Type != "tool_use" {
		sealed, isOurs := dialect.Unseal(b.Signature)
		reasoning := cmp.Or(b.Thinking, sealed)
		if reasoning == "" && !isOurs && (b.Signature != "" || b.Data != "") {
			h.request.Warn("%s is thinking that another service encrypted, and was left out", path)
		}
		h.reasoning = appendText(h.reasoning, reasoning)
		return nil
	}
	if b.ID == "" || b.Name == "" {
		return client.ErrInvalidJob.Withf("%s needs an id and a name", path)
	}
	call := client.FunctionCall{Name: b.Name, Arguments: "{}"}
	if !b.Input.IsNull() {
		call.Arguments = string(b.Input)
	}
	h.calls = append(h.calls, client.ToolCall{ID: b.ID, Type: "function", Function: call})
	return nil
}

func (h *history) addResult(b *block, path string) error {
	if b.ToolUseID == "" {
		return client.ErrInvalidJob.Withf("%s.tool_use_id is missing", path)
	}
	content, err := contentOf(b.Content, path+".content", 1)
	result := content.Message("tool")
	result.ToolCallID = b.ToolUseID
	if b.IsError { // no template has a place for it
		const mark = "Error: "
		result.Content = mark + result.Content
		for i := range result.Images {
			result.Images[i].At += len(mark)
		}
	}
	h.endTurn()
	h.messages = append(h.messages, result)
	return err
}

func (h *history) endTurn() {
	if h.role == "" {
		return
	}
	turn := h.content.Message(h.role)
	turn.ReasoningContent, turn.ToolCalls = strings.Join(h.reasoning, "\n"), dialect.CallsJSON(h.calls)
	*h = history{request: h.request, messages: append(h.messages, turn)}
}
