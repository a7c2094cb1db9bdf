//go:build integration && linux

package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/metrics"
)

// killInMidAnswer streams a job, kills its worker of a stage, and returns the longest pause between two deltas.
func (f *fleet) killInMidAnswer(stage string, job client.Job, want client.Result) (longestPause time.Duration) {
	job.StreamStats = true // which names the replicas
	for try := range 10 {  // the answer may be over before the signal arrives
		job.ID = fmt.Sprint("kill-", f.started, "-", try)
		var text string
		var last time.Time
		victim := -1
		got, err := f.client.Stream(f.t.Context(), job, func(delta client.Delta) error {
			text += delta.Text
			if !last.IsZero() {
				longestPause = max(longestPause, time.Since(last))
			}
			last = time.Now()
			if at := slices.IndexFunc(delta.Stats.Stages, func(s metrics.Stage) bool { return s.Name == stage }); victim < 0 && at >= 0 &&
				delta.Seq > 2 {
				victim = slices.IndexFunc(f.members, func(m *member) bool { return m.replica == delta.Stats.Stages[at].Replica })
				f.members[victim].signal(syscall.SIGKILL)
			}
			return nil
		})
		check(f.t, err)
		sameAnswer(f.t, got, want)
		if text != want.Text {
			f.t.Errorf("the stream repeated or lost text when %s died", stage)
		}
		if victim >= 0 {
			f.members[victim] = f.start(stage)
			f.awaitMembers()
		}
		if got.Stats.E2E.Retries > 0 {
			return longestPause
		}
	}
	f.t.Fatalf("no %s worker died in mid-answer", stage)
	return 0
}

func TestConstraintOutlivesItsWorker(t *testing.T) {
	f := startFleet(t, "", orchestratorRole, "prefill", "decode", "decode", "postprocess")
	job, err := parse.Job([]byte(`{"prompt":"Hi","seed":1,"response_format":{"type":"json_schema","json_schema":{"schema":
		{"type":"array","items":{"type":"integer","minimum":10,"maximum":99},"minItems":150,"maxItems":150}}}}`))
	check(t, err)
	want, err := f.client.Submit(t.Context(), job)
	var numbers []int
	if err != nil || json.Unmarshal([]byte(want.Text), &numbers) != nil || len(numbers) != 150 {
		t.Fatalf("got %q and %v", want.Text, err)
	}
	f.killInMidAnswer("decode", job, want)
}

func TestStreamOutlivesItsWorkers(t *testing.T) {
	f := startFleet(t, "", orchestratorRole, "prefill", "decode", "decode", "postprocess", "postprocess")
	jobs, want := undisturbed(t, f.model, 1, 1000)
	for _, stage := range []string{"decode", "postprocess"} {
		t.Logf("the stream paused for %v when %s was killed", f.killInMidAnswer(stage, jobs[0], want[0]), stage)
	}
	f.awaitNothingLeft()
}

func BenchmarkResumeAfterKill(b *testing.B) {
	f := startFleet(b, "", orchestratorRole, "prefill", "decode", "decode", "postprocess")
	jobs, want := undisturbed(b, f.model, 1, 1000)
	var pauses []time.Duration
	for b.Loop() {
		pauses = append(pauses, f.killInMidAnswer("decode", jobs[0], want[0]))
	}
	slices.Sort(pauses)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(pauses[len(pauses)/2].Seconds(), "median-pause-s")
	b.ReportMetric(pauses[len(pauses)-1].Seconds(), "longest-pause-s")
}

func TestEveryProcessIsReplacedUnderLoad(t *testing.T) {
	const callers = 6
	f := startFleet(t, "", orchestratorRole, "prefill", "decode", "postprocess")
	jobs, want := undisturbed(t, f.model, callers, 100)

	var finished atomic.Int64
	var stop atomic.Bool
	var load sync.WaitGroup
	defer load.Wait()
	defer stop.Store(true)
	for i, job := range jobs {
		load.Go(func() {
			for job.ID = ""; !stop.Load(); finished.Add(1) {
				got, err := f.client.Submit(t.Context(), job)
				if err != nil {
					t.Errorf("a job failed: %v", err)
					return
				}
				sameAnswer(t, got, want[i])
			}
		})
	}
	awaitProgress := func() {
		goal := finished.Load() + callers
		eventually(t, "jobs finish", func() bool { return finished.Load() >= goal || t.Failed() })
	}
	for i, old := range f.members {
		awaitProgress()
		f.members[i] = f.start(old.role)
		f.awaitMembers()
		old.signal(syscall.SIGTERM)
		if old.exitStatus() != 0 {
			t.Errorf("%s ended with status %d", old.role, old.exitStatus())
		}
	}
	awaitProgress()
	stop.Store(true)
	load.Wait()
	f.awaitNothingLeft()
}
