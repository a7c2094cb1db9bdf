package orchestrator_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func expecting(names ...string) orchestrator.Config {
	config := orchestrator.Config{Stages: streaming("first", "second"), Encoder: "encode", NoWorkerTimeout: time.Millisecond}
	for _, name := range names {
		abilities := map[string][]client.Ability{"seer": {client.Generate, client.See}, "vectors": {client.Embed}}[name]
		if abilities == nil {
			abilities = []client.Ability{client.Generate}
		}
		config.ExpectedModels = append(config.ExpectedModels, client.Model{Name: name, Abilities: abilities})
	}
	return config
}

// backlogIs waits until a series has these samples above zero, each written as "model stage jobs".
func (r *rig) backlogIs(o *orchestrator.Orchestrator, class string, want ...string) {
	r.t.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(o.Metrics())
	r.eventually(fmt.Sprintf("the %s backlog is %q", class, want), func() bool {
		families, _ := registry.Gather() // after an error the series is missing
		var got []string
		isPresent := false
		for _, family := range families {
			for _, m := range family.GetMetric() {
				if family.GetName() != "sluice_backlog_"+class+"_jobs" {
					continue
				}
				isPresent = true
				if jobs := m.GetGauge().GetValue(); jobs != 0 {
					got = append(got, fmt.Sprint(m.GetLabel()[0].GetValue(), " ", m.GetLabel()[1].GetValue(), " ", jobs))
				}
			}
		}
		return isPresent && slices.Equal(got, want)
	})
}

func TestAnExpectedModelTakesJobsWithoutWorkers(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	o := r.orchestrator(expecting("a", "b"))
	r.modelsAre(o, "[{a [generate] 0} {b [generate] 0}]")
	if model, err := o.FindModel("b", client.Generate); model.Name != "b" || err != nil || !o.Health().Serving {
		t.Errorf("found %v, %v, with the health %+v", model, err, o.Health())
	}
	if message := o.Health().Message; !strings.Contains(message, "on demand") {
		t.Errorf("with no worker and no job, the health is %q", message)
	}
	r.failed(r.run(on("any")), client.ErrModelNotFound, "use one of a (which has no worker now), b")
	r.backlogIs(o, "direct")

	// The first model keeps the jobs without a name, although only the second has workers.
	r.worker(stages.Config{Replica: "b"}, signing("first", "b"), signing("second", "b"))
	r.answeredBy("b", "b", "b.b.")
	short := on("a")
	short.FinalStage = "first"
	unnamed, named := r.start(on("")), r.start(short)
	r.backlogIs(o, "direct", "a first 2", "a second 1")

	// A model that is not expected runs out of time meanwhile.
	r.worker(stages.Config{Replica: "c"}, signing("first", "c"))
	r.awaitWorkers(o, 3)
	r.failed(r.run(on("c")), client.ErrNoWorker, "after 1ms")

	g := newGate()
	r.worker(stages.Config{Replica: "a"}, signing("first", "a"), stages.Spec{Name: "second", Model: "a", Stage: g})
	receive(r, g.reached)
	r.succeeded(receive(r, named))
	r.backlogIs(o, "direct", "a first 1", "a second 1")
	g.open()
	if result := r.succeeded(receive(r, unnamed)); result.Model != "a" {
		t.Errorf("%s answered", result.Model)
	}
	r.backlogIs(o, "direct")
}

func TestAColdStartHasATimeout(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	config := expecting("a")
	config.ColdStartTimeout = 2 * time.Millisecond
	r.orchestrator(config)
	r.failed(r.run(on("gpt-4")), client.ErrNoWorker, "after 2ms")
}

func TestAModelThatIsExpectedToSeeDoesSoWithOnlyItsLastStage(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	o := r.orchestrator(expecting("seer"))
	r.worker(stages.Config{Models: []client.Model{{Name: "seer", Abilities: []client.Ability{client.Generate}}}}, signing("second", "seer"))
	r.awaitWorkers(o, 1)
	if _, err := o.FindModel("seer", client.See); err != nil {
		t.Error(err)
	}
}

func TestEveryOrchestratorCountsTheWholeQueue(t *testing.T) {
	t.Parallel()
	r := newRigOn(t, broker.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()})
	config := expecting("a", "seer", "vectors")
	config.Queue = &orchestrator.QueueConfig{QueueBytes: 64 << 20, ResultBytes: 8 << 20}
	early := r.orchestrator(config)
	r.backlogIs(early, "queued")
	for _, job := range []string{
		`{"model": "a", "prompt": "x"}`,
		`a plain prompt`,
		`{"model": "a name of the sender's", "prompt": "x"}`,
		`{"model": "a", "embed": {"input": "x"}}`,        // which can only be refused
		`{"rerank": {"query": "x", "documents": ["y"]}}`, // for which no model is expected
		`{"batch": "b", "id": "1", "embed": {"input": "x"}}`,
		`{"batch": "b", "id": "2", "model": "seer", "prompt": "x"}`,
		`{"batch": "b", "id": "3", "messages": [{"role": "user", "content": "x", "images": [{}]}]}`,
	} {
		if _, err := r.conn.RequestWithContext(r.ctx, "sluice.queue", []byte(job)); err != nil {
			t.Fatal(err)
		}
	}
	large := client.Job{ID: "4", Batch: "b", Model: "seer", Prompt: client.Prompt{Text: strings.Repeat("x", 2<<20)}}
	if _, err := r.client.NewSender(nil).Send(r.ctx, &large); err != nil {
		t.Fatal(err)
	}
	both := []*orchestrator.Orchestrator{early, r.orchestrator(config)}
	allCount := func(want ...string) {
		t.Helper()
		for _, o := range both {
			r.backlogIs(o, "queued", want...)
			r.backlogIs(o, "direct")
		}
	}
	allCount("a first 4", "a second 4", "seer encode 1", "seer first 3", "seer second 3", "vectors encode 1")

	cancel, _ := json.Marshal(map[string]string{"action": "cancel", "batch": "b"})
	if _, err := r.conn.RequestWithContext(r.ctx, "sluice.batches", cancel); err != nil {
		t.Fatal(err)
	}
	allCount("a first 4", "a second 4")

	g := newGate()
	r.worker(stages.Config{}, signing("first", "a"), stages.Spec{Name: "second", Model: "a", Stage: g, Concurrency: 8})
	receive(r, g.reached)
	receive(r, g.reached)
	allCount("a first 2", "a second 2")
	g.open()
	allCount()
}

func TestExpectedModelsAreChecked(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	unable := expecting("a")
	unable.ExpectedModels[0].Abilities = []client.Ability{client.See}
	for mention, config := range map[string]orchestrator.Config{
		"expected twice": expecting("a", "a"), "needs a name": expecting(""), "must be able to": unable,
	} {
		if _, err := orchestrator.Start(r.conn, config); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want %q", err, mention)
		}
	}
}
