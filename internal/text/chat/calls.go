package chat

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ardanlabs/jinja"
	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/text/constrain"
)

// normalizeCalls gives each call of a message a function, with a name and arguments.
func (a *adapter) normalizeCalls(message jinja.Value) error {
	calls := callsOf(message)
	if len(calls) == 0 { // some clients send null or [], which Llama's and Mistral's templates take for calls
		remove(message, "tool_calls")
		return nil
	}
	if roleOf(message) != "assistant" {
		return errors.New(".tool_calls is only for the role assistant")
	}
	for i, call := range calls {
		if !call.IsDict() {
			return fmt.Errorf(".tool_calls[%d] must be an object", i)
		}
		function := field(call, "function")
		if !function.IsDict() {
			function = functionOf(call)
			call.AsDict().Set("function", function)
		}
		if !field(function, "name").IsString() {
			set(function, "name", "unknown") // the answer was cut off before it
		}
		function.AsDict().Set("arguments", a.readArguments(field(function, "arguments")))
	}
	return nil
}

// functionOf reads a call of OpenAI's type custom, or one that has its name and arguments at the top.
func functionOf(call jinja.Value) jinja.Value {
	name, arguments := field(call, "name"), field(call, "arguments")
	if args := field(call, "args"); args.IsDict() { // LangChain's name
		arguments = args
	}
	if custom := field(call, "custom"); custom.IsDict() {
		name, arguments = field(custom, "name"), jinja.NewDict()
		set(arguments, "input", text(custom, "input"))
	}
	function := jinja.NewDict()
	function.AsDict().Set("name", name)
	function.AsDict().Set("arguments", arguments)
	return function
}

// readArguments returns the object that templates expect. Anything else, such as JSON that was cut off, stays text, so
// that the model sees what it wrote.
func (a *adapter) readArguments(arguments jinja.Value) jinja.Value {
	if arguments.IsDict() {
		return arguments
	}
	if !arguments.IsString() {
		arguments = jinja.NewString(asJSON(arguments))
	}
	// Escaping is done anew, because JSON's own escapes may hide a special token.
	parsed, err := a.input.parse([]byte(strings.TrimSpace(a.tokenizer.Unescape(arguments.AsString()))))
	switch {
	case err == nil && parsed.IsDict():
		return parsed
	case err == nil && parsed.IsNone():
		return jinja.NewDict()
	case a.can.textArguments:
		return arguments
	}
	wrapped := jinja.NewDict()
	wrapped.AsDict().Set("arguments", arguments)
	return wrapped
}

// writeCalls puts calls into their message's text, in the model's own form.
func (a *adapter) writeCalls(messages []jinja.Value) {
	for _, message := range messages {
		var written []string
		for _, call := range callsOf(message) {
			function := field(call, "function")
			name, arguments := asJSON(field(function, "name")), asJSON(field(function, "arguments"))
			written = append(written, `{"name": `+name+`, "arguments": `+arguments+`}`)
		}
		if written != nil {
			set(message, "content", contentOf(message)+a.dialect.Calls.write(written))
			remove(message, "tool_calls")
		}
	}
}

// write puts the model's markers around calls, each of which is JSON.
func (f CallForm) write(calls []string) string {
	if len(f.Opens) == 0 {
		f = taggedCalls(constrain.JSON)
	}
	opening, closing := f.Opens[0]+f.Gap, f.Gap+f.Close
	if f.List {
		return opening + "[" + strings.Join(calls, ", ") + "]" + closing
	}
	return opening + strings.Join(calls, closing+f.Gap+opening) + closing
}

// keepTextOfCalls puts the text that came with calls before them. Llama's calls have no marker, and are calls only if
// they are all of an answer, so there the text becomes a message of its own.
func (a *adapter) keepTextOfCalls(messages []jinja.Value) (kept []jinja.Value) {
	for _, message := range messages {
		if content := contentOf(message); callsOf(message) != nil && strings.TrimSpace(content) != "" {
			set(message, "content", "")
			if form := a.dialect.Calls; form.Notation == constrain.Llama || len(form.Opens) == 0 {
				kept = append(kept, newMessage("assistant", content))
			} else {
				a.lead(message, content)
			}
		}
		kept = append(kept, message)
	}
	return kept
}

// shortenIDs gives calls and their results ids that Mistral's templates take.
func shortenIDs(messages []jinja.Value) {
	shorten := func(object jinja.Value, key string) {
		if id := text(object, key); !constrain.IsMistralID(id) {
			set(object, key, fmt.Sprintf("%016x", xxh3.HashString(id))[:constrain.MistralIDLength])
		}
	}
	for _, message := range messages {
		if roleOf(message) == "tool" {
			shorten(message, "tool_call_id")
		}
		for _, call := range callsOf(message) {
			shorten(call, "id")
		}
	}
}
