package answer

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/text/constrain"
)

const (
	xmlFunctionEnd                = constrain.XMLFunctionEnd
	xmlParameter, xmlParameterEnd = constrain.XMLParameter, constrain.XMLParameterEnd

	// shortValueBytes is the length up to which a value that is not surely text is read whole before it is given out.
	shortValueBytes = 128
)

// xmlCall reads from after "<function=".
func (r *reader) xmlCall(call *Call, isMarked bool) bool {
	in := r.in
	if name, found := r.xmlName(); !found || !r.name(call, name, isMarked) {
		return false
	}
	if in.hasAt(in.next(), "{") {
		if !r.arguments(call) {
			return false
		}
		in.skip(xmlFunctionEnd)
		return true
	}
	tags := &xmlTags{reader: r, seen: map[string]bool{}}
	for in.skip(xmlParameter) {
		r.stream(call)
		name, found := r.xmlName()
		if !found {
			return false
		}
		call.addKey(name)
		value := tags.value(name)
		if !r.xmlArgument(call, name, value) || value.ending != Finished {
			return false
		}
	}
	return in.skip(xmlFunctionEnd) || in.hasAt(in.next(), r.Calls.Close) ||
		len(tags.seen) > 0 && (in.markerAt(in.next(), r.endMarkers...) != "" || in.endsAt(in.next(), Finished))
}

// xmlName reads the rest of an opening tag. The end of its line will do for its ">".
func (r *reader) xmlName() (name string, found bool) {
	in := r.in
	name = string(in.take(in.before(in.at, constrain.XML.NameEnds())))
	if !r.Constrained {
		name = strings.Trim(name, whiteSpace+`"'`)
	}
	if in.hasAt(in.at, ">") {
		in.at++
		return name, true
	}
	return name, in.hasAt(in.at, "\n")
}

// xmlArgument writes a parameter's value as JSON. XML does not tell the string "1" from the number, so the schema decides.
func (r *reader) xmlArgument(call *Call, name string, value *input) bool {
	parameters := r.functions.parametersOf(call.Name)
	types, kind := parameters.Types(name), kindOfLiteral(value)
	isContainer := kind == "[]" || kind == "{}"
	mustBeLiteral := len(types) > 0 && !slices.Contains(types, "string")
	read := func(out *[]byte) bool {
		v := values{in: value, out: out, guesses: isContainer && mustBeLiteral && !r.Constrained}
		return v.value("") && (v.isOver(value.at, true) || value.endsAt(value.next(), Finished))
	}
	switch {
	case value.endsAt(0, CutOff):
		return false
	case kind == "" || !parameters.Takes(name, []byte(kind)):
	case isContainer && mustBeLiteral && value.has(shortValueBytes):
		return read(&call.Arguments)
	default:
		var literal []byte
		isRead := read(&literal)
		if isRead && parameters.Takes(name, literal) || value.ranOut && value.ending == CutOff {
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

// xmlTags finds where the values of one call end. XML has no escapes, so a tag may be text, and a model may leave an end tag out.
// Where a tag could be either, it looks ahead: if the value has a proper end further on, the tag is text.
type xmlTags struct {
	*reader
	seen map[string]bool // the parameters so far
	// textTo is the place before which all tags are known to be text.
	textTo int
	// quotesCall says that a value holds the start of another call, whose tags are then no sign of a mistake.
	quotesCall bool
	// isInline says that the current value starts on its tag's line.
	isInline bool
}

// value returns the text of the parameter whose opening tag was just read, less one line end on either side.
func (x *xmlTags) value(name string) *input {
	in, value := x.in, &input{}
	x.seen[name], x.isInline = true, !in.hasAt(in.at, "\n")
	if !x.isInline {
		in.at++
	}
	value.more = func() {
		i := in.at
		if in.hasAt(i, "\n") {
			i++
		}
		switch {
		case in.endsWithin(i, xmlParameterEnd), x.Constrained && in.endsWithin(i, xmlParameterEnd+"\n"):
			in.at, value.ending = len(in.text), CutOff
		case in.text[i] == '<' && i >= x.textTo && x.endsValue(i):
			in.at, value.ending = i, Finished
			if in.hasAt(i, xmlParameterEnd) {
				in.at += len(xmlParameterEnd)
			}
		case in.text[i] == '\n':
			value.text = append(value.text, in.take(i)...)
		default:
			value.text = append(value.text, in.take(i+1)...)
		}
	}
	return value
}

// endsValue reports whether the tag at i ends the current value.
func (x *xmlTags) endsValue(i int) bool {
	in := x.in
	if x.Constrained { // the grammar puts the end tag on a line of its own
		return in.text[i-1] == '\n' && in.hasAt(i, xmlParameterEnd+"\n")
	}
	if in.hasAt(i, xmlParameterEnd) {
		next := in.after(i+len(xmlParameterEnd), whiteSpace)
		closers, isLast := x.closersAt(next)
		return isLast || x.continuesCall(next) || closers > 0 && !x.endsLater(next) && !x.quotesCall
	}
	if name, isOpener := x.openerAt(i, xmlParameter); isOpener {
		if x.endsLater(i) {
			return false
		}
		if x.quotesCall && in.ending == CutOff {
			x.textTo = len(in.text)
		}
		return !x.quotesCall && !x.seen[name] && (x.isInline || in.text[i-1] == '\n')
	}
	if _, isOpener := x.openerAt(i, constrain.XMLFunction); isOpener {
		x.quotesCall = x.quotesCall || in.hasAt(in.after(in.before(i, ">")+1, whiteSpace), xmlParameter)
		return false
	}
	closers, isLast := x.closersAt(i)
	return (closers == 2 && !x.quotesCall || closers > 0 && isLast) && !x.endsLater(i) && in.ending == Finished
}

// openerAt returns the name in an opening tag, if one stands at i.
func (x *xmlTags) openerAt(i int, tag string) (name string, found bool) {
	if !x.in.hasAt(i, tag) {
		return "", false
	}
	end := x.in.before(i+len(tag), constrain.XML.NameEnds())
	return string(x.in.text[i+len(tag) : end]), x.in.hasAt(end, ">")
}

// continuesCall reports whether another parameter starts at i, or the answer ends in what may be the call's next tag.
func (x *xmlTags) continuesCall(i int) bool {
	return x.in.hasAt(i, xmlParameter) || x.in.endsWithin(i, xmlParameter, xmlFunctionEnd)
}

// closersAt counts the end tags of a function and of a call at i. isLast says that no text follows them.
func (x *xmlTags) closersAt(i int) (closers int, isLast bool) {
	in := x.in
	for _, closer := range []string{xmlFunctionEnd, x.Calls.Close} {
		if in.hasAt(i, closer) {
			closers, i = closers+1, in.after(i+len(closer), whiteSpace)
		}
	}
	return closers, !in.has(i) || in.markerAt(i, x.callMarkers...) != "" || in.hasAt(i, x.ThinkClose)
}

// endsLater looks from i on for an end tag that no opening tag from there on accounts for. It sets textTo if it finds one.
// Otherwise the answer has ended.
func (x *xmlTags) endsLater(i int) bool {
	if x.unbalancedFrom != 0 && i >= x.unbalancedFrom {
		return false
	}
	in, depth := x.in, 0
	for at := i; in.has(at); at++ {
		switch _, isOpener := x.openerAt(at, xmlParameter); {
		case isOpener:
			depth++
		case !in.hasAt(at, xmlParameterEnd):
		case depth > 0:
			depth--
		default:
			next := in.after(at+len(xmlParameterEnd), whiteSpace)
			if closers, isLast := x.closersAt(next); closers > 0 || isLast || x.continuesCall(next) {
				x.textTo = at
				return true
			}
		}
	}
	x.unbalancedFrom, in.ranOut = i, false
	return false
}
