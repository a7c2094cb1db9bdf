package openai

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

func TestFieldsOfOtherServersAreHonouredOrRefused(t *testing.T) {
	const schema, enforced = `{"type":"integer"}`, `"response_format":{"type":"json_schema","json_schema":{"schema":{"type":"integer"}}}`
	for fields, want := range map[string]string{
		`"response_format":{"type":"json_object","schema":` + schema + `}`:                   enforced,
		`"response_format":{"type":"json_schema","schema":` + schema + `}`:                   enforced,
		`"response_format":{"type":"json_schema","json_schema":` + schema + `}`:              enforced,
		`"json_schema":{"name":"a","schema":` + schema + `}`:                                 enforced,
		`"json_schema":` + schema + `,"response_format":{"type":"json_object"}`:              enforced,
		`"guided_json":"{\"type\":\"integer\"}","response_format":{"type":"text"}`:           enforced,
		`"structured_outputs":{"json":` + schema + `}`:                                       enforced,
		`"response_format":{"type":"json_schema","json_schema":{"schema":{},"strict":true}}`: `{"schema":{},"strict":true}`,
		`"structured_outputs":{"regex":"a+"}`:                                                `{"type":"regex","regex":"a+"}`,
		`"json_schema":{"name":"a"}`:                                                         `"json_schema":{}`,
		`"json_schema":{"name":"a","enum":[1]}`:                                              `{"schema":{"name":"a","enum":[1]}}`,
		`"guided_choice":["a","b"]`:                                                          `{"type":"choice","choices":["a","b"]}`,
		`"n_predict":5,"max_tokens":9`:                                                       `"max_tokens":5`,
		`"n_predict":-1,"max_tokens":9,"typical_p":1.0,"vllm_xargs":{},"bad_words":[]`:       `"Hi"}]}`,
		`"min_tokens":2,"stop_token_ids":[7]`:                                                `"min_tokens":2,"stop_token_ids":[7]`,
		`"repeat_penalty":1.1`:                                                               `"repetition_penalty":1.1,"repetition_window":64`,
		`"repeat_penalty":1.1,"repeat_last_n":-1`:                                            `"repetition_penalty":1.1}`,
		`"repeat_penalty":1.1,"repeat_last_n":0`:                                             `"repetition_penalty":1}`,
		`"add_generation_prompt":true`:                                                       `"continue_final_message":false`,

		`"guided_regex":"a","json_schema":{}`:                                                  "guided_regex cannot go with json_schema",
		`"guided_regex":"a","response_format":{"type":"json_object"}`:                          "guided_regex cannot go with response_format",
		`"response_format":{"type":"text","schema":{}}`:                                        "response_format has a schema",
		`"structured_outputs":{"grammar":"root ::= a"}`:                                        "structured_outputs.grammar is not supported",
		`"json_schema":{"name":"a","parameters":{}}`:                                           `json_schema.schema is missing, and "parameters" is unknown`,
		`"response_format":{"type":"json_schema","json_schema":{"schema":{},"strict":"true"}}`: "json_schema.strict must be true or false",
		`"repeat_penalty":-1`:                                                                  "repeat_penalty must be above 0",
		`"grammar":"root ::= a"`:                                                               "grammar is not supported",
		`"bad_words":["a"]`:                                                                    "bad_words is not supported",
		`"web_search_options":{}`:                                                              "web_search_options is not supported",
		`"echo":true`:                                                                          "echo is not supported",
		`"repeat_penalty":1.1,"repetition_penalty":1.2`:                                        "repeat_penalty cannot go with",
		`"add_generation_prompt":true,"continue_final_message":true`:                           "must be the opposite",
	} {
		var got []byte
		if r, err := parseChat([]byte(chat("," + fields))); err != nil {
			got = []byte(err.Error())
		} else {
			got, _ = wire.Marshal(r.Prompts[0])
		}
		if !strings.Contains(string(got), want) {
			t.Errorf("%s:\n got %s\nwant %s", fields, got, want)
		}
	}
}

func TestReasoningIsKeptUnderEveryName(t *testing.T) {
	for _, fields := range []string{
		`"content":"a","reasoning":"Hm"`, `"content":"a","reasoning_content":"Hm"`,
		`"content":[{"type":"thinking","thinking":"Hm"},{"type":"text","text":"a"}]`,
		`"content":[{"type":"reasoning","text":"Hm"},{"type":"output_text","text":"a"}]`,
	} {
		r, err := parseChat([]byte(`{"messages":[{"role":"assistant",` + fields + `}]}`))
		if err != nil {
			t.Fatal(err)
		}
		if got := r.Prompts[0].Messages[0]; got.Content != "a" || got.ReasoningContent != "Hm" {
			t.Errorf("%s gave %+v", fields, got)
		}
	}
}

func TestAnAnswerHasTheWarningsOfItsBodyAndItsJob(t *testing.T) {
	body := bodyOf(post(t, time.Hour, func(context.Context, client.Job, emit) client.Result {
		return client.Result{Warnings: []string{"response_format.json_schema.schema: not all"}}
	}, "chat/completions", chat(`,"n":2,"top_a":0.1,"guided_json":{}`)))
	if want := `"warnings":["guided_json: not all","the field \"top_a\" is unknown, and was ignored"]`; !strings.Contains(body, want) {
		t.Error(body)
	}
}
