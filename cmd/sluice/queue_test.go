package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/stages"
)

var queuedJobs = flag.Int("queued-jobs", 200, "how many jobs TestQueueSurvivesItsSubmitter sends")

// echoPipeline is an orchestrator process, and three do-nothing stages in the test's own.
type echoPipeline struct {
	*process
	runs    []atomic.Int32 // by the number that is the job's prompt
	running atomic.Int32
}

// startEchoPipeline holds back the jobs from the number hold on, until release is closed.
func startEchoPipeline(t *testing.T, jobs, hold int, release chan struct{}, flags ...string) *echoPipeline {
	pipeline := writeFile(t, "pipeline.yaml", "stages: [{name: first}, {name: second}, {name: third}]\n")
	orchestrator := command(t, append([]string{"orchestrator", "--pipeline", pipeline, "--log-stats", "off"}, flags...)...)
	p := &echoPipeline{process: background(t, orchestrator), runs: make([]atomic.Int32, jobs)}
	nothing := stages.Func(func(context.Context, *stages.Task) error { return nil })
	echo := stages.Func(func(ctx context.Context, task *stages.Task) error {
		number, err := strconv.Atoi(task.Job().Prompt.Text)
		if err != nil {
			return err
		}
		p.runs[number].Add(1)
		p.running.Add(1)
		defer p.running.Add(-1)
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

func TestQueueRunsAJobAgainForAnotherModelOrContext(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	jobs := writeFile(t, "jobs.jsonl",
		`{"prompt": "Hi", "raw": true, "max_tokens": 2}`+"\n"+`{"prompt": [`+strings.Repeat("5,", 99)+`5], "max_tokens": 2}`)
	submit := func(status int, flags ...string) []client.Result {
		server := background(t, command(t, append([]string{"serve", "--data-dir", data}, flags...)...))
		defer server.kill()
		return sluice(t, "submit", "--nats", server.url("nats"), "--queue", "--jobs", jobs).results(t, status) // while the model loads
	}
	dense, moe := testmodel.GGUF(t, "dense", "q8_0"), testmodel.GGUF(t, "moe", "q8_0")
	short := submit(exitFailed, "--model", dense, "--context", "64")
	if !errors.Is(short[1].Err(), client.ErrContextExceeded) {
		t.Fatalf("got %+v", short[1])
	}
	raised := submit(0, "--model", dense, "--context", "128")
	if *raised[0].Seed != *short[0].Seed {
		t.Error("a job that had its result ran again")
	}
	for i, result := range submit(0, "--model", moe, "--context", "128") {
		if result.Fingerprint == raised[i].Fingerprint {
			t.Errorf("job %d has the answer of %s", i, result.Model)
		}
	}
}
