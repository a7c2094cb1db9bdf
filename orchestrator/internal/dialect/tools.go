package dialect

import (
	"encoding/json"
	"fmt"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// Function is a tool, with its keys in the order in which chat templates are used to them.
type Function struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	Strict      bool            `json:"strict,omitempty"`
}

// Tools makes a job's tools of those of an API that writes them otherwise. The zero value has none.
type Tools struct {
	tools []tool
	paths []string
}

type tool struct {
	Type     string   `json:"type"`
	Function Function `json:"function"`
}

// Add adds the function that stands at path in the body.
func (t *Tools) Add(f Function, path string) {
	t.tools, t.paths = append(t.tools, tool{"function", f}), append(t.paths, path)
}

// JSON is the job's field.
func (t *Tools) JSON() json.RawMessage {
	return encodeList(t.tools, func(t tool) int {
		return wire.QuotedBytes(t.Function.Name) + wire.QuotedBytes(t.Function.Description) + len(t.Function.Parameters)
	})
}

// CallsJSON is the tool_calls of a message.
func CallsJSON(calls []client.ToolCall) json.RawMessage {
	return encodeList(calls, func(c client.ToolCall) int {
		return wire.QuotedBytes(c.ID) + wire.QuotedBytes(c.Function.Name) + wire.QuotedBytes(c.Function.Arguments)
	})
}

// encodeList returns nil for no items. It takes no more memory than the result, which may be as large as the body.
func encodeList[T any](items []T, valuesBytes func(T) int) json.RawMessage {
	const keysBytes = 96 // and all else that an item has beside its values
	if len(items) == 0 {
		return nil
	}
	sizeBytes := 0
	for _, item := range items {
		sizeBytes += keysBytes + valuesBytes(item)
	}
	encoded, _ := wire.AppendJSON(make([]byte, 0, sizeBytes), items) // strings and valid JSON cannot fail
	return encoded
}

// Renamer returns a Request.Rename that names a tool by its place in the body, and keeps none of the tools in memory.
func (t *Tools) Renamer() func(message string) string {
	paths := t.paths
	return func(message string) string {
		var i int
		if _, err := fmt.Sscanf(message, "tools[%d]", &i); err != nil || i < 0 || i >= len(paths) {
			return message
		}
		return paths[i] + message[len(fmt.Sprintf("tools[%d]", i)):]
	}
}
