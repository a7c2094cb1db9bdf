package chat

import (
	"encoding/json"
	"strings"
)

// capabilities are what a template can render. A template silently drops the rest, so adapt rewrites that as plain text.
type capabilities struct {
	developer, laterSystem, tools, toolCalls bool
	// toolMessages is false for Gemma 4's first templates, which take results as a field of the message with the calls.
	toolMessages bool
	// results is false for a template that knows only the user's and the assistant's turns, such as Mixtral 8x7B's.
	results bool
	// firstSystem is false for Mistral's older templates, which refuse a system message, or drop it after a result.
	firstSystem bool
	// userAfterResult is false for Mistral's templates, in which the assistant must speak between the two.
	userAfterResult bool
	// anyOrder is false for Mistral's templates, in which the user speaks first and the two then take turns.
	anyOrder bool
	// earlierTurns is false for a template that shows only the end of a conversation.
	earlierTurns bool
}

func (t *Template) detectCapabilities(source string) {
	has := func(text string) bool { return strings.Contains(source, text) }
	t.can = capabilities{
		laterSystem: true, results: true, firstSystem: true, userAfterResult: true, anyOrder: true,
		developer: has("developer"), tools: has("tools"), toolCalls: has("tool_calls"),
		toolMessages: !has("['tool_responses']") || has("tool_call_id"),
	}
	const (
		system = `{"role":"system","content":"an instruction"},`
		user   = `{"role":"user","content":"a"}`
		round  = user + `,{"role":"assistant","content":"",
			"tool_calls":[{"id":"1","type":"function","function":{"name":"f","arguments":"{}"}}]},
			{"role":"tool","tool_call_id":"1","content":"a result"}`
	)
	shows := func(words, messages string) bool {
		prompt, err := t.render(Conversation{Messages: json.RawMessage("[" + messages + "]"), Adapt: true})
		return err == nil && strings.Contains(prompt, words)
	}
	t.can.laterSystem = shows("an instruction", user+`,{"role":"assistant","content":"b"},`+system+user)
	// A probe may fail for another reason, so it is tried again with the rewrite on, which stays only if it helps.
	probe := func(can *bool, words, messages string) {
		*can = shows(words, messages)
		if !*can {
			*can = !shows(words, messages)
		}
	}
	probe(&t.can.results, "a result", round)
	probe(&t.can.firstSystem, "an instruction", system+round)
	probe(&t.can.userAfterResult, "more words", round+`,{"role":"user","content":"more words"}`)
	probe(&t.can.anyOrder, "a greeting", `{"role":"assistant","content":"a greeting"},`+user+","+user)
	answer := `,{"role":"assistant","content":"an answer"},`
	earlier := system + `{"role":"user","content":"a question"}` + answer + round + `,{"role":"assistant","content":"b"},` + user
	t.can.earlierTurns = shows("an instruction", earlier) && shows("a question", earlier) &&
		shows("an answer", earlier) && shows("a result", earlier)
}
