//go:build integration

package main

import (
	"os/exec"
	"testing"
)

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
