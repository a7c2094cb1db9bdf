//go:build integration && linux

package main

import (
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestOfficialAnthropicClient(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	url := serveModel(t, testmodel.Scripted(t, testmodel.Script{
		Reasoning: "Let me see.", Tool: "get_weather", Arguments: `{"city": "Paris, the capital of France"}`,
		Result: "17 degrees", Answer: "It is mild today. Enjoy it.",
	}), "--token", "the-secret-of-this-test")
	client := isolatedCommand(t, "frameworks-python", "testdata/anthropic_client.py", url, "the-secret-of-this-test")
	finish(t, client, "").succeeded(t)
}
