package answer

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/text/callform/formtest"
	"github.com/sluice/sluice/internal/text/constrain"
)

func templates() []string {
	all := []string{tagged, harmony, xml, gemma, llama, mixtral, mistral, granite, formtest.Inkling().Template}
	for _, family := range formtest.Families() {
		all = append(all, family.Template+" <think>")
	}
	return all
}

// scraps are markers and pieces of syntax that make no call.
func scraps() []string {
	return []string{"[TOOL_CALLS]", "[TOOL", "[CALL_ID]", "<|python_tag|>", "<|", "<tool_call>", "</tool_call>", "<think>", "</think>",
		"<tool_call|>", `{"age": `, `"g"`, `"`, "'", `\`, "`", "{", "}", "[", "]", ",", ":", ";", " ", "\n", "é", "True", "1"}
}

func drawText(t *rapid.T, label string, scraps []string) string {
	return strings.Join(rapid.SliceOf(rapid.SampledFrom(scraps)).Draw(t, label), "")
}

func drawPieces(t *rapid.T, answer string) (pieces []string) {
	for letters := []rune(answer); len(letters) > 0; {
		n := rapid.IntRange(1, len(letters)).Draw(t, "letters")
		pieces, letters = append(pieces, string(letters[:n])), letters[n:]
	}
	return pieces
}

// drawCalls returns an answer of well-formed calls in some model's form, and the calls.
func drawCalls(t *rapid.T) (template, answer string, want []string) {
	if rapid.Bool().Draw(t, "named") {
		return drawNamedCalls(t)
	}
	form := rapid.SampledFrom([]struct{ template, open, call, between, close string }{ // @ stands for the arguments
		{tagged, "", "<tool_call>\n{\"name\": \"f\", \"arguments\": @}\n</tool_call>", "\n", ""},
		{granite, "<|tool_call|>[", `{"arguments": @, "name": "f"}`, ", ", "]"},
		{llama, "", `{"name": "f", "parameters": @}`, "; ", ""},
		{llama, "<|python_tag|>", `{"name": "f", "parameters": @}`, "\n", ""},
		{mixtral, "[TOOL_CALLS][", `{"name": "f", "arguments": @, "id": "a1B2c3D4e"}`, ", ", "]"},
		{mistral, "", "[TOOL_CALLS]f[CALL_ID]a1B2c3D4e[ARGS]@", "", ""},
		{harmony, "", "<|channel|>commentary to=functions.f <|constrain|>json<|message|>@", "<|end|><|start|>assistant", ""},
		{gemma, "", "<|tool_call>call:f@<tool_call|>", "", ""},
		{xml, "", "@", "\n", ""},
	}).Draw(t, "form")
	var written []string
	for range rapid.IntRange(1, 3).Draw(t, "calls") {
		text, item := drawText(t, "text", scraps()), drawText(t, "item", scraps())
		list := "[" + constrain.Quote(item) + `, -1.5e3, {"k": null}]`
		arguments := `{"text": ` + constrain.Quote(text) + `, "list": ` + list + "}"
		want = append(want, "f"+arguments)
		switch form.template {
		case gemma:
			arguments = `{text:<|"|>` + text + `<|"|>,list:[<|"|>` + item + `<|"|>,-1.5e3,{k:null}]}`
		case xml:
			arguments = function("text", text, "list", list)
		}
		written = append(written, strings.Replace(form.call, "@", arguments, 1))
	}
	return form.template, form.open + strings.Join(written, form.between) + form.close, want
}

func drawNamedCalls(t *rapid.T) (template, answer string, want []string) {
	family := rapid.SampledFrom(append(formtest.Families(), formtest.Inkling())).Draw(t, "family")
	var calls []string
	for range rapid.IntRange(1, 3).Draw(t, "calls") {
		text, item := constrain.Quote(drawText(t, "text", scraps())), constrain.Quote(drawText(t, "item", scraps()))
		arguments := `{"text": ` + text + `, "list": [` + item + `, -1.5e3, {"k": null}]}`
		calls, want = append(calls, arguments), append(want, "f"+arguments)
	}
	return family.Template + " <think>", family.Write("f", calls...), want
}

func TestCallsAreReadWhateverTheirArgumentsHold(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		template, answer, want := drawCalls(t)
		h := rapid.SampledFrom([]how{plain, forced, cutOff}).Draw(t, "how")
		if got := split(template, h, drawPieces(t, answer)...); got != "||"+strings.Join(want, " ") {
			t.Fatalf("%q: got %q", answer, got)
		}
	})
}

func TestACallThatIsCutOffIsAStartOfTheWholeOne(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		template, answer, want := drawCalls(t)
		letters := []rune(answer)
		answer = string(letters[:rapid.IntRange(0, len(letters)).Draw(t, "length")])
		parts := splitParts(template, cutOff, answer)
		for i, call := range parts.Calls {
			if got := call.Name + string(call.Arguments); !strings.HasPrefix(want[i], got) || call.IsWhole != (got == want[i]) {
				t.Fatalf("%q: got %q", answer, describe(parts))
			}
		}
		if strings.Contains(string(parts.Text), "text") {
			t.Fatalf("%q: the text is %q", answer, parts.Text)
		}
	})
}

func TestAnAnswerWithoutCallsKeepsEveryByte(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		template := rapid.SampledFrom([]string{tagged, xml, llama, mixtral, mistral, granite}).Draw(t, "template")
		answer, h := drawText(t, "answer", scraps()), rapid.SampledFrom([]how{plain, asJSON}).Draw(t, "how")
		if got := split(template, h, drawPieces(t, answer)...); got != "|"+answer+"|" {
			t.Fatalf("%q: got %q", answer, got)
		}
	})
}

// checkAnyAnswer holds an answer to what is true of all: pieces make no difference, the parts only grow, by whole characters,
// and just the whole calls are JSON.
func checkAnyAnswer(template string, h how, pieces []string) error {
	whole := splitParts(template, h, strings.Join(pieces, ""))
	if cut := splitParts(template, h, pieces...); !reflect.DeepEqual(whole, cut) {
		return fmt.Errorf("%q whole, and %q in pieces", describe(whole), describe(cut))
	}
	for i, call := range whole.Calls {
		if call.IsWhole != json.Valid(call.Arguments) || call.IsWhole && call.Arguments[0] != '{' || !call.IsWhole && i < len(whole.Calls)-1 {
			return fmt.Errorf("call %d of %q is wrong", i, describe(whole))
		}
	}
	fields := func(parts *Parts) (all []string) {
		all = []string{string(parts.Reasoning), string(parts.Text)}
		for _, call := range parts.Calls {
			all = append(all, call.Name+" "+string(call.Arguments))
		}
		return all
	}
	s, final := NewSplitter(configFor(template, h)), fields(whole)
	defer s.Close()
	for _, piece := range pieces {
		s.Add([]byte(piece))
		for i, field := range fields(&s.Parts) {
			if i >= len(final) || !strings.HasPrefix(final[i], field) || !utf8.ValidString(field) {
				return fmt.Errorf("%q was given out, and the end is %q", field, describe(whole))
			}
		}
	}
	return nil
}

func TestDamagedCallsAreReadAlikeInAnyPieces(t *testing.T) {
	damage := append(scraps(), "", "<parameter=s>", "</parameter>", "</function>", "<function=f>", `<|"|>`, "<|end|>", `"name": "f"`, "(", "=")
	for _, family := range append(formtest.Families(), formtest.Inkling()) {
		damage = append(append(damage, family.Tokens...), family.ValueEnd)
	}
	property.Check(t, func(t *rapid.T) {
		template, answer, _ := drawCalls(t)
		letters := []rune(answer)
		for range rapid.IntRange(1, 4).Draw(t, "changes") {
			from := rapid.IntRange(0, len(letters)).Draw(t, "from")
			to := min(len(letters), from+rapid.IntRange(0, 14).Draw(t, "removed"))
			letters = slices.Replace(letters, from, to, []rune(rapid.SampledFrom(damage).Draw(t, "added"))...)
		}
		h := rapid.SampledFrom([]how{plain, cutOff, inReasoning, inReasoning | cutOff, forced}).Draw(t, "how")
		if err := checkAnyAnswer(template, h, strings.Split(string(letters), "")); err != nil {
			t.Fatalf("%q: %v", string(letters), err)
		}
	})
}

func FuzzSplitter(f *testing.F) {
	for i, answer := range []string{
		"<think>a </think> b " + callF + " c", thought + `<|channel|>commentary to=functions.f<|message|>{'a': "\u00e9"}`,
		function("list", "[{'a': None}]", "s", xmlCall), "a <|channel>thought b<channel|> <channel|>" + gemmaCall,
		llamaCall + "; " + llamaCall, "a " + mixtralCalls + " b", mistralCalls, `<tool_call>[{"arguments": "{\"a\": 1}", "name": "f"}]`,
		formtest.Inkling().Think("a") + formtest.Inkling().Say("b") + formtest.Inkling().Write("f", `{"s":"<b>"}`),
	} {
		f.Add(answer, uint8(i), uint8(mayReason))
	}
	for i, family := range formtest.Families() {
		f.Add("a"+family.Write("f", `{"s": "<b>", "list": [1]}`, "{}"), uint8(len(templates())-len(formtest.Families())+i), uint8(plain))
	}
	f.Fuzz(func(t *testing.T, answer string, template, h uint8) {
		pieces := strings.Split(strings.ToValidUTF8(answer, "?"), "")
		if err := checkAnyAnswer(templates()[int(template)%len(templates())], how(h), pieces); err != nil {
			t.Error(err)
		}
	})
}
