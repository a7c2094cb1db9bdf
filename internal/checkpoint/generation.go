package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// tokenIDs is one id or a list of them.
type tokenIDs []int32

func (ids *tokenIDs) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && data[0] != 'n' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]int32)(ids))
}

// tokenText is a token's text, alone or in an object.
type tokenText struct{ Content string }

func (t *tokenText) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &t.Content)
	}
	return json.Unmarshal(data, (*struct{ Content string })(t))
}

// chatTemplates is one template or a list of named ones.
type chatTemplates []struct{ Name, Template string }

func (t *chatTemplates) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*t = chatTemplates{{Name: "default"}}
		return json.Unmarshal(data, &(*t)[0].Template)
	}
	return json.Unmarshal(data, (*[]struct{ Name, Template string })(t))
}

// tokenizerConfig is what conversion reads of tokenizer_config.json and of two older files.
type tokenizerConfig struct {
	BOS       tokenText     `json:"bos_token"`
	EOS       tokenText     `json:"eos_token"`
	Unknown   tokenText     `json:"unk_token"`
	Padding   tokenText     `json:"pad_token"`
	Templates chatTemplates `json:"chat_template"`
}

// generationConfig is what conversion reads of generation_config.json.
type generationConfig struct {
	EOS               tokenIDs `json:"eos_token_id"`
	Suppressed        tokenIDs `json:"suppress_tokens"`
	DoSample          *bool    `json:"do_sample"`
	Temperature       *float32 `json:"temperature"`
	TopK              *int32   `json:"top_k"`
	TopP              *float32 `json:"top_p"`
	MinP              *float32 `json:"min_p"`
	RepetitionPenalty *float32 `json:"repetition_penalty"`
}

// describeGeneration adds the special tokens, the chat template and the sampling defaults to m.
func describeGeneration(dir string, c *config, v *vocabulary, m gguf.Metadata) error {
	var tokenizer tokenizerConfig
	for _, name := range []string{specialTokensFile, tokenizerConfigFile, templateJSONFile} { // later ones win
		if _, err := readJSON(dir, name, &tokenizer); err != nil {
			return err
		}
	}
	if text, err := readText(dir, templateFile); err == nil {
		// transformers reads it in text mode, and prefers it to the others.
		tokenizer.Templates = chatTemplates{{"default", strings.ReplaceAll(string(text), "\r\n", "\n")}}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, t := range tokenizer.Templates {
		m[strings.TrimSuffix("tokenizer.chat_template."+t.Name, ".default")] = t.Template
	}
	var generation generationConfig
	if _, err := readJSON(dir, generationFile, &generation); err != nil {
		return err
	}
	generation.describeSampling(m)
	if len(generation.EOS) == 0 {
		generation.EOS = c.EOS
	}
	if _, after := v.addedAround(); c.embeds && after != "" {
		tokenizer.EOS.Content = after // the token whose row is pooled, which need not be the one that ends a chat
	}
	return describeSpecialTokens(v, tokenizer, c.BOS, generation.EOS, m)
}

func (g generationConfig) describeSampling(m gguf.Metadata) {
	if g.DoSample != nil && !*g.DoSample {
		g.Temperature = new(float32)
	}
	for key, value := range map[string]*float32{
		"temp": g.Temperature, "top_p": g.TopP, "min_p": g.MinP, "penalty_repeat": g.RepetitionPenalty,
	} {
		if value != nil {
			m["general.sampling."+key] = *value
		}
	}
	if len(g.Suppressed) > 0 {
		m["tokenizer.ggml.suppress_tokens"] = []int32(g.Suppressed)
	}
	if g.TopK != nil {
		m["general.sampling.top_k"] = *g.TopK
	}
}

func describeSpecialTokens(v *vocabulary, t tokenizerConfig, starts, ends tokenIDs, m gguf.Metadata) error {
	for _, id := range slices.Concat(starts, ends) {
		if int(id) >= len(v.tokens) {
			return fmt.Errorf("bos_token_id or eos_token_id is %d, but vocab_size is %d; correct it", id, len(v.tokens))
		}
	}
	// set stores the id of text, or else the first of others. It returns them all.
	set := func(role, text string, others tokenIDs) []int32 {
		var ids []int32
		for _, id := range append(tokenIDs{int32(slices.Index(v.tokens, text))}, others...) {
			if id >= 0 && !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
		if len(ids) > 0 {
			m["tokenizer.ggml."+role+"_token_id"] = uint32(ids[0])
		}
		return ids
	}
	before, after := v.addedAround()
	m["tokenizer.ggml.add_bos_token"] = before != "" || v.addsStart
	m["tokenizer.ggml.add_eos_token"] = after != ""
	set("bos", cmp.Or(before, t.BOS.Content), starts)
	set("unknown", t.Unknown.Content, nil)
	set("padding", t.Padding.Content, nil)
	if ids := set("eos", t.EOS.Content, ends); len(ids) > 0 {
		m["tokenizer.ggml.eos_token_ids"] = ids // llama.cpp has no key for a list, and ignores this one
	}
	return nil
}
