package answer

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/text/callform"
)

// shortValueBytes is the length up to which a value that is not surely text is read whole before it is given out.
const shortValueBytes = 128

// key is what the tag before a value says.
type key struct {
	name             string
	isString, isJSON bool
}

// taggedArguments reads what follows the name of a call whose form has tags, up to the tag that ends the call.
func (r *reader) taggedArguments(call *Call) bool {
	in, tags := r.in, r.Calls.Tags
	if in.hasAt(in.next(), "{") {
		return r.arguments(call)
	}
	ends := &valueEnds{reader: r, Tags: tags, parameters: r.functions.parametersOf(call.Name), seen: map[string]bool{}}
	for in.skip(tags.BeforeKey) {
		r.stream(call)
		k := r.key(string(in.take(in.before(in.at, callform.TagNameEnds))))
		if !r.skipTagEnd(tags.AfterKey) || tags.BeforeValue != "" && !in.skip(tags.BeforeValue) {
			return false
		}
		call.addKey(k.name)
		value := ends.value(k.name)
		if !r.taggedArgument(call, k, value) || value.ending != Finished {
			return false
		}
	}
	return in.markerAt(in.next(), r.callEnd, r.Calls.Close) != "" ||
		len(ends.seen) > 0 && (in.markerAt(in.next(), r.endMarkers...) != "" || in.endsAt(in.next(), Finished))
}

// skipTagEnd reads what follows a name in a tag. The end of the line will do for it.
func (r *reader) skipTagEnd(end string) bool {
	if r.in.hasAt(r.in.at, end) {
		r.in.at += len(end)
		return true
	}
	return end == "" || r.in.hasAt(r.in.at, "\n")
}

// unquoted returns the name that a tag holds. A model may add quotes, or leave them out.
func (r *reader) unquoted(written string) string {
	if quote := r.Calls.Tags.Quote; r.Constrained {
		return strings.TrimSuffix(strings.TrimPrefix(written, quote), quote)
	}
	return strings.Trim(written, whiteSpace+`"'`)
}

func (r *reader) key(written string) (k key) {
	if tags := r.Calls.Tags; tags.IsString != "" {
		if written, k.isString = strings.CutSuffix(written, tags.IsString); !k.isString {
			written, k.isJSON = strings.CutSuffix(written, tags.IsJSON)
		}
	}
	k.name = r.unquoted(written)
	return k
}

// taggedArgument writes a parameter's value as JSON. The string "1" and the number are spelled alike, so the tag decides if it
// says which it is and the schema allows that, and otherwise the schema.
func (r *reader) taggedArgument(call *Call, k key, value *input) bool {
	parameters := r.functions.parametersOf(call.Name)
	types, kind := parameters.Types(k.name), kindOfLiteral(value)
	isContainer := kind == "[]" || kind == "{}"
	mustBeLiteral := len(types) > 0 && !slices.Contains(types, "string")
	takes := func(literal []byte) bool { return k.isJSON && r.Constrained || parameters.Takes(k.name, literal) }
	read := func(out *[]byte) bool {
		v := values{in: value, out: out, guesses: isContainer && mustBeLiteral && !r.Constrained}
		return v.value("") && (v.isOver(value.at, true) || value.endsAt(value.next(), Finished))
	}
	switch {
	case value.endsAt(0, CutOff):
		return false
	case k.isString && (r.Constrained || !mustBeLiteral), kind == "", !takes([]byte(kind)):
	case isContainer && mustBeLiteral && value.has(shortValueBytes):
		return read(&call.Arguments)
	default:
		var literal []byte
		isRead := read(&literal)
		if isRead && takes(literal) || value.ranOut && value.ending == CutOff {
			call.Arguments = append(call.Arguments, literal...)
			return isRead
		}
	}
	call.Arguments = append(call.Arguments, '"')
	for i := 0; value.has(i); i++ {
		call.Arguments = appendEscaped(call.Arguments, value.text[i])
	}
	if value.ending == Finished {
		call.Arguments = append(call.Arguments, '"')
	}
	return true
}

// kindOfLiteral returns a sample of the JSON that a value may be, to judge by its first byte. It returns "" for plain text.
func kindOfLiteral(value *input) string {
	first := value.next()
	for _, kind := range [][2]string{{"[", "[]"}, {"{", "{}"}, {`"`, `""`}, {digits + "-", "0"}, {"tTfF", "true"}, {"nN", "null"}} {
		if value.isOneOf(first, kind[0]) {
			return kind[1]
		}
	}
	return ""
}
