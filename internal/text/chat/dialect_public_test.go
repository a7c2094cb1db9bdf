//go:build integration

package chat

import (
	"reflect"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/callform"
	"github.com/sluice/sluice/internal/text/callform/formtest"
)

func TestDialectsOfPublicTemplates(t *testing.T) {
	const llama, mistral, xml = `<|start_header_id|> ipython "parameters":`, "[TOOL_CALLS] [ARGS]", "<tool_call> <function= <parameter="
	family := func(name string) string { return formtest.Named(name).Template }
	for name, c := range map[string]struct {
		form, thinkOpen string // the form is that of a template with this text
		isChatML        bool
	}{
		"Qwen-Qwen2.5-7B-Instruct":                 {"<tool_call>", "", true},
		"Qwen-Qwen3-0.6B":                          {"<tool_call>", "<think>", true},
		"Qwen3-Coder":                              {xml, "", true},
		"qwen3_coder_next":                         {xml, "", true},
		"Qwen3.5-4B":                               {xml, "<think>", true},
		"nemotron_3_nano":                          {xml, "<think>", true},
		"ibm-granite-granite-4.0":                  {"<tool_call>", "", false},
		"meta-llama-Llama-3.1-8B-Instruct":         {llama, "", false},
		"meta-llama-Llama-3.2-3B-Instruct":         {llama, "", false},
		"meta-llama-Llama-3.3-70B-Instruct":        {llama, "", false},
		"meetkai-functionary-medium-v3.1":          {"tools", "", false}, // Llama's markers, and calls of its own
		"google-gemma-4-31B-it":                    {"<|tool_call>", "<|channel>thought", false},
		"mistralai-Mistral-Nemo-Instruct-2407":     {"[TOOL_CALLS]", "", false},
		"Mistral-Small-3.2-24B-Instruct-2506":      {mistral, "", false},
		"mistralai-Ministral-3-14B-Reasoning-2512": {mistral, "[THINK]", false},
		"unsloth-mistral-Devstral-Small-2507":      {mistral, "", false},
		"GLM-4.6":                                  {family("GLM-4.5"), "<think>", false},
		"GLM-4.7-Flash":                            {family("GLM-4.7"), "<think>", false},
		"MiniMax-M2":                               {family("MiniMax"), "<think>", false},
		"Kimi-K2-Instruct":                         {family("Kimi"), "", true},
		"Kimi-K2-Thinking":                         {family("Kimi"), "<think>", true},
		"deepseekv3":                               {family("DeepSeek V3"), "<think>", false},
		"deepseekv3_v4":                            {family("DeepSeek V3"), "", false},
		"deepseekv3_v5":                            {family("DeepSeek V3.1"), "<think>", false},
		"deepseek-ai-DeepSeek-V3.2":                {family("DeepSeek V3.2"), "<think>", false},
		"deepseek-ai-DeepSeek-V4":                  {family("DeepSeek V4"), "<think>", false},
		"deepseek-ai-DeepSeek-V4-Flash-0731":       {family("DeepSeek V4"), "<think>", false},
		"deepseekv4_1_flash":                       {"tools", "<think>", false}, // DSML with other names
		"glm5_3_flash":                             {family("GLM-4.7"), "<think>", false},
		"qwen3_8":                                  {xml, "<think>", true},
	} {
		got := ReadDialect(gguf.Metadata{"tokenizer.chat_template": publicTemplate(name)})
		if !reflect.DeepEqual(got.Calls, callform.Of(c.form)) || got.ThinkOpen != c.thinkOpen || got.ChatML != c.isChatML || got.HasHeaders() {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	if got := ReadDialect(gguf.Metadata{"tokenizer.chat_template": publicTemplate("openai-gpt-oss-120b")}); !got.Harmony {
		t.Errorf("gpt-oss: got %+v", got)
	}
	if got := ReadDialect(gguf.Metadata{"tokenizer.chat_template": publicTemplate(inkling)}); !got.Inkling {
		t.Errorf("Inkling: got %+v", got)
	}
}
