//go:build unix

package main

import (
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestAPromptThatTimesOutOrIsInterruptedShowsItsLedger(t *testing.T) {
	t.Parallel()
	p := startEchoPipeline(t, 3, 1, nil) // which holds the jobs from "1" on
	submit := []string{"submit", "--nats", p.url("nats")}
	sluice(t, append(submit, "0")...).expectBrief(t, 0)

	for _, args := range [][]string{
		append(submit, "--timeout", "50ms", "1"),
		{"run", "--model", testmodel.GGUF(t, "moe", "q8_0"), "--timeout", "1ms", "--ignore-eos", "--json", "Hi"},
	} {
		got := sluice(t, args...)
		got.expectBrief(t, exitFailed)
		got.expectSaying(t, exitFailed, "until it ended: deadline")
	}

	submitter := background(t, command(t, append(submit, "2")...))
	eventually(t, "the job runs", func() bool { return p.runs[2].Load() == 1 })
	check(t, submitter.cmd.Process.Signal(os.Interrupt))
	brief, _ := submitter.await("brief")["brief"].(map[string]any)
	if brief["error"] != "cancelled" || brief["ledger_ms"] == nil || submitter.exitStatus() != exitFailed ||
		!strings.Contains(submitter.wholeLog(), "interrupted") {
		t.Errorf("got %v", brief)
	}
	eventually(t, "no job runs", func() bool { return p.running.Load() == 0 })
}
