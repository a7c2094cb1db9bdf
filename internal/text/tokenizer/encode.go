package tokenizer

import (
	"errors"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// ErrTooLong means that a text has more tokens than its limit. They were not counted to the end.
var ErrTooLong = errors.New("the text has too many tokens")

// ErrLongWord refuses a word of more than maxWordBytes, in a text that has a limit. Finding a word's end takes four bytes for each
// of its characters, and a run of spaces can be very long within the limit on its tokens.
var ErrLongWord = errors.New("the text has a run of over 1 MiB without a word boundary")

const maxWordBytes = 1 << 20

// NoLimit is a limit that no text reaches.
const NoLimit = math.MaxInt32

// Encode reads special tokens in text, and adds none. Invalid UTF-8 counts as U+FFFD.
func (t *Tokenizer) Encode(text string) []int32 {
	tokens, _ := t.EncodeAtMost(text, NoLimit)
	return tokens
}

// EncodeRaw is Encode for a whole prompt: it begins with the start token if the model wants one.
func (t *Tokenizer) EncodeRaw(text string) []int32 { return t.WithStart(t.Encode(text)) }

// EncodeEscaped is Encode for text of which some pieces went through Escape.
func (t *Tokenizer) EncodeEscaped(text string) []int32 {
	tokens, _ := t.EncodeEscapedAtMost(text, NoLimit)
	return tokens
}

// EncodeAtMost is Encode, but gives up with ErrTooLong or ErrLongWord. Its time and memory are bounded by the limit,
// whatever the text.
func (t *Tokenizer) EncodeAtMost(text string, limit int) ([]int32, error) {
	return t.encode(text, limit, false)
}

// EncodeEscapedAtMost is EncodeAtMost for text of which some pieces went through Escape.
func (t *Tokenizer) EncodeEscapedAtMost(text string, limit int) ([]int32, error) {
	return t.encode(text, limit, true)
}

// MaxBytes bounds the length of a text, escaped or not, that has this many tokens. It assumes that no byte is dropped.
func (t *Tokenizer) MaxBytes(tokens int) int {
	const maxShrinkage = 4 // by NFC, by unescaping, or from pieceSpace to a space
	return tokens * t.longest * maxShrinkage
}

// encoder is the state of one text's encoding.
type encoder struct {
	*Tokenizer
	merger    merger
	limit     int
	tokens    []int32
	maxTokens int // the longest that tokens can become

	characters []rune // reused, as are the next two
	lengths    []int
	spelling   []byte
}

func (t *Tokenizer) encode(text string, limit int, escaped bool) ([]int32, error) {
	if len(text) > t.MaxBytes(limit) {
		return nil, ErrTooLong
	}
	e := encoder{
		Tokenizer: t, merger: merger{merges: t.merges, pieces: t.isPieces(), window: t.window}, limit: limit,
		maxTokens: min(len(text)+1, limit+maxUnsettled+2*t.window), tokens: make([]int32, 0, min(len(text)/3+1, limit)),
	}
	e.characters = make([]rune, 0, min(len(text), t.window))
	for text != "" {
		plain, added, rest := t.added.cut(text, escaped)
		if escaped {
			plain = t.Unescape(plain)
		}
		if err := e.appendPlain(plain); err != nil {
			return nil, err
		}
		if added != noToken {
			e.tokens = append(e.tokens, added)
			if t.stripsAfterAdded && !slices.Contains([]string{"<unk>", "<s>", "<|endoftext|>"}, t.spellings[added]) {
				rest = strings.TrimLeft(rest, " \t\n\v\f\r")
			}
		}
		if len(e.tokens) > limit {
			return nil, ErrTooLong
		}
		text = rest
	}
	if cap(e.tokens) > 2*len(e.tokens) {
		return slices.Clone(e.tokens), nil
	}
	return e.tokens, nil
}

// reserve makes room for the tokens of a word. A text that may outgrow the first guess gets room for all at once, since
// growing step by step holds two large copies.
func (e *encoder) reserve(word string) {
	if len(e.tokens)+len(word) > cap(e.tokens) && cap(e.tokens) < e.maxTokens {
		e.tokens = append(make([]int32, 0, e.maxTokens), e.tokens...)
	}
}

// appendPlain encodes a run of text between added tokens. It may give up if that is over the limit.
func (e *encoder) appendPlain(text string) error {
	if text == "" {
		return nil
	}
	if !utf8.ValidString(text) {
		text = strings.Map(func(character rune) rune { return character }, text)
	}
	if e.words.composes {
		text = norm.NFC.String(text)
	}
	if e.isPieces() {
		e.reserve(text)
		e.tokens = e.merger.appendWord(e.tokens, e.spaceBefore(text)+text, e.limit)
		return nil
	}
	for text != "" {
		lengths, err := e.nextWords(text)
		if err != nil {
			return err
		}
		for _, length := range lengths {
			e.appendWord(text[:length])
			text = text[length:]
		}
	}
	return nil
}

func (e *encoder) spaceBefore(run string) string {
	startsWithSpace := run[0] == ' ' || strings.HasPrefix(run, pieceSpace)
	if e.spaceScheme != "" && startsWithSpace || e.spaceScheme == "first" && len(e.tokens) > 0 {
		return ""
	}
	return e.leadingSpace
}

// nextWords returns the lengths of some of the first words of text, unless the rest of the limit cannot hold it.
func (e *encoder) nextWords(text string) ([]int, error) {
	const unsettled = 3 // of a window's last words, which the text after it may change
	if len(text) > (e.limit-len(e.tokens))*e.longest {
		return nil, ErrTooLong
	}
	for size := e.window; ; size *= 2 {
		window := text[:characterEnd(text, size)]
		characters := e.characters[:0]
		if size > e.window { // not kept, since a long word's tokens need the room
			characters = make([]rune, 0, utf8.RuneCountInString(window))
		}
		for _, character := range window {
			characters = append(characters, character)
		}
		e.lengths = e.words.appendLengths(e.lengths[:0], characters, e.window+unsettled)
		if len(window) == len(text) && len(e.lengths) < e.window+unsettled {
			return e.lengths, nil
		}
		if len(e.lengths) > unsettled {
			return e.lengths[:len(e.lengths)-unsettled], nil
		}
		if e.limit != NoLimit && len(e.lengths) > 0 && slices.Max(e.lengths) > maxWordBytes {
			return nil, ErrLongWord
		}
	}
}

func (e *encoder) appendWord(word string) {
	e.reserve(word)
	if token, ok := e.wholeToken(word); ok {
		e.tokens = append(e.tokens, token)
	} else {
		e.tokens = e.merger.appendWord(e.tokens, word, e.limit)
	}
}

func (e *encoder) wholeToken(word string) (token int32, ok bool) {
	if !e.words.wholeTokens || len(word) > e.longest {
		return noToken, false
	}
	e.spelling = e.spelling[:0]
	for _, b := range []byte(word) {
		if e.merges.byteTokens[b] == noToken {
			return noToken, false
		}
		e.spelling = append(e.spelling, e.spellings[e.merges.byteTokens[b]]...)
	}
	token, ok = e.merges.tokens[string(e.spelling)]
	return token, ok && e.kinds[token] == kindNormal
}
