package constrain_test

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/text/answer"
	"github.com/sluice/sluice/internal/text/callform"
	"github.com/sluice/sluice/internal/text/callform/formtest"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/constrain"
)

// templates has one for each way to spell arguments.
func templates() []string {
	return []string{constrain.XML, constrain.Gemma, constrain.Mistral, formtest.Named("GLM-4.7").Template, formtest.Named("DeepSeek V3.2").Template}
}

func compileCall(template string, parameters string) (*constrain.Grammar, error) {
	b := constrain.NewBuilder(constrain.TestNodes)
	return b.Grammar(b.Call(new(callform.Of(template)), "f", "schema", []byte(parameters), constrain.End))
}

func readCall(template string, parameters, text string) (arguments string, ok bool) {
	form := callform.Of(template)
	s := answer.NewSplitter(answer.Config{
		Dialect: chat.Dialect{Calls: form}, Constrained: true,
		Functions: func() map[string]json.RawMessage { return map[string]json.RawMessage{"f": []byte(parameters)} },
	})
	s.Add([]byte(form.Opens[0] + text + form.Close))
	s.End(answer.CutOff) // so that nothing is supplied
	if len(s.Calls) != 1 {
		return "", false
	}
	return string(s.Calls[0].Arguments), s.Calls[0].IsWhole && s.Calls[0].Name == "f" && len(s.Text) == 0
}

func TestCallsAreReadAsValidArguments(t *testing.T) {
	schemas := []string{`{}`, `{"$defs":{"d":{"properties":{"s":{"type":"string"}},"required":["s"]}},"$ref":"#/$defs/d"}`,
		`{"oneOf":[{"const":{"a":"1"}},{"properties":{"a":{"type":"integer"},"b":{"type":"string"}},"minProperties":1}]}`,
		`{"properties":{"a":{"const":"1"}},"patternProperties":{"^b$":{"type":"integer"}},"additionalProperties":{"const":"2"}}`,
		`{"additionalProperties":{"type":"string","maxLength":2}}`,
		`{"oneOf":[{"properties":{"a":{"enum":["None","x"]},"b":{}},"required":["a","b"]},{"properties":{"a":{"type":"null"},"b":false}}]}`,
		`{"properties":{"a:b}":{"const":{"":["<|\"|>"]}},"c d":{"const":{"":["x"]}}}}`}
	values := []string{
		`{"enum":["1","None"]}`, `{"type":["string","null"],"maxLength":2}`, `{"type":["string","integer"],"minimum":7,"minLength":3}`,
		`{"$ref":"#/$defs/digits"}`, `{"anyOf":[{"$ref":"#/$defs/digits"},{"type":"null"}]}`,
		`{"enum":["</arg_value>","</｜DSML｜parameter>",1]}`, `{"anyOf":[{"type":"string"},{"minimum":1}]}`,
		`{"enum":["a</parameter>","b<|\"|>","c"]}`,
	}
	for source := range constrain.Examples() {
		if !strings.Contains(source, "$ref") && !strings.Contains(source, "email") { // the validator refuses RFC 5321's quoted pairs
			values = append(values, source)
		}
	}
	for _, value := range values {
		schemas = append(schemas, `{"$defs":{"digits":{"type":"string","pattern":"^\\d+$"}},"properties":{"v":`+value+
			`,"a":{"type":"boolean"}},"required":["v"]}`)
	}
	vocabulary := constrain.TestVocabulary()
	for _, template := range templates() {
		whole := 0
		for _, source := range schemas {
			grammar, err := compileCall(template, source)
			validate, otherErr := constrain.Validator(source)
			if err != nil || otherErr != nil {
				t.Fatal(template, source, err, otherErr)
			}
			for seed := range uint64(12) {
				m := constrain.NewMatcher(grammar, vocabulary)
				text, ended, err := constrain.Wander(m, rand.New(rand.NewPCG(seed, 0)))
				arguments, ok := readCall(template, source, text)
				if ended && ok {
					whole, err = whole+1, validate(arguments)
				}
				if err != nil || ended && !ok {
					t.Fatalf("%s gave %q, which was read as %q: %v", source, text, arguments, err)
				}
			}
		}
		if whole < 9*len(schemas) {
			t.Errorf("only %d calls ended in %s", whole, template)
		}
	}
}

// The texts are as the models' templates write earlier calls.
func TestCallsAsTheModelsWriteThem(t *testing.T) {
	const parameters = `{"properties":{"s":{"type":"string","minLength":1},"n":{"type":"integer"},"L":{"type":"array"}},"required":["s"]}`
	for _, c := range []struct {
		template        string
		text, arguments string
		isAllowed       bool
	}{
		{constrain.XML, "<function=f>\n<parameter=s>\n<a href=\"\\\">\n</p>\n</parameter>\n<parameter=L>\n[\"\\n\", " +
			"1]\n</parameter>\n</function>", `{"s": "<a href=\"\\\">\n</p>", "L": ["\n", 1]}`, true},
		{constrain.XML, "<function=f>\n<parameter=s>\n1\n</parameter>\n<parameter=n>\n1\n</parameter>\n</function>", `{"s": "1", "n": 1}`, true},
		{constrain.XML, "<function=f><parameter=n>many\n</parameter>\n<parameter=x>None\n</parameter>\n</function>",
			`{"n": "many", "x": null}`, false},
		{constrain.XML, "<function=f>\n<parameter=s>\na</parameter>b\n</parameter>\n</function>", `{"s": "a</parameter>b"}`, true},
		{constrain.XML, "<function=f>\n<parameter=s>\na\n</parameter>\nb\n</parameter>\n</function>", "", false},
		{constrain.Gemma, "call:f{L:[<|\"|>a<|\"|>,{k:true}],n:1,s:<|\"|>\"<|\n\\<|\"|>}", `{"L": ["a", {"k": true}], "n": 1, "s": "\"<|\n\\"}`,
			true},
		{constrain.Gemma, `call:f{ "s": "a,}" , <|"|>n<|"|>: None }`, `{"s": "a,}", "n": null}`, false},
		{constrain.Gemma, `call:f{s:<|"|>a<|"|>b<|"|>}`, "", false},
		{constrain.Mistral, `f[ARGS]{"s": "[ARGS]"}`, `{"s": "[ARGS]"}`, true},
		{constrain.Mistral, `f[CALL_ID]a1B2c3D4e[ARGS]{"s": "a"}`, `{"s": "a"}`, true},
		{constrain.Mistral, `f[CALL_ID]1[ARGS] {"n": 1}`, `{"n": 1}`, false},
		{constrain.Mistral, `f[ARGS]"a"`, "", false},
		{constrain.Gemma, `call:f{s:Paris}`, "", false},
		{constrain.Gemma, "call:f{L:" + strings.Repeat("[", 2000) + strings.Repeat("]", 2000) + "}", "", false},
	} {
		grammar, _ := compileCall(c.template, parameters)
		if constrain.Matches(grammar, constrain.TestVocabulary(), c.text) != c.isAllowed {
			t.Errorf("%.100q: want allowed to be %v", c.text, c.isAllowed)
		}
		if got, ok := readCall(c.template, parameters, c.text); ok != (c.arguments != "") || ok && got != c.arguments {
			t.Errorf("%.100q is read as %.100s and %v", c.text, got, ok)
		}
	}
}

func FuzzReadCall(f *testing.F) {
	f.Add(`call:f{a:[1,<|"|>b<|"|>,{"c":None}]}`, `{}`)
	f.Add("<function=f><parameter=a>1</parameter></function>",
		`{"properties":{"a":{"anyOf":[{"$ref":"#/properties/a"},{"enum":["1"]}]}}}`)
	f.Add(`f[CALL_ID]a1B2c3D4e[ARGS]{"a": "[ARGS]"}`, `{}`)
	f.Fuzz(func(t *testing.T, text, parameters string) {
		for _, template := range templates() {
			if arguments, ok := readCall(template, parameters, text); ok && !json.Valid([]byte(arguments)) {
				t.Errorf("got %s", arguments)
			}
			_, _ = compileCall(template, parameters)
		}
	})
}
