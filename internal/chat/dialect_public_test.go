//go:build integration

package chat

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/sluice/sluice/internal/gguf"
)

func TestDialectsOfPublicTemplates(t *testing.T) {
	for name, want := range map[string]Dialect{
		"Qwen-Qwen2.5-7B-Instruct":         {Calls: taggedCalls()},
		"Qwen-Qwen3-0.6B":                  {Calls: taggedCalls(), ThinkOpen: "<think>", ThinkClose: "</think>"},
		"Qwen3-Coder":                      {Calls: taggedCalls()},
		"ibm-granite-granite-4.0":          {Calls: taggedCalls()},
		"openai-gpt-oss-120b":              {Harmony: true},
		"meta-llama-Llama-3.1-8B-Instruct": {},
		"GLM-4.6":                          {ThinkOpen: "<think>", ThinkClose: "</think>"},
	} {
		source, err := os.ReadFile(filepath.Join(os.Getenv("SLUICE_CI_TOOLS"), "vocabularies", "templates", name+".jinja"))
		if got := ReadDialect(gguf.Metadata{"tokenizer.chat_template": string(source)}); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v and %v", name, got, err)
		}
	}
}
