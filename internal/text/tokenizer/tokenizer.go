// Package tokenizer turns text into tokens and back, by the BPE in a GGUF file's metadata.
//
// Text is cut at added tokens, the rest is cut into words by the pre-tokenizer, and each word's bytes are merged.
// SentencePiece and Gemma have no words, and merge characters. BERT's tokenizer is a type of its own, [WordPiece].
package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// Tokenizer is safe for concurrent use.
type Tokenizer struct {
	*Vocabulary
	words        preTokenizer
	leadingSpace string // what SentencePiece puts before each run of text
	// spaceScheme is that of transformers' Metaspace, if the checkpoint has one. A run that starts with a space then gets
	// no other, and with "first" neither does a run after a special token.
	spaceScheme string
	merges      *merges
	added       addedTokens
	start       []int32 // what the model wants before a raw prompt
	end         []int32 // what an embedder wants after a text
	longest     int     // no token stands for more bytes
	window      int     // bytes of text that are split or merged at once
	// stripsAfterAdded is for Phi-3, whose markers take the white space after them. No key says so.
	stripsAfterAdded bool
}

// New reads the tokenizer from llama.cpp's keys.
func New(metadata gguf.Metadata) (*Tokenizer, error) {
	vocabulary, err := NewVocabulary(metadata)
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{Vocabulary: vocabulary, added: newAddedTokens(vocabulary), window: 4096}
	var text []byte
	for token, spelling := range t.spellings {
		text = t.AppendText(text[:0], int32(token))
		t.longest = max(t.longest, cmp.Or(len(text), len(spelling)))
	}
	if err := t.readMerges(metadata); err != nil {
		return nil, err
	}
	setting := func(key string, otherwise bool) bool {
		value, ok := metadata.Bool("tokenizer.ggml." + key)
		return value || !ok && otherwise
	}
	if t.model == piecesModel && setting("add_space_prefix", true) {
		t.leadingSpace = " "
		t.spaceScheme, _ = metadata.Text("tokenizer.ggml.space_prefix_scheme")
	}
	// Early files of Gemma 4 wrongly say that it wants no start token.
	if setting("add_bos_token", t.model == piecesModel || t.words.addsStart) || t.model == gemmaModel {
		if bos, ok := vocabulary.Named(metadata, "bos"); ok {
			t.start = []int32{bos}
		}
	}
	if eos, ok := vocabulary.Named(metadata, "eos"); ok && setting("add_eos_token", false) {
		t.end = []int32{eos}
	}
	name, _ := metadata.Text("general.name")
	name = strings.ToLower(name)
	t.stripsAfterAdded = t.model == piecesModel && (strings.Contains(name, "phi-3") || strings.Contains(name, "phi3"))
	return t, nil
}

func (t *Tokenizer) readMerges(metadata gguf.Metadata) (err error) {
	if t.model == byteLevelModel {
		name, _ := t.PreTokenizer(metadata)
		t.words, err = newPreTokenizer(name)
		if err != nil {
			return err
		}
	}
	if t.model == piecesModel {
		scores, ok := metadata.Floats("tokenizer.ggml.scores")
		if !ok {
			scores = make([]float64, t.Size())
		}
		t.merges, err = newPieceMerges(t.Vocabulary, scores)
	} else {
		rules, ok := metadata.Texts("tokenizer.ggml.merges")
		if !ok {
			return errors.New("the model file has no tokenizer.ggml.merges; convert it again")
		}
		t.merges, err = newMerges(t.Vocabulary, rules)
	}
	if err != nil {
		return fmt.Errorf("the model's tokenizer is corrupt: %w", err)
	}
	return nil
}

// Single is [WordPiece.Single] for a decoder that embeds. It adds the start and end tokens that the model wants.
func (t *Tokenizer) Single(text string, limit int, truncate bool) ([]int32, error) {
	room := limit - len(t.start) - len(t.end)
	if room < 0 {
		return nil, ErrTooLong
	}
	tokens, err := t.EncodeAtMost(text, room)
	if truncate && err != nil {
		tokens, err = t.encodeStart(text, room), nil
	}
	if err != nil {
		return nil, err
	}
	return slices.Concat(t.start, tokens[:min(len(tokens), room)], t.end), nil
}

// encodeStart returns at least count of a text's first tokens, if it has so many, and reads little more of it than those take.
func (t *Tokenizer) encodeStart(text string, count int) []int32 {
	const unsettled = 64 // of the last tokens, which the text after them may change
	for size := 8 * (count + unsettled); ; size *= 2 {
		tokens := t.Encode(text[:characterEnd(text, size)])
		if len(tokens) >= count+unsettled || size >= len(text) {
			return tokens
		}
	}
}

// WithStart puts the start token before a prompt that lacks it, if the model wants one.
func (t *Tokenizer) WithStart(tokens []int32) []int32 {
	if len(t.start) == 0 || len(tokens) > 0 && tokens[0] == t.start[0] {
		return tokens
	}
	return slices.Concat(t.start, tokens)
}

// Frame returns the tokens that Single puts before and after a text.
func (t *Tokenizer) Frame() (start, end []int32) { return t.start, t.end }
