package chat

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/sluice/sluice/internal/text/callform"
)

const (
	resultOpen, resultClose = "<tool_response>", "</tool_response>"
	// missingResult stands in for the result of a call that has none, where the template needs one.
	missingResult = "No result."
	// strayRole is the role of a result that the template cannot show, from placeResults until quoteResults.
	strayRole = "stray"
)

func isResult(message jinja.Value) bool { return roleOf(message) == "tool" }

// placeResults puts each result where the template shows it as that of its own call.
func (a *adapter) placeResults(messages []jinja.Value) (placed []jinja.Value) {
	if !a.can.strayResults {
		messages = gatherResults(messages)
	}
	for len(messages) > 0 {
		var calls, results []jinja.Value
		if !isResult(messages[0]) {
			placed, calls, messages = append(placed, messages[0]), callsOf(messages[0]), messages[1:]
		}
		results, messages = cutRun(messages, isResult)
		if calls == nil && len(results) == 0 {
			continue
		}
		r := newRound(calls, results, len(placed))
		// Qwen3.5's template opens no turn for a result that is the very first message.
		if !a.can.strayResults || placed == nil && a.dialect.Calls.Tags != nil && a.dialect.ChatML {
			for _, stray := range r.strays {
				set(stray, "role", strayRole)
			}
		}
		switch {
		case !a.can.severalCalls && len(calls) > 1:
			placed = append(placed[:len(placed)-1], r.oneByOne(placed[len(placed)-1])...)
		case a.dialect.Calls.Gemma && calls != nil && len(r.strays) == len(results):
			placed = append(placed, r.inCallOrder(len(calls))...) // its template would leave a result open
		case a.dialect.Calls.Grouping == callform.Section && calls != nil:
			placed = append(placed, r.inCallOrder(len(calls))...) // DeepSeek's and Kimi's count the results
		case !a.can.labelledResults && !r.isInOrder:
			placed = append(placed, r.inCallOrder(r.answered)...)
		case !a.can.strayResults:
			placed = append(placed, slices.DeleteFunc(slices.Clone(results), func(m jinja.Value) bool { return !isResult(m) })...)
		default:
			placed = append(placed, results...)
			continue
		}
		placed = append(placed, r.strays...)
	}
	return placed
}

// gatherResults moves each result up to its call, unless the assistant has answered in between.
func gatherResults(messages []jinja.Value) []jinja.Value {
	var groups [][]jinja.Value  // a message and the results after it
	waiting := map[string]int{} // the group of each call that has no result yet
	for _, message := range messages {
		if isResult(message) && groups != nil {
			id := text(message, "tool_call_id")
			group, found := waiting[id]
			if !found || id == "" {
				group = len(groups) - 1
			}
			groups[group] = append(groups[group], message)
			delete(waiting, id)
			continue
		}
		if isAnswer(message) && len(waiting) > 0 {
			waiting = map[string]int{}
		}
		for _, call := range callsOf(message) {
			waiting[text(call, "id")] = len(groups)
		}
		groups = append(groups, []jinja.Value{message})
	}
	return slices.Concat(groups...)
}

// round is the calls of one message, and the results that follow it.
type round struct {
	calls     []jinja.Value
	results   []jinja.Value // of each call; undefined where there is none
	strays    []jinja.Value // the results of no call
	answered  int           // calls up to the last that has a result
	isInOrder bool          // the nth result that came is that of the nth call
}

// newRound pairs results with calls: by id, then by name, then by order. It gives each pair an id that no other in the
// round has. position tells the round from others.
func newRound(calls, results []jinja.Value, position int) round {
	r := round{calls: calls, results: make([]jinja.Value, len(calls)), isInOrder: true}
	type key struct{ kind, value string }
	waiting := map[key][]int{}
	for i, call := range calls {
		id, name := key{"id", text(call, "id")}, key{"name", text(field(call, "function"), "name")}
		if id.value == "" || waiting[id] != nil {
			set(call, "id", fmt.Sprintf("call_%d_%d", position, i))
		}
		for _, k := range []key{id, name, {}} {
			waiting[k] = append(waiting[k], i)
		}
	}
	callOf := slices.Repeat([]int{-1}, len(results))
	pair := func(j int, k key) {
		for ; callOf[j] < 0 && len(waiting[k]) > 0; waiting[k] = waiting[k][1:] {
			if i := waiting[k][0]; r.results[i].IsUndefined() {
				callOf[j], r.results[i], r.answered = i, results[j], max(r.answered, i+1)
				set(results[j], "tool_call_id", text(calls[i], "id"))
			}
		}
	}
	for j, result := range results {
		if id := text(result, "tool_call_id"); id != "" {
			pair(j, key{"id", id})
		}
	}
	for j, result := range results {
		if text(result, "tool_call_id") == "" {
			pair(j, key{"name", text(result, "name")})
			pair(j, key{})
		}
		pair(j, key{"id", ""})
		if callOf[j] < 0 {
			r.strays = append(r.strays, result)
		} else if callOf[j] != j-len(r.strays) {
			r.isInOrder = false
		}
	}
	return r
}

// inCallOrder returns a result for each of the first calls.
func (r round) inCallOrder(calls int) []jinja.Value {
	for i, result := range r.results[:calls] {
		if result.IsUndefined() {
			r.results[i] = newMessage("tool", missingResult)
			set(r.results[i], "tool_call_id", text(r.calls[i], "id"))
		}
	}
	return r.results[:calls]
}

// oneByOne gives each call a message of its own, followed by its result. The first keeps the caller's text.
func (r round) oneByOne(caller jinja.Value) (messages []jinja.Value) {
	for i, call := range r.calls {
		if i > 0 {
			caller = newMessage("assistant", "")
		}
		caller.AsDict().Set("tool_calls", jinja.NewList([]jinja.Value{call}))
		messages = append(messages, caller)
		if !r.results[i].IsUndefined() {
			messages = append(messages, r.results[i])
		}
	}
	return messages
}

// attachResults moves results, and the answer after them, into the message with the calls, where Gemma 4's first
// templates look for them.
func attachResults(messages []jinja.Value) (attached []jinja.Value) {
	for len(messages) > 0 {
		caller := messages[0]
		attached, messages = append(attached, caller), messages[1:]
		if callsOf(caller) == nil {
			continue
		}
		names := map[string]string{}
		for _, call := range callsOf(caller) {
			names[text(call, "id")] = text(field(call, "function"), "name")
		}
		var results, responses []jinja.Value
		results, messages = cutRun(messages, isResult)
		for _, result := range results {
			response := jinja.NewDict()
			set(response, "name", names[text(result, "tool_call_id")])
			set(response, "response", contentOf(result))
			responses = append(responses, response)
		}
		caller.AsDict().Set("tool_responses", jinja.NewList(responses))
		if len(messages) > 0 && isAnswer(messages[0]) && contentOf(caller) == "" {
			set(caller, "content", contentOf(messages[0]))
			messages = messages[1:]
		}
	}
	return attached
}

// quoteResults turns each run of results that the template cannot show into one message of the user. What the user says
// next joins it, since roles may have to alternate.
func (a *adapter) quoteResults(messages []jinja.Value) (quoted []jinja.Value) {
	isQuoted := func(m jinja.Value) bool { return roleOf(m) == strayRole || isResult(m) && !a.can.results }
	for len(messages) > 0 {
		results, rest := cutRun(messages, isQuoted)
		if len(results) == 0 {
			quoted, messages = append(quoted, messages[0]), messages[1:]
			continue
		}
		var lines []string
		for _, result := range results {
			lines = append(lines, resultOpen, contentOf(result), resultClose)
		}
		if len(rest) > 0 && roleOf(rest[0]) == "user" {
			lines, rest = append(lines, contentOf(rest[0])), rest[1:]
		}
		quoted, messages = append(quoted, newMessage("user", strings.Join(lines, "\n"))), rest
	}
	return quoted
}
