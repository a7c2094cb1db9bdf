package constrain

import "strings"

// The markers within a call in the notation Mistral.
const (
	MistralID        = "[CALL_ID]"
	MistralArguments = "[ARGS]"
)

// MistralIDLength is the number of letters and digits in the id of a call.
const MistralIDLength = 9

// IsMistralID reports whether Mistral's templates take id.
func IsMistralID(id string) bool {
	return len(id) == MistralIDLength && !strings.ContainsFunc(id, func(r rune) bool {
		return (r < '0' || r > '9') && (r < 'A' || r > 'Z') && (r < 'a' || r > 'z')
	})
}

// mistralID matches an id between two texts, or nothing. Sluice makes its own ids, but a model may be trained to write one.
func (b *Builder) mistralID(before, after string, next Node) Node {
	letter := func(next Node) Node {
		return b.Either(b.byteRange('0', '9', next), b.byteRange('A', 'Z', next), b.byteRange('a', 'z', next))
	}
	return b.Either(next, b.Text(before, b.repeat(MistralIDLength, MistralIDLength, letter, b.Text(after, next))))
}
