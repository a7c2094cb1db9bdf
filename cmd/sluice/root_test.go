package main

import (
	"os"
	"path/filepath"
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
		"--layers":       "these commands have it: inspect, pull, serve, worker",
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

func TestAFlagOrKeyThatIsNearNoneGetsNoHint(t *testing.T) {
	t.Parallel()
	config := filepath.Join(t.TempDir(), "sluice.yaml")
	check(t, os.WriteFile(config, []byte("keep_alive: 5m\n"), 0o600))
	sluice(t, "run", "--keep-alive=5m").expectOutput(t, 2, `unknown flag: --keep-alive \(see`)
	sluice(t, "version", "--config", config).expectOutput(t, 2, `unknown key "keep_alive" \(see`)
}

func TestAnUnknownCommandIsAWrongCallWithTheRightHintOrNone(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"completion csh":                  `"csh" for "sluice completion"; use one of bash, fish, powershell, zsh`,
		"completion --log-level=warn csh": `unknown command "csh"`,
		"list":                            `did you mean "sluice models list"\?`,
		"ls --json":                       `did you mean "sluice models list"\?`,
		"rm org/repo --yes":               `did you mean "sluice models rm"\?`,
		"ps":                              `did you mean "sluice stats"\?`,
		"sevre --model a.gguf":            `did you mean "sluice serve"\?`,
		"models lsit":                     `did you mean "sluice models list"\?`,
		"help rm":                         `did you mean "sluice models rm"\?`,
		"push":                            `"push" for "sluice" \(see`,
	} {
		sluice(t, strings.Fields(line)...).expectOutput(t, 2, want)
	}
	for _, line := range []string{"", "completion", "completion bash", "help", "help models rm", "models", "--version"} {
		sluice(t, strings.Fields(line)...).expectOutput(t, 0, "sluice")
	}
}

func TestASizeOfZeroIsNotReadAsAuto(t *testing.T) {
	t.Parallel()
	for _, line := range []string{
		"resize --memory=0", "resize --memory=0GiB", "resize --memory=0.5", "run --memory=0", "serve --queue-storage=0", "serve --result-storage=0",
	} {
		sluice(t, append(strings.Fields(line), "--help")...).expectOutput(t, 2, "above 0, .* or auto")
	}
}
