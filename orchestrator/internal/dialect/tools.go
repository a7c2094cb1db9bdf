package dialect

import (
	"encoding/json"
	"fmt"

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
func (t *Tools) JSON() (json.RawMessage, error) {
	if len(t.tools) == 0 {
		return nil, nil
	}
	return wire.Marshal(t.tools)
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
