package responses

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

const keepAlive = time.Minute

// script is a pipeline that streams deltas, and ends with a result or a failure.
type script struct {
	deltas  []client.Delta
	pause   time.Duration // before each delta, and before the end
	result  client.Result
	failure error
}

func (s script) RunRequest(_ context.Context, _ *intake.Request, onEvent func(intake.Event) error) ([]intake.Answer, error) {
	answer := intake.Answer{Result: s.result}
	answer.Model = "m"
	for _, delta := range s.deltas {
		time.Sleep(s.pause)
		if onEvent == nil {
			answer.Packed.Append(delta.Logprobs)
		} else if err := onEvent(intake.Event{Delta: delta}); err != nil {
			return nil, err
		}
	}
	time.Sleep(s.pause)
	return []intake.Answer{answer}, s.failure
}

func (script) FindModel(string, client.Ability) (client.Model, error) {
	return client.Model{Name: "m", Context: 99}, nil
}

func post(t rapid.TB, s script, body string) *httptest.ResponseRecorder {
	t.Helper()
	return postAs(intake.Caller{}, s, body)
}

func postAs(caller intake.Caller, s script, body string) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	request := httptest.NewRequestWithContext(intake.WithCaller(context.Background(), caller), http.MethodPost, "/", nil)
	dialect.Runner{Pipeline: s, WriteTimeout: time.Minute, KeepAlive: keepAlive}.Handler(Create())(recorder, request, []byte(body))
	return recorder
}

func jobOf(body []byte) (client.Job, error) {
	request, err := parseCreate(body)
	if err != nil {
		return client.Job{}, err
	}
	return request.Prompts[0], nil
}

func decode(t rapid.TB, text string) (value object) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

func whole(t rapid.TB, s script, body string) object {
	t.Helper()
	return decode(t, post(t, s, body).Body.String())
}

// stream returns the events of an answer, which must be numbered, and named as their data says.
func stream(t rapid.TB, s script, body string) (events []object) {
	t.Helper()
	text := post(t, s, `{"stream":true,`+body[1:]).Body.String()
	for i, lines := range strings.Split(strings.TrimSuffix(text, "\n\n"), "\n\n") {
		name, data, _ := strings.Cut(strings.TrimPrefix(lines, "event: "), "\ndata: ")
		event := decode(t, data)
		if event["type"] != name || event["sequence_number"] != float64(i) {
			t.Fatalf("event %d is %s", i, lines)
		}
		events = append(events, event)
	}
	return events
}

// names joins the types of events, without their common start.
func names(events []object) string {
	var types []string
	for _, event := range events {
		types = append(types, strings.TrimPrefix(event["type"].(string), "response."))
	}
	return strings.Join(types, " ")
}

func last(events []object) (response object) { return events[len(events)-1]["response"].(object) }

// output returns a response's items as JSON, without their random ids.
func output(response object) string {
	for _, item := range response["output"].([]any) {
		delete(item.(object), "id")
	}
	encoded, _ := json.Marshal(response["output"]) // it was JSON before
	return string(encoded)
}

func toolCall(id, name, arguments string) client.ToolCall {
	return client.ToolCall{ID: id, Type: "function", Function: client.FunctionCall{Name: name, Arguments: arguments}}
}

// answering returns the script that streams a result in pieces of a few characters.
func answering(result client.Result, characters int) script {
	s := script{result: result}
	add := func(text string, delta func(piece string) client.Delta) {
		for piece := range slices.Chunk([]rune(text), characters) {
			s.deltas = append(s.deltas, delta(string(piece)))
		}
	}
	addCall := func(i int, call client.ToolCall) {
		s.deltas = append(s.deltas, client.Delta{ToolCallDeltas: []client.ToolCallDelta{{Index: i, ID: call.ID, Name: call.Function.Name}}})
		add(call.Function.Arguments, func(piece string) client.Delta {
			return client.Delta{ToolCallDeltas: []client.ToolCallDelta{{Index: i, Arguments: piece}}}
		})
	}
	add(result.Reasoning, func(piece string) client.Delta { return client.Delta{Reasoning: piece} })
	add(result.Text, func(piece string) client.Delta { return client.Delta{Text: piece} })
	for i, call := range result.ToolCalls {
		addCall(i, call)
		s.deltas = append(s.deltas, client.Delta{ToolCalls: []client.ToolCall{call}})
	}
	if result.PartialToolCall != nil {
		addCall(len(result.ToolCalls), *result.PartialToolCall)
	}
	return s
}
