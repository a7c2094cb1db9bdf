package wire

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

// A queued job's hash covers its prompt as AppendJSON writes it, and stored hashes are of what Marshal wrote.
func TestBothCodecsWriteAPromptAlikeAndWithinItsSize(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		check := func(value any, mostBytes int) {
			got, _ := AppendJSON(nil, value)
			if want, _ := Marshal(value); !bytes.Equal(got, want) || len(got) > mostBytes {
				t.Fatalf("got %s, want %s in %d bytes", got, want, mostBytes)
			}
		}
		characters := rapid.OneOf(rapid.Int32Range(0, 0x80), rapid.SampledFrom([]rune("aé\u2027\u2028\u2029\ufffd😀")))
		for _, text := range []string{rapid.StringOf(characters).Draw(t, "text"), "plain words " + string(characters.Draw(t, "last"))} {
			check(text, QuotedBytes(text))
		}
		tokens := rapid.SliceOfN(rapid.Int32Min(0), 1, 9).Draw(t, "tokens")
		check(tokens, TokensBytes(tokens))
	})
}
