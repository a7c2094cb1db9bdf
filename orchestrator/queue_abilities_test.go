package orchestrator

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/floats"
	"github.com/sluice/sluice/stages"
)

const (
	pictureJob = `{"id": %q, "model": %q, "messages": [{"role": "user", "content": "x", "images": [{"data": "AAAA"}]}]}`
	embedJob   = `{"id": %q, "model": %q, "embed": {"input": ["x"]}}`
)

func (r *queueRig) orchestrateWithEncoder() *Orchestrator {
	o := must(Start(r.connect(), Config{
		Stages: []Stage{{Name: "echo"}}, Encoder: "encode", Queue: &QueueConfig{}, Log: slog.New(slog.NewTextHandler(&r.log, nil)),
	}))
	r.Cleanup(o.Close)
	return o
}

// offer starts a worker of one stage. It answers with its mmproj's fingerprint, or with a vector.
func (r *queueRig) offer(stage, model, mmproj string, abilities ...client.Ability) *stages.Worker {
	answer := func(ctx context.Context, task *stages.Task) error {
		if task.Job().Embed != nil {
			return task.Send(ctx, stages.Chunk{Data: floats.Append(nil, []float32{1})})
		}
		if stage == "echo" {
			r.countRun(task.Job().ID)
		}
		return task.Send(ctx, stages.Chunk{Text: "by " + mmproj})
	}
	var config stages.Config
	if abilities != nil {
		config.Models = []client.Model{{Name: model, Abilities: abilities}}
	}
	worker := must(stages.Start(r.connect(), config, stages.Spec{
		Name: stage, Stage: stages.Func(answer), Model: model, Fingerprint: model + "+w", ImageFingerprint: mmproj,
	}))
	r.Cleanup(worker.Close)
	return worker
}

func (r *queueRig) enqueueLike(form, model, id string) {
	r.Helper()
	r.expect("sluice.queue", fmt.Sprintf(form, id, model), `"seq":`)
}

func (r *queueRig) succeeds(id string) {
	r.Helper()
	r.eventually(id+" has ended", func() bool { return !strings.Contains(r.ask("sluice.result", id), `"pending"`) })
	if got := r.ask("sluice.result", id); strings.Contains(got, `"error"`) {
		r.Fatal(got)
	}
}

func TestQueuedJobsWithImagesHoldUpNoTextJob(t *testing.T) {
	const jobs = 40
	r := newQueueRig(t)
	r.orchestrateWithEncoder()
	r.offer("echo", "a", "p", client.Generate, client.See)
	for i := range jobs {
		r.enqueueLike(pictureJob, "a", fmt.Sprint("picture", i))
	}
	r.enqueueFor("a", "text")
	r.await("text", "")
	r.offer("encode", "a", "p")
	for i := range jobs {
		r.succeeds(fmt.Sprint("picture", i))
	}
}

func TestOnlyOneQueuedJobTakesMemoryWhileItHasNoWorkers(t *testing.T) {
	r := newQueueRig(t)
	o := r.orchestrateWithEncoder()
	r.offer("echo", "a", "p", client.Generate, client.See)
	waiting := func() int { direct, queued := o.openJobs(); return direct.Waiting + queued.Waiting }
	for i := range 3 {
		r.enqueueLike(pictureJob, "a", fmt.Sprint("picture", i))
		r.eventually("a job waits", func() bool { return waiting() > 0 })
	}
	r.enqueueFor("a", "text")
	r.await("text", "")
	if got := waiting(); got != 1 {
		t.Errorf("%d jobs wait in memory", got)
	}
}

func TestAQueuedJobWaitsForAWorkerThatIsHeardLater(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrateWithEncoder()
	r.offer("echo", "a", "", client.Generate)
	jobs := []struct{ form, model, id string }{{embedJob, "", "embed"}, {pictureJob, "", "unnamed"}, {pictureJob, "a", "named"}}
	for _, job := range jobs {
		r.enqueueLike(job.form, job.model, job.id)
	}
	r.enqueueFor("a", "text")
	r.await("text", "")
	r.awaitLog("no model can embed")
	for _, job := range jobs {
		r.expect("sluice.result", job.id, `"pending"`)
	}
	r.expect("sluice.jobs", fmt.Sprintf(embedJob, "direct", ""), client.ErrModelNotFound.Code)
	r.enqueueLike(embedJob, "a", "never")
	r.await("never", client.ErrInvalidJob.Code)

	r.offer("encode", "e", "", client.Embed)
	r.offer("encode", "a", "p")
	r.offer("echo", "a", "p", client.Generate, client.See)
	for _, job := range jobs {
		r.succeeds(job.id)
	}
}

func TestOnlyAResultWithImagesBelongsToItsImageEncoder(t *testing.T) {
	r := newQueueRig(t)
	o := r.orchestrateWithEncoder()
	for _, step := range []struct {
		mmproj string
		runs   int
	}{{"p+1", 1}, {"p+1", 1}, {"p+2", 2}} {
		workers := []*stages.Worker{r.offer("encode", "a", step.mmproj), r.offer("echo", "a", step.mmproj, client.Generate, client.See)}
		r.enqueueLike(pictureJob, "a", "picture")
		if got := r.await("picture", ""); got.Fingerprint != "a+w+mmproj="+step.mmproj || r.runsOf("picture") != step.runs {
			t.Fatalf("%+v: after %d runs, got %+v", step, r.runsOf("picture"), got)
		}
		r.enqueueFor("a", "text")
		if got := r.await("text", ""); got.Fingerprint != "a+w" || r.runsOf("text") != 1 {
			t.Fatalf("%+v: after %d runs, got %+v", step, r.runsOf("text"), got)
		}
		for _, worker := range workers {
			worker.Close()
		}
		r.eventually("the workers are gone", func() bool { return !o.Ready() })
	}
}
