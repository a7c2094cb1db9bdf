//go:build integration && linux

package main

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/sluice/sluice/client"
)

// startSplit starts an orchestrator, which is member 0, and then the parts in order.
func startSplit(t testing.TB, parts int, transfer string) *fleet {
	roles := []string{orchestratorRole}
	for part := range parts {
		roles = append(roles, fmt.Sprintf("prefill,decode --layers %d/%d --transfer %s --prefix-cache off", part+1, parts, transfer))
	}
	return startFleet(t, "", roles...)
}

// inMidAnswer streams a job, calls disturb once it has begun, and demands the undisturbed answer.
func (f *fleet) inMidAnswer(job client.Job, want client.Result, disturb func()) (retries int) {
	f.t.Helper()
	var text string
	job.ID = ""
	got, err := f.client.Stream(f.t.Context(), job, func(delta client.Delta) error {
		text += delta.Text
		if delta.Seq == 0 {
			disturb()
		}
		return nil
	})
	check(f.t, err)
	sameAnswer(f.t, got, want)
	if text != want.Text {
		f.t.Error("the stream repeated or lost text")
	}
	f.awaitMembers()
	return got.Stats.E2E.Retries
}

// interrupt is inMidAnswer for a fault that must cost the job an attempt.
func (f *fleet) interrupt(job client.Job, want client.Result, disturb func()) {
	f.t.Helper()
	for range 10 { // the answer may be over before the signal arrives
		if f.inMidAnswer(job, want, disturb) > 0 {
			return
		}
	}
	f.t.Fatal("no answer was interrupted")
}

func TestAnswerOutlivesAKilledPart(t *testing.T) {
	for _, test := range []struct {
		parts    int
		transfer string
		victims  []int
	}{{2, "shm", []int{2}}, {2, "nats", []int{1}}, {3, "shm", []int{1}}, {3, "nats", []int{2, 3}}} {
		t.Run(fmt.Sprint(test.parts, " parts by ", test.transfer), func(t *testing.T) {
			t.Parallel()
			f := startSplit(t, test.parts, test.transfer)
			jobs, want := undisturbed(t, f.model, 1, 500)
			for _, victim := range test.victims {
				f.interrupt(jobs[0], want[0], func() {
					f.members[victim].kill()
					f.members[victim] = f.start(f.members[victim].role)
				})
			}
			f.awaitNothingLeft()
		})
	}
}

func TestAnswerOutlivesAPausedPart(t *testing.T) {
	t.Parallel()
	f := startSplit(t, 2, "auto")
	jobs, want := undisturbed(t, f.model, 1, 500)
	for paused, other := range map[*member]*member{f.members[1]: f.members[2], f.members[2]: f.members[1]} {
		f.interrupt(jobs[0], want[0], func() {
			paused.signal(syscall.SIGSTOP)
			eventually(t, "the other part misses it", func() bool {
				status, _ := get(t, other.url("http")+"/health?ready", "")
				return status != 200
			})
			paused.signal(syscall.SIGCONT)
		})
	}
	f.awaitNothingLeft()
}

func TestStoppedPartsFailNoJob(t *testing.T) {
	t.Parallel()
	f := startSplit(t, 2, "auto")
	jobs, want := undisturbed(t, f.model, 1, 500)
	stop := func(old *member) {
		old.signal(syscall.SIGTERM)
		if old.exitStatus() != 0 {
			t.Errorf("%s ended with status %d", old.role, old.exitStatus())
		}
	}
	for _, part := range []int{2, 1} {
		old := f.members[part]
		f.members[part] = f.start(old.role)
		f.members[part].awaitServing() // as a spare
		f.inMidAnswer(jobs[0], want[0], func() { stop(old) })
	}
	// With nobody to hand on to, the ring finishes its job first.
	if retries := f.inMidAnswer(jobs[0], want[0], func() {
		stop(f.members[2])
		f.members[2] = f.start(f.members[2].role)
	}); retries > 0 {
		t.Errorf("the job was tried again %d times", retries)
	}
	if lost := f.summary().Retried["worker_lost"]; lost > 0 {
		t.Errorf("%d attempts were counted against their jobs", lost)
	}
	f.awaitNothingLeft()
}
