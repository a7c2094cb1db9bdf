package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/text/callform/formtest"
)

// In each API, a turn gives the reasoning and the call, and the call's result then gives the answer.
func TestEveryFormOfCallsGoesThroughEveryAPI(t *testing.T) {
	const (
		arguments = `{"city": "Zürich", "days": 2}`
		schema    = `{"type":"object","properties":{"city":{"type":"string"},"days":{"type":"integer"}},"required":["city"]}`
		question  = `{"role":"user","content":"Weather?"}`
	)
	quoted := fmt.Sprintf("%q", arguments)
	// A body takes further messages and fields. In the messages of a round, @ stands for the call's id.
	apis := []struct{ path, body, forced, call, round string }{{
		path:   "chat/completions",
		body:   `{"messages":[` + question + `%s],"tools":[{"type":"function","function":{"name":"weather","parameters":` + schema + `}}]%s}`,
		forced: `,"tool_choice":"required"`, call: `"arguments":` + quoted,
		round: `,{"role":"assistant","tool_calls":[{"id":"@","type":"function","function":{"name":"weather","arguments":` + quoted + `}}]},
			{"role":"tool","tool_call_id":"@","content":"sunny"}`,
	}, {
		path:   "responses",
		body:   `{"input":[` + question + `%s],"tools":[{"type":"function","name":"weather","strict":true,"parameters":` + schema + `}]%s}`,
		forced: `,"tool_choice":{"type":"function","name":"weather"}`, call: `"arguments":` + quoted,
		round: `,{"type":"function_call","call_id":"@","name":"weather","arguments":` + quoted + `},
			{"type":"function_call_output","call_id":"@","output":"sunny"}`,
	}, {
		path: "messages",
		body: `{"model":"m","max_tokens":2000,"thinking":{"type":"enabled","budget_tokens":1024},"messages":[` + question + `%s],
			"tools":[{"name":"weather","input_schema":` + schema + `}]%s}`,
		forced: `,"tool_choice":{"type":"any"}`, call: `"input":{"city":"Zürich","days":2}`,
		round: `,{"role":"assistant","content":[{"type":"tool_use","id":"@","name":"weather","input":` + arguments + `}]},
			{"role":"user","content":[{"type":"tool_result","tool_use_id":"@","content":"sunny"}]}`,
	}}
	callID := regexp.MustCompile(`call_[0-9a-f]{16}`)
	for _, family := range append(formtest.Families(), formtest.Inkling()) {
		t.Run(family.Name, func(t *testing.T) {
			url := serveModel(t, testmodel.Scripted(t, testmodel.Script{
				Family: family.Name, Reasoning: "Let me see.", Tool: "weather", Arguments: arguments, Result: "sunny", Answer: "It is mild.",
			}))
			for _, api := range apis {
				ask := func(messages, fields string) string {
					return postJSON(t, url+"/v1/"+api.path, fmt.Sprintf(api.body, messages, fields))
				}
				var got string
				for _, fields := range []string{"", api.forced} {
					if got = ask("", fields); !strings.Contains(got, api.call) || !strings.Contains(got, `"Let me see."`) {
						t.Errorf("%s%s: got %s", api.path, fields, got)
					}
				}
				if got = ask(strings.ReplaceAll(api.round, "@", callID.FindString(got)), ""); !strings.Contains(got, `"It is mild."`) {
					t.Errorf("%s: the result gave %s", api.path, got)
				}
				if got = streamedArguments(t, ask("", `,"stream":true`)); got != arguments {
					t.Errorf("%s: streamed %s", api.path, got)
				}
			}
		})
	}
}

func postJSON(t *testing.T, url, body string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	check(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	check(t, err)
	return string(answer)
}

// streamedArguments joins the fragments of a call in the events of any API.
func streamedArguments(t *testing.T, events string) (joined string) {
	fragment := regexp.MustCompile(`(?:"function":\{[^{}]*?"arguments"|"partial_json"|"delta"):("(?:[^"\\]|\\.)*")`)
	for line := range strings.Lines(events) {
		if match := fragment.FindStringSubmatch(line); match != nil && !strings.Contains(line, "reasoning") {
			var text string
			check(t, json.Unmarshal([]byte(match[1]), &text))
			joined += text
		}
	}
	return joined
}
