package answer

import (
	"fmt"

	"github.com/sluice/sluice/internal/text/callform"
)

// quoted reads a string from its opening quote on. A quote within it that lacks its backslash is told from the last one by
// mayEnd, which gets the place after the quote. Such double quotes come in pairs, so the second of a pair never ends the string.
func (v *values) quoted(quote string, mayEnd func(after int) bool) bool {
	in, isRaw, isInPair := v.in, quote == callform.GemmaQuote, false
	in.at += len(quote)
	v.write(`"`)
	for in.has(in.at) {
		switch {
		case in.hasAt(in.at, quote):
			if len(quote) > 1 || !v.guesses || !isInPair && mayEnd(in.at+1) {
				in.at += len(quote)
				v.write(`"`)
				return true
			}
			isInPair = !isInPair && quote == `"`
		case in.endsWithin(in.at, quote):
			in.at = len(in.text)
			return false
		case in.text[in.at] == '\\' && !isRaw && v.escape(quote):
			continue
		}
		*v.out = appendEscaped(*v.out, in.text[in.at])
		in.at++
	}
	return false
}

// escape reads an escape of JSON or Python. It reads nothing, and returns false, for a backslash that stands for itself, as in \d.
func (v *values) escape(quote string) bool {
	in, kind := v.in, v.in.at+1
	hexDigits := func(most int) (n int) {
		for n < most && in.isOneOf(kind+1+n, digits+"abcdefABCDEF") {
			n++
		}
		return n
	}
	switch {
	case in.isOneOf(kind, `"\/bfnrt`):
		*v.out = append(*v.out, in.take(kind+1)...)
	case in.hasAt(kind, "'"):
		in.at += 2
		v.write("'")
	case in.hasAt(kind, "u") && hexDigits(4) == 4:
		*v.out = append(*v.out, in.take(kind+5)...)
	case in.hasAt(kind, "x") && quote[0] == '\'' && hexDigits(2) == 2:
		v.write(`\u00` + string(in.take(kind + 3)[2:]))
	case !in.has(kind), in.hasAt(kind, "u") && !in.has(kind+1+hexDigits(4)): // cut off
		in.at = len(in.text)
	default:
		return false
	}
	return true
}

// endsString reports whether what follows a quote can follow a value. In valid JSON it always can.
func (v *values) endsString(after int, closer string) bool {
	in := v.in
	next := in.after(after, whiteSpace)
	if in.hasAt(next, ",") {
		next = in.after(next+1, whiteSpace)
		if closer != "}" || in.isOneOf(next, `"'<`) {
			return true
		}
	}
	return !in.has(next) || in.hasAt(next, closer) || v.isOver(next, true) || next > after && v.startsMember(next)
}

// startsMember reports whether a plain name and its colon stand at i.
func (v *values) startsMember(i int) bool {
	in := v.in
	if in.isOneOf(i, `"'`) {
		i++
	}
	end := in.after(i, letters+digits+"-")
	if end > i && in.isOneOf(end, `"'`) {
		end++
	}
	return end > i && (in.hasAt(end, ":") || v.isGemma && in.hasAt(end, "="))
}

// appendEscaped appends a byte of text to a JSON string.
func appendEscaped(out []byte, c byte) []byte {
	switch {
	case c == '"' || c == '\\':
		return append(out, '\\', c)
	case c == '\n':
		return append(out, `\n`...)
	case c == '\t':
		return append(out, `\t`...)
	case c == '\r':
		return append(out, `\r`...)
	case c < ' ':
		return fmt.Appendf(out, `\u%04x`, c)
	}
	return append(out, c)
}
