// Package schemafile reads the JSON Schema that --schema names, and checks that it can be enforced.
package schemafile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/wire/footprint"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// maxFileBytes leaves room for the indentation of a schema of the largest size.
const maxFileBytes = 8 << 20

// Schema is the shape of an answer.
type Schema struct {
	Format *client.ResponseFormat
	// Properties are those of the answer's object, in the schema's order. A schema of another type has none.
	Properties []string
	Warnings   []string
}

// Read takes a bare schema, or one in a wrapper of OpenAI's. All its keywords must be enforceable, unless the wrapper has
// "strict": false.
func Read(path string) (*Schema, error) {
	text, err := charset.ReadFile(path, nil, maxFileBytes)
	if err != nil {
		return nil, err
	}
	schema, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return schema, nil
}

func parse(text []byte) (*Schema, error) {
	var top json.RawMessage
	if syntax, bad := errors.AsType[*json.SyntaxError](json.Unmarshal(text, &top)); bad {
		return nil, fmt.Errorf("line %d is not JSON: %w", 1+bytes.Count(text[:max(0, syntax.Offset-1)], []byte("\n")), syntax)
	}
	var compact bytes.Buffer
	_ = json.Compact(&compact, top) // it is valid
	source, strict, err := unwrap(compact.Bytes())
	if err != nil {
		return nil, err
	}
	format := &client.ResponseFormat{Type: client.FormatJSONSchema, JSONSchema: &client.JSONSchema{Schema: source, Strict: strict}}
	job := &client.Job{Prompt: client.Prompt{Text: "any"}, ResponseFormat: format}
	if err := job.Validate(); err != nil {
		return nil, errors.New(protocol.AsError(err, client.ErrInvalidJob).Message)
	}

	builder := constrain.NewBuilder(footprint.GrammarStates(job))
	if !strict {
		builder.Policy = constrain.Warn
	}
	grammar, err := builder.Grammar(builder.Schema("schema", source, constrain.End))
	if err != nil {
		return nil, err
	}
	schema := &Schema{Format: format, Properties: properties(source), Warnings: grammar.Warnings()}
	if len(schema.Properties) > 0 && !bytes.Contains(source, []byte(`"required":`)) {
		schema.Warnings = append(schema.Warnings, `the schema has no "required", so the model may leave out any property`)
	}
	return schema, nil
}

// unwrap finds the schema in a response_format, in its json_schema, in the Responses API's format, or in a function.
func unwrap(value json.RawMessage) (schema json.RawMessage, strict bool, err error) {
	const deepestWrapper = 3
	wrappers := []string{"response_format", "json_schema", "schema", "format", "function", "parameters"}
	keywords := []string{"type", "properties", "enum", "const", "$ref", "allOf", "anyOf", "oneOf", "items", "pattern"}
	strict = true
	for range deepestWrapper + 1 {
		fields := fieldsOf(value)
		wrapper := slices.IndexFunc(wrappers, func(name string) bool { return bytes.HasPrefix(fields[name], []byte("{")) })
		isSchema := slices.ContainsFunc(keywords, func(name string) bool { return fields[name] != nil })
		switch kind := string(fields["type"]); {
		case kind == `"json_object"`:
			return json.RawMessage(`{"type":"object"}`), strict, nil
		case isSchema && kind != `"json_schema"` && kind != `"function"`:
			return value, strict, nil
		case wrapper < 0:
			return nil, false, errNoSchema
		}
		strict = strict && string(fields["strict"]) != "false"
		value = fields[wrappers[wrapper]]
	}
	return nil, false, errNoSchema
}

// A sample answer is a valid schema too, since unknown keywords are annotations. It would allow any JSON.
var errNoSchema = errors.New(`it holds no JSON Schema; write one such as ` +
	`{"type": "object", "properties": {"label": {"enum": ["yes", "no"]}}, "required": ["label"]}`)
