package client

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/wire"
)

// ToolCall is the model's call of a tool, in the shape that a later message's tool_calls takes.
type ToolCall struct {
	ID       string       `json:"id"`
	Type     string       `json:"type"` // "function"
	Function FunctionCall `json:"function"`
}

// FunctionCall names a function. Arguments is a JSON object, as text.
type FunctionCall struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// ToolCallDelta is the next fragment of a call that is being written. Only a call's first fragment has ID and Name.
// Its fragments' Arguments, joined, are those of the whole call.
type ToolCallDelta struct {
	Index     int    `json:"index"` // among the answer's calls
	ID        string `json:"id,omitempty"`
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments,omitempty"`
}

// The modes of a ToolChoice.
const (
	ToolsAuto     = "auto"
	ToolsNone     = "none"
	ToolsRequired = "required"
)

// ToolChoice says whether the model may or must call a tool. In JSON it is a mode, or
// {"type": "function", "function": {"name": …}}.
type ToolChoice struct {
	Mode string
	// Function is the one tool to call. It implies ToolsRequired.
	Function string
}

type namedChoice struct {
	Type     string `json:"type"`
	Function struct {
		Name string `json:"name"`
	} `json:"function"`
}

func (c ToolChoice) MarshalJSON() ([]byte, error) {
	if c.Function == "" {
		return wire.Marshal(c.Mode)
	}
	named := namedChoice{Type: "function"}
	named.Function.Name = c.Function
	return wire.Marshal(named)
}

func (c *ToolChoice) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &c.Mode) == nil {
		return nil
	}
	var named namedChoice
	if json.Unmarshal(data, &named) != nil || named.Type != "function" || named.Function.Name == "" {
		return errors.New(`tool_choice must be auto, none, required or {"type": "function", "function": {"name": …}}`)
	}
	*c = ToolChoice{Mode: ToolsRequired, Function: named.Function.Name}
	return nil
}

// ToolMode is what the job does with tools: ToolsNone if it has none.
func (j *Job) ToolMode() string {
	switch {
	case strings.Trim(string(j.Tools), "[] \t\r\n") == "":
		return ToolsNone
	case j.ToolChoice == nil:
		return ToolsAuto
	case j.ToolChoice.Function != "":
		return ToolsRequired
	}
	return j.ToolChoice.Mode
}

func (j *Job) checkTools() *Error {
	functions, err := wire.Functions(j.Tools)
	choice := j.ToolChoice
	switch {
	case err != nil:
		return ErrInvalidJob.Withf("%v", err)
	case choice == nil:
		return nil
	case choice.Function != "":
		if !slices.ContainsFunc(functions, func(f wire.Function) bool { return f.Name == choice.Function }) {
			return ErrInvalidJob.Withf("tool_choice names the function %q, which is not in tools", wire.Clip(choice.Function, 80))
		}
	case choice.Mode == ToolsRequired && len(functions) == 0:
		return ErrInvalidJob.Withf("tool_choice is required, and there are no tools")
	default:
		return oneOf("tool_choice", choice.Mode, ToolsAuto, ToolsNone, ToolsRequired)
	}
	return nil
}

// The types of ResponseFormat.
const (
	FormatText       = "text"
	FormatJSONObject = "json_object"
	FormatJSONSchema = "json_schema"
	FormatRegex      = "regex"
	FormatChoice     = "choice"
)

// ResponseFormat constrains the answer's text.
type ResponseFormat struct {
	Type       string      `json:"type"`
	JSONSchema *JSONSchema `json:"json_schema,omitempty"`
	// Regex must match all of the text of a FormatRegex.
	Regex string `json:"regex,omitempty"`
	// Choices are the texts that a FormatChoice allows.
	Choices []string `json:"choices,omitempty"`
}

// JSONSchema is the schema of a FormatJSONSchema. Name and Description are not read.
type JSONSchema struct {
	Name        string          `json:"name,omitempty"`
	Description string          `json:"description,omitempty"`
	Schema      json.RawMessage `json:"schema,omitempty"`
	// Strict refuses a schema that cannot be enforced in full. Without it, Result.Warnings name the exceptions.
	Strict bool `json:"strict,omitempty"`
}

// HasFormat reports whether a response_format constrains the answer's text.
func (j *Job) HasFormat() bool { return j.ResponseFormat != nil && j.ResponseFormat.Type != FormatText }

// Schema returns the JSON Schema that the answer's text must follow, or nil.
func (j *Job) Schema() json.RawMessage {
	switch format := j.ResponseFormat; {
	case !j.HasFormat() || format.Type == FormatRegex || format.Type == FormatChoice:
		return nil
	case format.Type == FormatJSONSchema && format.JSONSchema != nil && wire.NullToNil(format.JSONSchema.Schema) != nil:
		return format.JSONSchema.Schema
	}
	return json.RawMessage(`{"type":"object"}`)
}

func (j *Job) checkFormat() *Error {
	switch format := j.ResponseFormat; {
	case j.IgnoreEOS && (j.HasFormat() || j.ToolMode() == ToolsRequired):
		return ErrInvalidJob.Withf("ignore_eos cannot go with response_format or a forced tool_choice: " +
			"nothing may follow such an answer")
	case format == nil:
		return nil
	case (format.Type == FormatRegex) != (format.Regex != ""):
		return ErrInvalidJob.Withf(`response_format.regex and the type "regex" go together: give both or neither`)
	case format.Type == FormatChoice && len(format.Choices) == 0:
		return ErrInvalidJob.Withf("response_format.choices must hold at least one text")
	case format.Type != FormatChoice && len(format.Choices) > 0:
		return ErrInvalidJob.Withf(`response_format.choices and the type "choice" go together: give both or neither`)
	case format.Type != FormatJSONSchema:
		return oneOf("response_format.type", format.Type, FormatText, FormatJSONObject, FormatJSONSchema, FormatRegex, FormatChoice)
	case format.JSONSchema == nil:
		return ErrInvalidJob.Withf(`response_format.json_schema is missing: give {"name", "schema"}`)
	}
	return checkJSON("response_format.json_schema.schema", j.Schema(), '{', "an object")
}
