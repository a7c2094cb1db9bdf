package responses

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

func TestEventsComeInTheSpecificationsOrder(t *testing.T) {
	s := answering(client.Result{Reasoning: "Hm.", Text: "Here.", ToolCalls: []client.ToolCall{
		toolCall("1", "crm__find", `{}`), toolCall("2", "patch", `{"input": "+a\n"}`),
	}, Usage: &client.Usage{PromptTokens: 9, CachedTokens: 8, CompletionTokens: 5, ReasoningTokens: 2}}, 99)
	events := stream(t, s, hi(someTools))
	want := "created in_progress " +
		"output_item.added content_part.added reasoning_text.delta reasoning_text.done content_part.done output_item.done " +
		"output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done " +
		"output_item.added function_call_arguments.delta function_call_arguments.done output_item.done " +
		"output_item.added custom_tool_call_input.delta custom_tool_call_input.done output_item.done completed"
	if got := names(events); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	want = `[{"content":[{"text":"Hm.","type":"reasoning_text"}],"status":"completed","summary":[],"type":"reasoning"},` +
		`{"content":[{"annotations":[],"logprobs":[],"text":"Here.","type":"output_text"}],"role":"assistant","status":"completed","type":"message"},` +
		`{"arguments":"{}","call_id":"1","name":"find","namespace":"crm","status":"completed","type":"function_call"},` +
		`{"call_id":"2","input":"+a\n","name":"patch","status":"completed","type":"custom_tool_call"}]`
	if got := output(last(events)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	usage := decode(t, `{"input_tokens":9,"input_tokens_details":{"cached_tokens":8,"cache_write_tokens":0},
		"output_tokens":5,"output_tokens_details":{"reasoning_tokens":2},"total_tokens":14}`)
	if diff := cmp.Diff(usage, last(events)["usage"]); diff != "" {
		t.Error(diff)
	}

	want = "output_item.added reasoning_summary_part.added reasoning_summary_text.delta reasoning_summary_text.done reasoning_summary_part.done"
	if got := names(stream(t, s, hi(`"reasoning":{"summary":"auto"}`))); !strings.Contains(got, want) {
		t.Errorf("with a summary, got %s", got)
	}
}

// An answer is the same streamed or not, its deltas add up to its items, and those become the same message again.
func TestAnswersRoundTrip(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		result := client.Result{Reasoning: rapid.String().Draw(t, "reasoning"), Text: rapid.StringN(1, -1, -1).Draw(t, "text")}
		for i, name := range rapid.SliceOfN(rapid.SampledFrom([]string{"f", "crm__f", "patch", "made_up"}), 0, 3).Draw(t, "calls") {
			result.ToolCalls = append(result.ToolCalls, toolCall(fmt.Sprint(i), name, customArguments(rapid.String().Draw(t, "input"))))
		}
		s := answering(result, rapid.IntRange(1, 9).Draw(t, "characters"))
		body := hi(someTools + rapid.SampledFrom([]string{"", `,"reasoning":{"summary":"auto"}`,
			`,"include":["reasoning.encrypted_content"]`}).Draw(t, "options"))

		events := stream(t, s, body)
		joined := ""
		for _, event := range events {
			switch name := event["type"].(string); {
			case strings.HasSuffix(name, ".delta"):
				joined += event["delta"].(string)
			case name == "response.output_item.done":
				if diff := cmp.Diff(event["item"], last(events)["output"].([]any)[int(event["output_index"].(float64))]); diff != "" {
					t.Fatal(diff)
				}
			case strings.HasSuffix(name, ".done") && event["part"] == nil:
				if !slices.Contains([]any{event["text"], event["arguments"], event["input"]}, any(joined)) {
					t.Fatalf("the deltas %q end with %v", joined, event)
				}
				joined = ""
			}
		}
		sent := output(last(events))
		if want := output(whole(t, s, body)); sent != want {
			t.Fatalf("streamed %s\nwhole    %s", sent, want)
		}

		want := client.Message{Role: "assistant", Content: result.Text, ReasoningContent: result.Reasoning}
		if len(result.ToolCalls) > 0 {
			want.ToolCalls, _ = wire.Marshal(result.ToolCalls)
		}
		job, err := jobOf([]byte(`{"input":` + sent + `}`))
		if diff := cmp.Diff([]client.Message{want}, job.Messages); err != nil || diff != "" {
			t.Fatal(err, diff)
		}
	})
}

func TestWhatIsCutOffNeverLooksFinished(t *testing.T) {
	cut := func(name, arguments string) client.Result {
		return client.Result{PartialToolCall: new(toolCall("1", name, arguments))}
	}
	for _, c := range []struct {
		result       client.Result
		events, item string
	}{
		{client.Result{Text: "On"}, "output_item.done incomplete", `"status":"incomplete","type":"message"`},
		{cut("f", `{"a": 1}`), "function_call_arguments.delta incomplete", `"status":"incomplete","type":"function_call"`},
		{cut("patch", `{"input": "rm -r old`), "custom_tool_call_input.delta incomplete", `[]`},
		{client.Result{ToolCalls: []client.ToolCall{toolCall("1", "f", "{}")}}, "output_item.done incomplete", `"status":"completed"`},
	} {
		c.result.FinishReason = client.FinishLength
		s := answering(c.result, 99)
		events := stream(t, s, hi(someTools))
		if got := names(events); !strings.HasSuffix(got, c.events) {
			t.Errorf("got %s, want it to end with %s", got, c.events)
		}
		for _, response := range []object{last(events), whole(t, s, hi(someTools))} {
			got := output(response)
			if response["status"] != incomplete || fmt.Sprint(response["incomplete_details"]) != "map[reason:max_output_tokens]" ||
				!strings.Contains(got, c.item) || (got == "[]") != strings.Contains(fmt.Sprint(response["warnings"]), "cut off") {
				t.Errorf("got %v, want %s", response, c.item)
			}
		}
	}
}

func TestKeepAlivesRepeatTheOutputSoFar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := answering(client.Result{Text: "Hi"}, 99)
		s.pause = keepAlive * 5 / 2
		events := stream(t, s, hi(`"store":true`))
		want := "created in_progress in_progress output_item.added content_part.added output_text.delta in_progress in_progress output_text.done"
		if got := names(events); !strings.HasPrefix(got, want) {
			t.Fatalf("got  %s\nwant %s", got, want)
		}
		if got := output(last(events[:7])); !strings.Contains(got, `"text":"Hi"`) {
			t.Errorf("a keep-alive has %s", got)
		}
	})
}

func TestFailures(t *testing.T) {
	for _, c := range []struct {
		failure *client.Error
		status  int
		code    string // Codex tries again after the last two
	}{
		{client.ErrContextExceeded, http.StatusBadRequest, "context_length_exceeded"},
		{client.ErrInvalidJob, http.StatusBadRequest, "invalid_prompt"},
		{client.ErrOverloaded, http.StatusTooManyRequests, "rate_limit_exceeded"},
		{client.ErrShutdown, http.StatusServiceUnavailable, "server_error"},
	} {
		if got := post(t, script{failure: c.failure}, hi(`"stream":true`)); got.Code != c.status {
			t.Errorf("before the stream, %v gave %d", c.failure, got.Code)
		}
		s := answering(client.Result{PartialToolCall: new(toolCall("1", "f", "{}"))}, 99)
		s.failure = c.failure.Withf("why")
		events := stream(t, s, hi(someTools))
		if got := names(events); !strings.HasSuffix(got, "arguments.delta error failed") {
			t.Fatalf("got %s", got)
		}
		event, response := events[len(events)-2], last(events)
		if event["message"] != "why" || event["error"].(object)["message"] != "why" || response["status"] != failed ||
			response["error"].(object)["code"] != c.code || !strings.Contains(output(response), incomplete) {
			t.Errorf("%v gave %v and %v", c.failure, event, response)
		}
	}
}

func TestLogprobsAreThoseOfTheText(t *testing.T) {
	s := script{result: client.Result{Reasoning: "Yes?", Text: "Yes €"}}
	for _, step := range [][3]string{ // a token, and the reasoning and the text that it releases
		{"<think>"}, {"Yes?", "Yes?"}, {"</think>"}, {"\n"}, {"Yes", "", "Yes"}, {" \xe2", "", " "}, {"\x82"}, {"\xac", "", "€"}, {""},
	} {
		s.deltas = append(s.deltas, client.Delta{Reasoning: step[1], Text: step[2], Logprobs: []client.Logprob{{Bytes: []byte(step[0])}}})
	}
	body := hi(`"include":["message.output_text.logprobs"]`)
	for _, response := range []object{last(stream(t, s, body)), whole(t, s, body)} {
		var items []struct {
			Content []struct{ Logprobs []struct{ Bytes []byte } }
		}
		if err := json.Unmarshal([]byte(output(response)), &items); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintf("%q", items[1].Content[0].Logprobs); got != `[{"Yes"} {" \xe2"} {"\x82"} {"\xac"}]` {
			t.Errorf("got %s", got)
		}
	}
}

func TestKeptLogprobsCountAgainstTheBudget(t *testing.T) {
	token := client.Delta{Text: "a", Logprobs: []client.Logprob{{Bytes: []byte("a"), Top: make([]client.Logprob, wire.MaxLogprobs)}}}
	caller := intake.Caller{Claim: allowance.New(16 << 10).Claim()}
	got := postAs(caller, script{deltas: slices.Repeat([]client.Delta{token}, 200)}, hi(`"stream":true,"top_logprobs":20`)).Body.String()
	if !strings.Contains(got, "event: response.failed") || !strings.Contains(got, "raise --memory") {
		t.Errorf("the stream ends with %s", got[len(got)-500:])
	}
}
