package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

const noToken int32 = -1

// The values of tokenizer.ggml.token_type.
const (
	kindNormal      = 1
	kindUnknown     = 2
	kindControl     = 3 // a special token, such as the end of a turn
	kindUserDefined = 4 // added to the vocabulary, but ordinary text
	kindByte        = 6 // SentencePiece's, for characters that have no token
)

// The values of tokenizer.ggml.model.
const (
	byteLevelModel = "gpt2"
	piecesModel    = "llama"  // SentencePiece, which merges by score
	gemmaModel     = "gemma4" // SentencePiece's tokens, with a list of merges
)

// Vocabulary turns tokens into text. It is cheaper to load than a Tokenizer.
type Vocabulary struct {
	spellings  []string // as the file has them: normal tokens in the byte-level alphabet
	kinds      []int
	ends       []int32
	suppressed []int32
	model      string
}

// NewVocabulary reads the vocabulary from llama.cpp's keys.
func NewVocabulary(metadata gguf.Metadata) (*Vocabulary, error) {
	model, _ := metadata.Text("tokenizer.ggml.model")
	if known := []string{byteLevelModel, piecesModel, gemmaModel}; !slices.Contains(known, model) {
		return nil, fmt.Errorf("the tokenizer %.40q is not supported; use a model with one of %s", model, strings.Join(known, ", "))
	}
	pre, _ := metadata.Text("tokenizer.ggml.pre")
	architecture, _ := metadata.Text("general.architecture")
	_, hasMerges := metadata["tokenizer.ggml.merges"]
	if pre == gemmaModel || architecture == gemmaModel && model == piecesModel && hasMerges {
		model = gemmaModel // Ollama's files take it for SentencePiece
	}
	v := &Vocabulary{model: model}
	v.spellings, _ = metadata.Texts("tokenizer.ggml.tokens")
	if kinds, areTyped := metadata.Ints("tokenizer.ggml.token_type"); v.Size() == 0 || areTyped && len(kinds) < v.Size() {
		return nil, errors.New("the model file lacks its tokens or their types; convert it again")
	}
	v.readKinds(metadata)
	v.readEnds(metadata)
	v.suppressed = v.listed(metadata, "suppress_tokens")
	return v, nil
}

// isPieces reports whether tokens are spelled as SentencePiece spells them.
func (v *Vocabulary) isPieces() bool { return v.model != byteLevelModel }

// Size is the number of tokens.
func (v *Vocabulary) Size() int { return len(v.spellings) }

// Spelling returns the name of a token, special ones included.
func (v *Vocabulary) Spelling(token int32) string { return v.spellings[token] }

// AppendText appends what token adds to an answer, which may be part of a character. Special, unused and unknown
// tokens add nothing.
func (v *Vocabulary) AppendText(text []byte, token int32) []byte {
	if token < 0 || int(token) >= v.Size() {
		return text
	}
	switch spelling := v.spellings[token]; v.kinds[token] {
	case kindUserDefined:
		text = append(text, spelling...)
	case kindByte:
		b, _ := pieceByte(spelling)
		text = append(text, b)
	case kindNormal:
		if v.isPieces() {
			return append(text, strings.ReplaceAll(spelling, pieceSpace, " ")...)
		}
		for _, letter := range spelling {
			if letter < alphabetEnd {
				text = append(text, byteOf(letter))
			} else {
				text = utf8.AppendRune(text, letter)
			}
		}
	}
	return text
}

// alphabetEnd follows the last letter of GPT-2's alphabet. Some vocabularies have tokens with others, which stand for themselves.
const alphabetEnd = 0x100 + 68

// byteOf undoes GPT-2's alphabet, in which visible Latin-1 stands for itself and other bytes are numbered from U+0100.
func byteOf(letter rune) byte {
	switch n := letter - 0x100; {
	case n < 0:
		return byte(letter)
	case n <= ' ':
		return byte(n)
	case n <= ' '+1+0xa0-0x7f:
		return byte(n - (' ' + 1) + 0x7f)
	default:
		return 0xad
	}
}
