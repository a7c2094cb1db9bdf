package openai

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

type emit = func(client.Delta) error

// script is a pipeline whose answers a test writes.
type script func(ctx context.Context, job client.Job, onDelta emit) client.Result

func (s script) RunRequest(ctx context.Context, request *intake.Request,
	onEvent func(intake.Event) error) (answers []intake.Answer, err error) {
	for i := range len(request.Prompts) * request.Choices {
		result := s(ctx, request.Prompts[i/request.Choices],
			func(delta client.Delta) error { return onEvent(intake.Event{Job: i, Delta: delta}) })
		if result.Error != nil {
			return nil, result.Error
		}
		answers = append(answers, intake.Answer{Result: result})
	}
	return answers, nil
}

func (script) FindModel(string, client.Ability) (client.Model, error) {
	return client.Model{Name: "m", Context: 99}, nil
}

func post(t *testing.T, keepAlive time.Duration, run script, path, body string) *http.Response {
	t.Helper()
	runner := dialect.Runner{Pipeline: run, WriteTimeout: time.Minute, KeepAlive: keepAlive}
	handle := runner.Handler(map[string]dialect.Dialect{"chat/completions": Chat(), "completions": Completions()}[path])
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		handle(w, r, body)
	}))
	t.Cleanup(server.Close)
	response, err := http.Post(server.URL+"/v1/"+path, "application/json", strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { response.Body.Close() })
	return response
}

func bodyOf(response *http.Response) string {
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func chat(more string) string { return `{"messages":[{"role":"user","content":"Hi"}]` + more + `}` }

func TestRequestsBecomeJobs(t *testing.T) {
	for body, want := range map[string]string{
		`{"model":"any","made_up":1,"tools":null,"stop":null,"n":null,"audio":null,"modalities":["text"],"response_format":null,"tool_choice":null,
		  "messages":[{"role":"developer","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]},{"role":"assistant","content":null}]}`: `{"model":"any","messages":[{"role":"developer","content":"a\nb"},{"role":"assistant","content":""}]}`,
		chat(`,"user":"u","safety_identifier":"v"`): `"user":"1:u:v"}`,
		chat(`,"safety_identifier":"v"`):            `"user":"v"}`,
		chat(`,"n":2,"seed":-2,"max_tokens":1,"max_completion_tokens":2,"top_k":-1,"stop":["","x"],"logprobs":true,"cache_salt":"s","user":"u","priority":-3`): `"max_tokens":2,"top_k":-1,"stop":["x"],"logprobs":0,"seed":9007199254740990,"user":"u","cache_salt":"s","priority":-3}`,
		`{"prompt":["a","b"]}`:                                       `{"prompt":"b","raw":true,"max_tokens":16}`,
		`{"prompt":[[1],[2,3]]}`:                                     `{"prompt":[2,3],`,
		`{"prompt":[1,2]}`:                                           `{"prompt":[1,2],`,
		`{"prompt":[]}`:                                              "prompt must be",
		`{"prompt":"a","suffix":"b"}`:                                "suffix is not supported",
		`{"prompt":"a","n":129}`:                                     "at most 128",
		chat(`,"temperature":"hot"`):                                 "temperature must be a number",
		chat(`,"logit_bias":{"a":1}`):                                `the keys of logit_bias must be token ids, such as "42" (found "a")`,
		chat(`,"logit_bias":{"1":"a"}`):                              "the values of logit_bias must be numbers",
		chat(`,"max_completion_tokens":0`):                           "max_completion_tokens must be from 1",
		chat(`,"seed":9223372036854775808`):                          "seed is out of range (found 9223372036854775808)",
		chat(`,"top_p":1e999`):                                       "top_p is out of range",
		chat(`,"seed":1.5`):                                          "seed must be a whole number",
		chat(`,"top_logprobs":2`):                                    "top_logprobs",
		chat(`,"tool_choice":"required"`):                            "there are no tools",
		chat(`,"modalities":["audio"]`):                              "modalities is not supported",
		chat(`,"tools":[{"type":"custom"}]`):                         "tools[0]",
		`{"messages":[{"role":"user","content":[{"type":"file"}]}]}`: `messages[0].content has a part of the type "file"`,
	} {
		parse := parseCompletion
		if strings.Contains(body, "messages") {
			parse = parseChat
		}
		var got []byte
		if r, err := parse([]byte(body)); err != nil {
			got = []byte(err.Error())
		} else if err := r.Prompts[0].Validate(); err != nil {
			got = []byte(err.Error())
		} else {
			got, _ = wire.Marshal(r.Prompts[len(r.Prompts)-1])
		}
		if !strings.Contains(string(got), want) {
			t.Errorf("%s:\n got %s\nwant %s", body, got, want)
		}
	}
}

func TestNoTextOfAMessageIsDropped(t *testing.T) {
	for fields, want := range map[string]client.Message{
		`"reasoning_content":"a","reasoning":"b"`: {ReasoningContent: "a\n\nb"},
		`"reasoning_content":"a","reasoning":"a"`: {ReasoningContent: "a"},
		`"reasoning":"b"`:                         {ReasoningContent: "b"},
		`"reasoning_content":"a","reasoning":"b","content":[{"type":"thinking","thinking":"c"}]`: {ReasoningContent: "a\n\nb\n\nc"},
		`"reasoning_content":"a","reasoning":"b","content":[{"type":"thinking","thinking":"a"}]`: {ReasoningContent: "a\n\nb"},
		`"content":[{"type":"reasoning","reasoning":"a","text":"b"}]`:                            {ReasoningContent: "a\n\nb"},
		`"content":"a","refusal":"b"`: {Content: "a\n\nb"},
	} {
		r, err := parseChat([]byte(`{"messages":[{"role":"assistant",` + fields + `}]}`))
		if err != nil {
			t.Fatal(err)
		}
		if got := r.Prompts[0].Messages[0]; got.Content != want.Content || got.ReasoningContent != want.ReasoningContent {
			t.Errorf("%s: got %+v, want %+v", fields, got, want)
		}
	}
}

func TestFailuresKeepTheirStatusWhenStreaming(t *testing.T) {
	for failure, status := range map[*client.Error]int{
		client.ErrInvalidJob: 400, client.ErrContextExceeded: 400, client.ErrOverloaded: 429, client.ErrNoWorker: 503,
		client.ErrStageFailed: 500,
	} {
		for _, more := range []string{"", `,"stream":true,"n":2`} {
			response := post(t, time.Hour, func(context.Context, client.Job, emit) client.Result {
				return protocol.Failure("", failure.Withf("why"))
			}, "chat/completions", chat(more))
			body, retry := bodyOf(response), response.Header.Get("Retry-After")
			if response.StatusCode != status || !strings.Contains(body, `"message":"why","param":null,"type":`) ||
				(retry != "") != failure.Retryable {
				t.Errorf("%v: got %d, Retry-After %q and %s", failure, response.StatusCode, retry, body)
			}
		}
	}
}

func TestAStreamThatFailsDoesNotLookWhole(t *testing.T) {
	body := bodyOf(post(t, time.Hour, func(_ context.Context, _ client.Job, onDelta emit) client.Result {
		_ = onDelta(client.Delta{Reasoning: "Hm"})
		return protocol.Failure("", client.ErrStageFailed)
	}, "chat/completions", chat(`,"stream":true`)))
	if !strings.Contains(body, `"reasoning_content":"Hm"`) || !strings.Contains(body, `data: {"error":`) ||
		strings.Contains(body, "[DONE]") {
		t.Error(body)
	}
}

func TestEmptyDeltasFlowUntilTheClientHangsUp(t *testing.T) {
	cancelled := make(chan struct{})
	response := post(t, time.Millisecond, func(ctx context.Context, _ client.Job, _ emit) client.Result {
		<-ctx.Done()
		close(cancelled)
		return protocol.Failure("", client.ErrCancelled)
	}, "chat/completions", chat(`,"stream":true`))
	lines := bufio.NewReader(response.Body)
	for _, want := range []string{`"delta":{"content":"","role":"assistant"}`, "\n", `"delta":{},"finish_reason":null`} {
		if line, err := lines.ReadString('\n'); !strings.Contains(line, want) {
			t.Fatalf("got %q and %v", line, err)
		}
	}
	response.Body.Close()
	<-cancelled
}

func TestAPromptCountsOnceForAllItsChoices(t *testing.T) {
	body := bodyOf(post(t, time.Hour, func(context.Context, client.Job, emit) client.Result {
		return client.Result{Text: "!", Usage: &client.Usage{PromptTokens: 10, CompletionTokens: 1, CachedTokens: 4}}
	}, "completions", `{"prompt":["a","b"],"n":3,"echo":true}`))
	if !strings.Contains(body,
		`{"completion_tokens":6,"prompt_tokens":20,"prompt_tokens_details":{"cached_tokens":8},"total_tokens":26}`) ||
		!strings.Contains(body, `"index":3,"logprobs":null,"text":"b!"`) {
		t.Error(body)
	}
}

func FuzzRequest(f *testing.F) {
	f.Add(chat(`,"n":2,"tools":[{"function":{"name":"f"}}],"tool_choice":"auto","response_format":{"type":"json_object"},"prompt":[[1]]`))
	f.Fuzz(func(t *testing.T, body string) {
		for _, parse := range []func([]byte) (*dialect.Request, error){parseChat, parseCompletion} {
			if r, err := parse([]byte(body)); err != nil {
				if status := dialect.FailureOf(err).Status; status != http.StatusBadRequest {
					t.Errorf("%v has the status %d", err, status)
				}
			} else if jobs := len(r.Prompts) * r.Choices; jobs > maxChoices {
				t.Errorf("%d jobs", jobs)
			}
		}
	})
}
