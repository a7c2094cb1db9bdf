package main

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestLayersThatCannotWorkAreRefused(t *testing.T) {
	t.Parallel()
	model := testmodel.GGUF(t, "moe", "q8_0")
	for _, test := range []struct {
		call    string
		status  int
		mention string
	}{
		{"worker --stage decode --layers 0-1", 2, "--layers needs the stage prefill too"},
		{"worker --stage postprocess --layers 1/2", 2, "--layers needs the stage prefill too"},
		{"worker --layers 2-1", 2, "such as 0-11"},
		{"worker --layers 0/2", 2, "such as 1/2"},
		{"worker --layers auto --rejoin-timeout 2d", 2, "--rejoin-timeout can be at most 24h"},
		{"inspect --layers automatic", 2, "nor auto"},
		{"serve --layers auto --prefix-cache-disk 1G", 1, "--prefix-cache-disk"},
		{"serve --layers auto --context 99999", 1, "--context is 99999"},
		{"serve --layers 1-3", 1, "its layers are 0-2"},
		{"serve --layers 1/4", 1, "3 layers do not make 4 parts"},
		{"serve --layers 1/2 --prefix-cache-disk 1G", 1, "--prefix-cache-disk"},
	} {
		if got := sluice(t, append(strings.Fields(test.call), "--model", model)...); got.status != test.status ||
			!strings.Contains(got.stderr, test.mention) {
			t.Errorf("%s ended with status %d and\n%s", test.call, got.status, got.stderr)
		}
	}
}

func TestWhatASplitModelLacksIsNamed(t *testing.T) {
	t.Parallel()
	model := testmodel.GGUF(t, "moe", "q8_0")
	front := background(t, command(t, "orchestrator", "--no-worker-timeout", "1ms"))
	url := front.url("nats")
	part := func(name, layers, model string) *process {
		return background(t, command(t, "worker", "--stage", "prefill,decode", "--layers", layers, "--nats", url,
			"--model", model, "--replica", name, "--health-listen", "127.0.0.1:0", "--shm-dir", t.TempDir()))
	}
	leader := part("a", "0-1", model)
	isNamedEverywhere := func(fault string) {
		t.Helper()
		for _, p := range []*process{leader, front} {
			eventually(t, "/health and the log say "+fault, func() bool {
				_, body := get(t, p.url("http")+"/health", "")
				return strings.Contains(body, fault) && !strings.Contains(body, "serving") && strings.Contains(p.wholeLog(), fault)
			})
		}
		if stats := sluice(t, "stats", "--nats", url); !strings.Contains(strings.Join(strings.Fields(stats.stdout), " "), fault) {
			t.Errorf("the stats do not say %q:\n%s", fault, stats.stdout)
		}
		if err := request(t, connect(t, url), "Hi").Err(); err == nil || !strings.Contains(err.Error(), "no_worker") ||
			!strings.Contains(err.Error(), fault) {
			t.Errorf("a job got %v, want %q", err, fault)
		}
	}
	isNamedEverywhere("layers 2-2 have no worker")
	part("b", "2", testmodel.GGUF(t, "moe", "bf16"))
	isNamedEverywhere("b, with layers 2-2, has another model")
	part("c", "1-2", model)
	isNamedEverywhere("layers 0-1 of a overlap layers 1-2 of c")

	part("d", "2", model).awaitServing()
	front.awaitServing()
	check(t, request(t, connect(t, url), `{"prompt":"Hi","max_tokens":2}`).Err())
}
