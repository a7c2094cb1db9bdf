// Package tokenizer turns text into tokens and back, by byte-level BPE read from a GGUF file's metadata.
//
// Text is cut at added tokens, the rest is cut into words by the pre-tokenizer, and each word's bytes are merged.
package tokenizer

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/gguf"
)

// Tokenizer is safe for concurrent use.
type Tokenizer struct {
	*Vocabulary
	words  preTokenizer
	merges *merges
	added  addedTokens
	start  []int32 // what the model wants before a raw prompt
}

// New reads the tokenizer from llama.cpp's keys.
func New(metadata gguf.Metadata) (*Tokenizer, error) {
	vocabulary, err := NewVocabulary(metadata)
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{Vocabulary: vocabulary, added: newAddedTokens(vocabulary)}
	name, _ := metadata.Text("tokenizer.ggml.pre")
	if t.words, err = newPreTokenizer(name); err != nil {
		return nil, err
	}
	rules, ok := metadata.Texts("tokenizer.ggml.merges")
	if !ok {
		return nil, errors.New("the model file has no tokenizer.ggml.merges; convert it again")
	}
	if t.merges, err = newMerges(vocabulary, rules); err != nil {
		return nil, fmt.Errorf("the model's tokenizer is corrupt: %w", err)
	}
	if addBOS, _ := metadata.Bool("tokenizer.ggml.add_bos_token"); addBOS {
		if bos, ok := vocabulary.Named(metadata, "bos"); ok {
			t.start = []int32{bos}
		}
	}
	return t, nil
}

// Encode reads special tokens in text, and adds none. Invalid UTF-8 counts as U+FFFD.
func (t *Tokenizer) Encode(text string) []int32 { return t.encode(text, false) }

// EncodeRaw is Encode for a whole prompt: it begins with the start token if the model wants one.
func (t *Tokenizer) EncodeRaw(text string) []int32 {
	tokens := t.Encode(text)
	if len(t.start) == 0 || len(tokens) > 0 && tokens[0] == t.start[0] {
		return tokens
	}
	return slices.Concat(t.start, tokens)
}

// EncodeEscaped is Encode for text of which some parts went through Escape.
func (t *Tokenizer) EncodeEscaped(text string) []int32 { return t.encode(text, true) }

func (t *Tokenizer) encode(text string, escaped bool) []int32 {
	tokens := make([]int32, 0, len(text)/3+1)
	merger := merger{merges: t.merges}
	for text != "" {
		plain, added, rest := t.added.cut(text, escaped)
		t.words.split([]rune(plain), func(word string) { tokens = merger.appendWord(tokens, word) })
		if added != noToken {
			tokens = append(tokens, added)
		}
		text = rest
	}
	return tokens
}
