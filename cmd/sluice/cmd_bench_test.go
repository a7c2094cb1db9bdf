package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sluice/sluice/cmd/sluice/internal/bench"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestBenchGivesTheSameOutputHereAndThroughNATS(t *testing.T) {
	t.Parallel()
	model := testmodel.GGUF(t, "moe", "q8_0")
	measure := func(more ...string) (row bench.Row) {
		got := sluice(t, append([]string{"bench", "-p", "40", "-n", "6", "-c", "3", "-r", "2", "--json"}, more...)...)
		if err := json.Unmarshal([]byte(got.stdout), &row); err != nil || got.status != 0 || row.Tokens != 6 {
			t.Fatalf("%v gave %+v", more, got)
		}
		return row
	}
	server := background(t, command(t, "serve", "--model", model))
	server.awaitServing()
	local, remote := measure("--model", model), measure("--model", model, "--nats", server.url("nats"))
	if local.PromptTokens != 40 || local.OutputHash != remote.OutputHash || local.PeakMemoryBytes == 0 ||
		remote.PeakMemoryBytes != 0 {
		t.Errorf("here %+v, and through NATS %+v", local, remote)
	}
	if guessed := measure("--nats", server.url("nats")); guessed.PromptTokens < 20 || guessed.PromptTokens > 80 {
		t.Errorf("without a tokenizer, prompts had %v tokens", guessed.PromptTokens)
	}
	if got := sluice(t, "bench", "--model", model, "-p", "5000"); got.status != 1 ||
		!strings.Contains(got.stderr, "context_exceeded") {
		t.Errorf("too long a prompt gave %+v", got)
	}
	if got := sluice(t, "bench", "-c", "1,0"); got.status != 2 {
		t.Errorf("no streams gave %+v", got)
	}
}
