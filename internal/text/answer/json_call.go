package answer

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/text/constrain"
)

// member is one of a JSON object, with its value as JSON.
type member struct {
	key   string
	value []byte
}

// jsonCall reads {"name": …, "arguments": …} in any order, from after its opening brace. The object may be within another, as in
// OpenAI's {"function": {…}}, or have doubled braces, as Qwen2.5's first template showed it.
func (r *reader) jsonCall(call *Call, isMarked bool) bool {
	in, depth, hasArguments := r.in, 1, false
	// Llama's calls look like any JSON, so they must have arguments, and no strange key before those.
	isPicky := r.Calls.Bare
	var strays []member
	if in.skip("{") {
		depth++
	}
	for depth > 0 {
		if in.skip(",") {
			continue
		}
		if in.skip("}") {
			depth--
			continue
		}
		if r.values(nil).isOver(in.next(), hasArguments) {
			break
		}
		var encoded []byte
		if !r.values(&encoded).key() {
			return false
		}
		stray := member{key: unquote(encoded[:bytes.LastIndexByte(encoded, ':')])}
		switch key := strings.ToLower(stray.key); {
		case !hasArguments && slices.Contains([]string{"arguments", "parameters", "args"}, key):
			hasArguments = true
			if !r.arguments(call) {
				return false
			}
		case key == "function" && depth == 1 && in.skip("{"):
			depth++
		case !r.values(&stray.value).value("}"):
			return false
		case call.Name == "" && (key == "name" || key == "function"):
			if !r.name(call, unquote(stray.value), isMarked) {
				return false
			}
		case key == "type" && unquote(stray.value) == "function", key == "id" && !isPicky:
		case isPicky && !r.hasBegun(call):
			return false
		default:
			strays = append(strays, stray)
		}
	}
	if call.Name == "" || isPicky && !hasArguments {
		return false
	}
	r.addStrays(call, strays)
	return true
}

// addStrays adds the arguments that the model wrote beside the object of arguments, and not in it.
func (r *reader) addStrays(call *Call, strays []member) {
	for _, stray := range strays {
		if len(r.functions.parametersOf(call.Name).Types(stray.key)) == 0 {
			r.warn("the model wrote %.64q beside the arguments of %.64q, and it was left out", stray.key, call.Name)
			continue
		}
		call.addKey(stray.key)
		call.Arguments = append(call.Arguments, stray.value...)
	}
}

// addKey starts another member of the arguments, up to its value.
func (c *Call) addKey(key string) {
	switch written := bytes.TrimRight(c.Arguments, whiteSpace); len(written) {
	case 0:
		c.Arguments = []byte("{")
	case 1:
	default:
		c.Arguments = append(c.Arguments, ", "...)
	}
	c.Arguments = append(c.Arguments, constrain.Quote(key)+": "...)
}

// arguments reads an object less its last brace, or a string that holds one, or a word for none.
func (r *reader) arguments(call *Call) bool {
	in := r.in
	switch {
	case in.skip("{"):
		r.stream(call)
		return r.values(&call.Arguments).members('{', "}")
	case !in.isOneOf(in.next(), `"'`):
		return in.skip("null") || in.skip("None") || in.skip("[]")
	}
	var encoded []byte
	quoted := &input{ending: Finished}
	if !r.values(&encoded).value("}") {
		encoded, quoted.ending = append(encoded, '"'), CutOff
	}
	quoted.text = []byte(unquote(encoded))
	inner := r.values(&call.Arguments)
	inner.in = quoted
	isRead := !quoted.skip("{") || inner.members('{', "}")
	return isRead && quoted.endsAt(quoted.next(), Finished)
}

// unquote returns the text of a JSON string, and "" for any other value.
func unquote(encoded []byte) (text string) {
	_ = json.Unmarshal(encoded, &text)
	return text
}

// startsBare reports whether a call without a marker comes next. Other JSON is let go at the first byte that differs.
func (r *reader) startsBare() bool {
	starts := slices.Clone(r.BareStarts)
	for i, n := r.in.at, 0; len(starts) > 0; i, n = i+1, n+1 {
		i = r.in.after(i, whiteSpace)
		starts = slices.DeleteFunc(starts, func(start string) bool { return !r.in.hasAt(i, start[n:n+1]) })
		if slices.ContainsFunc(starts, func(start string) bool { return len(start) == n+1 }) {
			return true
		}
	}
	return false
}
