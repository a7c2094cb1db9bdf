package chat

import (
	"github.com/ardanlabs/jinja"

	"github.com/sluice/sluice/internal/text/callform"
)

// The markers of Inkling. A message is InklingStart, perhaps a name, the marker of its kind, its text, and InklingEnd.
// Inkling 2 writes the first InklingStart itself, and Inkling 1 finds it in the prompt.
const (
	InklingStart     = "<|message_model|>"
	InklingReasoning = "<|content_thinking|>"
	InklingText      = "<|content_text|>"
	InklingCall      = "<|content_invoke_tool_json|>"
	InklingEnd       = "<|end_message|>"
	// InklingNameEnds are the bytes at which that name ends.
	InklingNameEnds = " \t\r\n<"
)

// InklingMarkers returns all of them.
func InklingMarkers() []string {
	return []string{InklingStart, InklingReasoning, InklingText, InklingCall, InklingEnd}
}

// InklingCalls is the form of a call from the marker of its kind on.
func InklingCalls() callform.Form {
	return callform.Form{Opens: []string{InklingCall}, Close: InklingEnd, ArgumentsKey: "args"}
}

// nameByFunction gives each result the name of its call's function. Inkling's template would search the whole
// conversation for it, and join the names of all calls with that id. It refuses calls whose author has another name.
func nameByFunction(messages []jinja.Value) {
	functions := map[string]string{}
	for _, message := range messages {
		for _, call := range callsOf(message) {
			functions[text(call, "id")] = text(field(call, "function"), "name")
			remove(message, "name")
		}
		if isResult(message) && text(message, "name") == "" {
			set(message, "name", functions[text(message, "tool_call_id")])
		}
	}
}
