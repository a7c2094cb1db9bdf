package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/stages"
)

var queuedJobs = flag.Int("queued-jobs", 200, "how many jobs TestQueueSurvivesItsSubmitter sends")

// echoPipeline is an orchestrator process, and three do-nothing stages in the test's own.
type echoPipeline struct {
	*process
	runs []atomic.Int32 // by the number that is the job's prompt
}

// startEchoPipeline holds back the jobs from the number hold on, until release is closed.
func startEchoPipeline(t *testing.T, jobs, hold int, release <-chan struct{}) *echoPipeline {
	pipeline := writeFile(t, "pipeline.yaml", "stages: [{name: first}, {name: second}, {name: third}]\n")
	p := &echoPipeline{background(t, command(t, "orchestrator", "--pipeline", pipeline, "--log-stats", "off")), make([]atomic.Int32, jobs)}
	nothing := stages.Func(func(context.Context, *stages.Task) error { return nil })
	echo := stages.Func(func(ctx context.Context, task *stages.Task) error {
		number, err := strconv.Atoi(task.Job().Prompt.Text)
		if err != nil {
			return err
		}
		p.runs[number].Add(1)
		if number >= hold {
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return task.Send(ctx, stages.Chunk{Text: task.Job().Prompt.Text})
	})
	worker, err := stages.Start(connect(t, p.url("nats")), stages.Config{},
		stages.Spec{Name: "first", Stage: nothing, Concurrency: 128},
		stages.Spec{Name: "second", Stage: nothing, Concurrency: 128},
		stages.Spec{Name: "third", Stage: echo, Concurrency: 128})
	check(t, err)
	t.Cleanup(worker.Close)
	return p
}

// numberedPrompts is a file of the prompts 0 to n-1.
func numberedPrompts(t testing.TB, n int) (path string) {
	var text strings.Builder
	for i := range n {
		fmt.Fprintln(&text, i)
	}
	return writeFile(t, "prompts.txt", text.String())
}

// expectEachOnce checks that every job ran once, and that the output has its result in its place.
func (p *echoPipeline) expectEachOnce(t *testing.T, output outcome) {
	t.Helper()
	results := output.results(t, 0)
	if len(results) != len(p.runs) {
		t.Fatalf("%d results of %d jobs", len(results), len(p.runs))
	}
	for i, result := range results {
		if runs := p.runs[i].Load(); result.Text != strconv.Itoa(i) || runs != 1 {
			t.Fatalf("job %d ran %d times, and gave %+v", i, runs, result)
		}
	}
}

func TestQueueSurvivesItsSubmitter(t *testing.T) {
	t.Parallel()
	jobs, release := *queuedJobs, make(chan struct{})
	p := startEchoPipeline(t, jobs, jobs/2, release)
	submit := []string{"submit", "--nats", p.url("nats"), "--queue", "--jobs", numberedPrompts(t, jobs)}
	start := time.Now()

	doomed := command(t, submit...)
	stdout, err := doomed.StdoutPipe()
	check(t, err)
	killed := background(t, doomed)
	for lines, n := bufio.NewScanner(stdout), 0; n < jobs/2; n++ {
		if !lines.Scan() {
			t.Fatalf("the submitter ended after %d results", n)
		}
	}
	eventually(t, "a backlog is reported", func() bool {
		_, series := get(t, p.url("http")+"/metrics", "")
		return strings.Contains(series, "\nsluice_queue_pending_jobs ") && !strings.Contains(series, "\nsluice_queue_pending_jobs 0\n")
	})
	killed.kill()
	close(release)

	var output, log strings.Builder
	again := command(t, submit...)
	again.Stdout, again.Stderr = &output, &log
	_ = again.Run() // not finish, whose patience the long form would outlast; the status tells
	p.expectEachOnce(t, outcome{again.ProcessState.ExitCode(), output.String(), log.String()})
	t.Logf("%d jobs in %v", jobs, time.Since(start))
}
