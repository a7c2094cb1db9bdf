//go:build integration

package tokenizer

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// llama.cpp's source has real vocabularies, each with texts and the ids that transformers gives them.
// .ci/needs-vocabularies.sh unpacks them.
func TestPublicVocabularies(t *testing.T) {
	for _, name := range []string{"gpt-2", "qwen2", "llama-bpe", "llama-spm", "mpt"} {
		path := filepath.Join(os.Getenv("SLUICE_CI_TOOLS"), "vocabularies", "ggml-vocab-"+name+".gguf")
		metadata := metadataOf(path)
		if name == "mpt" { // OLMoE's vocabulary comes from the same one
			metadata["tokenizer.ggml.pre"] = "olmo"
		}
		tok := must(New(metadata))
		texts := strings.Split(string(must(os.ReadFile(path+".inp"))), "\n__ggml_vocab_test__\n")
		ids := strings.Split(string(must(os.ReadFile(path+".out"))), "\n")
		if len(texts) < 40 || len(texts) != len(ids) {
			t.Fatalf("%s has %d texts and %d lines of ids", name, len(texts), len(ids))
		}
		for i, text := range texts[:len(texts)-1] {
			tokens := tok.Encode(text)
			if got, want := fmt.Sprint(tokens), "["+strings.TrimSpace(ids[i])+"]"; got != want {
				t.Errorf("%s: %+q\n got %v\nwant %v", name, text, got, want)
			}
			if got := decode(tok, tokens); text != "" && got != tok.leadingSpace+text {
				t.Errorf("%s: %+q comes back as %+q", name, text, got)
			}
		}
	}
}
