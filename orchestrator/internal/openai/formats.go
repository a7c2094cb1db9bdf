package openai

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// formatFields are the ways in which OpenAI, vLLM and llama-server constrain an answer.
type formatFields struct {
	ResponseFormat *responseFormat   `json:"response_format"`
	JSONSchema     json.RawMessage   `json:"json_schema"`
	GuidedJSON     json.RawMessage   `json:"guided_json"`
	GuidedRegex    string            `json:"guided_regex"`
	GuidedChoice   []string          `json:"guided_choice"`
	Structured     structuredOutputs `json:"structured_outputs"`
}

type structuredOutputs struct {
	JSON       json.RawMessage `json:"json"`
	Regex      string          `json:"regex"`
	Choice     []string        `json:"choice"`
	JSONObject bool            `json:"json_object"`

	Grammar           string `json:"grammar"`
	StructuralTag     string `json:"structural_tag"`
	WhitespacePattern string `json:"whitespace_pattern"`
	NoWhitespace      bool   `json:"disable_any_whitespace"`
}

type responseFormat struct {
	Type       string          `json:"type"`
	JSONSchema json.RawMessage `json:"json_schema"`
	Regex      string          `json:"regex"`
	Choices    []string        `json:"choices"`
	// llama-server has the schema here, and so has Responses.
	Schema json.RawMessage `json:"schema"`
	Strict bool            `json:"strict"`
}

// format returns the one constraint that the body has, or nil, and makes messages about it name the field that gave it.
func (f *formatFields) format(request *dialect.Request) (*client.ResponseFormat, error) {
	s := &f.Structured
	for field, isSet := range map[string]bool{
		"grammar": s.Grammar != "", "structural_tag": s.StructuralTag != "",
		"whitespace_pattern": s.WhitespacePattern != "", "disable_any_whitespace": s.NoWhitespace,
	} {
		if isSet {
			return nil, client.ErrInvalidJob.Withf("structured_outputs.%s is not supported: use json, regex or choice alone", field)
		}
	}
	standard, err := f.ResponseFormat.format()
	if err != nil {
		return nil, err
	}
	topSchema, err := wrappedSchema("json_schema", f.JSONSchema)
	if err != nil {
		return nil, err
	}
	given := map[string]*client.ResponseFormat{
		"response_format": standard, "json_schema": topSchema,
		"guided_json": schemaFormat(f.GuidedJSON), "structured_outputs.json": schemaFormat(s.JSON),
		"guided_regex": regexFormat(f.GuidedRegex), "structured_outputs.regex": regexFormat(s.Regex),
		"guided_choice": choiceFormat(f.GuidedChoice), "structured_outputs.choice": choiceFormat(s.Choice),
	}
	if s.JSONObject {
		given["structured_outputs.json_object"] = &client.ResponseFormat{Type: client.FormatJSONObject}
	}
	maps.DeleteFunc(given, func(_ string, format *client.ResponseFormat) bool { return format == nil })
	if len(given) == 2 && standard != nil && standard.Type == client.FormatJSONObject { // a schema beside it says which object
		for _, format := range given {
			if format.Type == client.FormatJSONSchema {
				delete(given, "response_format")
			}
		}
	}
	fields := slices.Sorted(maps.Keys(given))
	switch {
	case len(fields) == 0:
		return nil, nil
	case len(fields) > 1:
		return nil, client.ErrInvalidJob.Withf("%s cannot go with %s: give one constraint", fields[0], strings.Join(fields[1:], " or "))
	case fields[0] != "response_format":
		request.Rename = dialect.Names{
			"response_format": fields[0], "response_format.json_schema.schema": fields[0],
			"response_format.regex": fields[0], "response_format.choices": fields[0],
		}.Rename
	}
	return given[fields[0]], nil
}

func (r *responseFormat) format() (*client.ResponseFormat, error) {
	if r == nil {
		return nil, nil
	}
	schema, err := wrappedSchema("response_format.json_schema", r.JSONSchema)
	if err != nil {
		return nil, err
	}
	if bare := schemaFormat(r.Schema); bare != nil && schema != nil {
		return nil, client.ErrInvalidJob.Withf("response_format has both json_schema and schema: give one")
	} else if bare != nil {
		schema = bare
	}
	switch {
	case schema != nil && (r.Type != client.FormatJSONSchema && r.Type != client.FormatJSONObject || r.Regex != "" || r.Choices != nil):
		return nil, client.ErrInvalidJob.Withf("response_format has a schema, so its type must be json_schema (found %.40q)", r.Type)
	case schema != nil:
		schema.JSONSchema.Strict = schema.JSONSchema.Strict || r.Strict
		return schema, nil
	case r.Type == client.FormatText && r.Regex == "" && r.Choices == nil:
		return nil, nil
	}
	return &client.ResponseFormat{Type: r.Type, Regex: r.Regex, Choices: r.Choices}, nil
}

// wrappedSchema takes a schema in OpenAI's {"name", "schema"}, or without that wrapper.
func wrappedSchema(path string, given json.RawMessage) (*client.ResponseFormat, error) {
	var keys map[string]dialect.Span
	_ = json.Unmarshal(given, &keys) // only an object has any
	if keys == nil {
		return schemaFormat(given), nil
	}
	var wrapper client.JSONSchema
	if err := dialect.Span(given).Decode(path, &wrapper); err != nil {
		return nil, err
	}
	has := func(key string) bool { return keys[key] != nil }
	switch {
	case wrapper.Schema != nil:
	case !has("name") || slices.ContainsFunc(strings.Fields("type properties items enum const $ref anyOf oneOf allOf"), has):
		wrapper.Schema = given // name, description and strict are annotations in a schema
	default:
		// The API lets a wrapper have no schema. One under another key would be read as an annotation, and allow anything.
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			if key != "name" && key != "description" && key != "strict" {
				return nil, client.ErrInvalidJob.Withf("%s.schema is missing, and %.40q is unknown", path, key)
			}
		}
	}
	return &client.ResponseFormat{
		Type: client.FormatJSONSchema, JSONSchema: &client.JSONSchema{Schema: wrapper.Schema, Strict: wrapper.Strict},
	}, nil
}

// schemaFormat takes a schema as JSON or, as vLLM does too, as a string of JSON.
func schemaFormat(schema json.RawMessage) *client.ResponseFormat {
	if wire.NullToNil(schema) == nil {
		return nil
	}
	var text string
	if json.Unmarshal(schema, &text) == nil && text != "" {
		schema = json.RawMessage(text)
	}
	return &client.ResponseFormat{Type: client.FormatJSONSchema, JSONSchema: &client.JSONSchema{Schema: schema}}
}

func regexFormat(regex string) *client.ResponseFormat {
	if regex == "" {
		return nil
	}
	return &client.ResponseFormat{Type: client.FormatRegex, Regex: regex}
}

func choiceFormat(choices []string) *client.ResponseFormat {
	if choices == nil {
		return nil
	}
	return &client.ResponseFormat{Type: client.FormatChoice, Choices: choices}
}
