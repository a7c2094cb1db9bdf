package checkpoint_test

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/text/tokenizer"
)

func create(name, text string) change {
	return func(_ *testing.T, dir string) {
		path := filepath.Join(dir, name)
		must(0, os.MkdirAll(filepath.Dir(path), 0o700))
		must(0, os.WriteFile(path, []byte(text), 0o600))
	}
}

func TestEncodersConvertAsInLlamaCpp(t *testing.T) {
	smolVLM := open(t, testmodel.GGUF(t, "encoders/idefics3", "bf16"))
	for name, ours := range map[string]*gguf.File{
		"bert":            open(t, testmodel.GGUF(t, "encoders/bert", "bf16")),
		"mmproj-idefics3": open(t, must(checkpoint.Projector(smolVLM))),
	} {
		theirs := open(t, testmodel.EncoderFile(t, name))
		compareTensors(t, name, ours, theirs)
		for key, want := range theirs.Metadata {
			isNeeded := strings.HasPrefix(key, "bert.") && !strings.Contains(key, "classifier") || strings.HasPrefix(key, "clip.") ||
				slices.Contains([]string{"general.architecture", "tokenizer.ggml.model", "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"}, key)
			if isNeeded && !reflect.DeepEqual(ours.Metadata[key], want) {
				t.Errorf("%s: %s is %v, want %v", name, key, ours.Metadata[key], want)
			}
		}
	}
}

func TestPoolingComesFromTheCheckpoint(t *testing.T) {
	const pooling, sentence = "1_Pooling/config.json", "sentence_bert_config.json"
	for _, c := range []struct {
		model   string
		changes []change
		purpose checkpoint.Purpose
		want    checkpoint.Embedding
	}{
		{"bert", nil, checkpoint.Embed, checkpoint.Embedding{Pooling: checkpoint.MeanPooling, Normalizes: true, MaxTokens: 120}},
		{"bert", []change{create(pooling, `{"pooling_mode_cls_token": true}`), set(sentence, `{"max_seq_length": 999}`)},
			checkpoint.Embed, checkpoint.Embedding{Pooling: checkpoint.FirstPooling, Normalizes: true, MaxTokens: 128}},
		{"bert", []change{
			create(pooling, `{"pooling_mode": "lasttoken"}`), remove(sentence), set("tokenizer_config.json", `{"model_max_length": 64}`),
		},
			checkpoint.Embed, checkpoint.Embedding{Pooling: checkpoint.LastPooling, Normalizes: true, MaxTokens: 64}},
		{"bert", []change{remove("modules.json"), remove(sentence)},
			checkpoint.Embed, checkpoint.Embedding{Pooling: checkpoint.MeanPooling, MaxTokens: 128}},
		{"bert", []change{replace("tokenizer.json", `"WordPiece"`, `null`)}, // as bert-base-cased, which names no type
			checkpoint.Embed, checkpoint.Embedding{Pooling: checkpoint.MeanPooling, Normalizes: true, MaxTokens: 120}},
		{"reranker", nil, checkpoint.Rerank, checkpoint.Embedding{Pooling: checkpoint.RankPooling, MaxTokens: 128}},
	} {
		header := &open(t, must(convertChanged(t, "encoders/"+c.model, c.changes...))).Header
		if got := checkpoint.EmbeddingOf(header); got != c.want || checkpoint.PurposeOf(header) != c.purpose || !checkpoint.IsEncoder(header) {
			t.Errorf("got %+v to %s, want %+v", got, checkpoint.PurposeOf(header), c.want)
		}
	}
}

// Qwen3-Embedding is saved without its head, and ends a text with another token than a chat.
func TestADecoderEmbedderConverts(t *testing.T) {
	file := open(t, must(convertChanged(t, "families/qwen3",
		replace("model.safetensors", `"model.`, `      "`),
		set("config.json", `{"architectures": ["Qwen3Model"], "tie_word_embeddings": false}`),
		set("tokenizer.json", `{"post_processor": {"type": "Sequence", "processors": [{"type": "ByteLevel"},
			{"type": "TemplateProcessing", "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "<|endoftext|>"}}]}]}}`),
		create("modules.json", `[{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]`),
		create("1_Pooling/config.json", `{"pooling_mode_lasttoken": true}`))))
	generator := open(t, testmodel.GGUF(t, "families/qwen3", ""))
	compareTensors(t, "qwen3", file, generator)
	if got := checkpoint.EmbeddingOf(&file.Header); got.Pooling != checkpoint.LastPooling || got.Normalizes ||
		checkpoint.IsEncoder(&file.Header) {
		t.Errorf("got %+v", got)
	}
	if checkpoint.PurposeOf(&file.Header) != checkpoint.Embed || checkpoint.PurposeOf(&generator.Header) != checkpoint.Generate {
		t.Error("a purpose is wrong")
	}
	words, text := must(tokenizer.New(file.Metadata)), strings.Repeat("the river runs to the sea ", 500)
	whole := words.Encode(text)
	if got := must(words.Single(text, len(whole)+1, false)); !slices.Equal(got, append(whole, 0)) {
		t.Errorf("a text ends in %v", got[len(got)-3:])
	}
	if got := must(words.Single(text, 100, true)); !slices.Equal(got, append(whole[:99], 0)) {
		t.Errorf("a cut text is %v", got)
	}
	if _, err := words.Single(text, len(whole), false); !errors.Is(err, tokenizer.ErrTooLong) {
		t.Errorf("with no room for the end token: %v", err)
	}
}

func TestUnsupportedEncodersAreRefused(t *testing.T) {
	const config, pooling = "config.json", "1_Pooling/config.json"
	for _, c := range []struct {
		model  string
		change change
		want   string
	}{
		{"bert", replace("modules.json", "models.Normalize", "models.Dense"), `"sentence_transformers.models.Dense"`},
		{"bert", set(pooling, `{"pooling_mode_max_tokens": true}`), `pooling by "max_tokens and mean_tokens"`},
		{"bert", set(pooling, `{"include_prompt": false}`), "without the prompt"},
		{"bert", remove(pooling), pooling + " is missing"},
		{"bert", remove("tokenizer.json"), "tokenizer.json is missing"},
		{"bert", replace("tokenizer.json", `"WordPiece"`, `"Unigram"`), `type "Unigram"`},
		{"bert", replace("tokenizer.json", `"BertPreTokenizer"`, `"Whitespace"`), "Whitespace"},
		{"bert", set(config, `{"hidden_act": "relu"}`), "hidden_act"},
		{"bert", set(config, `{"position_embedding_type": "relative_key"}`), "position_embedding_type"},
		{"bert", set(config, `{"architectures": ["BertForTokenClassification"]}`), "BertForTokenClassification"},
		{"reranker", set(config, `{"id2label": {"0": "a", "1": "b"}}`), "id2label"},
		{"reranker", create("sentence_bert_config.json", `{"do_lower_case": true}`), "do_lower_case"},
		{"idefics3", remove("preprocessor_config.json"), "preprocessor_config.json is missing"},
		{"idefics3", replace(config, "gelu_pytorch_tanh", "relu"), `"relu"`},
		{"idefics3", set(config, `{"scale_factor": 0}`), "scale_factor is 0"},
	} {
		if _, err := convertChanged(t, "encoders/"+c.model, c.change); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestASnapshotWithoutItsPoolingIsCompleted(t *testing.T) {
	_, options := serve(t, testmodel.Dir(t, "encoders/bert"))
	revision := must(options.Hub.List(t.Context(), hubtest.Repo, ""))
	must(options.Hub.Download(t.Context(), revision, "config.json", "tokenizer.json", "model.safetensors")) // as transformers does
	file := open(t, must(checkpoint.Resolve(t.Context(), hubtest.Repo, options)))
	if got := checkpoint.EmbeddingOf(&file.Header); !got.Normalizes || got.MaxTokens != 120 {
		t.Errorf("got %+v", got)
	}
}
