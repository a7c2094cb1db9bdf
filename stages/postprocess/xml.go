package postprocess

import (
	"encoding/json"
	"strings"

	"github.com/sluice/sluice/internal/constrain"
	"github.com/sluice/sluice/internal/wire"
)

// decodeXMLCall reads a call in Qwen3-Coder's form from the start of text, and returns nil if there is none:
//
//	<function=NAME> <parameter=KEY> VALUE </parameter> … </function>
func decodeXMLCall(text string, job *wire.Job) (calls []wire.FunctionCall, rest string) {
	name, rest, ok := cutTag(text, "<function=")
	if !ok {
		return nil, ""
	}
	var schema struct{ Properties map[string]json.RawMessage }
	functions, _ := job.Functions() // the job is valid
	for _, function := range functions {
		if function.Name == name {
			_ = json.Unmarshal(function.Parameters, &schema) // without types, values are guessed
		}
	}
	var members []string
	for {
		key, after, isParameter := cutTag(rest, "<parameter=")
		if !isParameter {
			break
		}
		var value string
		value, rest, _ = strings.Cut(after, "</parameter>")
		value = strings.TrimSuffix(strings.TrimPrefix(value, "\n"), "\n")
		members = append(members, constrain.Quote(key)+": "+asJSON(value, schema.Properties[key]))
	}
	arguments := "{" + strings.Join(members, ", ") + "}"
	rest, ok = strings.CutPrefix(strings.TrimLeft(rest, whiteSpace), "</function>")
	if !ok || len(name)+len(arguments) > wire.MaxToolCallBytes {
		return nil, ""
	}
	return []wire.FunctionCall{{Name: name, Arguments: arguments}}, rest
}

func cutTag(text, opening string) (name, rest string, ok bool) {
	text, opened := strings.CutPrefix(strings.TrimLeft(text, whiteSpace), opening)
	name, rest, closed := strings.Cut(text, ">")
	return name, rest, opened && closed && name != ""
}

// asJSON needs the parameter's schema, because the form does not tell the string "1" from the number.
func asJSON(value string, schema json.RawMessage) string {
	type typed struct{ Type json.RawMessage }
	var declared struct {
		typed
		AnyOf []typed
	}
	_ = json.Unmarshal(schema, &declared) // it may be absent
	types := string(declared.Type)
	for _, choice := range declared.AnyOf {
		types += string(choice.Type)
	}
	literal := strings.TrimSpace(value)
	if spelled, isPython := map[string]string{"True": "true", "False": "false", "None": "null"}[literal]; isPython {
		literal = spelled
	}
	isNull := literal == "null" && strings.Contains(types, `"null"`)
	if !json.Valid([]byte(literal)) || strings.Contains(types, `"string"`) && !isNull {
		return constrain.Quote(value)
	}
	return literal
}
