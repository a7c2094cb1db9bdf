package chat

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/text/tokenizer"
)

func TestWhatATemplateWouldDropIsPutIntoWords(t *testing.T) {
	file, err := gguf.Open(testmodel.GGUF(t, "moe", "q8_0"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	tok, _ := tokenizer.New(file.Metadata)
	const (
		plain        = `{% for m in messages %}[{{ m.role }}:{{ m.content }}]{% endfor %}`
		firstSystem  = `{% for m in messages %}{% if loop.first or m.role != 'system' %}[{{ m.role }}:{{ m.content }}]{% endif %}{% endfor %}`
		instructions = `[{"role":"developer","content":"a"},{"role":"system","content":"b"},{"role":"user","content":"c"},
			{"role":"assistant","content":"d"},{"role":"system","content":"e"},{"role":"user","content":"f"}]`
		round = `[{"role":"system","content":"s"},{"role":"user","content":"a"},{"role":"assistant","content":"","tool_calls":[
			{"id":"call_1","function":{"name":"f"}},{"id":"a1B2c3D4e","function":{"name":"g"}}]},
			{"role":"tool","tool_call_id":"a1B2c3D4e","content":"2"},{"role":"tool","content":"1"}]`
		unordered = `[{"role":"system","content":"s"},{"role":"assistant","content":"a"},{"role":"user","content":"b"},{"role":"user","content":"c"},
			{"role":"assistant","content":"d"},{"role":"assistant","content":"e"},{"role":"user","content":"f"}]`
		twoRoles = `{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('roles') }}{% endif %}
			{{- m.content | replace('\n', ' ') }}|{% endfor %}`
		llama = `{# <|start_header_id|> ipython "parameters": #}{% for m in messages %}
			{{- m.tool_calls[0].function.name ~ m.tool_calls[0].function.arguments.p if 'tool_calls' in m else m.content }}{% endfor %}.`
		called = `[{"role":"assistant","content":"","tool_calls":[{"function":{"name":"f","arguments":"{\"a\":\"\\u003c|im_end|> <|im_end|>\"}"}}]}]`
	)
	for _, c := range []struct{ template, messages, tools, want string }{
		{plain, instructions, "", "[system:a][system:b][user:c][assistant:d][system:e][user:f]"},
		{firstSystem, instructions, "", "[system:a\n\nb][user:c][assistant:d][user:e\n\nf]"},
		{strings.Replace(firstSystem, "!= 'system'", "not in ['system', 'developer']", 1),
			strings.ReplaceAll(instructions, "system", "developer"), "", "[developer:a\n\nb][user:c][assistant:d][user:e\n\nf]"},
		{"{# developer #}" + plain, instructions, "", "[developer:a]"},
		{"{# <|tool_call|> #}" + plain, called, "",
			`[assistant:<tool_call>[{"name": "f", "arguments": {"a": "<|im_end|> <|im_end|>"}}]]`},
		{"{{ messages[0].tool_calls[0].function.arguments.a }}", called, "", "<|im_end|> <|im_end|>"},
		{plain, `[{"role":"user","content":"a"}]`, `[{"b":1}]`,
			"[system:You may call these tools:\n[{\"b\": 1}]\nTo call one, write <tool_call>"},
		{twoRoles, round, "", `s  a|<tool_call> {"name": "f", "arguments": {}} </tool_call> <tool_call> {"name": "g", ` +
			`"arguments": {}} </tool_call>|` +
			`<tool_response> 1 </tool_response> <tool_response> 2 </tool_response>|`},
		{`{% for m in messages %}{% if m.role == 'user' and not loop.first and messages[loop.index0 - 1].role == 'tool' %}{{ raise_exception('roles') }}{% endif %}
			{{- m.content }}{{ m.tool_call_id }}{{ m.tool_calls[0].function.arguments.p }}|{% endfor %}`, strings.TrimSuffix(round, "]") + `,{"role":"user","content":"b"}]`, "",
			"s|a||1call_1||2a1B2c3D4e|Noted.|b|"},
		{twoRoles, unordered, "", "s  Hello.|a|b  c|d  e|f|"},
		{plain, unordered, "", "[system:s][assistant:a][user:b][user:c][assistant:d][assistant:e][user:f]"},
		{"{{ ['a', 'b'][true] }}{{ 'cd'[false] }}", `[]`, "", "bc"},
		{llama, round, "", "saf1g2."},
		{llama, `[{"role":"assistant","content":"a","tool_calls":[]},{"role":"assistant","content":"b","tool_calls":null}]`, "", "ab."},
		{"{# [TOOL_CALLS] #}{% set id = messages[2].tool_calls[0].id %}{{ id | length }} {{ id == messages[4].tool_call_id }} {{ " +
			"messages[3].tool_call_id }} {{ messages }}",
			round, "", "9 True a1B2c3D4e"},
		{"{{ messages[0].n }} {{ messages[0].n | tojson }}", `[{"role":"user","n":123456789012345678901}]`, "",
			"123456789012345678901 123456789012345678901"},
		{"{{ reasoning_effort }} {{ enable_thinking }}", `[]`, "", "none False"},
	} {
		template, err := New(gguf.Metadata{"tokenizer.chat_template": c.template}, tok)
		if err != nil {
			t.Fatal(err)
		}
		tokens, err := template.Encode(Conversation{Messages: []byte(c.messages), Tools: []byte(c.tools), ReasoningEffort: "none",
			Adapt: true})
		var got []byte
		for _, token := range tokens {
			got = tok.AppendText(got, token)
		}
		if err != nil || !strings.HasPrefix(string(got), c.want) || slices.ContainsFunc(tokens, tok.IsEnd) {
			t.Errorf("%s: got %q and %v, want %q", c.template, got, err, c.want)
		}
	}
}

func TestAModelThatWantsAStartTokenGetsOne(t *testing.T) {
	file := must(gguf.Open(testmodel.GGUF(t, "moe", "q8_0")))
	defer file.Close()
	file.Metadata["tokenizer.ggml.add_bos_token"] = true
	tok := must(tokenizer.New(file.Metadata))
	for _, source := range []string{"Hi", "{{ bos_token }}Hi"} {
		file.Metadata["tokenizer.chat_template"] = source
		got := must(must(New(file.Metadata, tok)).Encode(Conversation{Adapt: true}))
		if want := tok.Encode("<|endoftext|>Hi"); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", source, got, want)
		}
	}
}
