package openai

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/property"
)

func TestOffsetsPointIntoTheEchoedText(t *testing.T) {
	for _, c := range []struct {
		prompt string
		tokens []string
		want   []int // the last is that of the answer
	}{
		{"Hi there", []string{"Hi", " there"}, []int{0, 2, 8}},
		{"Hi there", []string{"<s>", " Hi", " there"}, []int{0, 0, 2, 8}},
		{"<s>Hi", []string{"<s>", " Hi"}, []int{0, 3, 5}},
		{"a日b", []string{"a", "\xe6", "\x97\xa5", "b"}, []int{0, 1, 2, 2, 3}},
		{"ae\u0301", []string{"a", "é"}, []int{0, 1, 3}},
		{"", []string{"<s>", " Hi"}, []int{0, 3, 6}}, // token ids
	} {
		e := echo{prompt: c.prompt}
		var got []int
		for _, token := range c.tokens {
			got = append(got, e.promptOffset([]byte(token)))
		}
		if got = append(got, e.answerOffset([]byte("x"))); !slices.Equal(got, c.want) {
			t.Errorf("%q as %q: got %v, want %v", c.prompt, c.tokens, got, c.want)
		}
	}
}

func TestEchoOfTokenIDsSplitsNoCharacter(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		want, got, e := rapid.StringOf(rapid.RuneFrom([]rune("aé日🙂"))).Draw(t, "text"), "", echo{}
		for rest := want; rest != ""; {
			n := rapid.IntRange(1, min(5, len(rest))).Draw(t, "cut")
			got += string([]rune(e.text([]client.PromptLogprob{{Bytes: []byte(rest[:n])}}, false))) // as JSON mends it
			rest = rest[n:]
		}
		if got += e.text(nil, true); got != want {
			t.Fatalf("got %q", got)
		}
	})
}
