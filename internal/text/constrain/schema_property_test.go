package constrain

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/text/callform"
)

// Schemas and values are drawn from the same few names and numbers, so that they often meet.
type drawer struct {
	*rapid.T
	keywords []string
}

func (d drawer) pick(choices ...string) string { return rapid.SampledFrom(choices).Draw(d.T, "choice") }

func (d drawer) list(least, most int, item func() string) string {
	items := make([]string, rapid.IntRange(least, most).Draw(d.T, "count"))
	for i := range items {
		items[i] = item()
	}
	return strings.Join(items, ", ")
}

// named draws distinct names, each followed by what rest gives.
func (d drawer) named(names []string, most int, rest func(name string) string) string {
	drawn := rapid.SliceOfNDistinct(rapid.SampledFrom(names), 0, most, rapid.ID).Draw(d.T, "names")
	for i, name := range drawn {
		drawn[i] = Quote(name) + rest(name)
	}
	return strings.Join(drawn, ", ")
}

func memberNames() []string { return []string{"a", "b", "ab", "c"} }

func (d drawer) value(depth int) string {
	inner := func() string { return d.value(depth - 1) }
	switch kind := d.pick("scalar", "array", "object"); {
	case kind == "array" && depth > 0:
		return "[" + d.list(0, 3, inner) + "]"
	case kind == "object" && depth > 0:
		return "{" + d.named(memberNames(), 3, func(string) string { return ": " + inner() }) + "}"
	}
	return d.pick("null", "true", "false", "0", "1", "2", "12", "-1", "1.5", `""`, `"a"`, `"ab"`, `"b"`)
}

func (d drawer) schema(depth int) string {
	if depth == 0 {
		return d.pick("{}", "false", `{"type": "integer"}`, `{"type": "string"}`, `{"const": 1}`, `{"enum": [1, 12, "a", null]}`)
	}
	inner := func() string { return d.schema(depth - 1) }
	member := func(string) string { return ": " + inner() }
	names := func() string { return "[" + d.named(memberNames(), 2, func(string) string { return "" }) + "]" }
	return "{" + d.named(d.keywords, 4, func(keyword string) string {
		switch keyword {
		case "type":
			return ": " + d.pick(`"object"`, `"array"`, `"string"`, `"number"`, `["integer", "null"]`, `["boolean", "object"]`)
		case "const":
			return ": " + d.value(1)
		case "enum":
			return ": [" + d.list(1, 4, func() string { return d.value(1) }) + "]"
		case "allOf", "anyOf", "oneOf", "prefixItems":
			return ": [" + d.list(1, 3, inner) + "]"
		case "properties", "dependentSchemas":
			return ": {" + d.named(memberNames(), 3, member) + "}"
		case "patternProperties":
			return ": {" + d.named([]string{"^a", "b$"}, 2, member) + "}"
		case "dependentRequired":
			return ": {" + d.named(memberNames(), 2, func(string) string { return ": " + names() }) + "}"
		case "required":
			return ": " + names()
		case "pattern":
			return ": " + d.pick(`"^a"`, `"b$"`)
		case "$ref":
			return `: "#/$defs/d"`
		case "uniqueItems":
			return ": true"
		case "multipleOf":
			return ": " + d.pick("2", "0.5")
		}
		if strings.Contains(startsOf(keyword), "{") {
			return member(keyword)
		}
		return ": " + d.pick("0", "1", "2")
	}) + "}"
}

// document draws a schema with a definition, which is recursive through items.
func (d drawer) document() string {
	return `{"$defs": {"d": {"anyOf": [` + d.schema(0) + `, {"type": "array", "items": {"$ref": "#/$defs/d"}}]}}, "allOf": [` +
		d.schema(rapid.IntRange(1, 3).Draw(d.T, "depth")) + "]}"
}

const (
	// exactKeywords leave out no valid value.
	exactKeywords = "type allOf anyOf oneOf not if then else $ref minimum exclusiveMaximum multipleOf minLength maxLength pattern " +
		"items prefixItems minItems maxItems contains minContains maxContains required dependentRequired"
	otherKeywords = " const enum uniqueItems unevaluatedItems properties patternProperties additionalProperties propertyNames " +
		"minProperties maxProperties dependentSchemas unevaluatedProperties"
	objectKeywords = "allOf anyOf oneOf not if then properties required additionalProperties patternProperties minProperties " +
		"maxProperties dependentRequired unevaluatedProperties"
)

// compileBoth returns a nil grammar if strict refuses the schema.
func compileBoth(t *rapid.T, source string) (grammar *Grammar, validate func(string) error, refusal error) {
	validate, err := validator(source)
	if err != nil {
		t.Fatal(source, err)
	}
	grammar, err = compile(source)
	if err != nil && !errors.Is(err, errNoValue) && !strings.Contains(err.Error(), "cannot be enforced") &&
		!strings.Contains(err.Error(), "too large") {
		t.Fatal(source, err)
	}
	return grammar, validate, err
}

func TestAllThatAGrammarCanWriteIsValid(t *testing.T) {
	vocabulary, drawn, taken, ended := testVocabulary(), 0, 0, 0
	for _, keywords := range []string{exactKeywords + otherKeywords, objectKeywords} {
		property.Check(t, func(t *rapid.T) {
			d := drawer{t, strings.Fields(keywords)}
			source := d.document()
			grammar, validate, _ := compileBoth(t, source)
			drawn++
			if grammar == nil {
				return
			}
			taken++
			for range 30 {
				if value := d.value(2); matches(grammar, vocabulary, value) && validate(value) != nil {
					t.Fatalf("%s allows %s: %v", source, value, validate(value))
				}
			}
			for seed := range uint64(2) {
				text, isWhole, err := wander(NewMatcher(grammar, vocabulary), rand.New(rand.NewPCG(seed, 0)))
				if isWhole {
					ended, err = ended+1, validate(text)
				}
				if err != nil {
					t.Fatalf("%s gave %q: %v", source, text, err)
				}
			}
		})
	}
	if taken < drawn/2 || ended < taken {
		t.Errorf("only %d of %d schemas were taken, and %d answers ended", taken, drawn, ended)
	}
}

func TestNoValidScalarOrArrayIsLeftOut(t *testing.T) {
	vocabulary := testVocabulary()
	property.Check(t, func(t *rapid.T) {
		d := drawer{t, strings.Fields(exactKeywords)}
		source := d.document()
		grammar, validate, refusal := compileBoth(t, source)
		if refusal != nil && !errors.Is(refusal, errNoValue) {
			return
		}
		for range 30 {
			value := d.value(2)
			if !strings.Contains(value, "{") && validate(value) == nil && (grammar == nil || !matches(grammar, vocabulary, value)) {
				t.Fatalf("%s leaves out %s", source, value)
			}
		}
	})
}

func TestOptionalPropertiesComeAnywhereAndOnce(t *testing.T) {
	names, vocabulary := []string{"end", "end_line", "path", "start", "x"}, testVocabulary()
	property.Check(t, func(t *rapid.T) {
		required := slices.DeleteFunc(slices.Clone(names), func(string) bool { return rapid.IntRange(0, 2).Draw(t, "optional") > 0 })
		listed, _ := json.Marshal(required)
		source := `{"required":` + string(listed) + `,"properties":{"` + strings.Join(names, `":{"type":"integer"},"`) + `":{"type":"integer"}}}`
		for range 10 {
			written := rapid.Permutation(append(slices.Clone(names), "path", "other")).Draw(t, "order")[:rapid.IntRange(1, 6).Draw(t, "count")]
			inOrder := slices.DeleteFunc(slices.Clone(written), func(name string) bool { return !slices.Contains(required, name) })
			want := slices.Equal(inOrder, required) && !slices.Contains(written, "other") &&
				len(slices.Compact(slices.Sorted(slices.Values(written)))) == len(written)
			for template, call := range map[string]string{
				hermes:  `{"name": "f", "arguments": {"` + strings.Join(written, `": 1, "`) + `": 1}}`,
				mistral: `f[ARGS]{"` + strings.Join(written, `": 1, "`) + `": 1}`,
				gemma:   `call:f{` + strings.Join(written, `:1,`) + `:1}`,
				xml: "<function=f>\n<parameter=" + strings.Join(written, ">\n1\n</parameter>\n<parameter=") +
					">\n1\n</parameter>\n</function>",
			} {
				b := NewBuilder(testNodes)
				grammar, err := b.Grammar(b.Call(new(callform.Of(template)), "f", "schema", []byte(source), End))
				if err != nil || matches(grammar, vocabulary, call) != want {
					t.Fatalf("%s: want %s allowed to be %v (%v)", source, call, want, err)
				}
			}
		}
	})
}
