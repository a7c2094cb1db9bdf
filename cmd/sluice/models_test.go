package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/hub/hubtest"
	"github.com/sluice/sluice/internal/testmodel"
)

func TestPerplexityWarnsOfLineEndsThatChangeIt(t *testing.T) {
	t.Parallel()
	for end, warns := range map[string]bool{"\n": false, "\r\n": true} {
		text := writeFile(t, "text.txt", strings.Repeat("Why is the sky blue?"+end, 3))
		got := sluice(t, "perplexity", text, "--model", testmodel.GGUF(t, "moe", "q8_0"), "--window", "8", "--windows", "2")
		if !strings.HasSuffix(got.stdout, "over 6 tokens\n") || strings.Contains(got.stderr, "CRLF") != warns {
			t.Errorf("%q: got %+v", end, got)
		}
	}
}

func TestPullConvertAndInspect(t *testing.T) {
	t.Parallel()
	checkpoint := testmodel.Dir(t, "moe")
	pull := command(t, "pull", hubtest.Repo)
	pull.Env = append(pull.Env, "HF_HUB_OFFLINE=0", "HF_ENDPOINT="+hubtest.Start(t, os.DirFS(checkpoint), nil).URL)
	pulled := strings.TrimSpace(finish(t, pull, "").stdout)
	converted := filepath.Join(t.TempDir(), "a new folder", "model.gguf")
	sluice(t, "convert", checkpoint, "--quant", "q4_0", "-o", converted)
	for path, want := range map[string]string{pulled: `"name":"org/repo"`, converted: `"Q4_0":`} {
		if got := sluice(t, "inspect", "--json", path); !strings.Contains(got.stdout, want) {
			t.Errorf("want %s, got %+v", want, got)
		}
	}

	check(t, os.Truncate(converted, 100_000))
	for want, args := range map[string][]string{
		"cut off":        {"inspect", converted},
		"GGUF already":   {"convert", pulled, "-o", converted},
		"ends in .gguf":  {"convert", checkpoint, "-o", filepath.Join(checkpoint, "model.safetensors")},
		"HF_HUB_OFFLINE": {"pull", "org/absent"},
	} {
		if got := sluice(t, args...); got.status == 0 || !strings.Contains(got.stderr, want) || strings.Count(got.stderr, "\n") != 1 {
			t.Errorf("want one line with %q, got %+v", want, got)
		}
	}
}
