package postprocess

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/stages/internal/generation"
)

func splitterFor(template, fields string, thinking generation.Thinking) *splitter {
	dialect := chat.ReadDialect(gguf.Metadata{"tokenizer.chat_template": template})
	job, _ := parse.Job([]byte(`{"prompt":"x","tools":[{"function":{"name":"f",` +
		`"parameters":{"properties":{"s":{"type":"string"}}}}}]` + fields + `}`))
	return newSplitter(&dialect, &job, thinking)
}

// split returns "reasoning|text|calls" for an answer that comes in pieces.
func split(template, fields string, thinking generation.Thinking, pieces ...string) string {
	s := splitterFor(template, fields, thinking)
	for _, piece := range pieces {
		s.add([]byte(piece))
	}
	s.end()
	got := s.take()
	var calls []string
	for _, call := range got.ToolCalls {
		calls = append(calls, call.Function.Name+call.Function.Arguments)
	}
	return fmt.Sprint(got.Reasoning, "|", got.Text, "|", strings.Join(calls, " "))
}

const (
	tagged       = "<tool_call> <think>"
	callF        = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"</tool_call>\"}}\n</tool_call>"
	harmony      = "<|channel|> <|message|>"
	thought      = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
	xmlCall      = "<tool_call>\n<function=f>\n<parameter=s>\n1\n</parameter>\n<parameter=b>\nTrue\n</parameter>\n</function>\n</tool_call>"
	xml          = "<tool_call> <function= <parameter= <think>"
	gemma        = "<|tool_call> <channel|>"
	gemmaCall    = `<|tool_call>call:f{s:<|"|>a"\,}<tool_call|><|"|>,o:{l:[1.5,None,{}],"q k":true}}<tool_call|>`
	gemmaF       = `f{"s": "a\"\\,}<tool_call|>", "o": {"l": [1.5, null, {}], "q k": true}}`
	llama        = `<|start_header_id|> ipython "parameters":`
	llamaCall    = `{"name": "f", "parameters": {"a": "</tool_call>"}}`
	mixtral      = "[TOOL_CALLS]"
	mixtralCalls = `[TOOL_CALLS] [{"name": "f", "arguments": {"a": "</tool_call>"}, "id": "a1B2c3D4e"}, {"name": "g", "arguments": {}}]`
	mistral      = "[TOOL_CALLS] [ARGS]"
	mistralCalls = `[TOOL_CALLS]f[CALL_ID]a1B2c3D4e[ARGS]{"a": "</tool_call>"}[TOOL_CALLS]g[ARGS]{}`
	asJSON       = `,"response_format":{"type":"json_object"}`
	calledF      = `f{"a": "</tool_call>"}`
)

func TestAnAnswerIsSplitIntoReasoningTextAndCalls(t *testing.T) {
	const off, possible, open = generation.ThinkingOff, generation.ThinkingPossible, generation.ThinkingOpen
	for _, c := range []struct {
		template, fields string
		thinking         generation.Thinking
		answer, want     string
	}{
		{tagged, "", possible, "<think>\nHm. <b\n</think>\n\nYes <t \n", "Hm. <b|Yes <t \n|"},
		{tagged, "", possible, " <thin air <think>", "| <thin air <think>|"},
		{tagged, "", open, "\ncut sho", "cut sho||"},
		{tagged, "", open, callF + "</think>One moment.\n" + callF + "\n" + callF + "\n",
			callF + "|One moment.|" + calledF + " " + calledF},
		{tagged, `,"parallel_tool_calls":false`, off, callF + callF, "||" + calledF},
		{tagged, `,"tool_choice":"none"`, off, callF, "|" + callF + "|"},
		{tagged, "", off, `So <tool_call>{"name": "f", "argu`, `|So <tool_call>{"name": "f", "argu|`},
		{tagged, `,"response_format":{"type":"json_object"}`, off, `{"a": "` + callF, `|{"a": "` + callF + "|"},
		{tagged, `,"response_format":{"type":"json_object"}`, off, callF, "||" + calledF},
		{"<|tool_call|>", "", off, `<|tool_call|>[{"arguments": "{\"a\":1}", "name": "f"}, {"name": "g"}]`, `||f{"a":1} g{}`},
		{"<|tool_call|>", "", off, `<tool_call>[{"name": "f", "arguments": null}] Done`, "|Done|f{}"},
		{xml, "", off, xmlCall + "\n" + xmlCall[:40], "|" + xmlCall[:40] + `|f{"s": "1", "b": true}`},
		{xml, "", open, "Hm.\n</think>\n\nWait.\n\n" + xmlCall + callF, `Hm.|Wait.|f{"s": "1", "b": true} ` + calledF},
		{xml, "", off, "So.\n" + xmlCall[len("<tool_call>\n"):], `|So.|f{"s": "1", "b": true}`},
		{xml, "", off, "#include <functional> <function=f", "|#include <functional> <function=f|"},
		{xml, "", open, "Hm.\n\n" + xmlCall, `Hm.||f{"s": "1", "b": true}`},
		{xml, "", open, "Hm. " + xmlCall + "</think>No.", "Hm. " + xmlCall + "|No.|"},
		{xml, "", open, "Hm. " + xmlCall[:40], "Hm. " + xmlCall[:40] + "||"},
		{xml, `,"tool_choice":"required"`, open, xmlCall, xmlCall + "||"},
		{gemma, "", possible, "<|channel>thought\nHm.\n<channel|>Yes <|chan", "Hm.|Yes <|chan|"},
		{gemma, "", possible, "<|channel>thought\nHm.<channel|>" + gemmaCall + gemmaCall, "Hm.||" + gemmaF + " " + gemmaF},
		{gemma, "", generation.ThinkingClosed, "Yes <|channel>thought\nHm.<channel|>and no.<channel|>", "Hm.|Yes and no.|"},
		{gemma, "", generation.ThinkingClosed, "Wait.<|tool_call>call:g{}<tool_call|>", "|Wait.|g{}"},
		{gemma, "", possible, gemmaCall[:30], "|" + gemmaCall[:30] + "|"},
		{gemma, `,"response_format":{"type":"json_object"}`, possible, `{"a": "<channel|>"}`, `|{"a": "<channel|>"}|`},
		{harmony, "", possible, thought + "<|channel|>final<|message|>Yes <", "Hm.|Yes <|"},
		{harmony, "", possible, thought + "<|channel|>fin", "Hm.||"},
		{harmony, "", possible, thought + `<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"a":1}`, `Hm.||f{"a":1}`},
		{harmony, "", possible, ` to=functions.f<|channel|>commentary json<|message|>{}`, `||f{}`},
		{"<|tool_call|>", "", off, `<|tool_call|>[]`, "|<|tool_call|>[]|"},
		{mixtral, "", off, "Wait. " + mixtralCalls, "|Wait.|" + calledF + " g{}"},
		{mixtral, "", off, `[{"name": "f", "arguments": {}}]`, `|[{"name": "f", "arguments": {}}]|`},
		{mixtral, asJSON, off, mixtralCalls, "||" + calledF + " g{}"},
		{mistral, "", off, mistralCalls, "||" + calledF + " g{}"},
		{mistral, "", off, mistralCalls[:50], "|" + mistralCalls[:50] + "|"},
		{mistral, "", off, "[TOOL_CALLS] comes before [ARGS]{}", "|[TOOL_CALLS] comes before [ARGS]{}|"},
		{mistral, asJSON, off, `["[TOOL_CALLS]f[ARGS]{}"]`, `|["[TOOL_CALLS]f[ARGS]{}"]|`},
		{llama, "", off, "\n" + llamaCall + "; " + llamaCall + "\n", "||" + calledF + " " + calledF},
		{llama, `,"parallel_tool_calls":false`, off, llamaCall + llamaCall, "||" + calledF},
		{llama, "", off, `{ "type": "function", "name": "f", "parameters": "{}" }`, "||f{}"},
		{llama, "", off, "Wait. <|python_tag|>" + llamaCall, "|Wait.|" + calledF},
		{llama, `,"tool_choice":"none"`, off, llamaCall, "|" + llamaCall + "|"},
		{llama, asJSON, off, llamaCall, "|" + llamaCall + "|"},
		{llama, asJSON, off, "<|python_tag|>" + llamaCall, "||" + calledF},
		{llama, asJSON + `,"tool_choice":"required"`, off, llamaCall, "||" + calledF},
	} {
		for _, pieces := range [][]string{{c.answer}, strings.Split(c.answer, "")} {
			if got := split(c.template, c.fields, c.thinking, pieces...); got != c.want {
				t.Errorf("%q in %d pieces: got %q, want %q", c.answer, len(pieces), got, c.want)
			}
		}
	}
}

func TestWhatResemblesLlamasCallsStaysText(t *testing.T) {
	for _, answer := range []string{
		`{"name": "Ada", "parameters": {}}`, `{"type": "function", "name": "g", "parameters": {}}`, `{"name": "f"}`, ` {"name`, " \n",
		`{"name": "f", "parameters": {}, "age": 3}`, `{"name": "f", "parameters": 3}`, `{"name": "f", "parameters": {}, "type": "cat"}`,
		llamaCall[:30], llamaCall + " would call it.", "Write " + llamaCall, "[" + llamaCall + "]",
		"<|python_tag|>print(1)", `<|python_tag|>{"name": "Ada"}`,
	} {
		if got := split(llama, "", generation.ThinkingOff, strings.Split(answer, "")...); got != "|"+answer+"|" {
			t.Errorf("%q: got %q", answer, got)
		}
	}
}

func TestLlamasOtherJSONIsNotHeldBack(t *testing.T) {
	s := splitterFor(llama, "", generation.ThinkingOff)
	s.add([]byte(`{"name": "A`))
	if got := s.take().Text; got != `{"name": "A` {
		t.Errorf("got %q", got)
	}
}

func FuzzPiecesMakeNoDifference(f *testing.F) {
	f.Add("<think>a </think> b "+callF+" c", uint8(1))
	f.Add(xmlCall, uint8(8))
	f.Add("a <|channel>thought b<channel|> <channel|>"+gemmaCall, uint8(13))
	f.Add(thought+"<|message|> a", uint8(5))
	f.Add(llamaCall+"; "+llamaCall, uint8(16))
	f.Add(`{"name": "f"} <|python_tag|>`+llamaCall, uint8(16))
	f.Add("a "+mixtralCalls+" b", uint8(20))
	f.Add(mistralCalls, uint8(24))
	f.Fuzz(func(t *testing.T, answer string, how uint8) {
		thinking, template := generation.Thinking(how%4), []string{tagged, harmony, xml, gemma, llama, mixtral, mistral}[how/4%7]
		whole, cut := split(template, "", thinking, answer), split(template, "", thinking, strings.Split(answer, "")...)
		if whole != cut {
			t.Errorf("%q whole, and %q in pieces", whole, cut)
		}
	})
}
