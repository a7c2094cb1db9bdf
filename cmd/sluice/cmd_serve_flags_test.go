package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAServerThatCannotStartSaysWhyOnOneLine(t *testing.T) {
	t.Parallel()
	noDecode := filepath.Join(t.TempDir(), "pipeline.yaml")
	check(t, os.WriteFile(noDecode, []byte("[prefill, postprocess]"), 0o600))
	for mention, args := range map[string][]string{
		"above 0":                            {"--result-ttl", "0"},
		"cannot be turned off":               {"--queue-limit", "0"},
		"order prefill, decode, postprocess": {"--pipeline", noDecode},
		"nonsense":                           {"--listen", "nonsense"},
	} {
		got := sluice(t, append([]string{"orchestrator"}, args...)...)
		if got.status == 0 || !strings.Contains(got.stderr, mention) || strings.Count(got.stderr, "\n") != 1 {
			t.Errorf("%v: exit status %d, and\n%s", args, got.status, got.stderr)
		}
	}
}
