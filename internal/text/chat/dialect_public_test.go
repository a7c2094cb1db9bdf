//go:build integration

package chat

import (
	"reflect"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/constrain"
)

func TestDialectsOfPublicTemplates(t *testing.T) {
	llama := Dialect{Calls: CallForm{Opens: []string{"<|python_tag|>"}, Notation: constrain.Llama}}
	mistral := Dialect{Calls: CallForm{Opens: []string{"[TOOL_CALLS]"}, Notation: constrain.Mistral}}
	for name, want := range map[string]Dialect{
		"Qwen-Qwen2.5-7B-Instruct": {Calls: taggedCalls(constrain.JSON), ChatML: true},
		"Qwen-Qwen3-0.6B": {Calls: taggedCalls(constrain.JSON), ThinkOpen: "<think>", ThinkClose: "</think>",
			ChatML: true},
		"Qwen3-Coder":                       {Calls: taggedCalls(constrain.XML), ChatML: true},
		"ibm-granite-granite-4.0":           {Calls: taggedCalls(constrain.JSON)},
		"openai-gpt-oss-120b":               {Harmony: true},
		"meta-llama-Llama-3.1-8B-Instruct":  llama,
		"meta-llama-Llama-3.2-3B-Instruct":  llama,
		"meta-llama-Llama-3.3-70B-Instruct": llama,
		"meetkai-functionary-medium-v3.1":   {}, // Llama's markers, and calls of its own
		"GLM-4.6":                           {ThinkOpen: "<think>", ThinkClose: "</think>"},
		"Qwen3.5-4B": {Calls: taggedCalls(constrain.XML), ThinkOpen: "<think>", ThinkClose: "</think>",
			ChatML: true},
		"google-gemma-4-31B-it": {
			Calls:     CallForm{Opens: []string{"<|tool_call>"}, Close: "<tool_call|>", Notation: constrain.Gemma},
			ThinkOpen: "<|channel>thought", ThinkClose: "<channel|>", ThinksAnywhere: true,
		},
		"mistralai-Mistral-Nemo-Instruct-2407":     {Calls: CallForm{Opens: []string{"[TOOL_CALLS]"}, Notation: constrain.Mixtral, List: true}},
		"Mistral-Small-3.2-24B-Instruct-2506":      mistral,
		"mistralai-Ministral-3-14B-Reasoning-2512": mistral,
		"unsloth-mistral-Devstral-Small-2507":      mistral,
	} {
		if got := ReadDialect(gguf.Metadata{"tokenizer.chat_template": publicTemplate(name)}); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
