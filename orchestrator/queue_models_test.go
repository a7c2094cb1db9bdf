package orchestrator

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/queue"
	"github.com/sluice/sluice/stages"
)

func TestAResultBelongsToItsModel(t *testing.T) {
	r := newQueueRig(t)
	m := r.orchestrate(queue.Config{})
	jobs := jobsOf("by ")
	for _, step := range []struct {
		name, fingerprint string
		runs              int
	}{{"m", "h+1", 1}, {"m", "h+1", 1}, {"renamed", "h+1", 1}, {"m", "h+2", 2}, {"other", "g+1", 3}} {
		// The submitter comes first, as it does while a model loads.
		sent, collect := r.submit(jobs)
		<-sent
		r.expect("sluice.result", jobs[0].ID, `"pending"`)
		worker := r.workAs(step.name, step.fingerprint)
		if result := collect()[0]; result.Text != "by "+step.fingerprint || r.runsOf(jobs[0].ID) != step.runs {
			t.Fatalf("%+v: after %d runs, got %+v", step, r.runsOf(jobs[0].ID), result)
		}
		r.settled(uint64(step.runs))
		worker.Close()
		r.eventually("the worker is gone", func() bool { return !m.Ready() })
	}
	r.expect("sluice.result", jobs[0].ID, `"text":"by g+1"`) // whoever asks by id still gets what is stored
	r.expect("sluice.result", jobs[0].ID, `"rerun":true`)
}

func TestAStreamThatIsMadeAgainDoesNotMatchOldResults(t *testing.T) {
	r := newQueueRig(t)
	jobs := jobsOf("by ")
	for _, fingerprint := range []string{"h+1", "g+1"} {
		m, worker := r.orchestrate(queue.Config{}), r.workAs("m", fingerprint)
		_, collect := r.submit(jobs)
		if result := collect()[0]; result.Text != "by "+fingerprint {
			t.Fatalf("model %s gave %+v", fingerprint, result)
		}
		worker.Close()
		m.Close()
		if err := must(jetstream.New(r.connect())).DeleteStream(t.Context(), "sluice-queue"); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAResultWithNoFingerprintIsJudgedByName(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	jobs := jobsOf("one", "two")
	jobs[0].ID, jobs[1].ID = "a", "b"
	for i, model := range []string{"m", "other"} {
		old := fmt.Sprintf(`{"type":"result","id":%q,"model":%q,"text":"old","queue":{"sequence":9,"job_hash":%q}}`, jobs[i].ID,
			model, jobs[i].Hash())
		must(must(jetstream.New(r.conn)).Publish(t.Context(), resultSubjects+jobs[i].ID, []byte(old)))
	}
	r.workAs("m", "h+1")
	_, collect := r.submit(jobs)
	if results := collect(); results[0].Text != "old" || results[1].Text != "twoh+1" {
		t.Errorf("got %+v", results)
	}
}

func TestAnAnswerThatRanOutOfContextRunsAgainInALargerOne(t *testing.T) {
	r := newQueueRig(t)
	m := r.orchestrate(queue.Config{})
	jobs := jobsOf("unlimited", "limited")
	jobs[1].MaxTokens = new(5)
	for _, step := range []struct{ context, tokens, runs int }{{10, 9, 1}, {10, 9, 1}, {20, 19, 2}, {10, 19, 2}} {
		fill := func(_ context.Context, task *stages.Task) error {
			job := task.Job()
			r.countRun(job.ID)
			usage := stages.Usage{PromptTokens: 1, CompletionTokens: *cmp.Or(job.MaxTokens, new(step.context-1))}
			task.Report(stages.Report{Usage: &usage, FinishReason: client.FinishLength})
			return nil
		}
		worker := must(stages.Start(r.connect(), stages.Config{}, stages.Spec{
			Name: "echo", Stage: stages.Func(fill), Model: "m", Fingerprint: "h+1", Context: step.context,
		}))
		r.eventually("the worker is up", m.Ready)
		_, collect := r.submit(jobs)
		if result := collect()[0]; result.Usage.CompletionTokens != step.tokens || r.runsOf(jobs[0].ID) != step.runs ||
			r.runsOf(jobs[1].ID) != 1 {
			t.Fatalf("%+v: after %d and %d runs, got %+v", step, r.runsOf(jobs[0].ID), r.runsOf(jobs[1].ID), result)
		}
		worker.Close()
		r.eventually("the worker is gone", func() bool { return !m.Ready() })
	}
}

func TestAStageMayEndForLengthWithoutUsage(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	cut := func(_ context.Context, task *stages.Task) error {
		task.Report(stages.Report{FinishReason: client.FinishLength})
		return nil
	}
	r.Cleanup(must(stages.Start(r.connect(), stages.Config{}, stages.Spec{Name: "echo", Stage: stages.Func(cut)})).Close)
	_, collect := r.submit(jobsOf("x"))
	if err := collect()[0].Err(); err != nil {
		t.Error(err)
	}
}

func (r *queueRig) enqueueFor(model, id string) {
	r.Helper()
	r.expect("sluice.queue", fmt.Sprintf(`{"id": %q, "model": %q, "prompt": "by "}`, id, model), `"seq":`)
}

// The orchestrator is restarted, so that it knows the absent model only from the queue's storage.
func TestQueuedJobsWaitForTheirOwnModelAndHoldUpNoOther(t *testing.T) {
	const jobs = 60
	r := newQueueRig(t)
	m, absent := r.orchestrate(queue.Config{}), r.workAs("a", "fa")
	names := must(must(jetstream.New(r.conn)).Stream(r.Context(), "sluice-models"))
	r.eventually("the name is stored", func() bool { return must(names.Info(r.Context())).State.Msgs == 1 })
	absent.Close()
	m.Close()

	for i := range jobs {
		r.enqueueFor("a", fmt.Sprint("a", i))
	}
	r.enqueueFor("b", "behind")
	r.workAs("b", "fb")
	r.orchestrate(queue.Config{})
	if result := r.await("behind", ""); result.Text != "by fb" {
		t.Fatalf("got %+v", result)
	}
	r.workAs("a", "fa")
	for i := range jobs {
		id := fmt.Sprint("a", i)
		r.eventually(id+" has run", func() bool { return strings.Contains(r.ask("sluice.result", id), `"text"`) })
		r.expect("sluice.result", id, `"text":"by fa"`)
		if r.runsOf(id) != 1 {
			t.Errorf("%s ran %d times", id, r.runsOf(id))
		}
	}
	r.enqueueFor("c", "unknown")
	r.await("unknown", client.ErrModelNotFound.Code)
}
