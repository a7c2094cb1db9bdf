package orchestrator_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/footprint"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/orchestrator/internal/intake"
	"github.com/sluice/sluice/stages"
)

// turnstile is a stage that tells each job's start, and ends one job for each release.
type turnstile struct {
	started chan *stages.Task
	release chan struct{}
}

func newTurnstile() turnstile { return turnstile{make(chan *stages.Task, 1024), make(chan struct{})} }

func (s turnstile) Process(ctx context.Context, task *stages.Task) error {
	s.started <- task
	select {
	case <-s.release:
		return task.Send(ctx, stages.Chunk{Text: "done"})
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// admitted starts jobs in the background, and returns when the orchestrator has them.
func (r *rig) admitted(o *orchestrator.Orchestrator, jobs int, run func()) {
	r.t.Helper()
	open := func() int {
		summary, _ := o.Summary(r.ctx)
		return summary.Waiting + summary.Running
	}
	before := open()
	go run()
	r.eventually("the jobs are admitted", func() bool { return open() == before+jobs })
}

func (r *rig) admitChoices(o *orchestrator.Orchestrator, id string, job client.Job, choices int) {
	r.t.Helper()
	r.admitted(o, choices, func() {
		_, _ = o.RunRequest(r.ctx, &intake.Request{ID: id, Prompts: []client.Job{job}, Choices: choices}, nil)
	})
}

func (r *rig) admitQueued(o *orchestrator.Orchestrator, id string, job client.Job) {
	r.t.Helper()
	job.ID = id
	r.admitted(o, 1, func() { o.RunQueued(r.ctx, job) })
}

func (r *rig) startedAre(s turnstile, want ...string) {
	r.t.Helper()
	var got []string
	for range want {
		got = append(got, receive(r, s.started).Job().ID)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		r.t.Fatalf("%v started, want %v", got, want)
	}
}

func (r *rig) waitingAre(o *orchestrator.Orchestrator, want int) {
	r.t.Helper()
	if summary, _ := o.Summary(r.ctx); summary.Waiting != want {
		r.t.Fatalf("%d jobs wait, want %d", summary.Waiting, want)
	}
}

func withPriority(priority int) client.Job {
	job := prompt("x")
	job.Priority = priority
	return job
}

func TestJobsStartInOrderOfRank(t *testing.T) {
	r, s := newRig(t), newTurnstile()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only")})
	r.worker(stages.Config{}, stages.Spec{Name: "only", Stage: s, Queue: -1})
	r.admitChoices(o, "running", prompt("x"), 1)
	r.startedAre(s, "running")
	r.admitQueued(o, "queued", prompt("x"))
	r.admitQueued(o, "queued-first", withPriority(-9))
	r.admitChoices(o, "late", withPriority(1), 1)
	r.admitChoices(o, "older", prompt("x"), 1)
	r.admitChoices(o, "newer", prompt("x"), 1)
	r.admitChoices(o, "urgent", withPriority(-1), 1)
	for _, want := range []string{"urgent", "older", "newer", "late", "queued-first", "queued"} {
		s.release <- struct{}{}
		r.startedAre(s, want)
	}
}

func TestRequestsTakeTurns(t *testing.T) {
	r, s := newRig(t), newTurnstile()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only")})
	r.worker(stages.Config{}, stages.Spec{Name: "only", Stage: s, Concurrency: 2, Queue: -1})
	r.admitChoices(o, "many", prompt("x"), 128)
	r.startedAre(s, "many", "many-1")
	r.admitChoices(o, "chat", prompt("x"), 1)
	s.release <- struct{}{}
	r.startedAre(s, "chat")
}

func TestARankedStageGetsTheJobsThatOutrankItsOwn(t *testing.T) {
	r, s := newRig(t), newTurnstile()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only"), QueueLimit: 4})
	r.worker(stages.Config{}, stages.Spec{Name: "only", Stage: s, Concurrency: 4, Queue: -1, Ranked: true})
	for i := range 5 {
		r.admitQueued(o, fmt.Sprint("q", i), prompt("x"))
	}
	r.startedAre(s, "q0", "q1", "q2", "q3")
	r.admitChoices(o, "a", prompt("x"), 5)
	r.startedAre(s, "a", "a-1", "a-2", "a-3")
	r.admitChoices(o, "b", prompt("x"), 4)
	r.startedAre(s, "b", "b-1")
	r.waitingAre(o, 4)
	r.admitChoices(o, "chat", prompt("x"), 1) // although the wait queue is full
	r.startedAre(s, "chat")
	r.failed(o.Run(r.ctx, withPriority(1), nil), client.ErrOverloaded, "4 jobs")
}

func TestAStageMayTakeMoreQueuedJobsThanOthers(t *testing.T) {
	r, s := newRig(t), newTurnstile()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only")})
	r.worker(stages.Config{}, stages.Spec{Name: "only", Stage: s, Queue: -1, Ranked: true, QueuedCapacity: 3})
	for i := range 3 {
		if err := o.ForQueue().WaitForRoom(r.ctx); err != nil {
			t.Fatal(err)
		}
		r.admitQueued(o, fmt.Sprint("q", i), prompt("x"))
	}
	r.startedAre(s, "q0", "q1", "q2")
	timed := prompt("x")
	timed.TimeoutSeconds = new(60.0)
	r.admitQueued(o, "timed", timed)
	for range 2 {
		s.release <- struct{}{}
	}
	r.eventually("one job is left", func() bool {
		summary, _ := o.Summary(r.ctx)
		return summary.Running == 1
	})
	r.waitingAre(o, 1)
	r.admitChoices(o, "chat", prompt("x"), 2)
	r.startedAre(s, "chat")
	r.waitingAre(o, 2)
}

func TestQueuedJobsLeaveHalfOfAWorkersMemoryAndCountTheirSchemaOnce(t *testing.T) {
	r, s := newRig(t), newTurnstile()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only")})
	job := prompt("x")
	job.ResponseFormat = &client.ResponseFormat{Type: client.FormatRegex, Regex: "[a-z]{1,2000}"}
	const eachBytes = 110 << 10 // a little more than a task with a matcher
	grammarBytes := footprint.GrammarBytes(&job)
	r.worker(stages.Config{MemoryBytes: 2 * (grammarBytes + 3*eachBytes)}, stages.Spec{Name: "only", Stage: s, Concurrency: 64})
	r.awaitWorkers(o, 1)
	for i := range 4 {
		r.admitQueued(o, fmt.Sprint("q", i), job)
	}
	r.startedAre(s, "q0", "q1", "q2")
	r.admitQueued(o, "small", prompt("x"))
	r.waitingAre(o, 2)
	r.admitChoices(o, "chat", prompt("x"), 1)
	r.startedAre(s, "chat")
}

func TestAJobThatWaitsForItsOwnWorkerHoldsUpNoOther(t *testing.T) {
	r, held, other := newRig(t), newTurnstile(), newTurnstile()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only")})
	r.worker(stages.Config{}, stages.Spec{Name: "only", Stage: held, Queue: -1, Model: "a", Fingerprint: "a"})
	r.admitChoices(o, "pinned", prompt("x"), 2) // the second choice needs the first one's model
	r.startedAre(held, "pinned")
	r.worker(stages.Config{}, stages.Spec{Name: "only", Stage: other, Queue: -1, Model: "b", Fingerprint: "b"})
	if err := o.ForQueue().WaitForRoom(r.ctx); err != nil {
		t.Fatal(err)
	}
	r.admitQueued(o, "queued", on("b"))
	r.startedAre(other, "queued")
	r.waitingAre(o, 1)
}

func TestAnAnswerNamesTheModelThatWroteIt(t *testing.T) {
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only")})
	gates := map[string]*gate{"a": newGate(), "b": newGate()}
	for name, g := range gates {
		r.worker(stages.Config{Replica: name}, stages.Spec{Name: "only", Model: name, Fingerprint: name, Queue: -1,
			Stage: stages.Func(func(ctx context.Context, task *stages.Task) error {
				_ = g.pass(ctx)
				return task.Send(ctx, stages.Chunk{Text: name})
			})})
	}
	r.awaitWorkers(o, 2)
	said := make(chan string, 2)
	for name := range gates {
		r.admitted(o, 3, func() {
			var words []string
			_, err := o.RunRequest(r.ctx, &intake.Request{Prompts: []client.Job{on(name)}, Choices: 3},
				func(e intake.Event) error {
					if e.FinishReason == "" {
						words = append(words, e.Model+"="+e.Delta.Text)
					}
					return nil
				})
			said <- fmt.Sprint(words, err)
		})
	}
	gates["a"].open()
	gates["b"].open()
	got := []string{receive(r, said), receive(r, said)}
	slices.Sort(got)
	if want := "[a=a a=a a=a] <nil>,[b=b b=b b=b] <nil>"; strings.Join(got, ",") != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestChoicesDifferInIDAndSeedAlone(t *testing.T) {
	r, s := newRig(t), newTurnstile()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only")})
	r.worker(stages.Config{}, stages.Spec{Name: "only", Stage: s, Concurrency: 2})
	job := prompt("x")
	job.Seed = new(int64(wire.MaxSeed))
	ctx := intake.WithCaller(r.ctx, intake.Caller{Credential: "whose", Claim: o.Allowance().Claim()})
	go func() {
		_, _ = o.RunRequest(ctx, &intake.Request{ID: "c", Prompts: []client.Job{job}, Choices: 2}, nil)
	}()
	tasks := []*stages.Task{receive(r, s.started), receive(r, s.started)}
	for _, task := range tasks {
		got, want := task.Job(), map[string]int64{"c": wire.MaxSeed, "c-1": 0}
		if *got.Seed != want[got.ID] || got.Prompt.Text != "x" || task.Origin() != tasks[0].Origin() ||
			task.Origin().Credential != "whose" {
			t.Errorf("job %s has the seed %d and the origin %v", got.ID, *got.Seed, task.Origin())
		}
	}
}

// Jobs with different credentials share no cached prompt.
func TestJobsOfOneNATSUserHaveOneCredential(t *testing.T) {
	r := newRig(t)
	r.orchestrator(orchestrator.Config{Stages: streaming("only")})
	r.worker(stages.Config{}, stage("only", func(ctx context.Context, task *stages.Task) error {
		return task.Send(ctx, stages.Chunk{Text: task.Origin().Credential})
	}))
	first, second := r.succeeded(r.run(sized(10))), r.succeeded(r.run(sized(1000)))
	if first.Text == "" || first.Text != second.Text {
		t.Errorf("the credentials are %q and %q", first.Text, second.Text)
	}
}
