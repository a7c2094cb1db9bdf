package chat

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/sluice/sluice/internal/text/constrain"
)

// adapt rewrites messages so that the template drops or refuses none of them.
func (t *Template) adapt(messages, tools jinja.Value, input *parser) jinja.Value {
	if !messages.IsList() || slices.ContainsFunc(messages.AsList().Items, func(m jinja.Value) bool { return !m.IsDict() }) {
		return messages
	}
	var adapted []jinja.Value
	var joined joiner
	var results responses
	merging := false // the last message holds an instruction, which the user's next words join
	for i, message := range messages.AsList().Items {
		if text(message, "role") == "developer" && !t.can.developer {
			set(message, "role", "system")
		}
		t.adaptCalls(message, input)
		if i > 0 && !t.can.toolMessages && results.join(adapted[len(adapted)-1], message) {
			continue
		}
		instruction := i > 0 && isInstruction(message) && !t.can.laterSystem
		if instruction || merging && text(message, "role") == "user" {
			last := adapted[len(adapted)-1]
			if role := text(last, "role"); role == "user" || isInstruction(last) {
				set(last, "content", joined.join(text(last, "content"), "\n\n", text(message, "content")))
				merging = role == "user"
				continue
			}
			set(message, "role", "user")
		}
		adapted, merging = append(adapted, message), instruction
	}
	if tools.IsTruthy() && !t.can.tools && len(t.calls.Opens) > 0 {
		if len(adapted) == 0 || !isInstruction(adapted[0]) {
			adapted = slices.Insert(adapted, 0, newMessage("system", ""))
		}
		set(adapted[0], "content", strings.TrimSpace(text(adapted[0], "content")+"\n\nYou may call these tools:\n"+asJSON(tools)+
			"\nTo call one, write "+t.calls.write([]string{`{"name": NAME, "arguments": {…}}`})))
	}
	if !t.can.anyOrder {
		adapted = alternateRoles(adapted)
	}
	if !t.can.firstSystem {
		adapted = foldSystem(adapted)
	}
	if !t.can.results {
		adapted = quoteResults(adapted)
	}
	if !t.can.userAfterResult {
		adapted = acknowledgeResults(adapted)
	}
	switch t.calls.Notation {
	case constrain.Mixtral, constrain.Mistral:
		shortenIDs(adapted)
	case constrain.Llama:
		adapted = separateCalls(adapted)
	}
	return jinja.NewList(adapted)
}

func isInstruction(message jinja.Value) bool {
	role := text(message, "role")
	return role == "system" || role == "developer"
}

// adaptCalls turns the arguments of earlier calls from JSON text into the objects that templates expect.
func (t *Template) adaptCalls(message jinja.Value, input *parser) {
	calls := field(message, "tool_calls")
	if !calls.IsTruthy() { // some clients send null or [], which Llama's and Mistral's templates take for calls
		fields := message.AsDict()
		fields.Keys = slices.DeleteFunc(fields.Keys, func(key string) bool { return key == "tool_calls" })
		delete(fields.Data, "tool_calls")
	}
	if !calls.IsList() || !calls.IsTruthy() {
		return
	}
	if reasoning := text(message, "reasoning_content"); reasoning != "" && text(message, "content") == "" {
		set(message, "thinking", reasoning) // gpt-oss's name for what led to a call; its template takes that or content
	}
	var written []string
	for _, call := range calls.AsList().Items {
		function := field(call, "function")
		if !function.IsDict() {
			continue
		}
		// Escaping is done anew, because JSON's own escapes may hide a special token.
		source := t.tokenizer.Unescape(text(function, "arguments"))
		if source == "" && !field(function, "arguments").IsDict() { // as some clients send a call without any
			source = "{}"
		}
		if arguments, err := input.parse([]byte(source)); err == nil && arguments.IsDict() {
			function.AsDict().Set("arguments", arguments)
		}
		if !t.can.toolCalls && len(t.calls.Opens) > 0 {
			name, arguments := asJSON(field(function, "name")), asJSON(field(function, "arguments"))
			written = append(written, `{"name": `+name+`, "arguments": `+arguments+`}`)
		}
	}
	if len(written) > 0 {
		set(message, "content", text(message, "content")+t.calls.write(written))
	}
}

// responses puts results where Gemma 4's first templates look for them.
type responses struct {
	caller    *jinja.Dict            // the message with the calls
	functions map[string]jinja.Value // of its calls, by id
}

// function returns the function of the caller's call that has the id, or if that is empty the index.
func (r *responses) function(caller jinja.Value, id string, index int) jinja.Value {
	calls := field(caller, "tool_calls").AsList().Items
	if id == "" {
		call, _ := at(calls, int64(index))
		return field(call, "function")
	}
	if r.caller != caller.AsDict() {
		r.caller, r.functions = caller.AsDict(), map[string]jinja.Value{}
		for _, call := range calls {
			if function := field(call, "function"); function.IsDict() {
				r.functions[text(call, "id")] = function
			}
		}
	}
	return r.functions[id]
}

// join moves a tool's result, or the answer after the results, into the message with the calls.
func (r *responses) join(caller, message jinja.Value) (joined bool) {
	calls, results := field(caller, "tool_calls"), field(caller, "tool_responses")
	var earlier []jinja.Value
	if results.IsList() {
		earlier = results.AsList().Items
	}
	switch role := text(message, "role"); {
	case role == "tool" && calls.IsList():
		result := jinja.NewDict()
		set(result, "response", text(message, "content"))
		set(result, "name", cmp.Or(text(message, "name"), "unknown"))
		if function := r.function(caller, text(message, "tool_call_id"), len(earlier)); function.IsDict() {
			set(result, "name", text(function, "name"))
		}
		caller.AsDict().Set("tool_responses", jinja.NewList(append(earlier, result)))
	case role == "assistant" && earlier != nil && text(caller, "content") == "" && !field(message, "tool_calls").IsTruthy():
		set(caller, "content", text(message, "content"))
	default:
		return false
	}
	return true
}

// openTurn fixes Gemma 4's prompt after calls that came with text: its template closes the turn and opens no other.
func openTurn(prompt string) string {
	if !strings.HasSuffix(prompt, "<turn|>\n") {
		return prompt
	}
	return prompt + "<|turn>model\n"
}

// write puts the model's markers around calls, each of which is JSON.
func (f CallForm) write(calls []string) string {
	opening, closing := f.Opens[0]+f.Gap, f.Gap+f.Close
	if f.List {
		return opening + "[" + strings.Join(calls, ", ") + "]" + closing
	}
	return opening + strings.Join(calls, closing+f.Gap+opening) + closing
}

// field is undefined if object has no such key, or is no dictionary.
func field(object jinja.Value, key string) jinja.Value {
	if !object.IsDict() {
		return jinja.Undefined()
	}
	return object.AsDict().Data[key]
}

func text(object jinja.Value, key string) string {
	if value := field(object, key); value.IsString() {
		return value.AsString()
	}
	return ""
}

func set(object jinja.Value, key, value string) { object.AsDict().Set(key, jinja.NewString(value)) }

func asJSON(value jinja.Value) string {
	w := jsonWriter{comma: ", ", colon: ": "}
	encoded, err := w.write(value)
	if err != nil {
		return "null" // the value is absent
	}
	return encoded.AsString()
}
