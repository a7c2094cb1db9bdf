package answer

import (
	"strings"
	"testing"
)

// function writes a call of f in XML, from names and values in turn.
func function(parameters ...string) string {
	call := "<tool_call>\n<function=f>\n"
	for i := 0; i < len(parameters); i += 2 {
		call += "<parameter=" + parameters[i] + ">\n" + parameters[i+1] + "\n</parameter>\n"
	}
	return call + "</function>\n</tool_call>"
}

func TestArgumentsAreRepaired(t *testing.T) {
	for written, want := range map[string]string{
		`{'a': True, 'b': [None, False], 'c': (1, 2)}`: `{"a": true, "b": [null, false], "c": [1, 2]}`,
		`{'s': 'it\'s "so"\x21', 't': 'it's'}`:         `{"s": "it's \"so\"\u0021", "t": "it's"}`,
		`{"a": [1, 2, ], "b": {"c": 1,},}`:             `{"a": [1, 2], "b": {"c": 1}}`,
		"{\"s\": \"a\n\tb\x01\"}":                      `{"s": "a\n\tb\u0001"}`,
		"{\"s\": \"\"\"a\n\"b\", c\"\"\"}":             `{"s": "a\n\"b\", c"}`,
		`{"s": "\d+\.\user\u00e9"}`:                    `{"s": "\\d+\\.\\user\u00e9"}`,
		`{a: 1, b_c: "d"}`:                             `{"a": 1, "b_c": "d"}`,
		`{"a": Paris, "b": 007, "c": NaN, "d": 1 + 2}`: `{"a": "Paris", "b": "007", "c": "NaN", "d": "1 + 2"}`,
		`{"a": 1 "b": "x" "c": {} "d": 2}`:             `{"a": 1, "b": "x", "c": {}, "d": 2}`,
		`{"s": "say "hi" now", "n": 1}`:                `{"s": "say \"hi\" now", "n": 1}`,
		`{"s": "f({"a": "b"}, "c")"}`:                  `{"s": "f({\"a\": \"b\"}, \"c\")"}`,
		`{"a": [{"b": 1}`:                              `{"a": [{"b": 1}]}`,
		`{"a": 1}}`:                                    `{"a": 1}`,
		`"{\"a\": \"b\\n\"}"`:                          `{"a": "b\n"}`,
		`"{'a': True}"`:                                `{"a": true}`,
		`""`:                                           `{}`,
		`None`:                                         `{}`,
	} {
		want = "||f" + want
		checkRows(t, []row{
			{tagged, plain, "<tool_call>\n{\"name\": \"f\", \"arguments\": " + written + "}\n</tool_call>", want},
			{granite, plain, `<|tool_call|>[{"name": "f", "arguments": ` + written + "}]", want},
			{llama, plain, `{"name": "f", "parameters": ` + written + "}", want},
			{mistral, plain, "[TOOL_CALLS]f[ARGS]" + written, want},
			{harmony, plain, "<|channel|>commentary to=functions.f<|message|>" + written, want},
		})
	}
}

func TestWhatSurroundsTheArgumentsIsRepaired(t *testing.T) {
	const call, called = `{"name": "f", "arguments": {"n": 1}}`, `f{"n": 1}`
	checkRows(t, []row{
		{tagged, plain, "<tool_call>" + call, "||" + called},
		{tagged, plain, "<tool_call>" + call + "\n<tool_call>" + call + "</tool_call></tool_call>", "||" + called + " " + called},
		{tagged, plain, "<tool_call>" + call + "\n" + call + "</tool_call>", "||" + called + " " + called},
		{tagged, plain, `<tool_call>{"name": "f", "arguments": {"n": 1}</tool_call>Done`, "|Done|" + called},
		{tagged, plain, `<tool_call>{"arguments": {"n": 1}, "name": "f"}</tool_call>`, "||" + called},
		{tagged, plain, `<tool_call>{'name': 'functions.f', 'parameters': {"n": 1},}</tool_call>`, "||" + called},
		{tagged, plain, "<tool_call>{" + call + "}</tool_call>", "||" + called},
		{tagged, plain, `<tool_call>{"id": "1", "type": "function", "function": ` + call + "}</tool_call>", "||" + called},
		{tagged, plain, `<tool_call>{"name": "f", "n": 1}</tool_call>`, "||" + called},
		{tagged, plain, `<tool_call>{"name": "f", "arguments": {"n": 1}, "s": "a"}}</tool_call>`, `||f{"n": 1, "s": "a"}`},
		{tagged, plain, "<tool_call>\n```json\n" + call + "\n```\n</tool_call>", "||" + called},
		{tagged, plain, "```xml\n<tool_call>" + call + "</tool_call>\n```", "||" + called},
		{tagged, plain, "<tool_call>" + call + "</tool_call>\n```sh\nls\n```", "|```sh\nls\n```|" + called},
		{granite, plain, "<|tool_call|>" + call, "||" + called},
		{granite, plain, "<|tool_call|>[" + call + ",]", "||" + called},
		{granite, plain, "<|tool_call|>[" + call + " " + call, "||" + called + " " + called},
		{llama, plain, "```json\n" + call + "\n```", "||" + called},
		{llama, plain, call + "\n\nThat is all.", "|That is all.|" + called},
		{mistral, plain, `[TOOL_CALLS]f{"n": 1}`, "||" + called},
		{mistral, plain, "[TOOL_CALLS][" + call + "]", "||" + called},
		{xml, plain, "<tool_call>\n<function=f>\n{\"n\": 1}\n</function>\n</tool_call>", "||" + called},
	})
}

func TestGemmasSlipsAreRepaired(t *testing.T) {
	for written, want := range map[string]string{
		`f{s:Paris, France<|"|>,n:5}`:      `f{"s": "Paris, France", "n": 5}`,
		`f{s:Paris,t:<|"|>,<|"|>}`:         `f{"s": "Paris", "t": ","}`,
		`f{s:<|"|>a<|"|>n:90}`:             `f{"s": "a", "n": 90}`,
		`f{l:['a', "b"],s='http://c',n=1}`: `f{"l": ["a", "b"], "s": "http://c", "n": 1}`,
		`f(s="a", n=1)`:                    `f{"s": "a", "n": 1}`,
		`f{first name:<|"|>a<|"|>,o:{n:1}`: `f{"first name": "a", "o": {"n": 1}}`,
		`f`:                                `f{}`,
	} {
		checkRows(t, []row{{gemma, plain, "<|tool_call>call:" + written + "<tool_call|>", "||" + want}})
	}
}

func TestHarmonysHeadersAreRepaired(t *testing.T) {
	checkRows(t, []row{
		{harmony, plain, `<|channel|>analysis to=f<|message|>{"n": 1}`, `||f{"n": 1}`},
		{harmony, plain, `<|channel|>commentary to=functions.fjson<|message|>{"n": 1}`, `||f{"n": 1}`},
		{harmony, plain, `<|channel|>commentary to=functions.f <|constrain|>json{"n": 1}`, `||f{"n": 1}`},
		{harmony, plain, `<|channel|>commentary to=assistant<|channel|>commentary to=functions.f<|message|>`, `||f{}`},
		{harmony, plain, `<|channel|>commentary to=functions.f<|message|>{"s": "<|end|>"}<|end|>` +
			`<|start|>assistant<|channel|>commentary to=functions.g<|message|>{}`, `||f{"s": "<|end|>"} g{}`},
		{harmony, plain, `<|channel|>commentary to=functions.f<|message|>Sorry.`, `|Sorry.|`},
		{harmony, plain, `<|channel|>analysis to=python<|message|>print(1)`, `print(1)||`},
		{harmony, plain, thought + `<|channel|>final It is {so}.`, `Hm.|It is {so}.|`},
		{harmony, noTools, `<|channel|>commentary to=functions.f<|message|>{}`, `|{}|`},
	})
}

func TestMissingEndTagsAreSupplied(t *testing.T) {
	const start, both = "<tool_call>\n<function=f>\n<parameter=path>\na.txt\n", `f{"path": "a.txt", "text": "hello"}`
	checkRows(t, []row{
		{xml, plain, start + "<parameter=text>\nhello\n</parameter>\n</function>\n</tool_call>", "||" + both},
		{xml, plain, start + "<parameter=text>\nhello\n</parameter>", "||" + both},
		{xml, plain, start + "<parameter=text>\nhello\n</function>\n</tool_call>", "||" + both},
		{xml, plain, start + "<parameter=text>\nhello\n</function>\n</tool_call>\nDone.", "|Done.|" + both},
		{xml, plain, start + "<parameter=text>\nhello\n</tool_call>\n" + function("n", "1"), "||" + both + ` f{"n": 1}`},
		{xml, plain, start + "</parameter>\n<parameter=text>\nhello\n</parameter>\n" + function("n", "1"), "||" + both + ` f{"n": 1}`},
		{xml, cutOff, start + "<parameter=text>\nhello\n</parameter>\n</function>\n", "||" + both},
		{xml, plain, "<function=f><parameter=path>a.txt<parameter=text>hello</parameter></function>", "||" + both},
		{xml, plain, "<tool_call><function=f\n<parameter=\"n\">1</parameter></function><function=f></function></tool_call>", `||f{"n": 1} f{}`},
		{xml, forced, start + "<parameter=text>\nhello\n</parameter>\n</function>", `||f{"path": "a.txt\n<parameter=text>\nhello"}`},
	})
}

func TestTagsWithinAValueAreText(t *testing.T) {
	for _, content := range []string{
		"a </parameter> b", "<a>\n</parameter>", "</tool_call>", "<think>\n</think>", "</function>\n</tool_call>\nmore", "use <parameter=s> here",
		"<parameter=path>\nb.txt\n</parameter>", callF + "\n" + callF, "Like this:\n" + function("path", "b", "n", "1") + "\nand so on.",
		function("path", "b"), "<function=f>\n<parameter=n>", "x\n</parameter>\n</function>\n</tool_call>\nmore", "\n\n", "",
	} {
		escaped := strings.NewReplacer("\n", `\n`, `"`, `\"`).Replace(content)
		checkRows(t, []row{
			{xml, plain, function("text", content, "path", "a"), `||f{"text": "` + escaped + `", "path": "a"}`},
			{xml, plain, function("text", content) + function("n", "1"), `||f{"text": "` + escaped + `"} f{"n": 1}`},
		})
	}
}

func TestTheSchemaTypesAValueInXML(t *testing.T) {
	long := strings.Repeat("a", shortValueBytes)
	for _, c := range [][3]string{
		{"list", `[{'type': 'x', 'done': False}]`, `[{"type": "x", "done": false}]`},
		{"untyped", `[{'type': 'x', 'done': False}]`, `[{"type": "x", "done": false}]`},
		{"s", `[{'done': False}]`, `"[{'done': False}]"`},
		{"list", `[a, b,]`, `["a", "b"]`},
		{"list", `[{"a": "` + long + `"}`, `[{"a": "` + long + `"}]`},
		{"list", `[see] above`, `"[see] above"`},
		{"untyped", `[x]`, `"[x]"`},
		{"untyped", `[1, 2`, `"[1, 2"`},
		{"untyped", " 1.5 ", `1.5`},
		{"n", "2026-01-15", `"2026-01-15"`},
		{"s", "null", `"null"`},
		{"s", `"a"`, `"\"a\""`},
		{"optional", "None", "null"},
		{"optional", "12", `"12"`},
		{"optional", "None of them", `"None of them"`},
		{"mixed", "12", `12`},
		{"mixed", "true", `"true"`},
		{"either", `{"a": 1}`, `{"a": 1}`},
		{"either", `{"a": "` + long + `"} b`, `"{\"a\": \"` + long + `\"} b"`},
	} {
		checkRows(t, []row{{xml, plain, function(c[0], c[1]), `||f{"` + c[0] + `": ` + c[2] + "}"}})
	}
}

func TestACallThatCannotBeFinishedStaysPartial(t *testing.T) {
	const start = `<tool_call>{"name": "f", "arguments": `
	checkRows(t, []row{
		{tagged, cutOff, `So <tool_call>{"na`, "|So|…"},
		{tagged, cutOff, `So <tool_call>{"name": "f", "argu`, "|So|f…"},
		{granite, cutOff, `<tool_call>[{"arguments": {"path": "a`, `||f{"path": "a…`},
		{granite, cutOff, `<tool_call>[{"arguments": {"city": "a`, `||weather{"city": "a…`},
		{granite, cutOff, `<tool_call>[{"arguments": {"text": "a`, `||…`},
		{tagged, cutOff, start + `{"s": "a"`, `||f{"s": "a"…`},
		{tagged, cutOff, start + `"{\"s\": \"a`, `||f{"s": "a…`},
		{tagged, cutOff, start + `{"s": "a"}}` + "\n</tool_", `||f{"s": "a"}`},
		{tagged, plain, start + `{"s": "first li`, `||f{"s": "first li…`},
		{tagged, plain, start + `{"s": "a", `, `||f{"s": "a"…`},
		{tagged, plain, start + `{"n": g("x", 1)}}</tool_call>`, `|g("x", 1)}}</tool_call>|f{"n": …`},
		{tagged, plain, start + `{"s": "a{"} b"}}`, `|b"}}|f{"s": "a{"…`},
		{xml, plain, "<tool_call>\n<function=f>\n<parameter=s>\nfirst li", `||f{"s": "first li…`},
		{xml, cutOff, "<tool_call>\n<function=f>\n<parameter=s>\n" + function("n", "1") + "\nand",
			`||f{"s": "` + strings.ReplaceAll(function("n", "1"), "\n", `\n`) + `\nand…`},
		{harmony, cutOff, "<|channel|>commentary to=functions.f <|constrain|>", "||f…"},
		{llama, cutOff, `{"name": "`, `|{"name": "|`},
	})
	deep := splitParts(tagged, plain, start+`{"a": `+strings.Repeat("[", 2*maxDepth)+strings.Repeat("]", 2*maxDepth)+"}}")
	if deep.Calls[0].IsWhole || len(deep.Warnings) != 1 {
		t.Errorf("a value beyond the limit of depth gives the warnings %q", deep.Warnings)
	}
}

func TestWhatIsLeftOutIsNamed(t *testing.T) {
	parts := splitParts(tagged, plain, `<tool_call>{"name": "f", "arguments": {}, "why": "to see"}</tool_call>`)
	if describe(parts) != "||f{}" || len(parts.Warnings) != 1 || !strings.Contains(parts.Warnings[0], `"why"`) {
		t.Errorf("got %q, and the warnings %q", describe(parts), parts.Warnings)
	}
}
