//go:build integration

package postprocess

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/internal/wire/outputs"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/generation"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// addMistralMarkers makes special tokens of the last ones of a vocabulary, since llama.cpp's source has none of Mistral's.
func addMistralMarkers(metadata gguf.Metadata) {
	const control = 3
	tokens, _ := metadata.Texts("tokenizer.ggml.tokens")
	kinds := metadata["tokenizer.ggml.token_type"].([]int32)
	for i, marker := range []string{"[/INST]", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"} {
		tokens[len(tokens)-1-i], kinds[len(kinds)-1-i] = marker, control
	}
	metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.add_space_prefix"] = tokens, false
}

// Each answer is what the model's own template writes for an earlier turn, in the real tokens that
// .ci/needs-vocabularies.sh unpacks. The constraint must allow it, and streaming must give back the turn.
func TestPublicTemplatesWriteCallsThatAreReadBack(t *testing.T) {
	const (
		question  = `{"role":"user","content":"Plan a trip."}`
		arguments = `{"city": "Zürich \"<b>\"\n", "days": 2, "stops": [{"at": "a,b}", "late": true}], "zip": "8001"}`
		call      = `{"function":{"name":"plan","arguments":` + arguments + `}}`
		tools     = `[{"type":"function","function":{"name":"plan","description":"A trip","parameters":{"type":"object","required":["city"],"properties":{
			"city":{"type":"string"},"days":{"type":"integer"},"stops":{"type":"array","items":{"type":"object"}},"zip":{"type":"string"}}}}}]`
	)
	folder := filepath.Join(os.Getenv("SLUICE_CI_TOOLS"), "vocabularies")
	for name, c := range map[string]struct {
		vocabulary, reasoning string
		calls                 int // before the first end token
	}{
		"google-gemma-4-31B-it":                    {"gemma-4", "Hm, so.", 2},
		"Qwen3.5-4B":                               {"qwen35", "Hm, so.", 2},
		"meta-llama-Llama-3.1-8B-Instruct":         {"llama-bpe", "", 1},
		"meta-llama-Llama-3.2-3B-Instruct":         {"llama-bpe", "", 1},
		"mistralai-Mistral-Nemo-Instruct-2407":     {"llama-spm", "", 2},
		"Mistral-Small-3.2-24B-Instruct-2506":      {"llama-spm", "", 2},
		"mistralai-Ministral-3-14B-Reasoning-2512": {"llama-spm", "", 2},
		"unsloth-mistral-Devstral-Small-2507":      {"llama-spm", "", 2},
	} {
		file := must(gguf.Open(filepath.Join(folder, "ggml-vocab-"+c.vocabulary+".gguf")))
		defer file.Close()
		if c.vocabulary == "llama-spm" {
			addMistralMarkers(file.Metadata)
		}
		file.Metadata["tokenizer.chat_template"] = string(must(os.ReadFile(filepath.Join(folder, "templates", name+".jinja"))))
		tok := must(tokenizer.New(file.Metadata))
		template, language := must(chat.New(file.Metadata, tok)), generation.NewLanguage(tok.Vocabulary, file.Metadata)

		conversation := chat.Conversation{Messages: []byte("[" + question + "]"), Tools: []byte(tools), ReasoningEffort: "high",
			Adapt: true}
		prompt := must(template.Encode(conversation))
		conversation.Messages = []byte("[" + question +
			`,{"role":"assistant","content":"","reasoning_content":"` + c.reasoning + `","tool_calls":[` + call + "," + call + "]}]")
		tokens := must(template.Encode(conversation))[len(prompt):]
		tokens = tokens[:slices.IndexFunc(tokens, tok.IsEnd)+1]

		job, _ := parse.Job([]byte(`{"prompt":"x","stream":true,"tool_choice":"required","tools":` + tools + `}`))
		answer := generation.Answer{Job: &job, Vocabulary: tok.Vocabulary,
			Plan: generation.Plan{MaxTokens: 999, Thinking: language.Thinking(&job, prompt)}}
		w := writer{answer: answer, detokenizer: newDetokenizer(nil)}
		answer.Tokens = tokens
		if language.Constrain(&answer, "") != nil {
			t.Errorf("%s: %v", name, language.Constrain(&answer, ""))
		}
		w.begin(language, "")
		var joined outputs.Builder
		for in := (stages.Chunk{Tokens: tokens}); len(in.Tokens) > 0; {
			for _, chunk := range w.write(&in) {
				joined.Append(chunk)
			}
		}
		got := joined.Output()
		if got.Reasoning != c.reasoning || got.Text != "" || len(got.ToolCalls) != c.calls || w.finishReason != client.FinishToolCalls ||
			got.ToolCalls[c.calls-1].Function != (client.FunctionCall{Name: "plan", Arguments: arguments}) {
			t.Errorf("%s: got %+v, and the reason %q", name, got, w.finishReason)
		}
	}
}
