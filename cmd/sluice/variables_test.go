package main

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// warnedOf returns the suggestion for each variable that 'sluice version' warns of.
func warnedOf(t *testing.T, settings ...string) (suggestions map[string]string, stderr string) {
	t.Helper()
	cmd := command(t, "version")
	cmd.Env = append(cmd.Env, settings...)
	got := finish(t, cmd, "")
	got.succeeded(t)
	suggestions = map[string]string{}
	for _, match := range regexp.MustCompile(`unknown variable(?:; did you mean (\w+)\?)?" variable=(\S+)`).FindAllStringSubmatch(got.stderr, -1) {
		suggestions[match[2]] = match[1]
	}
	return suggestions, got.stderr
}

func TestAMisspeltVariableGetsAWarningWithoutItsValue(t *testing.T) {
	t.Parallel()
	want := map[string]string{
		"SLUICE_MAX_BACTH": "SLUICE_MAX_BATCH", "SLUICE_NATS_TOKN": "SLUICE_NATS_TOKEN", "SLUICE_MAX-TOKENS": "SLUICE_MAX_TOKENS",
		"SLUICE_PORT": "SLUICE_LISTEN", "SLUICE_CTX_SIZE": "SLUICE_CONTEXT", "SLUICE_MODLE": "SLUICE_MODEL", //nolint:misspell // a user's slip
		"SLUICE_NUM_PARALLEL": "SLUICE_MAX_BATCH", "SLUICE_HOST": "SLUICE_LISTEN", "SLUICE_MODELS": "SLUICE_CACHE_DIR",
		"SLUICE_DEBUG": "SLUICE_LOG_LEVEL", "SLUICE_CONTEXT_LENGTH": "SLUICE_CONTEXT", "SLUICE_KV_CACHE_TYPE": "SLUICE_KV_TYPE",
		"SLUICE_MAX_QUEUE": "SLUICE_QUEUE_LIMIT", "SLUICE_ORIGINS": "SLUICE_ALLOW_ORIGIN",
		"SLUICE_KEEP_ALIVE": "", "SLUICE_FLASH_ATTENTION": "", "SLUICE_MAX_LOADED_MODELS": "", "SLUICE_HOME": "",
	}
	var settings []string
	for name := range want {
		settings = append(settings, name+"=s3cret")
	}
	if got, stderr := warnedOf(t, settings...); !maps.Equal(got, want) || strings.Contains(stderr, "s3cret") {
		t.Errorf("got %s", stderr)
	}
}

func TestVariablesOfOtherCommandsTheDocsAndKubernetesGetNoWarning(t *testing.T) {
	t.Parallel()
	settings := strings.Fields(`SLUICE_EMPTY= SLUICE_WINDOW=8 SLUICE_SERVICE_HOST=10.0.0.1 SLUICE_SERVICE_PORT=8000
		SLUICE_SERVICE_PORT_HTTP=8000 SLUICE_PORT=tcp://10.0.0.1:8000 SLUICE_PORT_8000_TCP=tcp://10.0.0.1:8000
		SLUICE_PORT_8000_TCP_PROTO=tcp SLUICE_NATS_PORT=tcp://10.0.0.2:4222 SLUICE_NATS_SERVICE_HOST=10.0.0.2
		SLUICE_NATS_PORT_4222_TCP_ADDR=10.0.0.2`)
	for _, name := range repositoryFiles(t, `^(README\.md|docs/.*\.md|deploy/.*\.(ya?ml|service|env)|deploy/.*Dockerfile)$`) {
		prose := regexp.MustCompile(`(?m)^.*unknown variable.*$`).ReplaceAllString(readRepositoryFile(t, name), "")
		for _, variable := range captures(`(SLUICE_[A-Z_]*[A-Z])\b`, prose) {
			if !strings.Contains(strings.Join(settings, " "), variable+"=") {
				settings = append(settings, variable+"=1")
			}
		}
	}
	settings = append(settings, "SLUICE_CONFIG=", "SLUICE_LOG_FORMAT=text", "SLUICE_LOG_LEVEL=info") // which 'version' reads
	if _, stderr := warnedOf(t, settings...); stderr != "" {
		t.Error(stderr)
	}
}

func TestOtherProgramsVariablesAreNotComparedWithFlags(t *testing.T) {
	a, root := &app{log: slog.New(slog.DiscardHandler)}, &cobra.Command{}
	root.Flags().Int("max-batch", 0, "")
	allocations := func() float64 { return testing.AllocsPerRun(1, func() { a.warnOfUnknownVariables(root) }) }
	before := allocations()
	const count = 2000
	for i := range count {
		t.Setenv(fmt.Sprint("OTHER_", i), "1")
	}
	if more := allocations() - before; more >= count {
		t.Errorf("%d variables take %.0f more allocations", count, more)
	}
}

func TestAServerWithoutATokenWarnsOfAnAPIKey(t *testing.T) {
	t.Parallel()
	config := filepath.Join(t.TempDir(), "sluice.yaml")
	check(t, os.WriteFile(config, []byte("api_key: s3cret\n"), 0o600))
	for settings, warns := range map[string]bool{
		"SLUICE_API_KEY=s3cret": true, "SLUICE_CONFIG=" + config: true, "SLUICE_API_KEY=s3cret\nSLUICE_TOKEN=s3cret": false, "SLUICE_API_KEY=": false,
	} {
		cmd := command(t, "orchestrator")
		cmd.Env = append(cmd.Env, strings.Split(settings, "\n")...)
		server := background(t, cmd)
		server.await("ready")
		if log := server.wholeLog(); strings.Contains(log, "SLUICE_TOKEN") != warns || strings.Contains(log, "s3cret") {
			t.Errorf("with %q, the log is %s", settings, log)
		}
		server.kill()
	}
}
