package wire

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/wire/jsonpath"
)

// Function is the part of a tool's definition that the pipeline reads.
type Function struct {
	Name       string          `json:"name"`
	Parameters json.RawMessage `json:"parameters"`
	// Strict asks that arguments follow Parameters, even where the call is not forced.
	Strict bool `json:"strict"`
}

// Functions reads a job's tools.
func Functions(encoded json.RawMessage) ([]Function, error) {
	if len(encoded) == 0 {
		return nil, nil
	}
	var tools []struct {
		Type     string
		Function Function
	}
	if err := json.Unmarshal(encoded, &tools); err != nil {
		const form = `tools must be an array of {"type": "function", "function": {"name", "parameters"}}`
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && encoded[0] == '[' {
			return nil, fmt.Errorf("tools%s has the wrong type, %s: %s", jsonpath.Of(encoded, wrong), wrong.Value, form)
		}
		return nil, errors.New(form)
	}
	if len(tools) > MaxTools {
		return nil, fmt.Errorf("tools has %d entries, and the limit is %d", len(tools), MaxTools)
	}
	functions := make([]Function, len(tools))
	for i, tool := range tools {
		if tool.Type != "function" && tool.Type != "" || tool.Function.Name == "" {
			return nil, fmt.Errorf(`tools[%d] must have the type "function", and a function with a name`, i)
		}
		functions[i] = tool.Function
		functions[i].Parameters = NullToNil(tool.Function.Parameters)
	}
	return functions, nil
}
