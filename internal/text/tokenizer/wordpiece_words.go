package tokenizer

import (
	"iter"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// normalizer is BERT's normalizer and pre-tokenizer.
type normalizer struct {
	lowercases, stripsAccents, splitsChinese bool
	// known has the characters that the tokenizers library has categories for. It treats newer ones as letters.
	known *unicode.RangeTable
}

func newNormalizer(metadata gguf.Metadata) normalizer {
	setting := func(key string, otherwise bool) bool {
		value, ok := metadata.Bool("tokenizer.ggml.normalizer." + key)
		return value || !ok && otherwise
	}
	lowercases := setting("lowercase", true)
	return normalizer{lowercases, setting("strip_accents", lowercases), setting("split_chinese", true), rangetable.Assigned("8.0.0")}
}

// words yields the normalized words of text, each valid until the next. A word that is too long may lose its end.
func (n normalizer) words(text string) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		var word, normal []byte
		flush := func() bool {
			goesOn := len(word) == 0 || yield(word)
			word = word[:0]
			return goesOn
		}
		for _, original := range text {
			normal = n.appendNormal(normal[:0], original)
			for _, c := range string(normal) {
				isSpace, isAlone := unicode.IsSpace(c), n.standsAlone(c)
				if (isSpace || isAlone) && !flush() {
					return
				}
				if !isSpace && len(word) <= utf8.UTFMax*maxWordCharacters {
					word = utf8.AppendRune(word, c)
				}
				if isAlone && !flush() {
					return
				}
			}
		}
		flush()
	}
}

// appendNormal appends what a character becomes, which may be nothing.
func (n normalizer) appendNormal(dst []byte, c rune) []byte {
	switch {
	case c == '\t' || c == '\n' || c == '\r':
		return append(dst, ' ')
	case c == utf8.RuneError || unicode.IsControl(c):
		return dst
	case c < utf8.RuneSelf:
		return n.appendCased(dst, c)
	case n.is(unicode.Cf, c) || unicode.Is(unicode.Co, c):
		return dst
	case !n.stripsAccents:
		return n.appendCased(dst, c)
	}
	for _, part := range norm.NFD.String(string(c)) {
		if !n.is(unicode.Mn, part) {
			dst = n.appendCased(dst, part)
		}
	}
	return dst
}

func (n normalizer) appendCased(dst []byte, c rune) []byte {
	switch {
	case !n.lowercases:
		return utf8.AppendRune(dst, c)
	case c == 'İ': // the only letter whose lower case is two characters
		return append(dst, "i\u0307"...)
	}
	return utf8.AppendRune(dst, unicode.ToLower(c))
}

func (n normalizer) is(category *unicode.RangeTable, c rune) bool {
	switch c { // Unicode has since moved these to other categories.
	case 0x166d, 0x111c9:
		return category == unicode.P
	case 0x1734:
		return category == unicode.Mn
	case 0x1885, 0x1886, 0xa9bd:
		return false
	}
	return unicode.Is(category, c) && unicode.Is(n.known, c)
}

// standsAlone reports whether a character is a word of its own.
func (n normalizer) standsAlone(c rune) bool {
	if c < utf8.RuneSelf {
		return unicode.IsPunct(c) || unicode.IsSymbol(c)
	}
	return n.is(unicode.P, c) || n.splitsChinese && unicode.Is(chinese, c)
}

// chinese is the CJK ideographs, as the tokenizers library lists them.
var chinese = &unicode.RangeTable{
	R16: []unicode.Range16{{Lo: 0x3400, Hi: 0x4dbf, Stride: 1}, {Lo: 0x4e00, Hi: 0x9fff, Stride: 1}, {Lo: 0xf900, Hi: 0xfaff, Stride: 1}},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2a6df, Stride: 1}, {Lo: 0x2a700, Hi: 0x2b81f, Stride: 1},
		{Lo: 0x2b920, Hi: 0x2ceaf, Stride: 1}, {Lo: 0x2f800, Hi: 0x2fa1f, Stride: 1},
	},
}
