package answer

import (
	"slices"
	"strings"
)

const whiteSpace = " \t\r\n"

// Ending is why a text has ended.
type Ending int

// The kinds of Ending.
const (
	notEnded Ending = iota
	Finished        // the model has said all that it meant to, so closing brackets and tags that it forgot may be supplied
	CutOff          // by a limit or a stop string
)

// input is a text that is still being written. Whoever looks beyond its end waits for more, so a reader is written as if it
// had the whole text, and cannot tell how that was cut into pieces.
type input struct {
	text []byte
	at   int // of the first byte that has not been read
	// more adds to text, or sets ending. So ending means something only once has has returned false.
	more   func()
	ending Ending
	// ranOut says that a look went beyond the end of the text.
	ranOut bool
}

// has reports whether the text has a byte at i.
func (in *input) has(i int) bool {
	for i >= len(in.text) && in.ending == notEnded {
		in.more()
	}
	in.ranOut = in.ranOut || i >= len(in.text)
	return i < len(in.text)
}

// endsAt reports whether the text ends at i, in that way.
func (in *input) endsAt(i int, how Ending) bool { return !in.has(i) && in.ending == how }

// isOneOf reports whether the byte at i is in a set.
func (in *input) isOneOf(i int, set string) bool {
	return in.has(i) && strings.IndexByte(set, in.text[i]) >= 0
}

// matched returns how many bytes of marker stand at i. It waits for no byte beyond the first that differs.
func (in *input) matched(i int, marker string) (n int) {
	for n < len(marker) && in.has(i+n) && in.text[i+n] == marker[n] {
		n++
	}
	return n
}

// hasAt reports whether a marker stands at i. An empty one never does.
func (in *input) hasAt(i int, marker string) bool {
	return marker != "" && in.matched(i, marker) == len(marker)
}

// markerAt returns the first of the markers that stands at i, or "".
func (in *input) markerAt(i int, markers ...string) string {
	for _, marker := range markers {
		if in.hasAt(i, marker) {
			return marker
		}
	}
	return ""
}

// endsWithin reports whether the text ends at i, or in the middle of one of the markers that starts there.
func (in *input) endsWithin(i int, markers ...string) bool {
	return slices.ContainsFunc(markers, func(marker string) bool {
		n := in.matched(i, marker)
		return n < len(marker) && !in.has(i+n)
	})
}

// after returns the first place from i on whose byte is not in a set.
func (in *input) after(i int, set string) int {
	for in.isOneOf(i, set) {
		i++
	}
	return i
}

// before returns the first place from i on whose byte is in a set, or else the end.
func (in *input) before(i int, set string) int {
	for in.has(i) && !in.isOneOf(i, set) {
		i++
	}
	return i
}

// next returns the place of the next byte that is not white space.
func (in *input) next() int { return in.after(in.at, whiteSpace) }

// skip reads white space and a marker, if that comes next.
func (in *input) skip(marker string) bool {
	if marker == "" {
		return false
	}
	i := in.next()
	if !in.hasAt(i, marker) {
		return false
	}
	in.at = i + len(marker)
	return true
}

// take reads up to a place that has been looked at.
func (in *input) take(end int) []byte {
	taken := in.text[in.at:end]
	in.at = end
	return taken
}
