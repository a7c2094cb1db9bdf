package checkpoint

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// Purpose is what a model is for.
type Purpose string

// The purposes. Whether a model that generates also sees pictures depends on its [Projector].
const (
	Generate Purpose = "generate"
	Embed    Purpose = "embed"
	Rerank   Purpose = "rerank"
)

// Pooling is how a text's rows become one. The numbers are llama.cpp's.
type Pooling uint32

// The kinds of pooling.
const (
	NoPooling Pooling = iota
	MeanPooling
	FirstPooling // the row of [CLS]
	LastPooling
	RankPooling // a classifier's score
)

// The keys of an [Embedding], after the architecture's name. Only the first is llama.cpp's.
const (
	poolingKey    = ".pooling_type"
	normalizesKey = ".pooling.normalize"
	maxTokensKey  = ".pooling.max_tokens"
)

// Embedding says how a model turns a text into a vector or a score.
type Embedding struct {
	Pooling    Pooling // may be a number that is not listed above
	Normalizes bool    // to length 1
	MaxTokens  int     // with the special ones
}

// EmbeddingOf reads a file's settings. As in llama.cpp's server, vectors are normalized unless the file says otherwise.
func EmbeddingOf(h *gguf.Header) Embedding {
	architecture, _ := h.Metadata.Text("general.architecture")
	number, _ := h.Metadata.Int(architecture + poolingKey)
	e := Embedding{Pooling: Pooling(number)}
	if _, hasClassifier := h.Tensor("cls.output.weight"); hasClassifier {
		e.Pooling = RankPooling
	} else if e.Pooling == NoPooling && architecture == bertArchitecture {
		e.Pooling = MeanPooling
	}
	normalizes, isSet := h.Metadata.Bool(architecture + normalizesKey)
	e.Normalizes = (normalizes || !isSet) && e.Pooling != RankPooling
	e.MaxTokens, _ = h.Metadata.Int(architecture + ".context_length")
	if limit, _ := h.Metadata.Int(architecture + maxTokensKey); limit > 0 {
		e.MaxTokens = min(e.MaxTokens, limit)
	}
	return e
}

// PurposeOf tells what a model is for.
func PurposeOf(h *gguf.Header) Purpose {
	switch EmbeddingOf(h).Pooling {
	case NoPooling:
		return Generate
	case RankPooling:
		return Rerank
	default:
		return Embed
	}
}

// IsEncoder reports whether a model is bidirectional. Any other that embeds is a decoder whose rows are pooled.
func IsEncoder(h *gguf.Header) bool {
	architecture, _ := h.Metadata.Text("general.architecture")
	return architecture == bertArchitecture
}

// CheckPurpose refuses a decoder whose purpose nothing here can serve.
func CheckPurpose(h *gguf.Header) error {
	switch pooling := EmbeddingOf(h).Pooling; {
	case IsEncoder(h) || pooling < RankPooling:
		return nil
	case pooling == RankPooling:
		return errors.New("a reranker that is a language model, such as Qwen3-Reranker, is not supported; use a BERT cross-encoder")
	default:
		return fmt.Errorf("pooling_type %d is not supported", pooling)
	}
}
