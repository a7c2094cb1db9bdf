package constrain

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/text/callform"
)

const (
	endToken  = 256
	testNodes = 1 << 15
)

// testVocabulary has each byte as the token of its value, an end token, and tokens that cross JSON's boundaries.
func testVocabulary() *Vocabulary {
	var texts []string
	for c := range 256 {
		texts = append(texts, string([]byte{byte(c)}))
	}
	texts = append(texts, "", "", `{"`, `":`, `",`, `"}`, `"]`, `"`, `"`, `":"`, "}}", "],", "true", "null", "12", ".5", "é",
		"\xe2\x82", `\n`, "ab", "abc",
		callform.GemmaQuote, "</parameter>", "\n</parameter>\n", "</function>", "</arg_value>", "</｜DSML｜parameter>")
	return NewVocabulary(texts, []int32{endToken})
}

func compile(source string) (*Grammar, error) {
	b := NewBuilder(testNodes)
	return b.Grammar(b.Schema("schema", []byte(source), End))
}

func has(allowed []uint64, token int) bool { return allowed[token/64]>>(token%64)&1 != 0 }

// wander draws allowed tokens until the end token, and reports whether it came that far.
func wander(m *Matcher, random *rand.Rand) (text string, ended bool, err error) {
	for range 400 {
		allowed, err := m.Allowed()
		if err != nil {
			return text, false, err
		}
		var choices, closers []int32
		for token, piece := range m.vocabulary.texts {
			if has(allowed, token) {
				choices = append(choices, int32(token))
				if strings.ContainsAny(piece, `"]}`) || strings.Contains(piece, "</") {
					closers = append(closers, int32(token))
				}
			}
		}
		if len(closers) > 0 && random.IntN(4) == 0 {
			choices = closers
		}
		token := choices[random.IntN(len(choices))]
		if token == endToken {
			return text, true, nil
		}
		if err := m.Accept(token); err != nil {
			return text, false, err
		}
		text += m.vocabulary.texts[token]
	}
	return text, false, nil
}

// validator is an implementation of JSON Schema that shares nothing with ours. It loads no other document.
func validator(source string) (func(text string) error, error) {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(source))
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	if err := compiler.AddResource("urn:schema", document); err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile("urn:schema")
	return func(text string) error {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil || !utf8.ValidString(text) {
			return errors.Join(errors.New("not JSON in UTF-8"), err)
		}
		return compiled.Validate(value)
	}, err
}

func matches(grammar *Grammar, vocabulary *Vocabulary, text string) bool {
	m := NewMatcher(grammar, vocabulary)
	for _, c := range []byte(text) {
		if m.Accept(int32(c)) != nil {
			return false
		}
	}
	allowed, err := m.Allowed()
	return err == nil && has(allowed, endToken)
}

// examples are schemas, each with a value that the grammar must not rule out.
func examples() map[string]string {
	all := map[string]string{
		`{"type":"object"}`: "{\n  \"a\": [1.5e-3, null, {}],\n  \"é\\n\": \"😀\"\n}",
		`{}`:                `[true, "x"]`,
		`{"properties":{"b":{"type":"integer"},"a":{"type":["string","null"]},"c":false,"d":{"const":"\u00e9"}},"required":["a","z"]}`: `{"a":null,"d":"é","z":[]}`,
		`{"type":"object","additionalProperties":{"type":"boolean"}}`:                                                                  `{"k": true, "l": false}`,
		`{"type":"object","properties":{},"additionalProperties":false}`:                                                               `{}`,
		`{"type":"array","items":{"enum":[1,"a",null,{"b": [2]}]},"minItems":2,"maxItems":3}`:                                          `[1, {"b":[2]}]`,
		`{"type":"array","prefixItems":[{"type":"null"},{"type":"boolean"}],"items":false,"minItems":1}`:                               `[null,true]`,
		`{"type":"array","prefixItems":[{"type":"null"}],"items":{"const":1},"minItems":3,"maxItems":4}`:                               `[null,1,1,1]`,
		`{"type":"string","enum":["a",1]}`:                                                                       `"a"`,
		`{"type":"string","minLength":2,"maxLength":3}`:                                                          `"€\"😀"`,
		`{"type":"string","pattern":"^[A-Zα-ω]{2}-\\d+(x|\"y)?$"}`:                                               `"Aβ-12\"y"`,
		`{"type":"string","pattern":"^a|b.$"}`:                                                                   `"xxbc"`,
		`{"type":"number","exclusiveMinimum":-0.25,"maximum":10.5}`:                                              `-0.2`,
		`{"anyOf":[{"$ref":"#"},{"type":"null"}]}`:                                                               `null`,
		`{"type":"integer","minimum":1}`:                                                                         `1000000`,
		`{"anyOf":[{"properties":{"a":{"const":1}},"required":["a"]},{"properties":{"a":{"type":"string"}}}]}`:   `{"a":"b"}`,
		`{"$defs":{"a/b":{"type":"array","items":{"$ref":"#"},"maxItems":2}},"allOf":[{"$ref":"#/$defs/a~1b"}]}`: `[[],[[]]]`,
	}
	for format, value := range map[string]string{
		"date": "2024-02-29", "time": "23:59:01Z", "date-time": "1999-12-31T00:00:00.5+01:00", "duration": "P1DT2H",
		"ipv4": "10.0.0.255",
		"ipv6": "1:2:3:4:5:6:7:f", "hostname": "example.com", "email": "a.b@example.com", "uri": "https://example.com/a?b=c",
		"uuid": "123e4567-e89b-12d3-a456-426614174000",
	} {
		all[`{"type":"string","format":"`+format+`"}`] = `"` + value + `"`
	}
	return all
}

func TestAnswersAreValidUnderAnotherImplementation(t *testing.T) {
	vocabulary := testVocabulary()
	for source, example := range examples() {
		grammar, err := compile(source)
		validate, otherErr := validator(source)
		if err != nil || otherErr != nil {
			t.Fatal(source, err, otherErr)
		}
		if !matches(grammar, vocabulary, example) {
			t.Errorf("%s rules out %s", source, example)
		}
		whole := 0
		for seed := range uint64(40) {
			m := NewMatcher(grammar, vocabulary)
			text, ended, err := wander(m, rand.New(rand.NewPCG(seed, 0)))
			if ended {
				whole, err = whole+1, validate(text)
			}
			if err != nil {
				t.Fatalf("%s gave %q: %v", source, text, err)
			}
		}
		if whole < 5 {
			t.Errorf("%s: only %d answers ended", source, whole)
		}
	}
}

func TestBoundsAllowExactlyTheNumbersWithin(t *testing.T) {
	vocabulary := testVocabulary()
	property.Check(t, func(t *rapid.T) {
		scale, kind := 1.0, "integer"
		if rapid.Bool().Draw(t, "decimals") {
			scale, kind = 100, "number"
		}
		low := rapid.IntRange(-1200, 1200).Draw(t, "low")
		high := low + rapid.IntRange(1, 1200).Draw(t, "span")
		grammar, err := compile(fmt.Sprintf(`{"type":%q,"minimum":%v,"exclusiveMaximum":%v}`, kind, float64(low)/scale,
			float64(high)/scale))
		if err != nil {
			t.Fatal(err)
		}
		for _, n := range []int{low - 1, low, low + 1, high - 1, high, 0, rapid.IntRange(-3000, 3000).Draw(t, "n")} {
			if got := matches(grammar, vocabulary, fmt.Sprint(float64(n)/scale)); got != (low <= n && n < high) {
				t.Fatalf("%v matches: %v", float64(n)/scale, got)
			}
		}
	})
}

func TestUntilStopsAtTheFirstMarker(t *testing.T) {
	b := NewBuilder(testNodes)
	grammar, _ := b.Grammar(b.Until(Markers{"</a>": b.Text("!", End), "<b>": b.Text("?", End)}, Never))
	for text, want := range map[string]bool{"x<</a>!": true, "</<b>?": true, "<b>!": false, "</a>x</a>!": false, "!": false} {
		if matches(grammar, testVocabulary(), text) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}

// A failover rebuilds a matcher from the tokens alone.
func TestARebuiltMatcherAllowsTheSame(t *testing.T) {
	grammar, _ := compile(`{"type":"string","minLength":700,"maxLength":700}`)
	first := NewMatcher(grammar, testVocabulary())
	rebuilt := NewMatcher(grammar, testVocabulary())
	for _, c := range []byte(`"` + strings.Repeat("a", 698)) {
		_, err := first.Allowed()
		if err := errors.Join(err, first.Accept(int32(c)), rebuilt.Accept(int32(c))); err != nil {
			t.Fatal(err)
		}
	}
	got, _ := rebuilt.Allowed()
	want, _ := first.Allowed()
	texts := first.vocabulary.texts
	if !slices.Equal(got, want) || !has(got, slices.Index(texts, "ab")) || has(got, slices.Index(texts, "abc")) {
		t.Errorf("got %x and %x", got, want)
	}
}

func FuzzSchema(f *testing.F) {
	for source := range examples() {
		f.Add(source, uint64(1))
	}
	for _, c := range combinedKeywords() {
		f.Add(c.schema, uint64(1))
	}
	vocabulary := testVocabulary()
	f.Fuzz(func(t *testing.T, source string, seed uint64) {
		grammar, err := compile(source)
		if err != nil {
			return
		}
		text, ended, err := wander(NewMatcher(grammar, vocabulary), rand.New(rand.NewPCG(seed, 0)))
		if validate, invalid := validator(source); ended && invalid == nil {
			err = validate(text)
		}
		if err != nil && !errors.Is(err, errAmbiguous) {
			t.Fatalf("%q: %v", text, err)
		}
	})
}

// BenchmarkAllowed times the tokens of a whole answer, from a new matcher, on a vocabulary of random words.
func BenchmarkAllowed(b *testing.B) {
	for _, size := range []int{49_000, 250_000} {
		texts, random := testVocabulary().texts, rand.New(rand.NewPCG(1, 0))
		for len(texts) < size {
			word := []byte(" ")[:random.IntN(2)]
			for range 2 + random.IntN(6) {
				word = append(word, "etaoinshrdlucmfwypvbgk"[min(random.IntN(22), random.IntN(22))])
			}
			texts = append(texts, string(word))
		}
		vocabulary := NewVocabulary(texts, []int32{endToken})
		for name, text := range map[string]string{"free": `{"type":"string"}`, "maxLength": `{"type":"string","maxLength":99}`} {
			grammar, _ := compile(`{"properties":{"name":` + text + `,"age":{"type":"integer"},"city":` + text + `}}`)
			const answer = `{"name": "Ada Lovelace", "age": 36, "city": "London, England"}`
			b.Run(fmt.Sprint(size, "/", name), func(b *testing.B) {
				for b.Loop() {
					vocabulary.masks.Purge()
					m := NewMatcher(grammar, vocabulary)
					for _, c := range []byte(answer) {
						if allowed, err := m.Allowed(); err != nil || !has(allowed, int(c)) || m.Accept(int32(c)) != nil {
							b.Fatal(err)
						}
					}
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*len(answer)), "µs/token")
			})
		}
	}
}

// As much of each family's template as tells its form.
const hermes, mistral, gemma, xml = "<tool_call>", "[TOOL_CALLS] [ARGS]", "<|tool_call>", "<tool_call> <function= <parameter="
