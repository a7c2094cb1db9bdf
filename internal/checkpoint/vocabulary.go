package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/gguf"
)

// llama.cpp's kinds of token.
const (
	normalToken      int32 = 1
	controlToken     int32 = 3
	userDefinedToken int32 = 4
	unusedToken      int32 = 5
)

// vocabulary is what conversion reads of tokenizer.json.
type vocabulary struct {
	Added []struct {
		ID                 int
		Content            string
		Special            bool
		LeftStrip          bool `json:"lstrip"`
		RightStrip         bool `json:"rstrip"`
		MatchesOnlyAsAWord bool `json:"single_word"`
	} `json:"added_tokens"`
	Normalizer    *step
	PreTokenizer  *step `json:"pre_tokenizer"`
	PostProcessor *step `json:"post_processor"`
	Model         struct {
		Type         string
		Vocab        json.RawMessage // its form depends on Type
		Merges       []merge
		ByteFallback bool `json:"byte_fallback"`
		IgnoreMerges bool `json:"ignore_merges"`
	}

	tokens []string // by id
	kinds  []int32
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

// readVocabulary reads tokenizer.json for a model with size rows of embeddings, and adds it to m.
func readVocabulary(dir string, size int, m gguf.Metadata) (*vocabulary, error) {
	v := &vocabulary{tokens: make([]string, size), kinds: make([]int32, size)}
	found, err := readJSON(dir, tokenizerFile, v)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, fmt.Errorf("there is no %s; save the tokenizer beside the weights with transformers", tokenizerFile)
	}
	if v.Model.Type != "BPE" || v.Model.ByteFallback {
		return nil, errors.New("the tokenizer is not byte-level BPE (SentencePiece is read from GGUF only); use a GGUF file of this model")
	}
	pre, err := v.preTokenizerName()
	if err == nil {
		err = v.number()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", tokenizerFile, err)
	}
	merges := make([]string, len(v.Model.Merges))
	for i, merge := range v.Model.Merges {
		merges[i] = string(merge)
	}
	m["tokenizer.ggml.model"] = "gpt2"
	m["tokenizer.ggml.pre"] = pre
	m["tokenizer.ggml.tokens"] = v.tokens
	m["tokenizer.ggml.token_type"] = v.kinds
	m["tokenizer.ggml.merges"] = merges
	return v, nil
}

// number fills in tokens and kinds.
func (v *vocabulary) number() error {
	var ids map[string]int
	if err := json.Unmarshal(v.Model.Vocab, &ids); err != nil {
		return fmt.Errorf("its vocab is damaged (%w); download it again", err)
	}
	set := func(id int, text string, kind int32) error {
		if id < 0 || id >= len(v.tokens) {
			return fmt.Errorf("token %q has the id %d, but vocab_size is %d; use the tokenizer of this model", text, id, len(v.tokens))
		}
		if v.kinds[id] != 0 && v.tokens[id] != text {
			return fmt.Errorf("two tokens have the id %d; download it again", id)
		}
		v.tokens[id], v.kinds[id] = text, kind
		return nil
	}
	for text, id := range ids {
		if err := set(id, text, normalToken); err != nil {
			return err
		}
	}
	for _, added := range v.Added {
		if added.LeftStrip || added.RightStrip || added.MatchesOnlyAsAWord {
			return fmt.Errorf("token %q sets lstrip, rstrip or single_word, which is not supported; use another model", added.Content)
		}
		kind := userDefinedToken
		// Some checkpoints forget to mark their turn markers as special.
		if added.Special || strings.HasPrefix(added.Content, "<|") && strings.HasSuffix(added.Content, "|>") {
			kind = controlToken
		}
		if err := set(added.ID, added.Content, kind); err != nil {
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
