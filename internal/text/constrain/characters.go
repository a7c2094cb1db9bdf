package constrain

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice/sluice/internal/text/constrain/regular"
)

// An encoding writes the characters from first to last as digits: those of the code point less offset.
type encoding struct {
	first, last, offset rune
	places              []place
}

// A place is a digit of an encoding, and the text before it.
type place struct {
	before string
	base   rune
	zero   byte // what the digit 0 is written as: a byte, or with isHex the value of a hexadecimal digit
	isHex  bool
}

func utf8Encodings() []encoding {
	more := place{base: 64, zero: 0x80}
	return []encoding{
		{0, 0x7f, 0, []place{{base: 128}}},
		{0x80, 0x7ff, 0, []place{{base: 32, zero: 0xc0}, more}},
		{0x800, 0xffff, 0, []place{{base: 16, zero: 0xe0}, more, more}},
		{0x10000, unicode.MaxRune, 0, []place{{base: 8, zero: 0xf0}, more, more, more}},
	}
}

// escapeEncodings are JSON's, from after their \u. The second is a pair of surrogates.
func escapeEncodings() []encoding {
	hex, d := place{"", 16, 0, true}, place{"", 1, 0xd, true}
	return []encoding{
		{0, 0xffff, 0, []place{hex, hex, hex, hex}},
		{0x10000, unicode.MaxRune, 0x10000, []place{
			d, {"", 4, 8, true}, hex, hex, {`\u`, 1, 0xd, true}, {"", 4, 0xc, true}, hex, hex,
		}},
	}
}

// characters returns the body that matches one character of a set, as it stands or as a JSON string has it.
func (b *Builder) characters(set regular.Set, isJSON bool) Node {
	ascii := set.Within(regular.Range(0, unicode.MaxASCII))
	wide := set.Without(ascii)
	return bodyOnce(b, b.shared, fmt.Sprint("characters ", isJSON, set), func(Node) Node {
		here := b.asciiCharacters(ascii, isJSON, wide != "")
		if wide == "" {
			return here
		}
		// Most sets have all or nothing beyond ASCII, so that part has a body of its own.
		return b.Either(here, bodyOnce(b, b.shared, fmt.Sprint("wide characters ", isJSON, wide), func(Node) Node {
			if isJSON {
				return b.Either(b.encoded(wide, utf8Encodings()), b.escaped(wide))
			}
			return b.encoded(wide, utf8Encodings())
		}))
	})
}

// asciiCharacters allows \u for a printable character only in running text, where a model may write \u003c for <. In a date
// it would only be a way to go on after a backslash that the model meant for something else.
func (b *Builder) asciiCharacters(set regular.Set, isJSON, isRunningText bool) Node {
	if !isJSON {
		return b.encoded(set, utf8Encodings())
	}
	const characters, letters = "\"\\/\b\f\n\r\t", `"\/bfnrt`
	controls := regular.Range(0, ' '-1)
	plain := set.Without(controls.Union(regular.Range('"', '"')).Union(regular.Range('\\', '\\')))
	var short regular.Set
	for i, r := range characters {
		if set.Has(r) {
			short = short.Union(regular.Range(rune(letters[i]), rune(letters[i])))
		}
	}
	if !isRunningText {
		set = set.Within(controls)
	}
	here := b.encoded(plain, utf8Encodings())
	if short != "" {
		here = b.Either(here, b.inString(`\`, b.encoded(short, utf8Encodings())))
	}
	if set != "" {
		here = b.Either(here, b.escaped(set))
	}
	return here
}

func (b *Builder) escaped(set regular.Set) Node {
	return b.inString(`\u`, b.encoded(set, escapeEncodings()))
}

// encoded matches a character of a set, and then goes back.
func (b *Builder) encoded(set regular.Set, encodings []encoding) (here Node) {
	for _, e := range encodings {
		t := digitTrie{b, set.Within(regular.Range(e.first, e.last)), make([]Node, len(e.places))}
		size := rune(1)
		for _, p := range e.places {
			size *= p.base
		}
		here = b.or(here, t.block(e.offset, size, e.places))
	}
	return here
}

// or is Either without a node where there is no choice.
func (b *Builder) or(one, other Node) Node {
	if one == Never || other == Never {
		return max(one, other)
	}
	return b.Either(one, other)
}

// digitTrie matches the characters of a set in one encoding.
type digitTrie struct {
	*Builder
	set       regular.Set
	anyDigits []Node // by their number, less one
}

// block matches the last digits of the size characters from first.
func (t digitTrie) block(first, size rune, places []place) (here Node) {
	all, some := t.set.Covers(first, first+size-1)
	switch {
	case !some || t.err != nil:
		return Never
	case len(places) == 0:
		return back
	case all && t.anyDigits[len(places)-1] != Never:
		return t.anyDigits[len(places)-1]
	}
	p, part := places[0], size/places[0].base
	low, next := rune(0), Never // the digits from low on all lead to next
	for digit := range p.base + 1 {
		after := Never
		if digit < p.base {
			after = t.block(first+digit*part, part, places[1:])
		}
		if after != next {
			here = t.or(here, t.digits(p, p.zero+byte(low), p.zero+byte(digit-1), next))
			low, next = digit, after
		}
	}
	here = t.inString(p.before, here)
	if all {
		t.anyDigits[len(places)-1] = here
	}
	return here
}

func (t digitTrie) digits(p place, low, high byte, next Node) (here Node) {
	if next == Never {
		return Never
	}
	if !p.isHex {
		return t.contentRange(low, high, next)
	}
	if low < 10 {
		here = t.contentRange('0'+low, '0'+min(high, 9), next)
	}
	if high >= 10 {
		for _, ten := range []byte("aA") {
			here = t.or(here, t.contentRange(ten+max(low, 10)-10, ten+high-10, next))
		}
	}
	return here
}

func (b *Builder) contentRange(low, high byte, next Node) Node {
	return b.add(node{kind: kindByte, low: low, high: high, isContent: true, next: next})
}

// inString is Text for what a string holds.
func (b *Builder) inString(text string, next Node) Node {
	if b.stringEnd != "" && strings.Contains(text, b.stringEnd) {
		return Never
	}
	for _, c := range slices.Backward([]byte(text)) {
		next = b.contentRange(c, c, next)
	}
	return next
}
