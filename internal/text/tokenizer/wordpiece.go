package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

const (
	wordPieceModel = "bert"
	// maxWordCharacters is the length of the longest word that is cut into pieces. A longer one is unknown.
	maxWordCharacters = 100
)

// WordPiece is BERT's tokenizer. It cuts each word into the longest pieces that it knows. It is safe for concurrent use.
type WordPiece struct {
	normalizer
	starts, continues         map[string]int32 // the pieces that begin a word, and the others
	added                     addedTokens
	first, separator, unknown int32 // [CLS], [SEP] and [UNK]
	size                      int
	longest                   int // no piece has more bytes
}

// NewWordPiece reads the tokenizer from llama.cpp's keys.
func NewWordPiece(metadata gguf.Metadata) (*WordPiece, error) {
	if model, _ := metadata.Text("tokenizer.ggml.model"); model != wordPieceModel {
		return nil, fmt.Errorf("the tokenizer %.40q is not supported in an encoder; use a model with WordPiece", model)
	}
	spellings, _ := metadata.Texts("tokenizer.ggml.tokens")
	kinds, _ := metadata.Ints("tokenizer.ggml.token_type")
	if len(kinds) < len(spellings) {
		return nil, errors.New("the model file lacks the types of its tokens; convert it again")
	}
	w := &WordPiece{
		normalizer: newNormalizer(metadata), size: len(spellings),
		starts: make(map[string]int32, len(spellings)), continues: map[string]int32{},
	}
	for token, spelling := range spellings {
		piece, startsWord := strings.CutPrefix(spelling, pieceSpace)
		w.longest = max(w.longest, len(piece))
		switch {
		case spelling == "":
		case kinds[token] == kindControl || kinds[token] == kindUnknown:
			w.added.insert(spelling, int32(token), true)
		case startsWord:
			w.starts[piece] = int32(token)
		default:
			w.continues[piece] = int32(token)
		}
	}
	named := func(usual int, roles ...string) int32 {
		for _, role := range roles {
			if id, ok := metadata.Int("tokenizer.ggml." + role + "_token_id"); ok {
				return int32(min(id, w.size))
			}
		}
		return int32(usual)
	}
	w.first, w.unknown = named(101, "cls", "bos"), named(100, "unknown")
	w.separator = named(102, "seperator") //nolint:misspell // llama.cpp's key
	if min(w.first, w.separator, w.unknown) < 0 || int(max(w.first, w.separator, w.unknown)) >= w.size {
		return nil, errors.New("the model's tokenizer is corrupt: [CLS], [SEP] or [UNK] is outside its vocabulary")
	}
	return w, nil
}

// Size is the number of tokens.
func (w *WordPiece) Size() int { return w.size }

// Frame returns the tokens that Single puts before and after a text.
func (w *WordPiece) Frame() (start, end []int32) { return []int32{w.first}, []int32{w.separator} }

// Single returns [CLS] text [SEP]. If that is over limit, it fails with ErrTooLong, or with truncate drops the text's end.
// As in transformers, special tokens in text are read as such.
func (w *WordPiece) Single(text string, limit int, truncate bool) ([]int32, error) {
	room := limit - 2
	tokens := w.encode(text, room)
	if room < 0 || len(tokens) > room && !truncate {
		return nil, ErrTooLong
	}
	return slices.Concat([]int32{w.first}, tokens[:min(len(tokens), room)], []int32{w.separator}), nil
}

// Pair returns [CLS] first [SEP] second [SEP], and where second starts. It is like Single, and truncates the longer text first.
// Only the first secondTokens tokens of second count.
func (w *WordPiece) Pair(first, second string, secondTokens, limit int, truncate bool) (tokens []int32, secondAt int, err error) {
	room := limit - 3
	a, b := w.encode(first, room), w.encode(second, room)
	b = b[:min(len(b), max(0, secondTokens))]
	if len(a)+len(b) > room {
		if room < 0 || !truncate {
			return nil, 0, ErrTooLong
		}
		shorter, longer := &a, &b
		if len(a) > len(b) {
			shorter, longer = &b, &a
		}
		*shorter = (*shorter)[:min(len(*shorter), room/2)]
		*longer = (*longer)[:room-len(*shorter)]
	}
	separator := []int32{w.separator}
	return slices.Concat([]int32{w.first}, a, separator, b, separator), len(a) + 2, nil
}

// encode returns a text's tokens, but not more than one beyond limit.
func (w *WordPiece) encode(text string, limit int) (tokens []int32) {
	for text != "" && len(tokens) <= limit {
		plain, added, rest := w.added.cut(text, false)
		for word := range w.words(plain) {
			tokens = w.appendWord(tokens, word)
			if len(tokens) > limit {
				break
			}
		}
		if added != noToken {
			tokens = append(tokens, added)
		}
		text = rest
	}
	return tokens[:min(len(tokens), max(0, limit+1))]
}

// appendWord appends a word's pieces, or one unknown token if any part of it has no piece.
func (w *WordPiece) appendWord(tokens []int32, word []byte) []int32 {
	if utf8.RuneCount(word) > maxWordCharacters {
		return append(tokens, w.unknown)
	}
	before := len(tokens)
	for pieces := w.starts; len(word) > 0; pieces = w.continues {
		length := min(len(word), w.longest)
		for ; length > 0; length-- {
			if token, ok := pieces[string(word[:length])]; ok {
				tokens = append(tokens, token)
				break
			}
		}
		if length == 0 {
			return append(tokens[:before], w.unknown)
		}
		word = word[length:]
	}
	return tokens
}
