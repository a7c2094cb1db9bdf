package checkpoint

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// llama.cpp's kinds of token.
const (
	normalToken      int32 = 1
	controlToken     int32 = 3
	userDefinedToken int32 = 4
	unusedToken      int32 = 5
	byteToken        int32 = 6
)

// vocabulary is what conversion reads of tokenizer.json.
type vocabulary struct {
	Added         []addedToken `json:"added_tokens"`
	Normalizer    *step
	PreTokenizer  *step `json:"pre_tokenizer"`
	PostProcessor *step `json:"post_processor"`
	Model         struct {
		Type         string
		Vocab        json.RawMessage // its form depends on Type
		Merges       []merge
		ByteFallback bool `json:"byte_fallback"`
		IgnoreMerges bool `json:"ignore_merges"`

		// WordPiece's
		Unknown        string `json:"unk_token"`
		Prefix         string `json:"continuing_subword_prefix"`
		WordCharacters int    `json:"max_input_chars_per_word"`
	}

	tokens    []string // by id
	kinds     []int32
	hasJSON   bool
	addsStart bool // says so without tokenizer.json
}

type addedToken struct {
	ID                 int
	Content            string
	Special            bool
	LeftStrip          bool `json:"lstrip"`
	RightStrip         bool `json:"rstrip"`
	MatchesOnlyAsAWord bool `json:"single_word"`
}

// merge is two tokens with a space between. Newer files write it as a list.
type merge string

func (m *merge) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(m))
	}
	var pair [2]string
	err := json.Unmarshal(data, &pair)
	*m = merge(pair[0] + " " + pair[1])
	return err
}

// readVocabulary reads the tokenizer of a model, and adds it to m.
func readVocabulary(dir string, c *config, m gguf.Metadata) (_ *vocabulary, err error) {
	v := &vocabulary{tokens: make([]string, c.Vocab), kinds: make([]int32, c.Vocab)}
	v.hasJSON, err = readJSON(dir, tokenizerFile, v)
	switch {
	case err != nil:
		return nil, err
	case c.isBERT() && !v.hasJSON:
		err = fmt.Errorf("%s is missing; download it", tokenizerFile)
	case c.isBERT():
		if err := v.readWordPieces(m); err != nil {
			return nil, fmt.Errorf("%s: %w", tokenizerFile, err)
		}
	case v.hasJSON && v.Model.Type != "BPE":
		err = fmt.Errorf("%s: a tokenizer of the type %.40q is not supported; use a model with BPE", tokenizerFile, v.Model.Type)
	case !v.hasJSON || v.Model.ByteFallback:
		err = v.readPieces(dir, m)
	default:
		if err := v.readByteLevel(m); err != nil {
			return nil, fmt.Errorf("%s: %w", tokenizerFile, err)
		}
	}
	m["tokenizer.ggml.tokens"], m["tokenizer.ggml.token_type"] = v.tokens, v.kinds
	return v, err
}

func (v *vocabulary) readByteLevel(m gguf.Metadata) error {
	pre, err := v.preTokenizerName()
	if err != nil {
		return err
	}
	if _, err := v.setBaseTokens(); err != nil {
		return err
	}
	merges := make([]string, len(v.Model.Merges))
	for i, merge := range v.Model.Merges {
		merges[i] = string(merge)
	}
	m["tokenizer.ggml.model"], m["tokenizer.ggml.pre"], m["tokenizer.ggml.merges"] = "gpt2", pre, merges
	return v.setAddedTokens()
}

func (v *vocabulary) set(id int, text string, kind int32) error {
	if id < 0 || id >= len(v.tokens) {
		return fmt.Errorf("token %.80q has the id %d, but vocab_size is %d; use the tokenizer of this model",
			text, id, len(v.tokens))
	}
	// A model made from another may give a special piece a new name.
	if v.kinds[id] != 0 && v.kinds[id] != controlToken && v.tokens[id] != text {
		return fmt.Errorf("two tokens have the id %d; download the tokenizer again", id)
	}
	v.tokens[id], v.kinds[id] = text, kind
	return nil
}

// setBaseTokens fills in the tokens that merges work on, and returns their ids.
func (v *vocabulary) setBaseTokens() (ids map[string]int, err error) {
	if err := json.Unmarshal(v.Model.Vocab, &ids); err != nil {
		return nil, fmt.Errorf("its vocab is damaged (%w); download it again", err)
	}
	for text, id := range ids {
		if err := v.set(id, text, normalToken); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// setAddedTokens fills in the added tokens, and pads the vocabulary.
func (v *vocabulary) setAddedTokens() error {
	for _, added := range v.Added {
		if added.LeftStrip || added.RightStrip || added.MatchesOnlyAsAWord {
			return fmt.Errorf("token %q sets lstrip, rstrip or single_word, which is not supported; use another model",
				added.Content)
		}
		kind := userDefinedToken
		// Some checkpoints forget to mark their turn markers as special.
		if added.Special || strings.HasPrefix(added.Content, "<|") && strings.HasSuffix(added.Content, "|>") {
			kind = controlToken
		}
		if err := v.set(added.ID, added.Content, kind); err != nil {
			return err
		}
	}
	for id, kind := range v.kinds {
		if kind == 0 { // the embeddings are padded
			v.tokens[id], v.kinds[id] = fmt.Sprintf("[PAD%d]", id), unusedToken
		}
	}
	return nil
}
