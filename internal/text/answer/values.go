package answer

import (
	"encoding/json"
	"strings"

	"github.com/sluice/sluice/internal/text/callform"
	"github.com/sluice/sluice/internal/text/constrain"
)

const (
	// maxDepth bounds the nesting of a value.
	maxDepth = 1000
	// maxUnopenedBytes is how far to look for the closing quote of a Gemma string that has no opening one.
	maxUnopenedBytes = 1024

	digits = "0123456789"
)

// values turns JSON, Python's literals and Gemma's notation into JSON. Valid JSON is copied byte for byte. Its methods report
// whether they could read to the end of what they read.
type values struct {
	in  *input
	out *[]byte
	// endMarkers show that the call is over. Brackets that are still open are then closed.
	endMarkers []string
	isGemma    bool
	// guesses allows the repairs that may misread a text: closing brackets, and quoting words and quotes.
	guesses bool

	depth     int
	isClosing bool // the call is over, so every open bracket closes
}

func (r *reader) values(out *[]byte) *values {
	return &values{in: r.in, out: out, endMarkers: r.endMarkers, guesses: !r.Constrained}
}

func (v *values) write(text string) { *v.out = append(*v.out, text...) }

// skipSpace reads up to a place, and keeps what it has read unless it is Gemma's, which gets the usual spacing.
func (v *values) skipSpace(end int, usual string) {
	if taken := v.in.take(end); !v.isGemma {
		usual = string(taken)
	}
	v.write(usual)
}

// value reads a value. closer is the bracket that would close its container, or "".
func (v *values) value(closer string) bool {
	in := v.in
	in.at = in.next()
	for _, b := range []struct {
		written, json string
	}{{"{}", "{}"}, {"[]", "[]"}, {"()", "[]"}} {
		if in.skip(b.written[:1]) {
			isRead := v.members(b.json[0], b.written[1:])
			if isRead {
				v.write(b.json[1:])
			}
			return isRead
		}
	}
	if quote := in.markerAt(in.at, callform.GemmaQuote, `"""`, `'''`, `"`, `'`); quote != "" {
		return v.quoted(quote, func(after int) bool { return v.endsString(after, closer) })
	}
	return v.word(closer)
}

// members reads an object or an array from after its opening bracket. It writes all of it but the closing bracket.
func (v *values) members(opening byte, closer string) bool {
	in := v.in
	v.write(string(opening))
	v.depth++
	defer func() { v.depth-- }()
	for isFirst := true; v.depth <= maxDepth; isFirst = false {
		if v.isClosing {
			return true
		}
		next := in.next()
		hasComma := !isFirst && in.hasAt(next, ",")
		if hasComma {
			next = in.after(next+1, whiteSpace)
		}
		switch {
		case in.hasAt(next, closer):
			if !hasComma {
				v.skipSpace(next, "")
			}
			in.at = next + 1
			return true
		case v.isOver(next, !isFirst && !hasComma):
			in.at, v.isClosing = next, true
			return true
		case !in.has(next):
			in.at = next
			return false
		case isFirst:
			v.skipSpace(next, "")
		case hasComma:
			v.skipSpace(next, ", ")
		default:
			in.at = next
			v.write(", ")
		}
		if opening == '{' && !v.key() || !v.value(closer) {
			return false
		}
	}
	return false
}

// isOver reports whether the model has left the call at i, with too few closing brackets or the wrong ones. isAfterValue says
// that the end of the answer may come with none at all.
func (v *values) isOver(i int, isAfterValue bool) bool {
	if !v.guesses {
		return false
	}
	end := v.in.after(i, whiteSpace+"]})`")
	return v.in.markerAt(end, v.endMarkers...) != "" || (isAfterValue || end > i) && v.in.endsAt(end, Finished)
}

// key reads the name of a member, its colon and the white space after that. Models also write Python's "=".
func (v *values) key() bool {
	in := v.in
	in.at = in.next()
	quotes, ends := []string{callform.GemmaQuote, `"`}, "\r\n\",:<>[]{}"
	if v.guesses || !v.isGemma { // Gemma's grammar allows ' and = in a name without quotes
		quotes, ends = append(quotes, `'`), ends+"="
	}
	if quote := in.markerAt(in.at, quotes...); quote != "" {
		if !v.quoted(quote, func(int) bool { return true }) {
			return false
		}
	} else {
		end := in.before(in.at, ends)
		if end == in.at || !in.isOneOf(end, ":=") {
			return false
		}
		v.write(constrain.Quote(strings.TrimRight(string(in.take(end)), whiteSpace)))
	}
	colon := in.next()
	if !in.isOneOf(colon, ":=") {
		return false
	}
	v.skipSpace(colon, "")
	in.at++
	v.write(":")
	v.skipSpace(in.next(), " ")
	return true
}

// word reads a value without quotes or brackets: a number, a constant, or a string that should have had quotes.
func (v *values) word(closer string) bool {
	in := v.in
	end := in.after(in.at, letters+digits+"+-.")
	next := in.after(end, " \t")
	if in.endsAt(end, CutOff) || in.endsWithin(in.at, callform.GemmaQuote) {
		return false
	}
	literal, isLiteral := asLiteral(string(in.text[in.at:end]))
	if isLiteral && (!in.has(next) || in.isOneOf(next, ",]})\r\n") || next > end && v.startsMember(next) || v.isOver(next, true)) {
		in.at = end
		v.write(literal)
		return true
	}
	if !v.guesses {
		return false
	}
	if end, found := v.unopenedString(); found {
		v.write(constrain.Quote(string(in.take(end))))
		in.skip(callform.GemmaQuote)
		return true
	}
	end = in.before(in.at, ",]}\r\n\"[{<"+closer)
	if end == in.at || !in.isOneOf(end, ",]}\r\n"+closer) {
		return false
	}
	v.write(constrain.Quote(strings.TrimRight(string(in.take(end)), whiteSpace)))
	return true
}

// asLiteral reads a number or a constant, of JSON or of Python.
func asLiteral(word string) (literal string, ok bool) {
	switch word {
	case "True", "False":
		return strings.ToLower(word), true
	case "None":
		return "null", true
	}
	return word, json.Valid([]byte(word))
}

// unopenedString finds the end of a string that Gemma closes without having opened it.
func (v *values) unopenedString() (end int, found bool) {
	in := v.in
	if !v.isGemma {
		return 0, false
	}
	for end = in.at; end < in.at+maxUnopenedBytes && in.has(end) && in.text[end] != '<'; {
		end++
	}
	return end, in.hasAt(end, callform.GemmaQuote) && !in.isOneOf(end-1, ":,[{") && in.isOneOf(end+len(callform.GemmaQuote), ",]}")
}
