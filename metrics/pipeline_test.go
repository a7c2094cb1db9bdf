package metrics_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/metrics/aggregate"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/builtin"
)

// pipeline is the real stages on the tiny model, a real broker, and no worker yet.
type pipeline struct {
	engine                       *engine.Engine
	t                            *testing.T
	broker                       *broker.Server
	prefill, decode, postprocess stages.Spec
	witnesses                    witnesses
	front
}

// front is an orchestrator with its aggregator.
type front struct {
	*orchestrator.Orchestrator
	aggregator *aggregate.Aggregator
}

func (f front) Ready() bool { return f.Health().Serving }

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func newPipeline(t *testing.T, cache experts.Options) *pipeline {
	return newPipelineOn(t, engine.Config{Threads: 1, Experts: cache})
}

func newPipelineOn(t *testing.T, config engine.Config) *pipeline {
	return newPipelineFor(t, testmodel.GGUF(t, "moe", "q8_0"), config)
}

func newPipelineFor(t *testing.T, path string, config engine.Config) *pipeline {
	file := must(gguf.Open(path))(t)
	t.Cleanup(func() { file.Close() })
	e := must(engine.Open(t.Context(), file, config))(t)
	t.Cleanup(func() { e.Close() })
	tok := must(tokenizer.New(file.Metadata))(t)
	set := builtin.New(node.ModelStages(), e, tok, file, nil, "")
	t.Cleanup(set.Leases.Close)
	spec := func(i int) stages.Spec {
		return stages.Spec{Name: set.Specs[i].Name, Concurrency: 8, Stage: set.Specs[i].Stage}
	}
	p := &pipeline{
		t: t, broker: brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0"}), prefill: spec(0), decode: spec(1),
		postprocess: spec(2), engine: e,
	}
	p.front = p.startOrchestrator()
	return p
}

func (p *pipeline) connect() *nats.Conn { return brokertest.Connect(p.t, p.broker) }

func (p *pipeline) startOrchestrator() front {
	list := []orchestrator.Stage{
		{Name: "prefill", Stream: true}, {Name: "decode", Stream: true}, {Name: "postprocess", Stream: true},
	}
	config := orchestrator.Config{Stages: list}
	p.witnesses.attach(p.t, &config)
	o := must(orchestrator.Start(p.connect(), config))(p.t)
	p.t.Cleanup(o.Close)
	return front{o, o.Metrics()}
}

func (p *pipeline) startWorker(conn *nats.Conn, replica string, specs ...stages.Spec) *stages.Worker {
	w := must(stages.Start(conn, stages.Config{Replica: replica, Transfer: "nats"}, specs...))(p.t)
	p.t.Cleanup(w.Close)
	return w
}

// startAll runs the three stages in one worker.
func (p *pipeline) startAll() {
	p.startWorker(p.connect(), "all", p.prefill, p.decode, p.postprocess)
	p.await(p.Ready)
}

func (p *pipeline) await(condition func() bool) {
	p.t.Helper()
	for tick, end := time.Tick(time.Millisecond), time.Now().Add(time.Minute); !condition(); <-tick {
		if time.Now().After(end) {
			p.t.Fatal("waited for a minute")
		}
	}
}

type process = func(context.Context, *stages.Task) error

// around returns the spec with its stage wrapped.
func around(spec stages.Spec, wrapper func(ctx context.Context, task *stages.Task, inner process) error) stages.Spec {
	inner := spec.Stage
	spec.Stage = stages.Func(func(ctx context.Context, task *stages.Task) error { return wrapper(ctx, task, inner.Process) })
	return spec
}

// hangAfterFirstToken is a decode stage that passes on prefill's token and does no more.
func hangAfterFirstToken(ctx context.Context, task *stages.Task, _ process) error {
	chunk, err := task.Recv(ctx)
	if err == nil {
		err = task.Send(ctx, chunk)
	}
	if err == nil {
		<-ctx.Done()
	}
	return context.Cause(ctx)
}

func shortJob(id string) client.Job {
	return client.Job{ID: id, Prompt: client.Prompt{Text: "Why?"}, MaxTokens: new(4), IgnoreEOS: true, Seed: new(int64(1))}
}

// call is a job as its caller saw it.
type call struct {
	client.Result
	took time.Duration
}

func (f front) start(ctx context.Context, job client.Job, onDelta func(client.Delta) error) <-chan call {
	done := make(chan call, 1)
	go func() {
		start := time.Now()
		result := f.Run(ctx, job, onDelta)
		done <- call{result, time.Since(start)}
	}()
	return done
}
