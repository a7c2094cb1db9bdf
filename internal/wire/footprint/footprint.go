// Package footprint bounds what a job may take in memory, by its size and shape. Jobs are admitted by these figures,
// so parsing, rendering, tokenizing and grammars must keep within them.
package footprint

import (
	"bytes"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
)

const (
	// bytesPerByte covers the copies of a job in three stages, or those that rendering makes.
	bytesPerByte = 5
	// Each of the first tokenizedBytes takes this much more, to be tokenized. Tokenizing stops soon after the context is full.
	bytesPerTokenizedByte, tokenizedBytes = 6, 1 << 20
	// bytesPerParsedByte covers a body, the job that is made of it, and a copy of the string that is being read.
	bytesPerParsedByte = 4
	// bytesPerSeparator covers U+2028 or U+2029, the only characters that are escaped in a job and need not be in a body.
	bytesPerSeparator = 16
	// bytesPerValue covers a JSON value as a message, or as a template sees it. An object counts twice.
	bytesPerValue = 300

	// bytesPerState covers a grammar while it is built, which is when it takes most.
	bytesPerState    = 40
	grammarBaseBytes = 16 << 10
	maxSchemaBytes   = 1 << 20
	matcherBytes     = 64 << 10
)

// The states that a grammar may have for what its schemas hold.
const (
	// MaxGrammarStates holds whatever the schemas are.
	MaxGrammarStates = 5 << 16

	baseStates = 1280 // for any value, and for the markers of reasoning
	callStates = 1280 // for the markers of calls
	// Beside one for each byte:
	statesPerValue, statesPerObject = 12, 80
	statesPerBound                  = 1536
	statesPerFormat, mostFormats    = 4096, 8 // each format is built once for the same lengths
	statesPerLength                 = 256     // in XML, a string must not read as another type, which takes an automaton for each range of lengths
	statesPerNameByte               = 5       // Llama's free text must not begin as the call of any tool does
)

// Of returns the most memory that it takes to run a job in JSON, grammar and answer aside.
func Of(body []byte) int64 { return WithImages(body, 0) }

// WithImages is Of for a body of which so many bytes are images, which are not tokenized.
func WithImages(body []byte, imageBytes int) int64 {
	sizeBytes, textBytes := int64(len(body)), int64(len(body)-imageBytes)
	return bytesPerByte*sizeBytes + bytesPerTokenizedByte*min(textBytes, tokenizedBytes) + bytesPerValue*int64(countValues(body))
}

// ToParse returns the most memory that a job or a request in JSON takes until it is admitted. It takes no memory itself, so it
// can come before any parsing.
func ToParse(body []byte) int64 {
	separators := bytes.Count(body, []byte("\u2028")) + bytes.Count(body, []byte("\u2029"))
	return LeastToParse(int64(len(body))) + bytesPerValue/2*int64(countValues(body)) + bytesPerSeparator*int64(separators)
}

// LeastToParse is the least that ToParse returns for a body of that size. A job that fits in a message is also copied into the
// buffer of a json.Decoder.
func LeastToParse(sizeBytes int64) int64 {
	return bytesPerParsedByte*sizeBytes + min(sizeBytes, wire.MaxWholeJobBytes)*3/2
}

// countValues counts the values in JSON that become objects in memory, and adds one for each object and each empty
// container. It includes those in the arguments of a call, which templates parse. It leaves out the numbers under the
// top keys "prompt" and "embed", which are token ids, and the depths of the top key "response_format", where a schema stays JSON. Every
// item of another top array counts as an object, because a decoder makes room for a message or a tool whatever it finds.
func countValues(body []byte) (values int) {
	var lastString, key, topKey []byte
	depth, inList := 0, false
	for i := 0; i < len(body); i++ {
		c := body[i]
		switch c {
		case '"':
			lastString = stringAt(body, i)
			i += len(lastString) + 1
		case ':':
			key = lastString
			if depth == 1 {
				topKey = key
			}
			continue
		case '}', ']':
			depth--
			continue
		case '{', '[', ',':
		default:
			continue
		}
		inPrompt := depth > 1 && (string(topKey) == "prompt" || string(topKey) == "embed")
		if depth == 1 {
			inList = c == '[' && string(topKey) != "prompt"
		}
		switch {
		case depth > 3 && string(topKey) == "response_format": // not counted
		case inList && (depth == 1 || depth == 2 && c == ','):
			values += 3
		case inList && depth == 2 && c == '{': // counted with its comma
		case c == '"' && inPrompt, c == ',' && !inPrompt, c == '[':
			values++
		case c == '{':
			values += 2
		case c == '"' && (bytes.EqualFold(key, []byte("arguments")) || bytes.IndexByte(key, '\\') >= 0):
			values += countQuotedValues(lastString)
		}
		if c == '{' || c == '[' {
			depth++
		}
		key = nil
	}
	return values
}

// countQuotedValues bounds countValues for JSON in a string, where a bracket or a comma may also be an escape.
func countQuotedValues(text []byte) int {
	count := func(s string) int { return bytes.Count(text, []byte(s)) }
	return count(",") + count(`\u002`) + count("[") + count(`\u005`) + 2*(count("{")+count(`\u007`))
}

// stringAt returns what stands between the quote at text[start] and the one that closes it, or the end of text.
func stringAt(text []byte, start int) []byte {
	end := start + 1
	for ; end < len(text) && text[end] != '"'; end++ {
		if text[end] == '\\' {
			end++
		}
	}
	return text[start+1 : min(end, len(text))]
}

// GrammarStates is the most states that a valid job's grammar may have. A worker refuses one with more.
func GrammarStates(j *client.Job) int {
	if !parse.IsConstrained(j) {
		return 0
	}
	states := baseStates + countStates(j.Schema()) + statesOfText(j.ResponseFormat)
	if j.ToolMode() != client.ToolsNone {
		states += callStates + countStates(j.Tools) + statesPerLength*bytes.Count(j.Tools, []byte(`Length"`))
	}
	return min(states, MaxGrammarStates)
}

// statesOfText bounds the states for a regex or for choices.
func statesOfText(format *client.ResponseFormat) (states int) {
	const markerFactor = 2 // the text must not begin as reasoning or a call does
	if format == nil {
		return 0
	}
	if format.Regex != "" {
		return markerFactor * statesOfPattern([]byte(format.Regex[:min(len(format.Regex), maxSchemaBytes)]))
	}
	for _, choice := range format.Choices {
		states += len(choice) + statesPerValue
	}
	return states
}

// countStates bounds the states for a schema, or for tools.
func countStates(source []byte) int {
	var lastString, key []byte
	states, formats, combinations := len(source), 0, 0
	for i := 0; i < len(source) && states < MaxGrammarStates; i++ {
		switch source[i] {
		case '"':
			lastString = stringAt(source, i)
			i += len(lastString) + 1
			states += statesOfString(key, lastString)
			key = nil
		case ':':
			key = lastString
			states += statesPerValue
			if combines(key, source[i:]) {
				combinations++
			}
			switch string(key) {
			case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum":
				states += statesPerBound
			case "format":
				formats++
			case "multipleOf", "divisibleBy":
				states += statesOfDivisor(source[i+1:])
			case "patternProperties":
				states += statesOfPatternKeys(source[i:])
			}
		case ',':
			states, key = states+statesPerValue, nil
		case '{':
			states, key = states+statesPerObject, nil
		}
	}
	return withCombinations(states, combinations) + statesPerFormat*min(formats, mostFormats)
}

// statesOfString is what a string may take beside a state for each byte. key is nil if it is no member's value.
func statesOfString(key, text []byte) int {
	count := func(s string) int { return bytes.Count(text, []byte(s)) }
	states := 3 * count("\xe2\x80") // U+2028 and U+2029 are written as escapes
	switch {
	case string(key) == "pattern":
		states += statesOfPattern(text)
	case bytes.EqualFold(key, []byte("name")):
		states += statesPerNameByte * len(text)
	}
	return states
}

// GrammarBytes is the most memory that a valid job's grammar takes. The choices of a request share it.
func GrammarBytes(j *client.Job) int64 {
	states := GrammarStates(j)
	if states == 0 {
		return 0
	}
	// Building also holds a copy of the tools, and the buffer in which it writes out a schema's longest text.
	bufferBytes := 3 * min(len(j.Schema())+len(j.Tools), maxSchemaBytes)
	return int64(grammarBaseBytes + bytesPerState*states + len(j.Tools) + bufferBytes)
}

// MatcherBytes is the most memory that it takes to follow one answer through a valid job's grammar.
func MatcherBytes(j *client.Job) int64 {
	if !parse.IsConstrained(j) {
		return 0
	}
	return matcherBytes
}
