package answer

import (
	"bytes"
	"cmp"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/text/callform"
	"github.com/sluice/sluice/internal/text/constrain"
)

// valueEnds finds where the values of one call end. Values have no escapes, so a tag may be text, and a model may leave an end tag out.
// Where a tag could be either, it looks ahead: if the value has a proper end further on, the tag is text.
type valueEnds struct {
	*reader
	*callform.Tags
	parameters *constrain.Parameters
	seen       map[string]bool // the parameters so far
	// textTo is the place before which all tags are known to be text.
	textTo int
	// quotesCall says that a value holds the start of another call, whose tags are then no sign of a mistake.
	quotesCall bool
	// isInline says that the current value starts on its tag's line.
	isInline bool
}

// value returns the text of the parameter whose opening tag was just read, less the form's Pad on either side.
func (x *valueEnds) value(name string) *input {
	in, value := x.in, &input{}
	x.seen[name], x.isInline = true, !in.hasAt(in.at, x.Pad)
	if !x.isInline {
		in.at++
	}
	value.more = func() {
		i := in.at
		if in.hasAt(i, "\n") {
			i++
		}
		switch {
		case in.endsWithin(i, x.AfterValue), x.Constrained && in.endsWithin(i, x.AfterValue+x.Pad):
			in.at, value.ending = len(in.text), CutOff
		case in.text[i] == '<' && i >= x.textTo && x.endsValue(i):
			hasEndTag := in.hasAt(i, x.AfterValue)
			if hasEndTag && x.Pad == "" {
				value.text = append(value.text, in.take(i)...)
			}
			in.at, value.ending = i, Finished
			if hasEndTag {
				in.at += len(x.AfterValue)
			}
		case in.text[i] == '\n':
			value.text = append(value.text, in.take(i)...)
		default: // a whole character, since the answer's text goes on from here if the value cannot be read
			_, size := utf8.DecodeRune(in.text[i:])
			value.text = append(value.text, in.take(i+size)...)
		}
	}
	return value
}

// endsValue reports whether the tag at i ends the current value.
func (x *valueEnds) endsValue(i int) bool {
	in := x.in
	if x.Constrained { // no value holds the form's ValueEnd
		return bytes.HasSuffix(in.text[:i], []byte(x.Pad)) && in.hasAt(i, x.AfterValue+x.Pad)
	}
	if in.hasAt(i, x.AfterValue) {
		next := in.after(i+len(x.AfterValue), whiteSpace)
		closers, isLast := x.closersAt(next)
		return isLast || x.continuesCall(next) || closers > 0 && !x.endsLater(next) && !x.quotesCall
	}
	if name, isOpener := x.keyAt(i); isOpener {
		if x.endsLater(i) {
			return false
		}
		if x.quotesCall && in.ending == CutOff {
			x.textTo = len(in.text)
		}
		name = x.key(name).name
		isDeclared := len(x.parameters.Types(name)) > 0
		return !x.quotesCall && !x.seen[name] && (x.isInline && isDeclared || in.text[i-1] == '\n')
	}
	if end, isOpener := x.headAt(i); isOpener {
		x.quotesCall = x.quotesCall || in.hasAt(in.after(end, whiteSpace), x.BeforeKey)
		return false
	}
	closers, isLast := x.closersAt(i)
	hasAll := closers == 2 || closers == 1 && x.callEnd == ""
	return (hasAll && !x.quotesCall || closers > 0 && isLast) && !x.endsLater(i) && in.ending == Finished
}

// keyAt returns what the tag of a key holds, if one stands at i. A tag that closes itself is that of an XML file in a value.
func (x *valueEnds) keyAt(i int) (written string, found bool) {
	if !x.in.hasAt(i, x.BeforeKey) {
		return "", false
	}
	end := x.in.before(i+len(x.BeforeKey), callform.TagNameEnds)
	written = string(x.in.text[i+len(x.BeforeKey) : end])
	return written, x.in.hasAt(end, x.AfterKey) && !strings.HasSuffix(written, "/")
}

// headAt returns where the tag with a function's name ends, if one stands at i.
func (x *valueEnds) headAt(i int) (end int, found bool) {
	form := &x.Calls
	head := cmp.Or(form.BeforeName, form.Opens[0])
	if !x.in.hasAt(i, head) {
		return 0, false
	}
	end = x.in.before(i+len(head), callform.TagNameEnds)
	return end + len(form.AfterName), form.AfterName == "" || x.in.hasAt(end, form.AfterName)
}

// continuesCall reports whether another parameter starts at i, or the answer ends in what may be the call's next tag.
func (x *valueEnds) continuesCall(i int) bool {
	return x.in.hasAt(i, x.BeforeKey) || x.in.endsWithin(i, x.BeforeKey, cmp.Or(x.callEnd, x.Calls.Close))
}

// closersAt counts the end tags of a function and of a call at i. isLast says that no text follows them.
func (x *valueEnds) closersAt(i int) (closers int, isLast bool) {
	in := x.in
	for _, closer := range []string{x.callEnd, x.Calls.Close} {
		if in.hasAt(i, closer) {
			closers, i = closers+1, in.after(i+len(closer), whiteSpace)
		}
	}
	return closers, !in.has(i) || in.markerAt(i, x.callMarkers...) != "" || in.hasAt(i, x.ThinkClose)
}

// endsLater looks from i on for an end tag that no opening tag from there on accounts for. It sets textTo if it finds one.
// Otherwise the answer has ended.
func (x *valueEnds) endsLater(i int) bool {
	if x.unbalancedFrom != 0 && i >= x.unbalancedFrom {
		return false
	}
	in, depth := x.in, 0
	for at := i; in.has(at); at++ {
		switch _, isOpener := x.keyAt(at); {
		case isOpener:
			depth++
		case !in.hasAt(at, x.AfterValue):
		case depth > 0:
			depth--
		default:
			next := in.after(at+len(x.AfterValue), whiteSpace)
			if closers, isLast := x.closersAt(next); closers > 0 || isLast || x.continuesCall(next) {
				x.textTo = at
				return true
			}
		}
	}
	x.unbalancedFrom, in.ranOut = i, false
	return false
}
