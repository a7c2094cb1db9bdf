//go:build unix

package main

import (
	"bufio"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
)

func TestSubmitCancelsItsJobsWhenNobodyReads(t *testing.T) {
	t.Parallel()
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP) // under nohup, the submitter would inherit that it is ignored
	defer signal.Stop(hangUps)
	for _, end := range []string{"closed pipe", "hang-up"} {
		t.Run(end, func(t *testing.T) {
			const jobs = 100
			p := startEchoPipeline(t, jobs, 1, nil)
			cmd := command(t, "submit", "--nats", p.url("nats"), "--jobs", numberedPrompts(t, jobs))
			stdout, err := cmd.StdoutPipe()
			check(t, err)
			submitter := background(t, cmd)
			if !bufio.NewScanner(stdout).Scan() {
				t.Fatal("no first result")
			}
			eventually(t, "later jobs run", func() bool { return p.runs[20].Load() == 1 })
			want := exitFailed
			if end == "closed pipe" {
				want = 141
				check(t, stdout.Close())
			} else {
				check(t, cmd.Process.Signal(syscall.SIGHUP))
			}
			if status := submitter.exitStatus(); status != want || want == 141 && strings.TrimSpace(submitter.wholeLog()) != "" {
				t.Errorf("exit status %d, want %d, after %q", status, want, submitter.wholeLog())
			}
			eventually(t, "no job runs", func() bool { return p.running.Load() == 0 })
		})
	}
}
