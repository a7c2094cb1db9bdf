package generation

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/wire/parse"
)

func TestAGrammarStartsAfterTheGivenText(t *testing.T) {
	const (
		plain, thinks, harmony = "", "<think>", "<|channel|> <|message|>"
		demanded               = `,"continue_final_message":true`
		forced                 = `,"tool_choice":"required","tools":[{"function":{"name":"f"}}]`
		strict                 = `,"tools":[{"function":{"name":"f","strict":true}}]`
		regex                  = `,"response_format":{"type":"regex","regex":"a b+"}`
		final                  = "<|end|><|start|>assistant<|channel|>final<|message|>"
		end                    = 256
	)
	format := "," + asFormat(`{"type":"object","properties":{"a":{"type":"string"}},"required":["a"]}`)
	texts := make([]string, end+1)
	for c := range end {
		texts[c] = string([]byte{byte(c)})
	}
	say := func(content string) string { return fmt.Sprintf(`"content":%q`, content) }
	for _, c := range []struct {
		template, last, fields string
		thinking               Thinking
		rest, problem          string // the rest of the answer, and the error that it or the job gets
	}{
		{plain, say("{"), format, ContinuesText, `"a": "b"}`, ""},
		{plain, say("{"), format, ContinuesText, `{"a": "b"}`, "breaks the grammar"},
		{plain, say(` {"a": "` + strings.Repeat("é", 9000)), format, ContinuesText, `b"}`, ""},
		{plain, say(`{"a": "` + strings.Repeat("b", maxGivenBytes)), format, 0, "", "up to 32768 bytes"},
		{plain, say("a"), regex, ContinuesText, " bb", ""},
		{plain, say("It is b."), format, ThinkingOff, `{"a": "b"}`, ""},
		{plain, say("It is b."), format + demanded, 0, "", "continue_final_message: no answer that follows response_format"},
		{plain, say("{"), format + `,"continue_final_message":false`, ThinkingOff, `{"a": "b"}`, ""},
		{plain, say("Wait"), strict, ContinuesText, ".<tool_call>\n" + `{"name": "f", "arguments": {}}` + "\n</tool_call>", ""},
		{plain, say("Wait"), forced, ThinkingOff, "<tool_call>\n" + `{"name": "f", "arguments": {}}` + "\n</tool_call>", ""},
		{plain, say("Wait"), forced + demanded, 0, "", "continue_final_message: tool_choice forces a call"},
		{plain, say(""), demanded, 0, "", "continue_final_message: the last message has no text"},
		{plain, `"reasoning":"Hm"`, demanded, 0, "", "continue_final_message: the last message has no text"},
		{plain, `"tool_calls":[{}]`, demanded, 0, "", "continue_final_message cannot continue messages[1]"},
		{plain, `"role":"user"`, demanded, 0, "", "continue_final_message needs messages"},
		{thinks, `"reasoning":"Hm"`, format, ContinuesReasoning, `, so.</think>{"a": "b"}`, ""},
		{thinks, say("<think>\nHm"), format, ContinuesReasoning, `, so.</think>{"a": "b"}`, ""},
		{thinks, say("<think>Hm.</think>\n\n{"), format, ContinuesText, `"a": "b"}`, ""},
		{thinks, say("<think></think>"), format, ThinkingClosed, `<think>`, "breaks the grammar"},
		{harmony, say("{"), format, ContinuesText, `"a": "b"}`, ""},
		{harmony, `"reasoning_content":"Hm"`, format, ContinuesReasoning, ", so." + final + `{"a": "b"}`, ""},
	} {
		language := languageOf(c.template)
		language.trie = func() *constrain.Vocabulary { return constrain.NewVocabulary(texts, []int32{end}) }
		parsed, err := parse.Job([]byte(`{"messages":[{"role":"user"},{"role":"assistant",` + c.last + `}]` + c.fields + `}`))
		answer := Answer{Job: &parsed}
		if err == nil {
			answer.Job, err = language.Settle(answer.Job, "")
		}
		if err == nil {
			plan := Plan{PromptTokens: 1, Thinking: language.Thinking(answer.Job, nil), Given: language.Given(answer.Job)}
			if err := answer.TakePlan(plan.Meta()); err != nil {
				t.Fatal(err)
			}
			for _, c := range []byte(c.rest) {
				answer.Tokens = append(answer.Tokens, int32(c))
			}
			answer.Tokens = append(answer.Tokens, end)
			err = language.Constrain(&answer, "")
		}
		if answer.Thinking != c.thinking || (err == nil) != (c.problem == "") || !strings.Contains(fmt.Sprint(err), c.problem) {
			t.Errorf("%.60s%s: got the start %d and %v", c.last, c.fields, answer.Thinking, err)
		}
	}
}
