package main

import (
	"strings"
	"testing"
)

func TestAnUnknownFlagGetsAHint(t *testing.T) {
	t.Parallel()
	for flag, hint := range map[string]string{
		"--temp":         `did you mean "--temperature"?`,
		"--max-tokns":    `did you mean "--max-tokens"?`,
		"--ctx-size":     `did you mean "--context"?`,
		"--n-predict":    `did you mean "--max-tokens"?`,
		"--cache-type-k": `did you mean "--kv-type"?`,
		"--layers":       "these commands have it: inspect, serve, worker",
	} {
		if got := sluice(t, "run", flag, "1"); got.status != 2 || !strings.Contains(got.stderr, hint) {
			t.Errorf("%s: status %d, %s", flag, got.status, got.stderr)
		}
	}
}

func TestASecondModelIsRefusedWhereOnlyOneIsLoaded(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"run", "bench", "convert", "inspect", "perplexity", "pull", "tokenize", "experts pack", "experts calibrate"} {
		got := sluice(t, append(strings.Fields(command), "-m", "./a.gguf", "--model", "./b.gguf")...)
		if got.status != 2 || !strings.Contains(got.stderr, "--model") || !strings.Contains(got.stderr, "takes one model") {
			t.Errorf("%s: status %d, %s", command, got.status, got.stderr)
		}
	}
}
