package generation

import (
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/wire/parse"
)

// allows follows an answer and its end through the job's grammar, with a token for each byte.
func allows(t *testing.T, template, fields, answer string) bool {
	t.Helper()
	const end = 256
	texts := make([]string, end+1)
	for c := range end {
		texts[c] = string([]byte{byte(c)})
	}
	job, _ := parse.Job([]byte(`{"prompt":"x","tools":[{"function":{"name":"f","strict":true,
		"parameters":{"properties":{"n":{"type":"integer"}},"required":["n"]}}}]` + fields + `}`))
	language := Language{Dialect: chat.ReadDialect(gguf.Metadata{"tokenizer.chat_template": template})}
	grammar, err := language.grammar(&job, ThinkingOff, "")
	if err != nil {
		t.Fatal(err)
	}
	matcher := constrain.NewMatcher(grammar, constrain.NewVocabulary(texts, []int32{end}))
	for _, c := range []byte(answer) {
		if matcher.Accept(int32(c)) != nil {
			return false
		}
	}
	allowed, err := matcher.Allowed()
	return err == nil && allowed[end/64]&1 != 0
}

func TestWhatAConstraintLetsLlamaAndMistralWrite(t *testing.T) {
	const (
		llama, mixtral, mistral = `<|start_header_id|> ipython "parameters":`, "[TOOL_CALLS]", "[TOOL_CALLS] [ARGS]"
		required, asText        = `,"tool_choice":"required"`,
			`,"response_format":{"type":"json_schema","json_schema":{"schema":{"type":"string"}}}`
		valid, invalid = `{"name": "f", "parameters": {"n": 1}}`, `{"name": "f", "parameters": {"n": "one"}}`
	)
	for _, c := range []struct {
		template, fields, answer string
		want                     bool
	}{
		{llama, "", valid, true},
		{llama, "", "Wait. <|python_tag|>" + valid, true},
		{llama, "", `{"name": "fa", "age": 3}`, true},
		{llama, "", "Write " + invalid, true},
		{llama, "", invalid, false},
		{llama, "", "\r\n\t{ " + invalid[1:], false},
		{llama, "", `{"type": "function", ` + invalid[1:], false},
		{llama, "", "{<|python_tag|>" + invalid, false},
		{llama, "", valid + "; " + invalid, false},
		{llama, required, valid, true},
		{llama, required, "No.", false},
		{llama, asText, "<|python_tag|>" + valid, true},
		{llama, asText, valid, false},
		{mixtral, required, `[TOOL_CALLS] [{"name": "f", "arguments": {"n": 1}, "id": "a1B2c3D4e"}, ` +
			`{"name": "f", "arguments": {"n": 2}}]`, true},
		{mixtral, "", `[TOOL_CALLS][{"name": "f", "arguments": {}}]`, false},
		{mistral, required, `[TOOL_CALLS]f[ARGS]{"n": 1}[TOOL_CALLS]f[ARGS]{"n": 2}`, true},
		{mistral, "", `So [TOOL_CALLS]f[ARGS]{}`, false},
	} {
		if got := allows(t, c.template, c.fields, c.answer); got != c.want {
			t.Errorf("%s%s: %q is allowed: %v", c.template, c.fields, c.answer, got)
		}
	}
}
