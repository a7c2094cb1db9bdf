package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

const briefHeading = "Where the time went"

// expectBrief demands the compact table, in at most 20 lines of all output.
func (o outcome) expectBrief(t *testing.T, status int) {
	t.Helper()
	all := o.stdout + o.stderr
	if o.status != status || strings.Count(o.stderr, briefHeading) != 1 || strings.Count(all, "\n") > 20 {
		t.Errorf("exit status %d, want %d and one brief table within 20 lines:\n%s", o.status, status, all)
	}
}

func TestOnePromptGetsABriefTableAndAFileTheSummary(t *testing.T) {
	t.Parallel()
	run := []string{"run", "--model", testmodel.GGUF(t, "moe", "q8_0"), "-n", "4", "--seed", "1"}
	jobs := "--jobs=" + writeFile(t, "jobs.txt", "Hi\nHo\n")
	sluice(t, append(run, "--expert-cache", "50%", "Hi")...).expectBrief(t, 0)
	sluice(t, append(run, jobs, "--log-stats", "brief")...).expectBrief(t, 0)
	for _, args := range [][]string{{jobs}, {"--log-stats", "summary", "Hi"}} {
		if got := sluice(t, append(run, args...)...); !strings.Contains(got.stderr, "Overall Summary") {
			t.Errorf("%v: got %+v", args, got)
		}
	}

	var record struct {
		Brief struct {
			Tokens int                `json:"completion_tokens"`
			Ledger map[string]float64 `json:"ledger_ms"`
		}
	}
	got := sluice(t, append(run, "--ignore-eos", "--log-format", "json", "Hi")...)
	for line := range strings.Lines(got.stderr) {
		check(t, json.Unmarshal([]byte(line), &record))
	}
	if record.Brief.Tokens != 4 || record.Brief.Ledger["prefill"] <= 0 {
		t.Errorf("got %s", got.stderr)
	}
}
