package regular

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

func ample() *Budget { return &Budget{Steps: 1 << 21, Bytes: 4 << 20} }

func single(kind Kind, source string) Texts {
	return Texts{Rules: []Rule{{Kind: kind, Source: source}}, MaxLength: Unbounded}
}

func mustBuild(t rapid.TB, texts Texts) *Automaton {
	t.Helper()
	a, err := texts.Automaton(ample())
	if err != nil {
		t.Fatalf("%+v: %v", texts, err)
	}
	return a
}

// read follows a text by the edges that the lengths leave open, and reports whether it may begin a text, and be one.
func (a *Automaton) read(text string) (isStart, isWhole bool) {
	if len(a.States) == 0 {
		return false, false
	}
	at, length := []int32{0}, 0
	for _, r := range text {
		var next []int32
		length++
		for _, state := range at {
			for _, e := range a.States[state].Edges {
				to := a.States[e.To]
				if e.Set.Has(r) && int(to.Longest) >= a.MinLength-length &&
					(a.MaxLength == Unbounded || length+int(to.Shortest) <= a.MaxLength) {
					next = append(next, e.To)
				}
			}
		}
		slices.Sort(next)
		at = slices.Compact(next)
	}
	return len(at) > 0, length >= a.MinLength && slices.ContainsFunc(at, func(i int32) bool { return a.States[i].IsFinal })
}

// expect checks both ways to tell whether a text is one of texts.
func expect(t rapid.TB, texts Texts, a *Automaton, text string, want bool) {
	t.Helper()
	_, isAccepted := a.read(text)
	isContained, err := texts.Contain(ample(), text)
	if isAccepted != want || isContained != want || err != nil {
		t.Errorf("%+v: %q is accepted: %v, and contained: %v, %v", texts, text, isAccepted, isContained, err)
	}
}

func drawPattern(t *rapid.T, depth int) string {
	var pattern strings.Builder
	for range rapid.IntRange(1, 3).Draw(t, "terms") {
		count := rapid.SampledFrom([]string{"", "", "*", "+", "?", "{2}", "{1,3}", "{2,}", "*?"}).Draw(t, "count")
		switch form := rapid.IntRange(0, 1+min(depth, 1)*3).Draw(t, "form"); form {
		case 0:
			pattern.WriteString(rapid.SampledFrom([]string{"a", "b", " ", ".", "[ab]", "[^a]", `\w`, `\S`}).Draw(t, "set") + count)
		case 1:
			pattern.WriteString(rapid.SampledFrom([]string{"^", "$", `\b`, `\B`, "a", "b"}).Draw(t, "anchor"))
		case 2:
			pattern.WriteString("(?" + rapid.SampledFrom([]string{"=", "!", "<=", "<!"}).Draw(t, "look") + drawPattern(t, depth-1) + ")")
		case 3:
			pattern.WriteString("(" + drawPattern(t, depth-1) + ")" + count)
		default:
			pattern.WriteString("(?:" + drawPattern(t, depth-1) + "|" + drawPattern(t, depth-1) + ")" + count)
		}
	}
	return pattern.String()
}

func TestRulesAgreeWithAnotherImplementation(t *testing.T) {
	const longest = 5
	all := []string{""}
	for i := 0; len(all[i]) < longest; i++ {
		all = append(all, all[i]+"a", all[i]+"b", all[i]+" ")
	}
	property.Check(t, func(t *rapid.T) {
		texts := Texts{MinLength: rapid.IntRange(0, 4).Draw(t, "least"), MaxLength: rapid.IntRange(Unbounded, longest).Draw(t, "most")}
		valid := slices.DeleteFunc(slices.Clone(all), func(text string) bool { return !texts.HasLength(text) })
		for range rapid.IntRange(1, 2).Draw(t, "rules") {
			rule := Rule{Source: drawPattern(t, 2), IsNegated: rapid.IntRange(0, 3).Draw(t, "negated") == 3}
			if rapid.Bool().Draw(t, "anchored") {
				rule.Source = "^" + rule.Source + "$"
			}
			other := regexp2.MustCompile(rule.Source, regexp2.ECMAScript)
			texts.Rules, valid = append(texts.Rules, rule), slices.DeleteFunc(valid, func(text string) bool {
				isMatch, _ := other.MatchString(text)
				return isMatch == rule.IsNegated
			})
		}
		a, err := texts.Automaton(ample())
		if errors.Is(err, ErrTooLarge) {
			t.Skip(err) // rapid draws another, and fails if that happens often
		}
		for _, text := range all {
			expect(t, texts, a, text, slices.Contains(valid, text))
		}
		// A text may begin only as a valid one does. Other letters could make more valid, so they are ruled out.
		texts.Rules = append(texts.Rules, Rule{Kind: Whole, Source: "[ab ]{0,5}"})
		a = mustBuild(t, texts)
		for _, text := range all {
			want := slices.ContainsFunc(valid, func(whole string) bool { return strings.HasPrefix(whole, text) })
			if isStart, _ := a.read(text); isStart != want {
				t.Fatalf("%+v: %q may begin a text: %v", texts, text, isStart)
			}
		}
	})
}

func TestWhatPatternsMean(t *testing.T) {
	for _, c := range [][3]string{ // a pattern, a text that it matches, and one that it does not
		// ECMAScript with the flag u.
		{`^\d\w$`, "1_", "١é"}, {`^\s+$`, "\u00a0\ufeff\u2003\v", "\u0085"}, {`^a$`, "a", "a\n"}, {`^.$`, "😀", "\u2028"},
		{`^[^]$`, "\n", ""}, {`a[]|b`, "b", "a"}, {`\bé`, "aé", " é"}, {`^[\b]\0\cJ\x41$`, "\b\x00\nA", "b0cJx41"},
		{`^\uD83D\uDE00{2}$`, "😀😀", "😀"}, {`^[\uD83D\uDE00-\u{1F602}]$`, "😁", "😃"}, {`\uD83D|a`, "a", "😀"},
		{`^\p{L}\P{L}$`, "é1", "éa"}, {`^\p{Letter}\p{gc=Nd}\p{digit}$`, "ж١1", "ж1½"}, {`^\p{Script=Greek}$`, "α", "a"},
		{`^[^\p{C}\p{White_Space}]$`, "a", "\u200b"}, {`^\p{Alphabetic}\p{ASCII}$`, "Ⅳ~", "Ⅳé"}, {`^(?<year>\d{4})$`, "2024", "24"},
		{`(?<=\$)\d`, "$1", "1$"}, {`^(?!.*\.\.)[a.]+$`, "a.a", "a..a"}, {`^a$|^b$`, "b", "ab"}, {`(^|,)a(,|$)`, "b,a", "ba"},
		{`^(?=.{1,3}$)a+$`, "aaa", "aaaa"}, {`^(?i:a)b$`, "Ab", "AB"},
		// Its Annex B.
		{`^\-\_\:\ \@\y$`, "-_: @y", `\-`}, {`^{a}]x{,2}$`, "{a}]x{,2}", "a"}, {`^[\w-.]+$`, "a-.", "/"}, {`^[+-\d]+$`, "+-1", ","},
		{`^\u12\xg$`, "u12xg", "\x12"},
		// Python, PCRE and RE2.
		{`\A(?P<n>a)\Z`, "a", "ab"}, {`(?i)^[^a-cé]k$`, "dK", "ÉK"}, {`(?s)^.$`, "\n", ""}, {`(?m)^b$`, "a\nb\nc", "ab"},
		{`^[[:alpha:]_]\pN\x{e9}\p{Greek}\z`, "a1éα", "[1éα"}, {`^\Q.*\E$`, ".*", "a"}, {`^\p{^L}$`, "1", "a"},
		{`^\[[^]]*\]$`, "[ab]", "[a]]"}, {`^[]a]$`, "]", "b"}, {`^[^]\][a]$`, "b]a", "b"},
	} {
		texts := single(Search, c[0])
		expect(t, texts, mustBuild(t, texts), c[1], true)
		expect(t, texts, mustBuild(t, texts), c[2], false)
	}
}

func TestExcludedTexts(t *testing.T) {
	texts := Texts{Rules: []Rule{{Kind: OneOf, IsNegated: true, Texts: []string{"ab", "", "abé", "b", "ab"}}}, MaxLength: Unbounded}
	for text, want := range map[string]bool{"": false, "ab": false, "abé": false, "b": false, "a": true, "abe": true, "abéé": true} {
		expect(t, texts, mustBuild(t, texts), text, want)
	}
}

func TestErrorsSayWhatIsWrong(t *testing.T) {
	for pattern, want := range map[string]string{
		`(a)\1`: "backreference", `(?<n>a)\k<n>`: "backreference", `(?P=n)`: "backreference", `(a`: "a ) is missing",
		`a)`: "closes no group", `[a`: "ends too early", `a\`: "ends too early", `a++`: "quantifier", `*`: "quantifier",
		`(?>a)`: `">"`, `a{2,1}`: "out of order", `[b-a]`: "out of order", `\p{Emoji}`: `"Emoji"`, `\u{110000}`: "code point",
		strings.Repeat("(", 101): "deeper than 100", strings.Repeat("a", MaxPatternBytes+1): "the limit is",
		`^(?!.*a.{30})`: "too large", `((a{999}){999}){999}`: "too large", `(){999999999}`: "too large",
		`^(a?){3000}b`: "too large", strings.Repeat(`(?=.*a.{9})`, 30): "too large", `(?i)` + strings.Repeat(`[\0-\uffff]`, 5000): "too large",
	} {
		if _, err := single(Search, pattern).Automaton(ample()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %s", pattern, err, want)
		}
	}
}

func TestLongLengthsTakeNoStates(t *testing.T) {
	for _, form := range []string{`^[a-z]{1,%d}$`, `^(?=.{9,%d}$)\w+(\.\w+)*$`, `^(.{0,%d})$`} {
		texts := single(Search, fmt.Sprintf(form, 65535))
		texts.MinLength, texts.MaxLength = 5000, 1<<30
		if a := mustBuild(t, texts); len(a.States) > 8 || a.MinLength != 5000 || a.MaxLength != 65535 {
			t.Errorf("%s has %d states, for lengths from %d to %d", form, len(a.States), a.MinLength, a.MaxLength)
		}
	}
}

func TestCommonPatternsStaySmall(t *testing.T) {
	email := single(Format, "email")
	states := len(mustBuild(t, email).States)
	email.MinLength, email.MaxLength = 30, 100
	if got := len(mustBuild(t, email).States); got > states {
		t.Errorf("lengths take an email from %d states to %d", states, got)
	}
	var words []string
	for i := range 200 {
		words = append(words, fmt.Sprintf("zone-%03d", i))
	}
	for _, state := range mustBuild(t, single(Search, strings.Join(words, "|"))).States {
		if len(state.Edges) > 11 {
			t.Fatalf("a choice among words has a state with %d edges", len(state.Edges))
		}
	}
}

func FuzzPattern(f *testing.F) {
	f.Add(`^(?!\s*$)(?<a>[\w-.]|\u{e9}){1,3}(?<=\p{L})\b`, "a-b")
	f.Add(`(?im)[^[:digit:]\cA-\x7f]+?$|\Q\E\01{2,`, "É\n")
	f.Fuzz(func(t *testing.T, pattern, text string) {
		texts := single(Search, pattern)
		a, err := texts.Automaton(&Budget{Steps: 1 << 16, Bytes: 1 << 20})
		if err != nil || !utf8.ValidString(text) {
			return
		}
		_, want := a.read(text)
		if got, err := texts.Contain(ample(), text); err == nil && got != want {
			t.Errorf("contained: %v, and accepted: %v", got, want)
		}
	})
}
