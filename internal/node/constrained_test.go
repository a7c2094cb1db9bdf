package node_test

import (
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
)

const personSchema = `{"type":"object","required":["name","age"],"additionalProperties":false,
	"properties":{"name":{"type":"string","maxLength":6},"age":{"type":"integer","minimum":0,"maximum":120}}}`

func checkPerson(t *testing.T, text string) {
	t.Helper()
	document, _ := jsonschema.UnmarshalJSON(strings.NewReader(personSchema))
	compiler := jsonschema.NewCompiler()
	check(t, compiler.AddResource("urn:person", document))
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err := errors.Join(err, compiler.MustCompile("urn:person").Validate(value)); err != nil {
		t.Errorf("%q: %v", text, err)
	}
}

// The model's weights are random, so only the constraint can make these answers valid.
func TestConstrainedAnswersInEveryDialect(t *testing.T) {
	const turns = `{% for m in messages %}{{ m.content }}{% endfor %}`
	for template, endOfReasoning := range map[string]string{
		turns: "", turns + "{# <|tool_call|> #}": "", turns + "{# <tool_call> #}<think>\n": "</think>", turns + "{# <|channel|> <|message|> #}": "<|end|>",
		turns + "{# <tool_call> <function= <parameter= #}<think>\n": "</think>",
		turns + "{# <|tool_call> <channel|> #}<|channel>thought\n":  "<channel|>",
		turns + "{# <|tool_call> #}<|channel>thought\n<channel|>":   "",
		turns + "{# [TOOL_CALLS] #}":                                "",
		turns + "{# [TOOL_CALLS] [ARGS] #}":                         "",
		turns + `{# <|start_header_id|> ipython "parameters": #}`:   "",
		turns + "{# <arg_key> #}<think>":                            "</think>",
		turns + "{# <minimax:tool_call> <invoke #}":                 "",
		turns + "{# <|tool_calls_section_begin|> #}":                "",
		turns + "{# <｜tool▁sep｜> ```json #}":                        "",
		turns + "{# <|message_model|> <|content_text|> #}":          "<|end_message|>",
		turns + "{# ｜DSML｜ function_calls> #}":                      "",
	} {
		reasons := endOfReasoning != ""
		file := open(t, testmodel.GGUF(t, "moe", "q8_0"))
		file.Metadata["tokenizer.chat_template"] = template
		var bias string
		if reasons { // the model gets a token that ends reasoning, and a liking for it
			tokens, _ := file.Metadata.Texts("tokenizer.ggml.tokens")
			tokens[0] = endOfReasoning
			file.Metadata["tokenizer.ggml.tokens"], bias = tokens, `"0":5`
		}
		n, err := node.StartLocal(t.Context(), file, oneThread())
		check(t, err)
		defer n.Close()
		reasoning := ""
		for seed := range 8 {
			got := run(t, n, parseJob(t,
				`{"prompt":"Hi","seed":%d,"logit_bias":{%s},"response_format":{"type":"json_schema","json_schema":{"schema":%s}}}`,
				seed, bias, personSchema))
			checkPerson(t, got.Text)
			reasoning += got.Reasoning

			format, want := `"type":"regex","regex":"(?P<n>\\d{2})-[\"é]\\n?x"`, `^\d\d-["é]\n?x$`
			if seed%2 == 1 {
				format, want = `"type":"choice","choices":["yes","yes, and","\"no\""]`, `^(yes|yes, and|"no")$`
			}
			got = run(t, n, parseJob(t, `{"prompt":"Hi","seed":%d,"logit_bias":{%s},"response_format":{%s}}`, seed, bias, format))
			if !regexp.MustCompile(want).MatchString(got.Text) {
				t.Errorf("%s: %s gave %q", template, format, got.Text)
			}

			got = run(t, n, parseJob(t,
				`{"prompt":"Hi","seed":%d,"logit_bias":{%s},"tool_choice":{"type":"function","function":{"name":"b"}},
				"tools":[{"function":{"name":"a"}},{"function":{"name":"b","parameters":%s}}]}`, seed, bias, personSchema))
			if len(got.ToolCalls) != 1 || got.ToolCalls[0].Function.Name != "b" || got.Text != "" ||
				got.FinishReason != client.FinishToolCalls {
				t.Fatalf("%s: got %+v", template, got)
			}
			checkPerson(t, got.ToolCalls[0].Function.Arguments)
			reasoning += got.Reasoning
		}
		if (reasoning != "") != reasons {
			t.Errorf("%s: the reasoning is %q", template, reasoning)
		}
	}
}

func TestLogitBiasLeavesLogprobsAlone(t *testing.T) {
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), oneThread())
	got := run(t, n, parseJob(t, `{"prompt":"Hi","max_tokens":3,"logprobs":0,"logit_bias":{"67":100}}`))
	if got.Text != "aaa" || string(got.Logprobs[2].Bytes) != "a" || got.Logprobs[2].Logprob > -1 {
		encoded, _ := json.Marshal(got.Logprobs)
		t.Errorf("got %q and %s", got.Text, encoded)
	}
	if err := n.Orchestrator.Run(t.Context(), parseJob(t, `{"prompt":"Hi","logit_bias":{"99999":1}}`),
		nil).Err(); !errors.Is(err, client.ErrInvalidJob) {
		t.Errorf("a token beyond the vocabulary gave %v", err)
	}
}
