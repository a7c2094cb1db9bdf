package constrain

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/text/callform"
)

func stringGrammar(t rapid.TB, r stringRules, n notation) *Grammar {
	t.Helper()
	b := NewBuilder(testNodes)
	start, left := b.stringValue(r, n, End)
	grammar, err := b.Grammar(start)
	if err != nil || left != nil {
		t.Fatalf("%+v: %v, %v", r, err, left)
	}
	return grammar
}

func TestEveryCharacterOfAClassCanBeWrittenInEachOfItsSpellings(t *testing.T) {
	vocabulary := testVocabulary()
	rules := stringRules{patterns: []string{`^[\p{Lu}\p{So}\p{Cc}"/]$`}, maxLength: Unbounded}
	inJSON, asItIs := stringGrammar(t, rules, jsonValue), stringGrammar(t, rules, taggedText)
	isMember := func(r rune) bool { return unicode.In(r, unicode.Lu, unicode.So, unicode.Cc) || r == '"' || r == '/' }
	for r := rune(0); r <= unicode.MaxRune; r += 1 + r/200 {
		var escaped string
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped += fmt.Sprintf([]string{`\u%04x`, `\u%04X`}[r%2], unit)
		}
		got := [3]bool{
			matches(inJSON, vocabulary, Quote(string(r))), matches(inJSON, vocabulary, `"`+escaped+`"`), matches(asItIs, vocabulary, string(r)),
		}
		if want := isMember(r); utf8.ValidRune(r) && got != [3]bool{want, want, want} {
			t.Errorf("%U matches: %v", r, got)
		}
	}
	free := stringGrammar(t, stringRules{maxLength: 1}, jsonValue)
	for text, want := range map[string]bool{
		`\/`: true, `\ud83d\uDE00`: true, `\ud83d`: false, `\ude00`: false, "\n": false, "\xc0\x80": false, "\xed\xa0\x80": false,
		"\xf4\x90\x80\x80": false, `\x`: false, `\n\n`: false,
	} {
		if matches(free, vocabulary, `"`+text+`"`) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}

func TestAStringNeverRunsOutOfLength(t *testing.T) {
	vocabulary := testVocabulary()
	patterns := []string{`^(ab)+$`, `^(é{3}|"{5})+$`, `a\n.?b`, `^[a-c]+@[a-c]{2,}$`, `^(a|b{7})$`}
	property.Check(t, func(t *rapid.T) {
		pattern, least := rapid.SampledFrom(patterns).Draw(t, "pattern"), rapid.IntRange(0, 7).Draw(t, "least")
		r := stringRules{patterns: []string{pattern}, minLength: least, maxLength: max(least+rapid.IntRange(0, 12).Draw(t, "more"), 4)}
		if NewBuilder(testNodes).stringIsEmpty(r) {
			t.Skip("no string")
		}
		m := NewMatcher(stringGrammar(t, r, jsonValue), vocabulary)
		quoted, _, err := wander(m, rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)))
		var text string
		if err != nil || json.Unmarshal([]byte(quoted), &text) != nil || !regexp.MustCompile(pattern).MatchString(text) ||
			utf8.RuneCountInString(text) < r.minLength || utf8.RuneCountInString(text) > r.maxLength {
			t.Fatalf("got %s: %v", quoted, err)
		}
	})
}

func TestStringsAsGeneratorsDescribeThem(t *testing.T) {
	vocabulary := testVocabulary()
	for _, c := range [][3]string{ // keywords, a valid text and an invalid one
		{`"format":"uri"`, "http://localhost:3000/health", "localhost"},
		{`"format":"uri","minLength":1,"maxLength":2083`, "http://localhost:3000/health", "a:" + strings.Repeat("a", 2082)},
		{`"format":"date","pattern":"^\\d{4}-\\d{2}-\\d{2}$"`, "2024-02-29", "2023-02-29"},
		{`"format":"email","maxLength":12,"minLength":8`, "ada@host.org", "ada@hosts.org"},
		{`"pattern":"^[a-z]+$","minLength":2,"maxLength":2147483648`, "ab", "a"},
		{`"pattern":"^(?=.*\\d)(?=.*\\p{Lu}).{4,}$"`, `É"1\`, "éaa1"},
		{`"format":"uuid4","maxLength":3`, "any", "more"},
	} {
		schema := `{"properties":{"v":{"type":"string",` + c[0] + `}},"required":["v"]}`
		for template, call := range map[string]func(text string) string{
			hermes: func(text string) string { return `{"name":"f","arguments":{"v":` + Quote(text) + `}}` },
			xml: func(text string) string {
				return "<function=f>\n<parameter=v>\n" + text + "\n</parameter>\n</function>"
			},
			gemma: func(text string) string { return "call:f{v:" + callform.GemmaQuote + text + callform.GemmaQuote + "}" },
		} {
			b := NewBuilder(testNodes)
			grammar, err := b.Grammar(b.Call(new(callform.Of(template)), "f", "schema", []byte(schema), End))
			if err != nil || !matches(grammar, vocabulary, call(c[1])) || matches(grammar, vocabulary, call(c[2])) {
				t.Errorf("%s in %s: %v", c[0], template, err)
			}
		}
	}
}

func TestTheRestOfAStringsRulesHoldIfOneCannot(t *testing.T) {
	for _, pattern := range []string{`(a)\1`, `^(?!.*a.{30})`, `^a{3000}b`} { // the last needs too many nodes
		r := stringRules{patterns: []string{pattern, `^[ab]+$`}, excluded: []string{"ab"}, maxLength: 5000}
		b := NewBuilder(2000)
		start, left := b.stringValue(r, jsonValue, End)
		grammar, err := b.Grammar(start)
		if err != nil || len(left) != 1 || left[0].keyword != "pattern" || !strings.Contains(left[0].reason, fmt.Sprintf("%q", pattern)) {
			t.Fatalf("%s: %v, %v", pattern, left, err)
		}
		for text, want := range map[string]bool{`"ba"`: true, `"ab"`: false, `"c"`: false} {
			if matches(grammar, testVocabulary(), text) != want {
				t.Errorf("%s: %s matches: %v", pattern, text, !want)
			}
		}
	}
}

func TestAFormatWithoutAnAutomatonIsNamed(t *testing.T) {
	_, left := NewBuilder(testNodes).stringValue(stringRules{formats: []string{"regex", "path"}, maxLength: Unbounded}, jsonValue, End)
	if len(left) != 1 || left[0].keyword != "format" || !strings.Contains(left[0].reason, `"regex"`) {
		t.Errorf("got %v", left)
	}
}

func TestARegexMatchesAllOfTheText(t *testing.T) {
	b := NewBuilder(testNodes)
	grammar, err := b.Grammar(b.Regex("regex", `a|[^a]+`, []string{"<think>", "[X]"}, End))
	for text, want := range map[string]bool{"a": true, "ab": false, "\"\n": true, "<think": true, " <think>": false, "[X]": false, "b[X]": true} {
		if err != nil || matches(grammar, testVocabulary(), text) != want {
			t.Errorf("%q: want %v: %v", text, want, err)
		}
	}
	for pattern, want := range map[string]string{`(a)\1`: `regex cannot be enforced: \1 is a backreference`, `a^`: "regex matches no text"} {
		b := NewBuilder(testNodes)
		if _, err := b.Grammar(b.Regex("regex", pattern, nil, End)); err == nil || err.Error() != want {
			t.Errorf("%s: got %v", pattern, err)
		}
	}
}
