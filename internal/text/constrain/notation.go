package constrain

import (
	"encoding/json"
	"strings"

	"github.com/sluice/sluice/internal/text/callform"
)

// notation is how a value is written.
type notation int

const (
	jsonValue notation = iota
	// These two are objects of arguments, and the rest is what they hold.
	gemmaArguments
	taggedArguments

	gemmaValue
	// Where only the schema tells a tagged string from another value:
	taggedText  // a string or null
	taggedMixed // any value. A string that would be read as another must have JSON's quotes.
	// Where the tag tells:
	taggedString
	taggedJSON
)

// types returns the types of value that the notation can write.
func (n notation) types() typeSet {
	switch n {
	case taggedText:
		return typeString | typeNull
	case taggedString:
		return typeString
	case taggedJSON:
		return typeAny &^ typeString
	}
	return typeAny
}

func (n notation) quote() string {
	switch n {
	case jsonValue:
		return `"`
	case gemmaValue:
		return callform.GemmaQuote
	}
	return ""
}

// quoted returns a string as the notation writes it.
func (n notation) quoted(text string) string {
	if n == jsonValue {
		return Quote(text)
	}
	return n.quote() + text + n.quote()
}

// canWrite reports whether a string may hold text.
func (b *Builder) canWrite(text string) bool {
	return b.stringEnd == "" || !strings.Contains(text, b.stringEnd)
}

// Quote returns text as a JSON string.
func Quote(text string) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string cannot fail
	return strings.TrimSuffix(quoted.String(), "\n")
}

// Comma matches what stands between two items.
func (b *Builder) Comma(next Node) Node { return b.Text(",", b.Space(next)) }

// key matches a property's name in JSON, and its colon.
func (b *Builder) key(name string, next Node) Node {
	return b.Text(Quote(name)+":", b.Either(next, b.Text(" ", next)))
}
