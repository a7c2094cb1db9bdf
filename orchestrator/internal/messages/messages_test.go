package messages

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

func saying(messages string) string { return `{"max_tokens":9,"messages":[` + messages + `]}` }

func with(more string) string {
	return `{"max_tokens":9,"messages":[{"role":"user","content":"Hi"}],` + more + `}`
}

func bodies() map[string]string {
	const tool = `"tools":[{"name":"f","input_schema":{"z":1,"a":2}}]`
	return map[string]string{
		with(`"system":[{"type":"text","text":"x-anthropic-billing-header: 1"},{"type":"text","text":"a"},{"type":"text","text":"b"}]`): `{"messages":[{"role":"system","content":"a\nb"},{"role":"user"`,
		with(`"system":"x-anthropic-billing-header: 1"`):                        `{"messages":[{"role":"user"`,
		with(`"metadata":{"user_id":"u"},"stop_sequences":["x"],"top_k":3`):     `"top_k":3,"stop":["x"],"reasoning_effort":"none","user":"u"`,
		with(`"thinking":{"type":"enabled","budget_tokens":30000}`):             `"reasoning_effort":"high"`,
		with(`"thinking":{"type":"adaptive"},"output_config":{"effort":"max"}`): `"reasoning_effort":"max"`,
		with(tool): `"tools":[{"type":"function","function":{"name":"f","parameters":{"z":1,"a":2}}}]`,
		with(tool + `,"tool_choice":{"type":"any","disable_parallel_tool_use":true}`): `"tool_choice":"required","parallel_tool_calls":false`,
		with(tool + `,"tool_choice":{"type":"tool","name":"f"}`):                      `"tool_choice":{"type":"function","function":{"name":"f"}}`,
		with(`"output_format":{"type":"json_schema","schema":{}}`):                    `"json_schema":{"schema":{},"strict":true}`,

		saying(`{"role":"user","content":"a"},{"role":"user","content":"b"},{"role":"system","content":"c"}`):                                           `[{"role":"user","content":"a\nb"},{"role":"system","content":"c"}]`,
		saying(`{"role":"system","content":"a","clear_at":"next_user_message"},{"role":"user","content":"b"}`):                                          `[{"role":"user","content":"b"}]`,
		with(`"output_config":{"effort":"high"}`):                                                                                                       `"reasoning_effort":"none"`,
		`{"max_tokens":9,"thinking":{"type":"adaptive"},"messages":[{"role":"user","content":"a"},{"role":"system","output_config":{"effort":"low"}}]}`: `"content":"a"}],"max_tokens":9,"reasoning_effort":"low"`,
		saying(`{"role":"assistant","content":[{"type":"thinking","thinking":"","signature":"sluice:SG0="},{"type":"text","text":"a"},
			{"type":"tool_use","id":"1","name":"f","input":{"z":1,"a":2}}]}`): `"content":"a","reasoning_content":"Hm","tool_calls":[{"id":"1","type":"function","function":{"name":"f","arguments":"{\"z\":1,\"a\":2}"}}]`,
		saying(`{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":"a","is_error":true},
			{"type":"tool_result","tool_use_id":"2"},{"type":"text","text":"b"}]}`): `[{"role":"tool","content":"Error: a","tool_call_id":"1"},{"role":"tool","content":"","tool_call_id":"2"},{"role":"user","content":"b"}]`,
		saying(`{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":[
			{"type":"document","title":"a","source":{"type":"content","content":[{"type":"text","text":"b"}]}},
			{"type":"search_result","title":"c","source":"d","content":[{"type":"text","text":"e"}]}]}]}`): `"content":"a\nb\nc\nd\ne"`,

		`{"messages":[{"role":"user","content":"Hi"}]}`: "max_tokens is missing",
		saying(``):                              "messages must hold",
		saying(`{"role":"tool","content":"a"}`): "messages[0].role must be",
		saying(`{"role":"user"}`):               "messages[0].content is missing",
		saying(`{"role":"user","content":1}`):   "messages[0].content must be a string or an array",
		saying(`{"role":"user","content":[{"type":"text","text":1}]}`):                                                                      "messages[0].content[0].text must be a string",
		saying(`{"role":"user","content":[{"type":"tool_use","id":"1"}]}`):                                                                  `messages[0].content[0] has the type "tool_use"`,
		saying(`{"role":"user","content":[{"type":"document","source":{"type":"url"}}]}`):                                                   `messages[0].content[0].source has the type "url"`,
		saying(`{"role":"user","content":` + strings.Repeat(`[{"type":"compaction","content":`, 9) + `"a"` + strings.Repeat(`}]`, 9) + `}`): "nested deeper",
		with(`"tools":[{"name":"f"}]`):        "tools[0].input_schema must be",
		with(`"tool_choice":{"type":"tool"}`): "tool_choice.name is missing",
		with(`"thinking":{"type":"yes"}`):     "thinking.type must be",
		with(`"mcp_servers":[{}]`):            "mcp_servers is not supported",
	}
}

func TestBodiesBecomeJobs(t *testing.T) {
	for body, want := range bodies() {
		var got []byte
		if r, err := parseCreate([]byte(body), nil); err != nil {
			got = []byte(err.Error())
		} else {
			got, _ = wire.Marshal(r.Prompts[0])
		}
		if !strings.Contains(string(got), want) {
			t.Errorf("%s:\n got %s\nwant %s", body, got, want)
		}
	}
}

// answering is a pipeline with a context of 20 tokens, and one result for every job.
type answering struct{ result client.Result }

func (answering) FindModel(string, client.Ability) (client.Model, error) {
	return client.Model{Name: "m", Context: 20}, nil
}

func (a answering) RunRequest(context.Context, *intake.Request, func(intake.Event) error) ([]intake.Answer, error) {
	return []intake.Answer{{Result: a.result}}, nil
}

func TestResultsBecomeMessages(t *testing.T) {
	cutAfter := func(prompt, completion int) answering {
		usage := &client.Usage{PromptTokens: prompt, CompletionTokens: completion}
		return answering{client.Result{FinishReason: client.FinishLength, Usage: usage}}
	}
	calling := func(arguments string) answering {
		call := client.ToolCall{ID: "1", Function: client.FunctionCall{Name: "f", Arguments: arguments}}
		return answering{client.Result{ToolCalls: []client.ToolCall{call}}}
	}
	for _, c := range []struct {
		pipeline answering
		want     string
	}{
		{cutAfter(11, 9), `"stop_reason":"max_tokens"`},
		{cutAfter(16, 4), `"stop_reason":"model_context_window_exceeded"`},
		{cutAfter(5, 4), `"stop_reason":"max_tokens"`},
		{calling(`{"z": 1, "a": 2}`), `"input":{"z":1,"a":2}`},
		{calling(`z=1`), `"warnings":["content[0].input is empty`},
	} {
		recorder := httptest.NewRecorder()
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil)
		dialect.Runner{Pipeline: c.pipeline}.Handler(Create(c.pipeline))(recorder, request, []byte(with(`"stream":false`)))
		if got := recorder.Body.String(); !strings.Contains(got, c.want) {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func FuzzBody(f *testing.F) {
	for body := range bodies() {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		r, err := parseCreate([]byte(body), nil)
		if err != nil {
			if status := dialect.FailureOf(err).Status; status != http.StatusBadRequest {
				t.Errorf("%v has the status %d", err, status)
			}
		} else if _, err := json.Marshal(r.Prompts[0]); err != nil {
			t.Error(err)
		}
	})
}
