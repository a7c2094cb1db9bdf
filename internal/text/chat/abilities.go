package chat

import (
	"encoding/json"
	"strings"
)

// abilities are what a template renders by itself. Whatever else a conversation holds is put into words that it does
// render, since a template drops what it does not know in silence.
type abilities struct {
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

func (t *Template) learnAbilities(source string) {
	t.can = abilities{
		laterSystem: true, results: true, firstSystem: true, userAfterResult: true, anyOrder: true,
		developer: strings.Contains(source, "developer"), tools: strings.Contains(source, "tools"), toolCalls: strings.Contains(source, "tool_calls"),
		toolMessages: !strings.Contains(source, "['tool_responses']") || strings.Contains(source, "tool_call_id"),
	}
	const (
		system = `{"role":"system","content":"an instruction"},`
		user   = `{"role":"user","content":"a"}`
		round  = user + `,{"role":"assistant","content":"","tool_calls":[{"id":"1","type":"function","function":{"name":"f","arguments":"{}"}}]},
			{"role":"tool","tool_call_id":"1","content":"a result"}`
	)
	shows := func(words, messages string) bool {
		prompt, err := t.render(Conversation{Messages: json.RawMessage("[" + messages + "]"), Adapt: true})
		return err == nil && strings.Contains(prompt, words)
	}
	t.can.laterSystem = shows("an instruction", user+`,{"role":"assistant","content":"b"},`+system+user)
	// A probe may fail for another reason, so a rewrite is taken up only if it helps.
	learn := func(can *bool, words, messages string) {
		if *can = shows(words, messages); !*can {
			*can = !shows(words, messages)
		}
	}
	learn(&t.can.results, "a result", round)
	learn(&t.can.firstSystem, "an instruction", system+round)
	learn(&t.can.userAfterResult, "more words", round+`,{"role":"user","content":"more words"}`)
	learn(&t.can.anyOrder, "a greeting", `{"role":"assistant","content":"a greeting"},`+user+","+user)
	answer := `,{"role":"assistant","content":"an answer"},`
	earlier := system + `{"role":"user","content":"a question"}` + answer + round + `,{"role":"assistant","content":"b"},` + user
	t.can.earlierTurns = shows("an instruction", earlier) && shows("a question", earlier) && shows("an answer", earlier) && shows("a result", earlier)
}
