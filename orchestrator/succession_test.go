package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/intake"
	"github.com/sluice/sluice/stages"
)

func (r *queueRig) orchestrateEncoders(config Config) *Orchestrator {
	config.Stages, config.Encoder, config.NoWorkerTimeout = []Stage{{Name: "echo"}}, "encode", time.Millisecond
	o := must(Start(r.connect(), config))
	r.Cleanup(o.Close)
	return o
}

func (r *queueRig) awaitModels(o *Orchestrator, count int) {
	r.Helper()
	r.eventually(fmt.Sprint(count, " models are served"), func() bool { return len(o.Models()) == count })
}

func TestNoOtherModelEmbedsForOneThatIsGone(t *testing.T) {
	r := newQueueRig(t)
	embed := func(model, want string) {
		t.Helper()
		r.expect("sluice.jobs", fmt.Sprintf(embedJob, "a", model), want)
	}
	o := r.orchestrateEncoders(Config{Queue: &QueueConfig{}})
	first := r.offer("encode", "first", "", client.Embed)
	r.awaitModels(o, 1)
	embed("ada", `"model":"first"`)
	r.offer("encode", "second", "", client.Embed)
	r.awaitModels(o, 2)
	first.Close()
	names := must(must(jetstream.New(r.conn)).Stream(r.Context(), "sluice-models"))
	r.eventually("the order is stored", func() bool {
		last, err := names.GetLastMsgForSubject(r.Context(), o.prefix.Internal("models.order-v1"))
		return err == nil && string(last.Data) == `{"embed":["first","second"]}`
	})

	for _, retired := range [][]string{nil, {"first"}} { // the second round follows a restart
		r.awaitModels(o, 1)
		embed("", "no worker has first, the first model that can embed")
		embed("ada", "use one of first (which has no worker now), second")
		embed("second", `"model":"second"`)
		o.Close()
		o = r.orchestrateEncoders(Config{Queue: &QueueConfig{}, RetiredModels: retired})
	}
	r.awaitModels(o, 1)
	embed("", `"model":"second"`)
	embed("ada", `"model":"second"`)
	embed("first", "no worker has the model first")
}

func TestVectorsFitInMemoryOrAreRefusedAtOnce(t *testing.T) {
	const length = 384
	r := newQueueRig(t)
	o := r.orchestrateEncoders(Config{MemoryBytes: 16 << 20})
	var runs atomic.Int32
	work := func(name string, length int, announced map[string]int) {
		answer := func(ctx context.Context, task *stages.Task) error {
			runs.Add(1)
			return task.Send(ctx, stages.Chunk{Data: make([]byte, 4*length*len(task.Job().Embed.Input))})
		}
		config := stages.Config{Models: []client.Model{{Name: name, Abilities: []client.Ability{client.Embed}}}, VectorLengths: announced}
		r.Cleanup(must(stages.Start(r.connect(), config, stages.Spec{Name: "encode", Stage: stages.Func(answer), Model: name})).Close)
	}
	work("short", length, map[string]int{"short": length})
	work("long", 4*length, map[string]int{"long": 4 * length})
	work("silent", 4*length, nil)
	r.awaitModels(o, 3)
	embed := func(model string, count int) error {
		job := client.Job{Model: model, Embed: &client.Embedding{Input: make([]client.Prompt, count)}}
		_, err := o.RunRequest(t.Context(), &intake.Request{Prompts: []client.Job{job}, Choices: 1}, nil)
		return err
	}

	err := embed("long", 2048)
	_, advice, _ := strings.Cut(fmt.Sprint(err), "holds the vectors of ")
	var most int
	if _, unread := fmt.Sscanf(advice, "%d:", &most); unread != nil || !errors.Is(err, client.ErrInvalidJob) || runs.Load() > 0 {
		t.Fatalf("after %d runs, got %v", runs.Load(), err)
	}
	if err := errors.Join(embed("short", 2048), embed("long", most)); err != nil {
		t.Error(err)
	}
	if err := embed("long", most+most/50); !errors.Is(err, client.ErrInvalidJob) {
		t.Errorf("more than the %d that fit give %v", most, err)
	}
	if err := embed("silent", 2048); !errors.Is(err, client.ErrInvalidJob) {
		t.Errorf("a worker that announces no length gives %v", err)
	}
}
