//go:build integration

package postprocess

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/callform/formtest"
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

// llama.cpp's kinds of added token.
const special, ordinary int32 = 3, 4

// addMarkers makes markers of the last tokens of a vocabulary, for a family whose own is not in llama.cpp's source.
func addMarkers(metadata gguf.Metadata, kind int32, markers []string) {
	tokens, _ := metadata.Texts("tokenizer.ggml.tokens")
	tokens, kinds := slices.Clone(tokens), slices.Clone(metadata["tokenizer.ggml.token_type"].([]int32))
	for i, marker := range markers {
		tokens[len(tokens)-1-i], kinds[len(kinds)-1-i] = marker, kind
	}
	metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.token_type"] = tokens, kinds
	metadata["tokenizer.ggml.add_space_prefix"] = false
}

const tripArguments = `{"city": "Zürich \"<b>\"\n", "days": 2, "stops": [{"at": "a,b}", "late": true}], "zip": "8001"}`

// Each answer is what the model's own template writes for an earlier turn, in the real tokens that
// .ci/needs-vocabularies.sh unpacks. The constraint must allow it, and streaming must give back the turn.
func TestPublicTemplatesWriteCallsThatAreReadBack(t *testing.T) {
	const thought, turns = "Hm, so.", " <think> </think> <|im_end|> <|user|> <|observation|> [e~[ <｜end▁of▁sentence｜>"
	mistral := strings.Fields("[/INST] [TOOL_CALLS] [CALL_ID] [ARGS]")
	of := func(family string) []string {
		return slices.Concat(formtest.Named(family).Tokens, strings.Fields(turns))
	}
	tools := os.Getenv("SLUICE_CI_TOOLS")
	for name, c := range map[string]struct {
		vocabulary, reasoning string
		calls                 int // before the first end token
		markers               []string
	}{
		"google-gemma-4-31B-it":                    {"gemma-4", thought, 2, nil},
		"Qwen3.5-4B":                               {"qwen35", thought, 2, nil},
		"meta-llama-Llama-3.1-8B-Instruct":         {"llama-bpe", "", 1, nil},
		"meta-llama-Llama-3.2-3B-Instruct":         {"llama-bpe", "", 1, nil},
		"mistralai-Mistral-Nemo-Instruct-2407":     {"llama-spm", "", 2, mistral},
		"Mistral-Small-3.2-24B-Instruct-2506":      {"llama-spm", "", 2, mistral},
		"mistralai-Ministral-3-14B-Reasoning-2512": {"llama-spm", "", 2, mistral},
		"unsloth-mistral-Devstral-Small-2507":      {"llama-spm", "", 2, mistral},
		"qwen3_coder_next":                         {"llama-spm", "", 2, of("Nemotron")},
		"nemotron_3_nano":                          {"llama-spm", thought, 2, of("Nemotron")},
		"glm4moe":                                  {"llama-spm", thought, 2, of("GLM-4.5")},
		"GLM-4.7-Flash":                            {"llama-spm", thought, 2, of("GLM-4.7")},
		"MiniMax-M2":                               {"llama-spm", thought, 2, of("MiniMax")},
		"deepseekv3_v3":                            {"llama-spm", "", 2, append(of("DeepSeek V3"), "<｜Assistant｜>")},
		"deepseekv3_v4":                            {"llama-spm", "", 2, of("DeepSeek V3")},
		"deepseekv3_v5":                            {"llama-spm", "", 2, of("DeepSeek V3.1")},
		"deepseek-ai-DeepSeek-V3.2":                {"llama-spm", thought, 2, of("DeepSeek V3.2")},
		"deepseek-ai-DeepSeek-V4-Flash-0731":       {"llama-spm", thought, 2, of("DeepSeek V4")},
		"glm5_3_flash":                             {"llama-spm", thought, 2, of("GLM-4.7")},
		"qwen3_8":                                  {"qwen35", thought, 2, nil},
		"thinkingmachines-Inkling-2-Small":         {"llama-spm", thought, 2, append(of("Inkling"), "<|content_model_end_sampling|>")},
		"moonshotai-Kimi-K2":                       {"llama-spm", "", 2, of("Kimi")},
		"Kimi-K2-Thinking":                         {"llama-spm", thought, 2, of("Kimi")},
	} {
		file := must(gguf.Open(filepath.Join(tools, "vocabularies", "ggml-vocab-"+c.vocabulary+".gguf")))
		defer file.Close()
		source, err := os.ReadFile(filepath.Join(tools, "templates", name+".jinja"))
		if err != nil {
			source = must(os.ReadFile(filepath.Join(tools, "vocabularies", "templates", name+".jinja")))
		}
		file.Metadata["tokenizer.chat_template"] = string(source)
		kinds := []int32{special}
		if c.markers != nil {
			kinds = append(kinds, ordinary)
		}
		for _, kind := range kinds {
			if c.markers != nil {
				addMarkers(file.Metadata, kind, c.markers)
			}
			got, finishReason, err := readBack(file.Metadata, c.reasoning)
			want := tripArguments
			if strings.Contains(name, "Inkling") {
				want = strings.NewReplacer(`": `, `":`, `, "`, `,"`).Replace(want)
			}
			if err != nil || got.Reasoning != c.reasoning || got.Text != "" || len(got.ToolCalls) != c.calls ||
				finishReason != client.FinishToolCalls ||
				got.ToolCalls[c.calls-1].Function != (client.FunctionCall{Name: "plan", Arguments: want}) {
				t.Errorf("%s with markers of kind %d: got %+v, the reason %q and %v", name, kind, got, finishReason, err)
			}
		}
	}
}

// readBack has a template write a turn with two calls. It returns what the stage makes of those tokens, and whether the
// grammar forbids them.
func readBack(metadata gguf.Metadata, reasoning string) (_ client.Output, finishReason string, _ error) {
	const (
		question = `{"role":"user","content":"Plan a trip."}`
		call     = `{"function":{"name":"plan","arguments":` + tripArguments + `}}`
		tools    = `[{"type":"function","function":{"name":"plan","description":"A trip","parameters":{"type":"object","required":["city"],"properties":{
			"city":{"type":"string"},"days":{"type":"integer"},"stops":{"type":"array","items":{"type":"object"}},"zip":{"type":"string"}}}}}]`
	)
	tok := must(tokenizer.New(metadata))
	template, language := must(chat.New(metadata, tok)), generation.NewLanguage(tok.Vocabulary, metadata)
	conversation := chat.Conversation{Messages: []byte("[" + question + "]"), Tools: []byte(tools), ReasoningEffort: "high", Adapt: true}
	if reasoning == "" {
		conversation.ReasoningEffort = "none"
	}
	prompt := must(template.Encode(conversation))
	conversation.Messages = []byte("[" + question + `,{"role":"assistant","content":"","reasoning_content":"` + reasoning +
		`","tool_calls":[` + call + "," + call + `]},{"role":"tool","content":"1"},{"role":"tool","content":"2"}]`)
	tokens := must(template.Encode(conversation))[len(prompt):]
	tokens = tokens[:slices.IndexFunc(tokens, tok.IsEnd)+1]

	job, _ := parse.Job([]byte(`{"prompt":"x","stream":true,"tool_choice":"required","tools":` + tools + `}`))
	answer := generation.Answer{Job: &job, Vocabulary: tok.Vocabulary,
		Plan: generation.Plan{MaxTokens: 999, Thinking: language.Thinking(&job, prompt)}}
	w := writer{answer: answer, detokenizer: newDetokenizer(nil)}
	answer.Tokens = tokens
	err := language.Constrain(&answer, "")
	w.begin(language, "")
	var joined outputs.Builder
	for in := (stages.Chunk{Tokens: tokens}); len(in.Tokens) > 0; {
		for _, chunk := range w.write(&in) {
			joined.Append(chunk)
		}
	}
	return joined.Output(), w.finishReason, err
}
