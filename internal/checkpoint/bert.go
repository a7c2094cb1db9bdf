package checkpoint

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

const (
	bertArchitecture = "bert"
	lowercaseKey     = "tokenizer.ggml.normalizer.lowercase"
)

// bertConfig is what only BERT has in config.json.
type bertConfig struct {
	LayerNormEpsilon float32           `json:"layer_norm_eps"`
	TokenTypes       int               `json:"type_vocab_size"`
	Positions        string            `json:"position_embedding_type"`
	IsDecoder        bool              `json:"is_decoder"`
	Labels           map[string]string `json:"id2label"`
}

func (c *config) isBERT() bool { return c.family.architecture == bertArchitecture }

func (c *config) classifies() bool {
	return slices.Contains(c.Architectures, "BertForSequenceClassification")
}

func (c *config) unsupportedInBERT() string {
	known := []string{"BertModel", "BertForMaskedLM", "BertForPreTraining", "BertForSequenceClassification"}
	switch {
	case len(c.Architectures) > 0 && !slices.Contains(known, c.Architectures[0]):
		return fmt.Sprintf("architectures to %q", c.Architectures[0])
	case c.Activation != "gelu":
		return fmt.Sprintf("hidden_act to %q", c.Activation)
	case c.Positions != "absolute":
		return fmt.Sprintf("position_embedding_type to %q", c.Positions)
	case c.IsDecoder:
		return "is_decoder"
	case c.classifies() && len(c.Labels) != 1:
		return "id2label to other than one label"
	case c.Quantization != nil:
		return "quantization_config"
	}
	return ""
}

func (c *config) describeBERT(m gguf.Metadata) {
	m["general.architecture"] = bertArchitecture
	m["bert.context_length"], m["bert.block_count"] = uint32(c.Context), uint32(c.Layers)
	m["bert.embedding_length"], m["bert.feed_forward_length"] = uint32(c.Hidden), uint32(c.FeedForward)
	m["bert.attention.head_count"], m["bert.attention.causal"] = uint32(c.Heads), false
	m["bert.attention.layer_norm_epsilon"] = c.LayerNormEpsilon
	m["tokenizer.ggml.token_type_count"] = uint32(c.TokenTypes)
	if c.classifies() {
		m["bert.classifier.output_labels"] = []string{c.Labels["0"]}
	}
}

// bertName is a tensor's name in a BertModel, or "" for a part that only training uses.
func (c *config) bertName(name string) string {
	name = strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias").
		Replace(strings.TrimPrefix(name, "bert."))
	if name == "embeddings.position_ids" || strings.HasPrefix(name, "cls.") || strings.HasPrefix(name, "pooler.") && !c.classifies() {
		return ""
	}
	return name
}

// withBias lists a matrix or a norm, and its bias.
func withBias(name string, role role, source string, shape ...int) []mapping {
	return []mapping{tensor(name, role, shape, source+".weight"), tensor(name+".bias", exact, shape[:1], source+".bias")}
}

func (c *config) bertMappings() []mapping {
	hidden := c.Hidden
	all := append([]mapping{
		tensor("token_embd", headMatrix, []int{c.Vocab, hidden}, "embeddings.word_embeddings.weight"),
		tensor("position_embd", exact, []int{c.Context, hidden}, "embeddings.position_embeddings.weight"),
		tensor("token_types", exact, []int{c.TokenTypes, hidden}, "embeddings.token_type_embeddings.weight"),
	}, withBias("token_embd_norm", exact, "embeddings.LayerNorm", hidden)...)
	for layer := range c.Layers {
		all = append(all, inLayer(layer, "blk.%d.", "encoder.layer.%d.", slices.Concat(
			withBias("attn_q", plainMatrix, "attention.self.query", hidden, hidden),
			withBias("attn_k", plainMatrix, "attention.self.key", hidden, hidden),
			withBias("attn_v", outlierMatrix, "attention.self.value", hidden, hidden),
			withBias("attn_output", plainMatrix, "attention.output.dense", hidden, hidden),
			withBias("attn_output_norm", exact, "attention.output.LayerNorm", hidden),
			withBias("ffn_up", outlierMatrix, "intermediate.dense", c.FeedForward, hidden),
			withBias("ffn_down", sensitiveMatrix, "output.dense", hidden, c.FeedForward),
			withBias("layer_output_norm", exact, "output.LayerNorm", hidden),
		))...)
	}
	if !c.classifies() {
		return all
	}
	// llama.cpp runs the pooler under this name, although its converter leaves it out.
	return slices.Concat(all, withBias("cls", exact, "pooler.dense", hidden, hidden), withBias("cls.output", exact, "classifier", 1, hidden))
}

// readWordPieces spells tokens as llama.cpp does: ▁ marks a piece that starts a word, and nothing marks the others.
func (v *vocabulary) readWordPieces(m gguf.Metadata) error {
	normalizer := v.Normalizer
	switch {
	case v.Model.Type != "WordPiece" && (v.Model.Type != "" || v.Model.WordCharacters == 0): // Early files name no type.
		return fmt.Errorf("a tokenizer of the type %.40q is not supported; use a BERT model with WordPiece", v.Model.Type)
	case normalizer == nil || normalizer.Type != "BertNormalizer" || v.steps() != "BertNormalizer, BertPreTokenizer":
		return v.refuseSteps()
	case !normalizer.CleansText || v.Model.Prefix != "##" || v.Model.WordCharacters != 100:
		return errors.New("clean_text, continuing_subword_prefix or max_input_chars_per_word is not BERT's; use another model")
	}
	ids, err := v.setBaseTokens()
	if err != nil {
		return err
	}
	if err := v.setAddedTokens(); err != nil {
		return err
	}
	before, after := v.addedAround()
	const separator = "seperator" //nolint:misspell // llama.cpp's key
	for role, text := range map[string]string{"bos": before, "eos": after, separator: after, "unknown": v.Model.Unknown} {
		id, ok := ids[text]
		if !ok {
			return errors.New("it lacks a token to start a text, to end one, or for unknown words; use another model")
		}
		m["tokenizer.ggml."+role+"_token_id"], v.kinds[id] = uint32(id), controlToken
	}
	for id, text := range v.tokens {
		rest, continues := strings.CutPrefix(text, "##")
		switch {
		case v.kinds[id] == userDefinedToken:
			return fmt.Errorf("the added token %.80q is not special, which is not supported with WordPiece; use another model", text)
		case v.kinds[id] == controlToken:
		case continues:
			v.tokens[id] = rest
		default:
			v.tokens[id] = "▁" + text
		}
	}
	m["tokenizer.ggml.model"] = bertArchitecture
	m[lowercaseKey], m["tokenizer.ggml.normalizer.strip_accents"] = normalizer.Lowercase, normalizer.Lowercase
	if normalizer.StripsAccents != nil {
		m["tokenizer.ggml.normalizer.strip_accents"] = *normalizer.StripsAccents
	}
	m["tokenizer.ggml.normalizer.split_chinese"] = normalizer.SplitsChinese
	return nil
}
