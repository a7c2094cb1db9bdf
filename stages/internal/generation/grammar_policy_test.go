package generation

import (
	"strings"
	"testing"
)

func TestANameThatCannotBeReadBackFailsOnlyAJobThatMustCallIt(t *testing.T) {
	const cause = "tools[0].function.name: this model cannot call"
	for form, name := range map[string]string{"XML": "a>b", "Gemma": "f(x)", "Mistral": "Get weather", "Harmony": "Get weather"} {
		language, tools := languageOf(forms()[form]), `"tools":[{"function":{"name":"`+name+`"}},{"function":{"name":"g","strict":true}}]`
		grammar, err := language.grammar(jobWith(t, tools), ThinkingPossible, "")
		if warnings := grammar.Warnings(); err != nil || len(warnings) != 1 || !strings.HasPrefix(warnings[0], cause) {
			t.Errorf("%s: got %v and the warnings %q", form, err, warnings)
		}
		forced := tools + `,"tool_choice":{"type":"function","function":{"name":"` + name + `"}}`
		if _, err := language.grammar(jobWith(t, forced), ThinkingPossible, ""); err == nil || !strings.HasPrefix(err.Error(), cause) {
			t.Errorf("%s, forced: got %v", form, err)
		}
	}
}

func TestASchemaFailsOnlyAJobThatMustUseIt(t *testing.T) {
	const (
		set     = `{"properties":{"tags":{"type":"array","uniqueItems":true}}}`
		strict  = `{"function":{"name":"f","strict":true,"parameters":` + set + `}}`
		loose   = `{"function":{"name":"f","parameters":` + set + `}}`
		broken  = `{"function":{"name":"f","strict":true,"parameters":{"type":"text"}}}`
		endless = `{"function":{"name":"f","strict":true,"parameters":{"properties":{"a":{"$ref":"#"}},"required":["a"]}}}`
		other   = `,{"function":{"name":"g"}}]`
		forceF  = `,"tool_choice":{"type":"function","function":{"name":"f"}}`
		forceG  = `,"tool_choice":{"type":"function","function":{"name":"g"}}`
		cause   = `tools[0].function.parameters.properties.tags: the keyword "uniqueItems"`
	)
	huge := `{"function":{"name":"f@","strict":true,"parameters":{"properties":{"a":{"const":"` + strings.Repeat("a", 1<<16-300) + `"}}}}}`
	for _, c := range []struct{ fields, refusal, warning string }{
		{asFormat(set), "", `response_format.json_schema.schema.properties.tags: the keyword "uniqueItems" is not enforced`},
		{asFormat(set + `,"strict":true`), `"uniqueItems" cannot be enforced`, ""},
		{`"tools":[` + strict + other + forceF, cause, ""},
		{`"tools":[` + strict + `],"tool_choice":"required"`, cause, ""},
		{`"tools":[` + loose + other + forceF, "", cause},
		{`"tools":[` + strict + other + forceG, "", ""},
		{`"tools":[` + strict + other + `,"tool_choice":"required"`, "", cause},
		{`"tools":[` + strict + `]`, "", cause},
		{`"tools":[` + broken + other + forceF, `"text" is not a "type"`, ""},
		{`"tools":[` + broken + other, "", "tools[0].function.parameters is not enforced"},
		{`"tools":[` + endless + other, "", "tools[0].function.parameters: no JSON value"},
		{`"tools":[` + endless + other + forceF, "tools[0].function.parameters: no JSON value", ""},
		{`"tools":[` + list(8, huge) + `]`, "", "too large"},
	} {
		for form, template := range forms() {
			grammar, err := languageOf(template).grammar(jobWith(t, c.fields), ThinkingPossible, "")
			warnings := strings.Join(grammar.Warnings(), "\n")
			if (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) ||
				(warnings != "") != (c.warning != "") || !strings.Contains(warnings, c.warning) {
				t.Errorf("%.200s in %s: got %v and the warnings %q", c.fields, form, err, warnings)
			}
		}
	}
}
