//go:build integration

package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestQueueInPiecesFromPython(t *testing.T) {
	t.Parallel()
	p := startEchoPipeline(t, 1, 1, nil)
	prompt := strings.Repeat("0", 1200<<10)
	results := finish(t, exec.Command("nats-python", "../../examples/queue-python/submit.py", writeFile(t, "prompts.txt", prompt),
		"--nats", p.url("nats")), "").results(t, 0)
	if len(results) != 1 || results[0].Text != prompt {
		t.Errorf("got %.200v", results)
	}
}

func TestQueueFromPython(t *testing.T) {
	t.Parallel()
	const jobs = 20
	p := startEchoPipeline(t, jobs, jobs, nil)
	prompts := numberedPrompts(t, jobs)
	for range 2 {
		p.expectEachOnce(t, finish(t,
			exec.Command("nats-python", "../../examples/queue-python/submit.py", prompts, "--nats", p.url("nats")), ""))
	}
}
