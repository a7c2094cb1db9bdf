package node_test

import (
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestScriptedModelFollowsItsScript(t *testing.T) {
	script := testmodel.Script{
		Reasoning: "I will look it up.", Tool: "weather", Arguments: `{"city": "Zürich"}`, Result: `"sunny"`, Answer: "It is sunny.",
	}
	n := start(t, testmodel.Scripted(t, script), oneThread())
	const job = `{"temperature":2,"tools":[{"type":"function","function":{"name":"weather","parameters":{"type":"object"}}}],
		"messages":[{"role":"user","content":"Weather?"}%s]}`
	const round = `,{"role":"assistant","tool_calls":[{"id":"1","type":"function","function":{"name":"weather","arguments":"{}"}}]},
		{"role":"tool","tool_call_id":"1","content":`

	got := run(t, n, parseJob(t, job, ""))
	if len(got.ToolCalls) != 1 || got.ToolCalls[0].Function.Arguments != script.Arguments || got.Reasoning != script.Reasoning {
		t.Errorf("the question gave %+v", got)
	}
	for result, want := range map[string]string{`"{\"sky\": \"sunny\"}"`: script.Answer, `"no such city"`: testmodel.WrongResult} {
		if got := run(t, n, parseJob(t, job, round+result+"}")); got.Text != want {
			t.Errorf("the result %s gave %q, want %q", result, got.Text, want)
		}
	}
}
