package chat

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ardanlabs/jinja"
	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/text/callform"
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
		set(call, "type", "function") // DeepSeek's templates print it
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
		var calls []callform.Call
		for _, call := range callsOf(message) {
			function := field(call, "function")
			calls = append(calls, callform.Call{
				Name: text(function, "name"), QuotedName: asJSON(field(function, "name")), Arguments: asJSON(field(function, "arguments")),
			})
		}
		if calls != nil {
			set(message, "content", contentOf(message)+a.hideThinkClose(a.write(calls...)))
			remove(message, "tool_calls")
		}
	}
}

// write returns calls in the model's form, or in Hermes' if that is not known.
func (a *adapter) write(calls ...callform.Call) string {
	form := a.dialect.Calls
	if form.Opens == nil {
		form = callform.Hermes()
	}
	return form.Write(calls...)
}

// encodeArguments turns the arguments of calls into JSON, for a template that joins them to other text.
func encodeArguments(messages []jinja.Value) {
	for _, message := range messages {
		for _, call := range callsOf(message) {
			function := field(call, "function")
			if arguments := field(function, "arguments"); arguments.IsDict() {
				set(function, "arguments", asJSON(arguments))
			}
		}
	}
}

// keepTextOfCalls puts the text that came with calls before them. Llama's calls have no marker, and are calls only if
// they are all of an answer, so there the text becomes a message of its own.
func (a *adapter) keepTextOfCalls(messages []jinja.Value) (kept []jinja.Value) {
	for _, message := range messages {
		if content := contentOf(message); callsOf(message) != nil && strings.TrimSpace(content) != "" {
			set(message, "content", "")
			if form := a.dialect.Calls; form.Bare || len(form.Opens) == 0 {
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
		if id := text(object, key); !callform.IsNineLetters(id) {
			set(object, key, fmt.Sprintf("%016x", xxh3.HashString(id))[:callform.IDLetters])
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

// numberIDs gives calls and their results the ids that Kimi wrote for them. It reads a function's name from the id, and copies
// the form of earlier ids, so any other would spoil its next call.
func (a *adapter) numberIDs(messages []jinja.Value) {
	number, renamed := 0, map[string]string{}
	for _, message := range messages {
		if id, found := renamed[text(message, "tool_call_id")]; found && isResult(message) {
			set(message, "tool_call_id", id)
		}
		if !a.can.runningNumbers {
			number = 0
		}
		for _, call := range callsOf(message) {
			id := callform.NumberedID(text(field(call, "function"), "name"), number)
			renamed[text(call, "id")], number = id, number+1
			set(call, "id", id)
		}
	}
}
