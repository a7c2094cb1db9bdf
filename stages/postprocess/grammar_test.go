package postprocess

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/text/answer"
	"github.com/sluice/sluice/internal/text/callform"
	"github.com/sluice/sluice/internal/text/callform/formtest"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/stages/internal/generation"
)

// As much of each family's template as tells its dialect.
const (
	tagged, xml, gemma      = "<tool_call> <think>", "<tool_call> <function= <parameter= <think>", "<|tool_call> <channel|>"
	harmony, granite, llama = "<|channel|> <|message|>", "<|tool_call|>", `<|start_header_id|> ipython "parameters":`
	mixtral, mistral        = "[TOOL_CALLS]", "[TOOL_CALLS] [ARGS]"
)

// Parts of jobs.
const (
	askOnly          = `{"role":"user","content":"x"}`
	forced, asObject = `,"tool_choice":"required"`, `,"response_format":{"type":"json_object"}`
)

// constrained follows answers through a job's grammar, and reads them as the stage does.
type constrained struct {
	tokenizer *tokenizer.Tokenizer
	language  func(template string) *generation.Language
}

func newConstrained(t *testing.T) constrained {
	file, err := gguf.Open(testmodel.GGUF(t, "moe", "bf16"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	tok, err := tokenizer.New(file.Metadata)
	if err != nil {
		t.Fatal(err)
	}
	languages := map[string]*generation.Language{}
	return constrained{tok, func(template string) *generation.Language {
		if languages[template] == nil {
			languages[template] = generation.NewLanguage(tok.Vocabulary, gguf.Metadata{"tokenizer.chat_template": template})
		}
		return languages[template]
	}}
}

// read returns "reasoning|text|calls", or "forbidden". The job has one strict function, f.
func (c constrained) read(template, messages, fields, parameters, text string) (string, error) {
	language := c.language(template)
	parsed, err := parse.Job([]byte(`{"messages":[` + messages + `],"tools":[{"function":{"name":"f","strict":true,"parameters":` +
		parameters + `}}]` + fields + `}`))
	if err != nil {
		return "", err
	}
	job, err := language.Settle(&parsed, "")
	if err != nil {
		return "", err
	}
	written := generation.Answer{Job: job, Plan: generation.Plan{Thinking: language.Thinking(job, nil), Given: language.Given(job)}}
	if err := language.Constrain(&written, ""); err != nil {
		return "", err
	}
	if warnings := written.Grammar().Warnings(); warnings != nil {
		return "", fmt.Errorf("the grammar warns: %q", warnings)
	}
	written.Tokens = append(c.tokenizer.Encode(text), c.tokenizer.Ends()[0])
	if isAllowed := language.Constrain(&written, "") == nil; !isAllowed {
		return "forbidden", nil
	}
	s := answer.NewSplitter(splitterConfig(language.Dialect, job, written.Thinking))
	s.Add([]byte(text))
	s.End(answer.Finished)
	got := fmt.Sprintf("%s|%s|", s.Reasoning, s.Text)
	for _, call := range s.Calls {
		got += call.Name + string(call.Arguments)
	}
	return got, nil
}

func xmlCall(values ...string) string {
	call := "<tool_call>\n<function=f>\n"
	for pair := range slices.Chunk(values, 2) {
		call += "<parameter=" + pair[0] + ">\n" + pair[1] + "\n</parameter>\n"
	}
	return call + "</function>\n</tool_call>"
}

func TestAGrammarAllowsCallsWhereModelsPutThem(t *testing.T) {
	const (
		parameters = `{"properties":{"n":{"type":"integer"}},"required":["n"]}`
		call, read = "<tool_call>\n" + `{"name": "f", "arguments": {"n": 1}}` + "\n</tool_call>", `f{"n": 1}`
		invalid    = "<tool_call>\n" + `{"name": "f", "arguments": {}}` + "\n</tool_call>"
		begun      = askOnly + `,{"role":"assistant","content":%q}`
	)
	thinking, unmarked := fmt.Sprintf(begun, "<think>Hm"), strings.TrimPrefix(xmlCall("n", "1"), "<tool_call>\n")
	c := newConstrained(t)
	for _, row := range []struct{ template, messages, fields, answer, want string }{
		{llama, askOnly, "", `{"type": "function", "name": "f", "parameters": {"n": 1}}`, "||" + read},
		{xml, askOnly, "", "So.\n" + unmarked, "|So.|" + read},
		{xml, askOnly, "", strings.Replace(unmarked, "1", "one", 1), "forbidden"},
		{xml, askOnly, "", "#include <functional>", "|#include <functional>|"},
		{harmony, askOnly, "", `<|channel|>analysis to=functions.f json<|message|>{"n": 1}`, "||" + read},

		{tagged, askOnly, "", "<think>Hm.\n" + call, "Hm.||" + read},
		{tagged, thinking, "", ".\n" + call + "\n" + call, ".||" + read + read},
		{tagged, thinking, forced, ".\n" + call, ".||" + read},
		{tagged, thinking, asObject, ".\n" + call, ".||" + read},
		{tagged, thinking, "", invalid, "forbidden"},
		{tagged, thinking, "", invalid + call, "forbidden"},
		{tagged, thinking, "", invalid + "</think>", invalid + "||"},
		{tagged, thinking, "", invalid + "</think>" + call, invalid + "||" + read},
		{tagged, thinking, forced, "</think>So. " + call, "forbidden"},
		{xml, thinking, "", "<function=f>\n</function>" + xmlCall("n", "1"), "forbidden"},

		{tagged, fmt.Sprintf(begun, "<think></think>"), asObject, call, "||" + read},
		{tagged, fmt.Sprintf(begun, "<think></think> "), asObject, call, "forbidden"},
		{tagged, fmt.Sprintf(begun, "<tool_call>"), asObject, call, "||" + read}, // a new answer
		{tagged, fmt.Sprintf(begun, "{"), asObject, "}", "|}|"},
	} {
		if got, err := c.read(row.template, row.messages, row.fields, parameters, row.answer); got != row.want {
			t.Errorf("%s%s: %q gives %q and %v, want %q", row.messages, row.fields, row.answer, got, err, row.want)
		}
	}
}

// Qwen's templates write a string as it is, and any other scalar as Python prints it.
func TestAGrammarAllowsXMLValuesAsTemplatesWriteThem(t *testing.T) {
	c := newConstrained(t)
	for _, row := range []struct{ schema, written, want string }{
		{`{"type":"boolean"}`, "True", "true"},
		{`{"type":["integer","null"]}`, "None", "null"},
		{`{"enum":["Nice",null]}`, "None", "null"},
		{`{"type":"integer"}`, "None", ""},
		{`{"type":"array"}`, "[True]", ""},
		{`{"enum":["auto",1]}`, "auto", `"auto"`},
		{`{"enum":["1",2]}`, "1", ""},
		{`{"enum":["1",2]}`, `"1"`, `"1"`},
		{`{"type":["string","array"]}`, "a.txt", `"a.txt"`},
		{`{"type":["string","array"]}`, "123", `"123"`},
		{`{"type":["string","array"],"maxItems":1}`, "[1, 2]", ""},
		{`{"type":["string","integer"],"maximum":9}`, "2024-01-05", `"2024-01-05"`},
		{`{"type":["string","integer"],"maximum":9}`, "10.5", `"10.5"`},
		{`{"type":["string","integer"],"maximum":9}`, " 1e1", ""},
		{`{"enum":["False",true]}`, "False", ""},
		{`{"minLength":3}`, "none of it", `"none of it"`},
		{`{"minLength":3}`, `"a"`, ""},
		{`{"type":"string"}`, `cut("</parameter>")`, `"cut(\"</parameter>\")"`},
		{`{"type":"string"}`, "<parameter>1</parameter>\n </parameter>", `"<parameter>1</parameter>\n </parameter>"`},
		{`{"type":"string"}`, "a\n</parameter>", ""},
		{`{"enum":["</parameter>","a"]}`, "</parameter>", ""},
		{`{"type":"array"}`, `["</parameter>"]`, `["</parameter>"]`},
	} {
		want := `||f{"v": ` + row.want + "}"
		if row.want == "" {
			want = "forbidden"
		}
		if got, err := c.read(xml, askOnly, forced, `{"properties":{"v":`+row.schema+`}}`, xmlCall("v", row.written)); got != want {
			t.Errorf("%s: %q gives %q and %v", row.schema, row.written, got, err)
		}
	}
}

// inGemma writes a value as Gemma 4's template does.
func inGemma(value any) string {
	var parts []string
	switch value := value.(type) {
	case string:
		return callform.GemmaQuote + value + callform.GemmaQuote
	case []any:
		for _, item := range value {
			parts = append(parts, inGemma(item))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, name+":"+inGemma(value[name]))
		}
		return "{" + strings.Join(parts, ",") + "}"
	}
	return inJSON(value)
}

func inJSON(value any) string {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSpace(encoded.String())
}

// Any arguments can be written, unless a string holds the marker that ends it, and are then read back as they were.
func TestWhatAGrammarAllowsIsReadBackExactly(t *testing.T) {
	const parameters = `{"properties":{"list":{"type":"array"},"text":{"type":"string"},"union":{"type":["string","number"]}}}`
	scraps := rapid.SampledFrom([]string{"[TOOL_CALLS]", "[ARGS]", "<|python_tag|>", "<tool_call>", "</tool_call>", "<think>", "</think>",
		"<tool_call|>", "<channel|>", "<|end|>", "<|message|>", "<function=f>", "</function>", "<parameter=text>", "</parameter>", `<|"|>`,
		`<|"`, `"`, "'", `"""`, `\`, `\u`, "```", "{", "}", "[", "]", ",", ":", " ", "\n", "\r", "\x00", "é", "True", "None", "1", "..."})
	texts := rapid.Map(rapid.SliceOfN(scraps, 0, 6), func(parts []string) string { return strings.Join(parts, "") })
	forms := [][2]string{ // @ stands for the arguments
		{tagged, "<tool_call>\n{\"name\": \"f\", \"arguments\": @}\n</tool_call>"},
		{granite, `<|tool_call|>[{"name": "f", "arguments": @}]`},
		{llama, `{"name": "f", "parameters": @}`},
		{mixtral, `[TOOL_CALLS][{"name": "f", "arguments": @, "id": "a1B2c3D4e"}]`},
		{mistral, "[TOOL_CALLS]f[ARGS]@"},
		{harmony, "<|channel|>commentary to=functions.f <|constrain|>json<|message|>@"},
		{gemma, "<|tool_call>call:f@<tool_call|>"},
		{xml, "@"},
	}
	c := newConstrained(t)
	property.Check(t, func(t *rapid.T) {
		text, item, union := texts.Draw(t, "text"), texts.Draw(t, "item"), "a"+texts.Draw(t, "union")
		list := []any{item, -1.5, map[string]any{"k": nil}}
		want := map[string]any{"list": list, "text": text, "union": union}
		fields := rapid.SampledFrom([]string{"", forced}).Draw(t, "fields")
		for _, form := range forms {
			arguments, holdsEnd := inJSON(want), false
			switch form[0] {
			case gemma:
				arguments, holdsEnd = inGemma(want), strings.Contains(text+" "+item+" "+union, callform.GemmaQuote)
			case xml:
				arguments = xmlCall("list", inJSON(list), "text", text, "union", union)
				holdsEnd = strings.Contains("\n"+text+"\n"+union+"\n", "\n</parameter>\n")
			}
			if holdsEnd {
				continue
			}
			got, err := c.read(form[0], askOnly, fields, parameters, strings.Replace(form[1], "@", arguments, 1))
			var read map[string]any
			if json.Unmarshal([]byte(strings.TrimPrefix(got, "||f")), &read) != nil || !reflect.DeepEqual(read, want) {
				t.Fatalf("%s: %q gives %q and %v", form[0], arguments, got, err)
			}
		}
	})
}

func TestEveryFamilysCallsAreAllowedAndReadBackExactly(t *testing.T) {
	const parameters = `{"properties":{"list":{"type":"array"},"text":{"type":"string"},"union":{"type":["string","number"]}}}`
	c := newConstrained(t)
	property.Check(t, func(t *rapid.T) {
		family := rapid.SampledFrom(formtest.Families()).Draw(t, "family")
		scraps := rapid.SampledFrom(append([]string{"<think>", "</think>", "</invoke>", `<parameter name="text">`, "</", "<", ">", `"`, `\`,
			"```", "{", "}", "]", " ", "\n", "é", "None", "1"}, slices.DeleteFunc(family.Tokens, func(s string) bool { return s == family.ValueEnd })...))
		draw := func(label string) string { return strings.Join(rapid.SliceOfN(scraps, 0, 6).Draw(t, label), "") }
		arguments := fmt.Sprintf(`{"list": [%s, -1.5], "text": %s, "union": %s}`, inJSON(draw("item")), inJSON(draw("text")), inJSON("a"+draw("union")))
		before := rapid.SampledFrom([]string{"", "<think>Hm.</think>", "<think>Hm.\n</think>\n\n"}).Draw(t, "before")
		fields := rapid.SampledFrom([]string{"", forced, asObject}).Draw(t, "fields")
		got, err := c.read(family.Template+" <think>", askOnly, fields, parameters, before+family.Write("f", arguments, "{}"))
		if !strings.HasSuffix(got, "||f"+arguments+"f{}") {
			t.Fatalf("%s: %q gives %q and %v", family.Name, arguments, got, err)
		}
	})
}

func TestEveryFamilysGrammarForbidsWhatTheJobDoes(t *testing.T) {
	const parameters, one = `{"properties":{"n":{"type":"integer"},"s":{"type":"string"}},"required":["n"]}`, `{"n": 1}`
	c := newConstrained(t)
	for _, family := range formtest.Families() {
		rows := [][2]string{
			{"", family.Write("f", `{"n": "one"}`)},
			{"", "So." + family.Write("f", `{}`)},
			{"", family.Write("g", one)},
			{forced, "So."},
			{`,"tool_choice":{"type":"function","function":{"name":"f"}}`, family.Write("f", one, one)},
		}
		if family.ValueEnd != "" {
			rows = append(rows, [2]string{forced, family.Write("f", `{"n": 1, "s": "a\n`+family.ValueEnd+`\nb"}`)})
		}
		for _, row := range rows {
			if got, err := c.read(family.Template, askOnly, row[0], parameters, row[1]); got != "forbidden" {
				t.Errorf("%s%s: %q gives %q and %v", family.Name, row[0], row[1], got, err)
			}
		}
	}
}

// GLM's prompt ends with a special token right after the user's words.
func TestAUsersLastWordOpensNoReasoning(t *testing.T) {
	c := newConstrained(t)
	for prompt, want := range map[string]generation.Thinking{
		"a<think><|im_start|>": generation.ThinkingPossible, "a</think><|im_start|>": generation.ThinkingPossible,
		"a<|im_start|><think>": generation.ThinkingOpen, "a<think><|im_start|></think>": generation.ThinkingClosed,
	} {
		if got := c.language(tagged).Thinking(&client.Job{}, c.tokenizer.Encode(prompt)); got != want {
			t.Errorf("%s: got %d, want %d", prompt, got, want)
		}
	}
}

func TestOnlyAChatsAnswerLosesTheLineEndThatGLMStartsWith(t *testing.T) {
	dialect := newConstrained(t).language(formtest.Named("GLM-4.5").Template + " <think>").Dialect
	for thinking, want := range map[generation.Thinking]string{generation.ThinkingOff: "\nYes", generation.ThinkingClosed: "Yes"} {
		s := answer.NewSplitter(splitterConfig(dialect, &client.Job{}, thinking))
		s.Add([]byte("\nYes"))
		s.End(answer.Finished)
		if string(s.Text) != want {
			t.Errorf("%d: got %q", thinking, s.Text)
		}
	}
}

func TestWhatAConstraintLetsInklingWrite(t *testing.T) {
	const (
		parameters, start, end = `{"properties":{"n":{"type":"integer"}},"required":["n"]}`, "<|message_model|>", "<|end_message|>"
		inReasoning, inText    = askOnly + `,{"role":"assistant","reasoning_content":"Hm"}`, askOnly + `,{"role":"assistant","content":"{"}`
		read                   = `f{"n":1}`
	)
	f, c := formtest.Inkling(), newConstrained(t)
	thought, call, invalid := f.Think("Hm."), f.Write("f", `{"n":1}`), f.Write("f", `{"n":"one"}`)
	for _, row := range []struct{ messages, fields, answer, want string }{
		{askOnly, "", thought + f.Say("Wait.") + call + call, "Hm.|Wait.|" + read + read},
		{askOnly, "", strings.TrimPrefix(f.Say("Yes"), start), "|Yes|"},
		{askOnly, "", f.Say("Wait.") + invalid, "forbidden"},
		{askOnly, "", f.Say("Wait." + invalid), "forbidden"},
		{askOnly, "", f.Write("g", `{"n":1}`), "forbidden"},
		{askOnly, `,"parallel_tool_calls":false`, call + call, "forbidden"},
		{askOnly, forced, thought + strings.Replace(call, start+"f", start, 1), "Hm.||" + read},
		{askOnly, forced, thought, "forbidden"},
		{askOnly, forced, f.Say("Yes"), "forbidden"},
		{askOnly, asObject, thought + f.Say(`{"a":"`+end+`"}`), `Hm.|{"a":"` + end + `"}|`},
		{askOnly, asObject, call, "||" + read},
		{askOnly, asObject, f.Say("Yes"), "forbidden"},
		{inReasoning, forced, "." + end + call, ".||" + read},
		{inText, asObject, `"a":1}` + end, `|"a":1}|`},
		{inText, asObject, "{}" + end, "forbidden"},
	} {
		if got, err := c.read(f.Template, row.messages, row.fields, parameters, row.answer); got != row.want {
			t.Errorf("%s%s: %q gives %q and %v, want %q", row.messages, row.fields, row.answer, got, err, row.want)
		}
	}
}
