package constrain

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func compileWith(policy Policy, source string) (*Grammar, error) {
	b := NewBuilder(5 << 16)
	b.Policy = policy
	return b.Grammar(b.Schema("schema", []byte(source), End))
}

// judged is a schema with values that its grammar allows and forbids, separated by spaces.
type judged struct{ schema, allowed, forbidden string }

func combinedKeywords() []judged {
	const (
		draft4, draft7 = `{"$schema":"http://json-schema.org/draft-04/schema#",`, `{"$schema":"http://json-schema.org/draft-07/schema#",`
		ab             = `"properties":{"a":{"type":"integer"},"b":{"type":"integer"}}`
	)
	return []judged{
		{`{"example":1,"discriminator":{},"type":"string","format":"colour","minLength":null}`, `"red"`, `1`},
		{`{"allOf":[{"properties":{"a":{"minimum":1}}},{"properties":{"a":{"maximum":2},"b":{}},"required":["b"]}]}`,
			`{"a":2,"b":1} {"b":1,"a":1}`, `{"a":3,"b":1} {"a":1} {"b":1,"c":1}`},
		{`{"enum":["a","bc",1,2.5,{"x":[1],"y":2}],"minLength":2,"minimum":1}`, `"bc" 1 1.0 2.5 {"y":2,"x":[1]}`, `"a" {"x":[1]}`},
		{`{"$defs":{"n":{"type":"integer"}},"$ref":"#/$defs/n","maximum":1}`, `1`, `2 "a"`},
		{draft7 + `"definitions":{"n":{"type":"integer"}},"$ref":"#/definitions/n","maximum":1}`, `2`, `"a"`},
		{draft4 + `"minimum":1,"exclusiveMinimum":true,"items":[{"type":"null"}],"additionalItems":false}`, `2 [null]`, `1 [null,1]`},
		{`{"$id":"http://x/a","$defs":{"b":{"$id":"b","$defs":{"c":{"$anchor":"c","const":1}},"$ref":"#c"}},"$ref":"b"}`, `1`, `2`},
		{`{"x":{"$id":"urn:a"},"$defs":{"a":{"$id":"urn:a","const":1}},"$ref":"urn:a"}`, `1`, `2`},
		{`{"$dynamicAnchor":"t","type":"array","items":{"$dynamicRef":"#t"}}`, `[[],[[]]]`, `[1]`},
		{`{"oneOf":[{"type":"integer"},{"minimum":2}]}`, `1 2.5 "a"`, `2 1.5`},
		{`{` + ab + `,"oneOf":[{"required":["a"]},{"required":["b"]}]}`, `{"a":1} {"b":1}`, `{} {"a":1,"b":1}`},
		{`{` + ab + `,"required":["b"],"anyOf":[{"required":["a"]}]}`, `{"a":1,"b":1} {"b":1,"a":1}`, `{"b":1}`},
		{`{"oneOf":[{"properties":{"a":{}},"required":["a"]},{"properties":{"b":{}},"required":["b"]}]}`, `{"b":1}`, `{"a":1,"b":1}`},
		{`{"anyOf":[{"properties":{"a":{}},"required":["a"]},{"properties":{"b":{}},"required":["b"]}]}`, `{"a":1,"b":1}`, `{}`},
		{`{"type":"string","not":{"enum":["a","b"]}}`, `"ab" ""`, `"a"`},
		{`{` + ab + `,"if":{"properties":{"a":{"const":1}}},"then":{"required":["b"]},"else":{"properties":{"b":false}}}`,
			`{"a":1,"b":1} {"a":2} {"b":1}`, `{"a":1} {"a":2,"b":1} {}`},
		{`{` + ab + `,"dependencies":{"a":["b"]}}`, `{} {"b":1} {"a":1,"b":1} {"b":1,"a":1}`, `{"a":1}`},
		{`{` + ab + `,"additionalProperties":{"type":"null"}}`, `{"c":null,"a":1}`, `{"a":null} {"\u0061":null} {"c":1}`},
		{`{` + ab + `,"patternProperties":{"^x":{"type":"number"},"y$":{"minimum":1}}}`, `{"x":0,"xy":1,"y":"a"}`, `{"xy":0} {"z":1}`},
		{`{"propertyNames":{"maxLength":1},"minProperties":1,"maxProperties":2}`, `{"a":1,"b":2}`, `{} {"ab":1} {"a":1,"b":2,"c":3}`},
		{`{` + ab + `,"minProperties":1,"maxProperties":1}`, `{"b":1}`, `{} {"a":1,"b":1}`},
		{`{"allOf":[{` + ab + `}],"unevaluatedProperties":{"const":null}}`, `{"a":1,"c":null}`, `{"c":1}`},
		{`{"type":"object","required":["a"],"properties":{}}`, `{"b":1,"a":1}`, `{"b":1}`},
		{`{"contains":{"const":1},"maxContains":2}`, `[2,1] [1,2,1]`, `[] [2] [1,1,1]`},
		{`{"items":{"enum":[1,12,"a"]},"uniqueItems":true,"minItems":2}`, `[12,1] [1,"a",12]`, `[1] [1,1] [12,"a",12]`},
		{`{"items":{"type":"integer","minimum":1,"maximum":7},"uniqueItems":true}`, `[7,1]`, `[7,7] [8]`},
		{`{"properties":{"a":{"uniqueItems":true,"type":"string"}},"$defs":{"unused":{"$ref":"other.json"}}}`, `{"a":""}`, `{"a":[]}`},
	}
}

func TestKeywordsThatStandTogether(t *testing.T) {
	vocabulary := testVocabulary()
	for _, c := range combinedKeywords() {
		grammar, err := compile(c.schema)
		validate, otherErr := validator(c.schema)
		if err != nil {
			t.Errorf("%s: %v", c.schema, err)
			continue
		}
		for value := range strings.FieldsSeq(c.allowed) {
			if !matches(grammar, vocabulary, value) || otherErr == nil && validate(value) != nil {
				t.Errorf("%s should allow %s", c.schema, value)
			}
		}
		for value := range strings.FieldsSeq(c.forbidden) {
			if matches(grammar, vocabulary, value) {
				t.Errorf("%s allows %s", c.schema, value)
			}
		}
	}
}

// Each line of the file has the schema that a generator wrote for one field, and a value as that library gave it back.
func TestWhatPydanticAndZodWriteIsTaken(t *testing.T) {
	lines, err := os.ReadFile("testdata/generators.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	vocabulary, partlyEnforced := testVocabulary(), []string{"set of str", "emoji", "hostname"}
	for line := range bytes.Lines(lines) {
		var c struct {
			Name          string
			Schema, Value json.RawMessage
		}
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		_, kind, _ := strings.Cut(c.Name, ": ")
		grammar, err := compileWith(Warn, string(c.Schema))
		if err != nil || !matches(grammar, vocabulary, string(c.Value)) {
			t.Errorf("%s rules out %s: %v", c.Name, c.Value, err)
		}
		if warnings := grammar.Warnings(); len(warnings) > 0 && !slices.Contains(partlyEnforced, kind) {
			t.Errorf("%s has the warnings %q", c.Name, warnings)
		}
	}
}

// numbered joins count copies of item with commas, each with its number for every @.
func numbered(count int, item string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = strings.ReplaceAll(item, "@", fmt.Sprint(i))
	}
	return strings.Join(items, ",")
}

func TestWhatCannotBeEnforcedIsRefusedOrNamed(t *testing.T) {
	for _, c := range []struct{ schema, cause, allowed, forbidden string }{
		{`{"properties":{"a":{"items":{"type":"string"},"uniqueItems":true}}}`, `schema.properties.a: the keyword "uniqueItems"`,
			`{"a":["x","x"]}`, `{"a":[1]}`},
		{`{"anyOf":[{"type":"null"},{"type":"string","$ref":"other.json"}]}`, `schema.anyOf[1]: the keyword "$ref"`, `"a"`, `1`},
		{`{"$defs":{"d":{"pattern":"(a)\\1","maxLength":1}},"$ref":"#/$defs/d"}`, `schema.$defs.d: the keyword "pattern"`, `"b"`, `"bb"`},
		{`{"patternProperties":{"(a)\\1":false},"required":["b"]}`, `schema: the keyword "patternProperties"`, `{"b":1}`, `{}`},
		{`{"properties":{"a":{"format":"time","pattern":"^\\d\\d:\\d\\d$"}}}`, `schema.properties.a: the keyword "format"`,
			`{"a":"14:30"}`, `{"a":"14:30:00Z"}`},
		{`{"type":"object","minProperties":2}`, `schema: the keyword "minProperties"`, `{"a":1,"b":1}`, `{"a":1}`},
		{`{"type":"array","not":{"uniqueItems":true}}`, `schema.not: the keyword "uniqueItems"`, `[1,1]`, `1`},
		{`{"type":"object","dependentSchemas":{` + numbered(40, `"a@":{"required":["b@"]}`) + `}}`, `schema: the keyword "dependentSchemas"`, `{}`, `1`},
	} {
		if _, err := compileWith(Refuse, c.schema); err == nil || !strings.HasPrefix(err.Error(), c.cause+" cannot be enforced: ") {
			t.Errorf("%s: got %v", c.schema, err)
		}
		grammar, err := compileWith(Warn, c.schema)
		if warnings := grammar.Warnings(); len(warnings) != 1 || !strings.HasPrefix(warnings[0], c.cause+" is not enforced: ") {
			t.Fatalf("%s: got %q and %v", c.schema, warnings, err)
		}
		if !matches(grammar, testVocabulary(), c.allowed) || matches(grammar, testVocabulary(), c.forbidden) {
			t.Errorf("%s: the rest is not enforced", c.schema)
		}
	}
}

func TestABadSchemaFailsUnlessItIsTolerated(t *testing.T) {
	for source, want := range map[string]string{
		`{"properties":{"a":{"type":"text"}}}`:           `schema.properties.a: "text" is not a "type"`,
		`{"minItems":"2"}`:                               `"minItems"`,
		`{"minItems":-1}`:                                `"minItems"`,
		`{"multipleOf":0}`:                               `"multipleOf"`,
		`{"minimum":1e999999999}`:                        `"minimum"`,
		`{"required":[1]}`:                               `"required"`,
		`{"items":[1]}`:                                  "schema.items[0]: a schema must be",
		`{"$ref":"#/$defs/a"}`:                           `"$ref" points to nothing`,
		`{"$ref":"#"}`:                                   "no JSON value",
		`{"enum":["a"],"minLength":2}`:                   "no JSON value",
		`{"type":"integer","minimum":1,"maximum":0}`:     "no JSON value",
		`{"const":"` + strings.Repeat("a", 1<<19) + `"}`: "too large",
		`{"title":"` + strings.Repeat("a", 1<<20) + `"}`: "the limit is",
		strings.Repeat(`{"items":`, 300) + "false" + strings.Repeat("}", 300): "deeper than",
	} {
		if _, err := compileWith(Warn, source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %s", source, err, want)
		}
		grammar, err := compileWith(Tolerate, source)
		if warnings := grammar.Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0], want) ||
			!matches(grammar, testVocabulary(), `[1]`) {
			t.Errorf("%.80s: got %q and %v", source, warnings, err)
		}
	}
}

func TestAnAnswerIsNotLedToAPropertyThatCanHaveNoValue(t *testing.T) {
	const object = `{"$defs":{"endless":{"properties":{"a":{"$ref":"#/$defs/endless"}},"required":["a"]}},"type":["object","null"],` +
		`"properties":{"ab":{"$ref":"#/$defs/endless"},"ac":{},"b":{}}`
	for _, c := range [][3]string{ // more keywords, the start of an answer, and the byte that must not follow
		{``, `{"a`, `b`},
		{``, `{"ac":1,"`, `a`},
		{``, `{"b":1,"ac":1`, `,`},
		{`,"minProperties":2`, `{"ac":1`, `}`},
		{`,"minProperties":3`, ``, `{`},
		{`,"dependentRequired":{"b":["ab"]}`, `{"`, `b`},
	} {
		grammar, err := compile(object + c[0] + "}")
		if err != nil {
			t.Fatal(err)
		}
		m := NewMatcher(grammar, testVocabulary())
		if err := accept(m, c[1]); err != nil || m.Accept(int32(c[2][0])) == nil {
			t.Errorf("%q: %v", c, err)
		}
	}
}

func TestManyCasesStayWithinTheLimits(t *testing.T) {
	for source, isEnforced := range map[string]bool{
		`{"oneOf":[` + numbered(3000, `{"const":@,"title":"t"}`) + `]}`:                                                                 true,
		`{"type":"object","oneOf":[` + numbered(1000, `{"properties":{"kind":{"const":@},"a@":{}},"required":["kind"]}`) + `]}`:         true,
		`{"required":["kind"],"allOf":[` + numbered(40, `{"if":{"properties":{"kind":{"const":@}}},"then":{"required":["a@"]}}`) + `]}`: true,
		`{"dependentRequired":{` + numbered(100, `"a@":["b@"]`) + `}}`:                                                                  true,
		`{"allOf":[` + numbered(100, `{"anyOf":[{"required":["a@"]},{"required":["b@"]}]}`) + `]}`:                                      false,
		`{"oneOf":[` + numbered(100, `{"required":["a@","b@","c@"]}`) + `]}`:                                                            false,
	} {
		grammar, err := compileWith(Warn, source)
		if warnings := grammar.Warnings(); err != nil || len(warnings) == 0 != isEnforced {
			t.Errorf("%.100s: got %q and %v", source, warnings, err)
		}
	}
}
