package chat

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/text/constrain"
)

// joiner concatenates texts. It appends to its last result without copying it, so joining many messages takes linear time.
type joiner struct{ last strings.Builder }

func (j *joiner) join(first, separator, second string) string {
	if first != j.last.String() { // quick for the very same string
		j.last.Reset()
		j.last.WriteString(first)
	}
	j.last.WriteString(separator)
	j.last.WriteString(second)
	return j.last.String()
}

// callsOf returns a message's calls, less any that is no object.
func callsOf(message jinja.Value) []jinja.Value {
	calls := field(message, "tool_calls")
	if !calls.IsList() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(calls.AsList().Items), func(call jinja.Value) bool { return !call.IsDict() })
}

// shortenIDs gives calls and their results ids that Mistral's templates take. A result without one answers the next open call.
func shortenIDs(messages []jinja.Value) {
	short := func(id string) string {
		if constrain.IsMistralID(id) {
			return id
		}
		return fmt.Sprintf("%016x", xxh3.HashString(id))[:constrain.MistralIDLength]
	}
	var calls []jinja.Value
	var answered map[string]bool
	for i, message := range messages {
		if text(message, "role") == "tool" {
			id := text(message, "tool_call_id")
			for len(calls) > 0 && answered[text(calls[0], "id")] {
				calls = calls[1:]
			}
			if id == "" && len(calls) > 0 {
				id = text(calls[0], "id")
			}
			set(message, "tool_call_id", short(id))
			if len(calls) > 0 {
				answered[short(id)] = true
			}
			continue
		}
		calls, answered = callsOf(message), map[string]bool{}
		for j, call := range calls {
			set(call, "id", short(cmp.Or(text(call, "id"), fmt.Sprint(i, ".", j))))
		}
	}
}

// separateCalls gives each call a message of its own, followed by its result. Llama's templates take one call at a time.
func separateCalls(messages []jinja.Value) (separated []jinja.Value) {
	for len(messages) > 0 {
		message, calls := messages[0], callsOf(messages[0])
		messages = messages[1:]
		if len(calls) < 2 {
			separated = append(separated, message)
			continue
		}
		var results []jinja.Value
		waiting := map[string][]int{} // indexes of results, by the id of their call
		for ; len(messages) > 0 && text(messages[0], "role") == "tool"; messages = messages[1:] {
			id := text(messages[0], "tool_call_id")
			waiting[id] = append(waiting[id], len(results))
			results = append(results, messages[0])
		}
		for _, call := range calls {
			single := newMessage("assistant", "")
			single.AsDict().Set("tool_calls", jinja.NewList([]jinja.Value{call}))
			separated = append(separated, single)
			// Its result is the first that has its id or none.
			id := text(call, "id")
			if len(waiting[id]) == 0 || len(waiting[""]) > 0 && waiting[""][0] < waiting[id][0] {
				id = ""
			}
			if len(waiting[id]) > 0 {
				i := waiting[id][0]
				separated = append(separated, results[i])
				waiting[id], results[i] = waiting[id][1:], jinja.Undefined()
			}
		}
		separated = append(separated, slices.DeleteFunc(results, jinja.Value.IsUndefined)...)
	}
	return separated
}

// alternateRoles makes the first turn the user's, and joins consecutive messages of the same role.
func alternateRoles(messages []jinja.Value) (turns []jinja.Value) {
	var joined joiner
	isText := func(message jinja.Value) bool { return field(message, "content").IsString() }
	for i, message := range messages {
		role, isFirst := text(message, "role"), i == 0 || i == 1 && isInstruction(messages[0])
		switch {
		case isFirst && role == "assistant":
			turns = append(turns, newMessage("user", "Hello."))
		case i == 0 || role != "user" && role != "assistant":
		case text(messages[i-1], "role") == role && isText(messages[i-1]) && isText(message) && callsOf(messages[i-1]) == nil:
			set(message, "content", joined.join(text(messages[i-1], "content"), "\n\n", text(message, "content")))
			set(messages[i-1], "content", "") // its copy can be collected
			turns = turns[:len(turns)-1]
		}
		turns = append(turns, message)
	}
	return turns
}

// foldSystem moves the system message into the user's last message, where Mistral's models were trained to find it.
func foldSystem(messages []jinja.Value) []jinja.Value {
	for _, message := range slices.Backward(messages) {
		if isInstruction(messages[0]) && text(message, "role") == "user" {
			set(message, "content", text(messages[0], "content")+"\n\n"+text(message, "content"))
			return messages[1:]
		}
	}
	return messages
}

// quoteResults turns the results of each round of calls into one message of the user, since roles may have to alternate.
func quoteResults(messages []jinja.Value) (quoted []jinja.Value) {
	var joined joiner
	afterResult := false
	for _, message := range messages {
		role, content := text(message, "role"), text(message, "content")
		if role == "tool" {
			content = "<tool_response>\n" + content + "\n</tool_response>"
			message = newMessage("user", content)
		}
		if afterResult && text(message, "role") == "user" {
			last := quoted[len(quoted)-1]
			set(last, "content", joined.join(text(last, "content"), "\n", content))
		} else {
			quoted = append(quoted, message)
		}
		afterResult = role == "tool"
	}
	return quoted
}

// acknowledgeResults inserts a short assistant message wherever a user's message directly follows a result.
func acknowledgeResults(messages []jinja.Value) (acknowledged []jinja.Value) {
	for i, message := range messages {
		if i > 0 && text(messages[i-1], "role") == "tool" && text(message, "role") == "user" {
			acknowledged = append(acknowledged, newMessage("assistant", "Noted."))
		}
		acknowledged = append(acknowledged, message)
	}
	return acknowledged
}

func newMessage(role, content string) jinja.Value {
	message := jinja.NewDict()
	set(message, "role", role)
	set(message, "content", content)
	return message
}
