package chat

import (
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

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

func remove(object jinja.Value, key string) {
	fields := object.AsDict()
	fields.Keys = slices.DeleteFunc(fields.Keys, func(other string) bool { return other == key })
	delete(fields.Data, key)
}

// items is empty for a value that is no list.
func items(list jinja.Value) []jinja.Value {
	if !list.IsList() {
		return nil
	}
	return list.AsList().Items
}

func asJSON(value jinja.Value) string {
	w := jsonWriter{comma: ", ", colon: ": "}
	encoded, _ := w.write(value) // the parser has limited its depth
	return encoded.AsString()
}

func newMessage(role, content string) jinja.Value {
	message := jinja.NewDict()
	set(message, "role", role)
	set(message, "content", content)
	return message
}

func roleOf(message jinja.Value) string { return text(message, "role") }

func contentOf(message jinja.Value) string { return text(message, "content") }

func callsOf(message jinja.Value) []jinja.Value { return items(field(message, "tool_calls")) }

func isInstruction(message jinja.Value) bool {
	return roleOf(message) == "system" || roleOf(message) == "developer"
}

// isAnswer reports whether a message is the assistant's, and makes no call.
func isAnswer(message jinja.Value) bool {
	return roleOf(message) == "assistant" && callsOf(message) == nil
}

// cutRun cuts messages before the first for which belongs is false.
func cutRun(messages []jinja.Value, belongs func(jinja.Value) bool) (run, rest []jinja.Value) {
	end := 0
	for end < len(messages) && belongs(messages[end]) {
		end++
	}
	return messages[:end], messages[end:]
}

// paragraphs joins the texts that are not empty.
func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
}

// joinContents returns the text of several messages as that of one.
func joinContents(messages []jinja.Value) string {
	texts := make([]string, len(messages))
	for i, message := range messages {
		texts[i] = contentOf(message)
		set(message, "content", "") // so that the original can be collected
	}
	return paragraphs(texts...)
}
