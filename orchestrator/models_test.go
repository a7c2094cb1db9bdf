package orchestrator_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func on(model string) client.Job {
	job := prompt("x")
	job.Model = model
	return job
}

// signing is a stage that adds its model's name to the text.
func signing(name, model string) stages.Spec {
	spec := stage(name, func(ctx context.Context, task *stages.Task) error {
		return errors.Join(relay(ctx, task), task.Send(ctx, stages.Chunk{Text: model + "."}))
	})
	spec.Model = model
	return spec
}

func (r *rig) answeredBy(name, model, text string) {
	r.t.Helper()
	if result := r.succeeded(r.run(on(name))); result.Model != model || result.Text != "x"+text {
		r.t.Errorf("a job for %q got %q from %q, want %q from %q", name, result.Text, result.Model, text, model)
	}
}

func (r *rig) modelsAre(o *orchestrator.Orchestrator, want string) {
	r.t.Helper()
	r.eventually("the models are "+want, func() bool { return fmt.Sprint(o.Models()) == want })
}

func TestTheRulesOfNames(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{
		Stages: streaming("first", "second"), ModelNames: []string{"configured"}, NoWorkerTimeout: time.Millisecond,
	})
	a := r.worker(stages.Config{Replica: "a"}, signing("first", "a"), signing("second", "a"))
	r.modelsAre(o, "[{a [generate] 0}]")
	r.answeredBy("any", "a", "a.a.")
	r.failed(r.run(on("configured")), client.ErrNoWorker, "no worker has the model configured")

	r.worker(stages.Config{Replica: "b1"}, signing("first", "b"))
	r.awaitWorkers(o, 3)
	r.failed(r.run(on("b")), client.ErrNoWorker, "stage second has no worker for b")
	r.worker(stages.Config{Replica: "b2"}, signing("second", "b"))
	r.modelsAre(o, "[{a [generate] 0} {b [generate] 0}]")
	r.answeredBy("b", "b", "b.b.")
	r.answeredBy("", "a", "a.a.")
	r.failed(r.run(on("any")), client.ErrModelNotFound, "use one of a, b")

	a.Close()
	r.modelsAre(o, "[{b [generate] 0}]")
	r.failed(r.run(on("a")), client.ErrNoWorker, "no worker has the model a")
	r.answeredBy("", "b", "b.b.")
	r.answeredBy("any", "b", "b.b.")
}

func TestALaterStagesOwnModelServesAll(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("first", "speak")})
	r.worker(stages.Config{Replica: "voice"}, signing("speak", "voice"))
	r.awaitWorkers(o, 1)
	r.worker(stages.Config{Replica: "a"}, signing("first", "a"))
	r.modelsAre(o, "[{a [generate] 0}]")
	r.answeredBy("any", "a", "a.voice.")
}

func TestAJobGoesToAModelThatSuitsIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only"), Encoder: "encoder"})
	work := func(name, stage string, ability client.Ability) {
		r.worker(stages.Config{Replica: name, Models: []client.Model{{Name: name, Abilities: []client.Ability{ability}}}}, signing(stage, name))
	}
	work("e", "encoder", client.Embed)
	r.modelsAre(o, "[{e [embed] 0}]")
	r.failed(r.run(on("")), client.ErrModelNotFound, "no model can generate: the pipeline has e")
	work("g", "only", client.Generate)
	r.modelsAre(o, "[{e [embed] 0} {g [generate] 0}]")
	r.answeredBy("", "g", "g.")
	r.answeredBy("any", "g", "g.")
	r.failed(r.run(on("e")), client.ErrInvalidJob, "cannot generate: it can only embed")
	if model, err := o.FindModel("any", "embed"); model.Name != "e" {
		t.Errorf("got %v and %v, want e", model, err)
	}
}

func TestAModelBehindAnotherStageCannotSee(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("guard", "only"), Encoder: "encoder"})
	r.worker(stages.Config{Replica: "guard"}, stage("guard", relay))
	r.worker(stages.Config{Replica: "a", Models: []client.Model{{Name: "a", Abilities: []client.Ability{client.Generate, client.See}}}},
		signing("only", "a"))
	r.modelsAre(o, "[{a [generate] 0}]")
	job := client.Job{Messages: []client.Message{{Role: "user", Images: []client.Image{{Data: []byte("x")}}}}}
	r.failed(r.run(job), client.ErrInvalidJob, "no model can see images")
	r.failed(r.run(job), client.ErrInvalidJob, "--vision on")
	job.Model = "a"
	r.failed(r.run(job), client.ErrInvalidJob, "takes only text on this server. If a model should see images, the server's log")
}

func TestAJobWaitsForItsBusyModelAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	r, busy := newRig(t), newTurnstile()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only")})
	r.worker(stages.Config{Replica: "a"}, stages.Spec{Name: "only", Stage: busy, Queue: -1, Model: "a"})
	r.admitChoices(o, "running", on("any"), 1)
	r.startedAre(busy, "running")
	r.admitChoices(o, "accepted", on("any"), 1)
	r.worker(stages.Config{Replica: "b"}, signing("only", "b"))
	r.modelsAre(o, "[{a [generate] 0} {b [generate] 0}]")
	r.admitChoices(o, "unnamed", on(""), 1)
	r.admitChoices(o, "named", on("a"), 1)
	r.answeredBy("b", "b", "b.")
	r.waitingAre(o, 3)
}
