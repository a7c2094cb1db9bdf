package postprocess

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

// stream returns what is released after each piece, and at the end.
func stream(stops, pieces []string) (released []string, stopped bool) {
	s := newDetokenizer(stops)
	for _, piece := range pieces {
		out, stopped := s.add(nil, []byte(piece))
		released = append(released, string(out))
		if stopped {
			return released, true
		}
	}
	out, stopped := s.end(nil)
	return append(released, string(out)), stopped
}

func TestTextIsReleasedAsSoonAsItIsSafe(t *testing.T) {
	for _, c := range []struct {
		stops, pieces, want []string
		stopped             bool
	}{
		{nil, []string{"a\xf0\x9f", "\x99", "\x82b"}, []string{"a", "", "🙂b", ""}, false},
		{nil, []string{"\xf0\x9f\x99", "a\xff\x80", "\xe2\x82"}, []string{"", "\ufffda\ufffd\ufffd", "", "\ufffd"}, false},
		{[]string{"END"}, []string{"aE", "N", "x", "EN"}, []string{"a", "", "ENx", "", "EN"}, false},
		{[]string{"END"}, []string{"aE", "N", "Dx", "y"}, []string{"a", "", ""}, true},
		{[]string{"aab"}, []string{"a", "a", "a", "b"}, []string{"", "", "a", ""}, true},
		{[]string{"c", "bcd"}, []string{"abcd"}, []string{"a"}, true},
		{[]string{"é"}, []string{"\xc3", "\xa8\xc3", "\xa9"}, []string{"", "è", ""}, true},
	} {
		if got, stopped := stream(c.stops, c.pieces); !slices.Equal(got, c.want) || stopped != c.stopped {
			t.Errorf("%q with stops %q: got %q and %v, want %q and %v", c.pieces, c.stops, got, stopped, c.want, c.stopped)
		}
	}
}

func TestAnyCutOfTheBytesGivesTheTextBeforeTheStop(t *testing.T) {
	letters := rapid.RuneFrom([]rune("ab\né🙂"))
	property.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(letters).Draw(t, "text")
		stop := rapid.StringOfN(letters, 1, 4, -1).Draw(t, "stop")
		var pieces []string
		for rest := text; rest != ""; {
			n := rapid.IntRange(1, min(6, len(rest))).Draw(t, "cut")
			pieces, rest = append(pieces, rest[:n]), rest[n:]
		}
		released, stopped := stream([]string{stop}, pieces)
		want, _, found := strings.Cut(text, stop)
		if strings.Join(released, "") != want || stopped != found {
			t.Fatalf("released %q and %v, want %q and %v", released, stopped, want, found)
		}
		if slices.ContainsFunc(released, func(s string) bool { return !utf8.ValidString(s) }) {
			t.Fatalf("a character is split in %q", released)
		}
	})
}

func TestAStopStringThatEndsWithinMinTokensIsText(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		word := rapid.StringOfN(rapid.RuneFrom([]rune("ab")), 1, 3, -1)
		pieces, stop := rapid.SliceOfN(word, 1, 8).Draw(t, "pieces"), word.Draw(t, "stop")
		s := newDetokenizer([]string{stop})
		s.tokensBeforeStop = rapid.IntRange(0, len(pieces)).Draw(t, "min_tokens")
		text, from := strings.Join(pieces, ""), max(0, len(strings.Join(pieces[:s.tokensBeforeStop], ""))-len(stop)+1)
		var got []byte
		stopped := false
		for i := 0; i < len(pieces) && !stopped; i++ {
			got, stopped = s.add(got, []byte(pieces[i]))
		}
		if !stopped {
			got, stopped = s.end(got)
		}
		if rest, _, found := strings.Cut(text[from:], stop); string(got) != text[:from]+rest || stopped != found {
			t.Fatalf("got %q and %v", got, stopped)
		}
	})
}

func TestAPassTakesUpAStopStringThatAnEarlierOneBegan(t *testing.T) {
	for _, c := range []struct {
		stop            string
		earlier, pieces []string
		want            string
		stopped         bool
	}{
		{"END", []string{"aE", "N"}, []string{"Dx"}, "D", true},
		{"END", []string{"aE"}, []string{"N", "x"}, "Nx", false},
		{"END", []string{"aE"}, []string{"N"}, "N", false},
		{"END", []string{"aE"}, []string{"xEND"}, "x", true},
		{"END", []string{"aE"}, []string{"END"}, "", true},
		{"aab", []string{"aa"}, []string{"a", "b"}, "ab", true},
		{"aa", []string{"a", "a"}, []string{"a", "b"}, "ab", false}, // the earlier pass ended at the stop
	} {
		s := newDetokenizer([]string{c.stop})
		for _, piece := range c.earlier {
			s.resume([]byte(piece))
		}
		var got []byte
		var stopped bool
		for _, piece := range c.pieces {
			got, stopped = s.add(got, []byte(piece))
		}
		if !stopped {
			got, stopped = s.end(got)
		}
		if string(got) != c.want || stopped != c.stopped {
			t.Errorf("%q after %q with the stop %q: got %q and %v", c.pieces, c.earlier, c.stop, got, stopped)
		}
	}
}
