//go:build integration

package node_test

import (
	"encoding/json"
	"maps"
	"testing"

	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// Granite writes end_line last, though the schema has it first.
func TestRealCallKeepsAnOptionalPropertyThatComesLate(t *testing.T) {
	n := start(t, testmodel.Real(t, "granite", "q8_0"), node.Local{})
	result := run(t, n, parseJob(t, `{"prompt":"Show me notes.txt from line 10 to line 20.","temperature":0,"max_tokens":80,
		"tool_choice":{"type":"function","function":{"name":"read_file"}},
		"tools":[{"type":"function","function":{"name":"read_file","description":"Read lines of a file","parameters":%s}}]}`,
		`{"type":"object","properties":{"end_line":{"type":"integer"},"path":{"type":"string"},"start_line":{"type":"integer"}},
		"required":["path"]}`))
	if len(result.ToolCalls) != 1 {
		t.Fatalf("got %+v", result)
	}
	var got map[string]any
	check(t, json.Unmarshal([]byte(result.ToolCalls[0].Function.Arguments), &got))
	if !maps.Equal(got, map[string]any{"path": "notes.txt", "start_line": 10.0, "end_line": 20.0}) {
		t.Errorf("got %v", got)
	}
}
