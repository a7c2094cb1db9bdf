package answer

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/chat"
)

// how says what a test's job and prompt are like, and how its answer ends.
type how int

const (
	mayReason how = 1 << iota
	inReasoning
	continued
	noTools
	forced
	asJSON
	cutOff

	plain how = 0
)

const schemaOfF = `{"$defs": {"list": {"type": "array"}}, "properties": {"s": {"type": "string"}, "path": {"type": "string"},
	"text": {"type": "string"}, "n": {"type": "integer"}, "list": {"$ref": "#/$defs/list"}, "mixed": {"type": ["string", "number"]},
	"optional": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "either": {"oneOf": [{"type": "string"}, {"type": "object"}]}}}`

func configFor(template string, h how) Config {
	config := Config{
		Dialect:   chat.ReadDialect(gguf.Metadata{"tokenizer.chat_template": template}),
		MayReason: h&mayReason != 0, InReasoning: h&inReasoning != 0, Continues: h&continued != 0,
		Constrained: h&(forced|asJSON) != 0, FixedText: h&asJSON != 0,
	}
	if h&noTools == 0 {
		config.Functions = func() map[string]json.RawMessage {
			weather := `{"properties": {"city": {"type": "string"}, "text": {"type": "boolean"}}}`
			return map[string]json.RawMessage{"f": []byte(schemaOfF), "weather": []byte(weather)}
		}
	}
	if config.Calls.Bare && (h&asJSON == 0 || h&forced != 0) {
		config.BareStarts = []string{`{"type":"function"`, `{"name":"f"`}
	}
	return config
}

func splitParts(template string, h how, pieces ...string) *Parts {
	s := NewSplitter(configFor(template, h))
	for _, piece := range pieces {
		s.Add([]byte(piece))
	}
	if h&cutOff != 0 {
		s.End(CutOff)
	} else {
		s.End(Finished)
	}
	return &s.Parts
}

// describe returns "reasoning|text|calls". A call that is not whole ends in "…".
func describe(parts *Parts) string {
	var calls []string
	for _, call := range parts.Calls {
		calls = append(calls, call.Name+string(call.Arguments))
	}
	described := fmt.Sprintf("%s|%s|%s", parts.Reasoning, parts.Text, strings.Join(calls, " "))
	if parts.HasUnnamedCall || slices.ContainsFunc(parts.Calls, func(call *Call) bool { return !call.IsWhole }) {
		described += "…"
	}
	return described
}

func split(template string, h how, pieces ...string) string {
	return describe(splitParts(template, h, pieces...))
}

type row struct {
	template     string
	how          how
	answer, want string
}

func checkRows(t *testing.T, rows []row) {
	t.Helper()
	for _, c := range rows {
		for _, pieces := range [][]string{{c.answer}, strings.Split(c.answer, "")} {
			if got := split(c.template, c.how, pieces...); got != c.want {
				t.Errorf("%q in %d pieces:\n got %q\nwant %q", c.answer, len(pieces), got, c.want)
				break
			}
		}
	}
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
	granite      = "<|tool_call|>"
	calledF      = `f{"a": "</tool_call>"}`
)

func TestAnAnswerIsSplitIntoReasoningTextAndCalls(t *testing.T) {
	checkRows(t, []row{
		{tagged, mayReason, "<think>\nHm. <b\n</think>\n\nYes <t \n", "Hm. <b|Yes <t \n|"},
		{tagged, mayReason, " <thin air <think>", "| <thin air <think>|"},
		{tagged, inReasoning, "\ncut sho", "cut sho||"},
		{tagged, inReasoning, callF + "</think>One moment.\n" + callF + "\n" + callF + "\n",
			callF + "|One moment.|" + calledF + " " + calledF},
		{tagged, noTools, callF, "|" + callF + "|"},
		{tagged, plain, `So <tool_call>{"name": "f", "argu`, `|So <tool_call>{"name": "f", "argu|`},
		{tagged, asJSON, `{"a": "` + callF, `|{"a": "` + callF + "|"},
		{tagged, asJSON, callF, "||" + calledF},
		{granite, plain, `<|tool_call|>[{"arguments": "{\"a\":1}", "name": "f"}, {"name": "g"}]`, `||f{"a":1} g{}`},
		{granite, plain, `<tool_call>[{"name": "f", "arguments": null}] Done`, "|Done|f{}"},
		{xml, plain, xmlCall + "\n" + xmlCall[:40], `||f{"s": "1", "b": true} f{"s": "1…`},
		{xml, inReasoning, "Hm.\n</think>\n\nWait.\n\n" + xmlCall + callF, `Hm.|Wait.|f{"s": "1", "b": true} ` + calledF},
		{xml, plain, "So.\n" + xmlCall[len("<tool_call>\n"):], `|So.|f{"s": "1", "b": true}`},
		{xml, plain, "#include <functional> <function=f", "|#include <functional> <function=f|"},
		{xml, inReasoning, "Hm.\n\n" + xmlCall, `Hm.||f{"s": "1", "b": true}`},
		{xml, inReasoning, "Hm. " + xmlCall + "</think>No.", "Hm. " + xmlCall + "|No.|"},
		{xml, inReasoning, "Hm. " + xmlCall[:40], "Hm. " + xmlCall[:40] + "||"},
		{xml, forced | inReasoning, xmlCall, `||f{"s": "1", "b": true}`},
		{xml, forced | inReasoning, xmlCall + "</think>", xmlCall + "||"},
		{xml, forced | inReasoning | cutOff, xmlCall, xmlCall + "||"},
		{gemma, mayReason, "<|channel>thought\nHm.\n<channel|>Yes <|chan", "Hm.|Yes <|chan|"},
		{gemma, mayReason, "<|channel>thought\nHm.<channel|>" + gemmaCall + gemmaCall, "Hm.||" + gemmaF + " " + gemmaF},
		{gemma, plain, "Yes <|channel>thought\nHm.<channel|>and no.<channel|>", "Hm.|Yes and no.|"},
		{gemma, plain, "Wait.<|tool_call>call:g{}<tool_call|>", "|Wait.|g{}"},
		{gemma, mayReason, gemmaCall[:30], `||f{"s": "a\"\\,…`},
		{gemma, asJSON | mayReason, `{"a": "<channel|>"}`, `|{"a": "<channel|>"}|`},
		{harmony, mayReason, thought + "<|channel|>final<|message|>Yes <", "Hm.|Yes <|"},
		{harmony, cutOff, thought + "<|channel|>fin", "Hm.||"},
		{harmony, mayReason, thought + `<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"a":1}`, `Hm.||f{"a":1}`},
		{harmony, mayReason, ` to=functions.f<|channel|>commentary json<|message|>{}`, `||f{}`},
		{granite, plain, `<|tool_call|>[]`, "|<|tool_call|>[]|"},
		{mixtral, plain, "Wait. " + mixtralCalls, "|Wait.|" + calledF + " g{}"},
		{mixtral, plain, `[{"name": "f", "arguments": {}}]`, `|[{"name": "f", "arguments": {}}]|`},
		{mixtral, asJSON, mixtralCalls, "||" + calledF + " g{}"},
		{mistral, plain, mistralCalls, "||" + calledF + " g{}"},
		{mistral, plain, mistralCalls[:50], `||f{"a": "</tool…`},
		{mistral, plain, "[TOOL_CALLS] comes before [ARGS]{}", "|[TOOL_CALLS] comes before [ARGS]{}|"},
		{mistral, asJSON, `["[TOOL_CALLS]f[ARGS]{}"]`, `|["[TOOL_CALLS]f[ARGS]{}"]|`},
		{llama, plain, "\n" + llamaCall + "; " + llamaCall + "\n", "||" + calledF + " " + calledF},
		{llama, plain, `{ "type": "function", "name": "f", "parameters": "{}" }`, "||f{}"},
		{llama, plain, "Wait. <|python_tag|>" + llamaCall, "|Wait.|" + calledF},
		{llama, noTools, llamaCall, "|" + llamaCall + "|"},
		{llama, asJSON, llamaCall, "|" + llamaCall + "|"},
		{llama, asJSON, "<|python_tag|>" + llamaCall, "||" + calledF},
		{llama, asJSON | forced, llamaCall, "||" + calledF},
	})
}

func TestAContinuedMessageKeepsItsFirstSpace(t *testing.T) {
	checkRows(t, []row{
		{tagged, continued | inReasoning, " so.\n</think>\n\nYes", " so.|Yes|"},
		{tagged, continued, " five <think>\n" + callF, "| five <think>|" + calledF},
		{tagged, continued, "```\n" + callF, "|```|" + calledF},
		{tagged, continued | asJSON, callF + `"}`, "|" + callF + `"}|`},
		{llama, continued, llamaCall, "|" + llamaCall + "|"},
		{harmony, continued | inReasoning, " so.<|end|><|start|>assistant<|channel|>final<|message|>Yes", " so.|Yes|"},
		{harmony, continued, " to=be", "| to=be|"},
	})
}

func TestCallsInReasoningCountOnlyAsTheLastWord(t *testing.T) {
	const other = "<tool_call>{\"name\": \"g\"}</tool_call>"
	checkRows(t, []row{
		{tagged, inReasoning, "Hm.\n" + callF + "\n" + callF, "Hm.||" + calledF + " " + calledF},
		{tagged, inReasoning, "Hm.\n" + callF + "\n</think>\n\n", "Hm.||" + calledF},
		{tagged, inReasoning, "Hm.\n" + callF + "\nDone.", "Hm.|Done.|" + calledF},
		{tagged, inReasoning, other + " No, rather " + callF, other + " No, rather||" + calledF},
		{tagged, inReasoning, other + "</think>" + callF, other + "||" + calledF},
		{tagged, inReasoning, other + " is wrong.</think>", other + " is wrong.||"},
		{tagged, inReasoning | cutOff, other + " No, ra", other + " No, ra||"},
		{tagged, inReasoning | cutOff, "Hm. " + callF[:48], `Hm.||f{"a": "</…`},
		{tagged, inReasoning, "Use <tool_call> tags, or `</think>`.</think>Yes", "Use <tool_call> tags, or `</think>`.|Yes|"},
		{tagged, inReasoning, "Run `ls`</think>Yes", "Run `ls`|Yes|"},
		{xml, inReasoning, "Hm.\n" + function("s", "<think>a</think>"), `Hm.||f{"s": "<think>a</think>"}`},
		{xml, inReasoning, "Like <tool_call><function=f><parameter=s>…</think>" + xmlCall,
			`Like <tool_call><function=f><parameter=s>…||f{"s": "1", "b": true}`},
		{gemma, mayReason, "<|channel>thought\nHm." + gemmaCall, "Hm.||" + gemmaF},
	})
}

func TestProseAboutCallsStaysText(t *testing.T) {
	for template, answers := range map[string][]string{
		tagged: {
			"Calls stand in <tool_call> and </tool_call>.", "Write `" + callF + "` for that.", "<tool_call>", "<tool_call>{…}</tool_call>",
			`<tool_call>{"arguments": {}}</tool_call>`, "```json\n{\"name\": \"f\", \"arguments\": {}}\n```", "```",
			`<tool_call>{"name": "f", "arguments": {...}}</tool_call>`, `<tool_call>{"name": "NAME", "arguments": {<arguments>}}</tool_call>`,
			"Like this:\n```\n<tool_call>\n{\"name\": \"example\", \"arguments\": {}}\n</tool_call>\n```",
		},
		xml:   {"The tag <function=NAME> names it.", "The tag <function=f> names it.", "<function=g>\n</function>", "<tool_call>\n<function=f>"},
		gemma: {"<|tool_call> starts a call: like this.", "<|tool_call>call:f is how."},
		llama: {
			`{"name": "Ada", "parameters": {}}`, `{"type": "function", "name": "g", "parameters": {}}`, `{"name": "f"}`, ` {"name`, " \n",
			`{"name": "f", "age": 3, "parameters": {}}`, `{"name": "f", "parameters": 3}`, "Write " + llamaCall, "[" + llamaCall + "]",
			`{"type": "function", "function": {"name": "f", "description": "", "parameters": {}}}`,
			"<|python_tag|>print(1)", `<|python_tag|>{"name": "Ada"}`,
		},
	} {
		for _, answer := range answers {
			checkRows(t, []row{{template, plain, answer, "|" + answer + "|"}})
		}
	}
	checkRows(t, []row{
		{tagged, plain, "I use <tool_call> tags:\n" + callF, "|I use <tool_call> tags:|" + calledF},
		{tagged, plain, "```\nls\n```\n<tool_call>{\"name\": \"g\"}", "|```\nls\n```|g{}"},
		{tagged, plain, "Run `ls`" + callF, "|Run `ls`|" + calledF},
	})
}

// Each answer is still being written, and want is all that may be given out by then.
func TestNothingIsHeldBackThatIsCertain(t *testing.T) {
	long := strings.Repeat("a", shortValueBytes)
	for _, c := range []row{
		{tagged, plain, "The tag <tool_call> opens", "|The tag <tool_call> opens|"},
		{llama, plain, `{"name": "A`, `|{"name": "A|`},
		{harmony, plain, "No header", "|No header|"},
		{tagged, plain, `<tool_call>{"name": "f", "arguments": {"s": "é\n<a`, `||f{"s": "é\n<a…`},
		{granite, plain, `<|tool_call|>[{"name": "g"}, {"name": "f", "arguments": {"s": "a`, `||g{} f{"s": "a…`},
		{xml, plain, "<tool_call>\n<function=f>\n<parameter=s>\n1 <b>\n\"", `||f{"s": "1 <b>\n\"…`},
		{xml, plain, "<tool_call>\n<function=f>\n<parameter=optional>\nno", `||f{"optional": …`},
		{xml, plain, "<tool_call>\n<function=f>\n<parameter=optional>\nno a", `||f{"optional": "no a…`},
		{xml, plain, "<tool_call>\n<function=f>\n<parameter=untyped>\n1 cat is", `||f{"untyped": "1 cat is…`},
		{xml, plain, "<tool_call>\n<function=f>\n<parameter=list>\n[{'a': '" + long, `||f{"list": [{"a": "` + long + "…"},
		{gemma, plain, `<|tool_call>call:f{o:{s:<|"|>a"`, `||f{"o": {"s": "a\"…`},
		{harmony, plain, `<|channel|>commentary to=functions.f<|message|>{"s": "a`, `||f{"s": "a…`},
		{mistral, plain, `[TOOL_CALLS]f[ARGS]{"s": "a`, `||f{"s": "a…`},
		{mixtral, plain, `[TOOL_CALLS][{"name": "f", "arguments": {"s": "a`, `||f{"s": "a…`},
		{llama, plain, `{"name": "f", "parameters": {"s": "a`, `||f{"s": "a…`},
		{llama, plain, `<|python_tag|>{"name": "f", "parameters": {"s": "a`, `||f{"s": "a…`},
		{tagged, plain, `<tool_call>{"name": "f", "arguments": {"n": 1}}`, `||f{"n": 1}`},
		{tagged, plain, `<tool_call>{"name": "f", "arguments": {"n": 1,`, `||f{"n": 1…`},
	} {
		s := NewSplitter(configFor(c.template, c.how))
		s.Add([]byte(c.answer))
		if got := describe(&s.Parts); got != c.want {
			t.Errorf("%q: got %q, want %q", c.answer, got, c.want)
		}
		s.Close()
	}
}
