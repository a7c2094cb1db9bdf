package responses

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// inputItem has the fields of every type of item that is read.
type inputItem struct {
	Type             string         `json:"type"`
	ID               string         `json:"id"`
	Role             string         `json:"role"`
	Status           string         `json:"status"`
	Content          dialect.Span   `json:"content"`
	Summary          dialect.Span   `json:"summary"`
	EncryptedContent string         `json:"encrypted_content"`
	CallID           string         `json:"call_id"`
	Namespace        string         `json:"namespace"`
	Name             string         `json:"name"`
	Arguments        dialect.Span   `json:"arguments"`
	Input            dialect.Span   `json:"input"`
	Output           dialect.Span   `json:"output"`
	Tools            []dialect.Span `json:"tools"`
}

// history turns items into messages.
type history struct {
	tools    *toolbox
	request  *dialect.Request
	messages []client.Message
	turn     turn
}

// turn gathers adjacent items of the assistant, which are one message to a chat template.
type turn struct {
	isBegun         bool
	reasoning, text []string
	calls           []client.ToolCall
	// isUnfinished says that the last item is a message that broke off.
	isUnfinished bool
}

// readInput gives the job its messages, and the response the tools that the input adds.
func readInput(job *client.Job, f *fields, r *response) error {
	h := history{tools: &r.tools, request: r.request}
	if f.Instructions != nil && *f.Instructions != "" {
		h.add(client.Message{Role: "system", Content: *f.Instructions})
	}
	if err := h.read(f.Input); err != nil {
		return err
	}
	job.ContinueFinalMessage = new(h.turn.isUnfinished && len(h.turn.calls) == 0)
	h.endTurn()
	job.Messages = h.messages
	if len(job.Messages) == 0 {
		return client.ErrInvalidJob.Withf("input must be a string, or an array with at least one message")
	}
	return nil
}

func (h *history) read(input dialect.Span) error {
	if input.IsString() {
		return h.readMessage("input", &inputItem{Role: "user", Content: input})
	}
	var items []dialect.Span
	if input.Decode("input", &items) != nil {
		return client.ErrInvalidJob.Withf("input must be a string or an array of items")
	}
	for i, encoded := range items {
		path := fmt.Sprintf("input[%d]", i)
		var item inputItem
		if err := encoded.Decode(path, &item); err != nil {
			return err
		}
		if err := h.readItem(path, &item); err != nil {
			return err
		}
	}
	return nil
}

func (h *history) readItem(path string, item *inputItem) error {
	if item.Type == "" && item.Role == "" && item.ID != "" {
		item.Type = "item_reference"
	}
	switch item.Type {
	case "", "message":
		return h.readMessage(path, item)
	case "agent_message": // from one of Codex's agents to another
		item.Role = "user"
		return h.readMessage(path, item)
	case "reasoning":
		return h.readReasoning(path, item)
	case "function_call", "custom_tool_call":
		return h.readCall(path, item)
	case "function_call_output", "custom_tool_call_output":
		return h.readOutput(path, item)
	case "additional_tools", "tool_search_output":
		_, err := h.tools.add(path+".tools", item.Tools)
		return err
	case "item_reference":
		return client.ErrInvalidJob.Withf("%s is an item_reference, which is not supported: nothing is stored, so send the item itself", path)
	}
	// A conversation that began on another server may hold the calls of its hosted tools.
	if strings.HasSuffix(item.Type, "_call") || strings.HasSuffix(item.Type, "_call_output") || strings.HasPrefix(item.Type, "mcp_") {
		h.request.Warn("%s is not shown to the model: the type %.40q is not supported", path, item.Type)
		return nil
	}
	return client.ErrInvalidJob.Withf("%s has the type %.40q, which is not supported", path, item.Type)
}

func (h *history) readMessage(path string, item *inputItem) error {
	if item.Role == "" {
		return client.ErrInvalidJob.Withf("%s.role is missing", path)
	}
	if err := oneOf(path+".role", item.Role, "user", "assistant", "system", "developer"); err != nil {
		return err
	}
	if item.Role != "assistant" {
		content, err := contentOf(path+".content", item.Content)
		h.add(content.Message(item.Role))
		return err
	}
	text, err := textOf(path+".content", item.Content)
	t := &h.turn
	if len(t.text) > 0 && text != "" && !t.isUnfinished { // the rest of an unfinished message follows it directly
		t.text = append(t.text, "\n\n")
	}
	if text != "" {
		t.text = append(t.text, text)
	}
	t.isBegun, t.isUnfinished = true, item.Status == inProgress || item.Status == incomplete
	return err
}

// readReasoning takes the fullest form that the client has sent back.
func (h *history) readReasoning(path string, item *inputItem) error {
	content, contentErr := textOf(path+".content", item.Content)
	summary, summaryErr := textOf(path+".summary", item.Summary)
	decoded, isOurs := dialect.Unseal(item.EncryptedContent)
	if content == "" && item.EncryptedContent != "" && !isOurs {
		h.request.Warn("%s.encrypted_content is not shown to the model: another server wrote it", path)
	}
	if text := cmp.Or(content, decoded, summary); text != "" {
		h.turn.reasoning = append(h.turn.reasoning, text)
		h.turn.isBegun, h.turn.isUnfinished = true, false
	}
	return cmp.Or(contentErr, summaryErr)
}

func (h *history) readCall(path string, item *inputItem) error {
	if item.Name == "" {
		return client.ErrInvalidJob.Withf("%s.name is missing", path)
	}
	var arguments, input string
	if err := cmp.Or(item.Arguments.Decode(path+".arguments", &arguments), item.Input.Decode(path+".input", &input)); err != nil {
		return err
	}
	if item.Type == "custom_tool_call" {
		arguments = customArguments(input)
	}
	function := client.FunctionCall{Name: functionName(item.Namespace, item.Name), Arguments: arguments}
	h.turn.calls = append(h.turn.calls, client.ToolCall{ID: item.CallID, Type: "function", Function: function})
	h.turn.isBegun, h.turn.isUnfinished = true, false
	return nil
}

func (h *history) readOutput(path string, item *inputItem) error {
	content, err := contentOf(path+".output", item.Output)
	message := content.Message("tool")
	message.ToolCallID = item.CallID
	if item.Name != "" {
		message.Name = functionName(item.Namespace, item.Name)
	}
	h.add(message)
	return err
}

func (h *history) add(message client.Message) {
	h.endTurn()
	h.messages = append(h.messages, message)
}

func (h *history) endTurn() {
	t := h.turn
	h.turn = turn{}
	if !t.isBegun {
		return
	}
	h.messages = append(h.messages, client.Message{
		Role: "assistant", Content: strings.Join(t.text, ""), ReasoningContent: strings.Join(t.reasoning, "\n\n"),
		ToolCalls: dialect.CallsJSON(t.calls),
	})
}

// part is one of the parts of an item's content.
type part struct {
	Type, Text, Refusal string
	ImageURL            string `json:"image_url"`
	FileID              string `json:"file_id"`
}

// textOf is contentOf for what the assistant has said.
func textOf(path string, encoded dialect.Span) (string, error) {
	content, err := contentOf(path, encoded)
	if err != nil {
		return "", err
	}
	return content.Text(path)
}

// contentOf reads a string, or a list of parts.
func contentOf(path string, encoded dialect.Span) (content dialect.Content, err error) {
	if encoded.IsNull() || encoded.IsString() {
		var text string
		err = encoded.Decode(path, &text)
		content.AddText(text)
		return content, err
	}
	var parts []part
	if json.Unmarshal(encoded, &parts) != nil {
		return content, client.ErrInvalidJob.Withf("%s must be a string, or an array of parts with a type and a text", path)
	}
	for i, part := range parts {
		switch part.Type {
		case "input_text", "output_text", "reasoning_text", "summary_text", "text", "refusal":
			content.AddText(part.Text + part.Refusal)
		case "input_image":
			if part.FileID != "" {
				return content, client.ErrInvalidJob.Withf("%s[%d].file_id is not supported: send the picture as a data URL in image_url", path, i)
			}
			if err := content.AddImageURL(fmt.Sprintf("%s[%d].image_url", path, i), part.ImageURL); err != nil {
				return content, err
			}
		default:
			return content, client.ErrInvalidJob.Withf("%s[%d] has the type %.40q, and only text and input_image are supported", path, i, part.Type)
		}
	}
	return content, nil
}
