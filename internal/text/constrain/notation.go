package constrain

import (
	"encoding/json"
	"strings"
)

// Notation is how a model writes a call of a function.
type Notation int

const (
	// JSON is {"name": "f", "arguments": {"city": "Paris", "days": 2}}.
	JSON Notation = iota
	// XML is Qwen's <function=f> <parameter=city> Paris </parameter> … </function>, with line ends for the spaces.
	// A string stands as it is, and any other parameter as JSON or as one of Python's constants.
	XML
	// Gemma is call:f{city:<|"|>Paris<|"|>,days:2}. Its strings have no escapes.
	Gemma
	// Llama is JSON with "parameters" in place of "arguments", and may start with "type": "function".
	Llama
	// Mixtral is JSON that may end in , "id": "a1B2c3D4e".
	Mixtral
	// Mistral is f[CALL_ID]a1B2c3D4e[ARGS]{"city": "Paris"}, with or without the id.
	Mistral

	// Within a schema, XML and Gemma stand for the object of arguments, and these for what it holds.
	xmlText  // a string or null
	xmlMixed // any value. A string that would be read as another must have JSON's quotes.
	gemmaValue
)

// GemmaQuote stands on both sides of a string.
const GemmaQuote = `<|"|>`

// GemmaCall comes before a function's name.
const GemmaCall = "call:"

// Call matches a call of a function whose arguments are valid under a schema. One grammar has one notation.
func (b *Builder) Call(notation Notation, function, schemaName string, parameters json.RawMessage, next Node) Node {
	values := JSON
	if notation == XML || notation == Gemma {
		values = notation
	}
	arguments := func(next Node) Node { return b.schema(schemaName, parameters, values, true, next) }
	key, end := "arguments", b.Space(b.Text("}", next))
	switch notation {
	case XML:
		b.stringEnd = xmlValueEnd
		return b.Text(XMLFunction+function+">\n", arguments(b.Text(XMLFunctionEnd, next)))
	case Gemma:
		b.stringEnd = GemmaQuote
		return b.Text(GemmaCall+function, arguments(next))
	case Mistral:
		return b.Text(function, b.mistralID(MistralID, "", b.Text(MistralArguments, arguments(next))))
	case Mixtral:
		end = b.mistralID(`, "id": "`, `"`, end)
	case Llama:
		key = "parameters"
	}
	members := b.key("name", b.Text(Quote(function), b.Comma(b.key(key, arguments(end)))))
	if notation == Llama { // the model often copies this from the list of tools
		typed := func(next Node) Node { return b.key("type", b.Text(`"function"`, b.Comma(next))) }
		members = b.Either(members, b.share("type of a call", typed, members))
	}
	return b.Text("{", b.Space(members))
}

// NameEnds returns the bytes at which a reader takes a function's name to end. So no name with one of them can be called.
func (n Notation) NameEnds() string {
	switch n {
	case XML:
		return "<>\n"
	case Gemma:
		return "{(<\n"
	case Mistral:
		return whiteSpace + "[{" // white space tells a name from prose that mentions the marker
	}
	return ""
}

// types returns the types of value that the notation can write.
func (n Notation) types() typeSet {
	if n == xmlText {
		return typeString | typeNull
	}
	return typeAny
}

func (n Notation) quote() string {
	switch n {
	case JSON:
		return `"`
	case gemmaValue:
		return GemmaQuote
	}
	return ""
}

// quoted returns a string as the notation writes it.
func (n Notation) quoted(text string) string {
	if n == JSON {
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
