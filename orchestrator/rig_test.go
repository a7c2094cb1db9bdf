package orchestrator_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// A NATS server can leave behind a store that it opened as it shut down. One that was never shut down leaves many other goroutines.
func TestMain(m *testing.M) {
	const nats = "github.com/nats-io/nats-server/v2/server"
	goleak.VerifyTestMain(m,
		goleak.IgnoreTopFunction(nats+".(*fileStore).flushStreamStateLoop"), goleak.IgnoreTopFunction(nats+"/ats.Register.func1"))
}

// testTimeout bounds every wait. Nothing that passes comes near it.
const testTimeout = 90 * time.Second

// rig is a pipeline on a real NATS server, with a connection for each member.
type rig struct {
	t      testing.TB
	ctx    context.Context
	server *broker.Server
	client *client.Client
	conn   *nats.Conn // the client's
}

func newRig(t testing.TB) *rig { return newRigOn(t, broker.Config{Listen: "127.0.0.1:0"}) }

func newRigOn(t testing.TB, config broker.Config) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	r := &rig{t: t, ctx: ctx, server: brokertest.Start(t, config)}
	r.conn = brokertest.Connect(t, r.server)
	r.client = client.New(r.conn, "")
	return r
}

func streaming(names ...string) (list []orchestrator.Stage) {
	for _, name := range names {
		list = append(list, orchestrator.Stage{Name: name, Stream: true})
	}
	return list
}

func (r *rig) orchestrator(config orchestrator.Config) *orchestrator.Orchestrator {
	return r.orchestratorOn(brokertest.Connect(r.t, r.server), config)
}

func (r *rig) orchestratorOn(conn *nats.Conn, config orchestrator.Config) *orchestrator.Orchestrator {
	r.t.Helper()
	if config.Stages == nil {
		config.Stages = streaming("prefill", "decode", "postprocess")
	}
	o, err := orchestrator.Start(conn, config)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(o.Close)
	return o
}

func (r *rig) worker(config stages.Config, specs ...stages.Spec) *stages.Worker {
	return r.workerOn(brokertest.Connect(r.t, r.server), config, specs...)
}

func (r *rig) workerOn(conn *nats.Conn, config stages.Config, specs ...stages.Spec) *stages.Worker {
	r.t.Helper()
	w, err := stages.Start(conn, config, specs...)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(w.Close)
	return w
}

// killableWorker starts a worker, and returns a function that ends it without a word, as SIGKILL would.
func (r *rig) killableWorker(config stages.Config, specs ...stages.Spec) (kill func()) {
	conn := brokertest.Connect(r.t, r.server)
	w := r.workerOn(conn, config, specs...)
	return func() {
		conn.Close()
		w.Close()
	}
}

// lossy returns a connection whose messages vanish when drop says so. frame is nil for other messages.
func (r *rig) lossy(drop func(subject string, frame *protocol.Frame) bool) *nats.Conn {
	return brokertest.ConnectLossy(r.t, r.server, func(subject string, message []byte) bool {
		frame, _ := protocol.DecodeFrame(message)
		return drop(subject, frame)
	})
}

// once makes a condition for lossy hold only the first time.
func once(drop func(string, *protocol.Frame) bool) func(string, *protocol.Frame) bool {
	var done atomic.Bool
	return func(subject string, frame *protocol.Frame) bool { return drop(subject, frame) && !done.Swap(true) }
}

// eventually waits for what no event announces.
func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	ticker := time.NewTicker(5 * time.Millisecond)
	defer ticker.Stop()
	for !holds() {
		select {
		case <-ticker.C:
		case <-r.ctx.Done():
			r.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) awaitWorkers(o *orchestrator.Orchestrator, count int) {
	r.t.Helper()
	r.eventually(fmt.Sprint(count, " replicas are known"), func() bool {
		summary, err := o.Summary(r.ctx)
		return err == nil && len(summary.Workers) >= count
	})
}

func receive[T any](r *rig, from <-chan T) (value T) {
	r.t.Helper()
	select {
	case value = <-from:
	case <-r.ctx.Done():
		r.t.Fatal("gave up waiting")
	}
	return value
}

// start streams a job in the background. The test fails if the deltas do not add up to the result.
func (r *rig) start(job client.Job) <-chan client.Result {
	done := make(chan client.Result, 1)
	go func() {
		var streamed client.Result
		result, err := r.client.Stream(r.ctx, job, func(delta client.Delta) error {
			streamed.Text += delta.Text
			streamed.Tokens = append(streamed.Tokens, delta.Tokens...)
			streamed.Logprobs = append(streamed.Logprobs, delta.Logprobs...)
			streamed.Data = append(streamed.Data, delta.Data...)
			return nil
		})
		if err == nil && (streamed.Text != result.Text || !bytes.Equal(streamed.Data, result.Data) ||
			fmt.Sprint(streamed.Tokens, streamed.Logprobs) != fmt.Sprint(result.Tokens, result.Logprobs)) {
			result = protocol.Failure(job.ID, errors.New("the deltas do not add up to the result"))
		}
		done <- result
	}()
	return done
}

func (r *rig) run(job client.Job) client.Result { return receive(r, r.start(job)) }

func (r *rig) succeeded(result client.Result) client.Result {
	r.t.Helper()
	if result.Error != nil {
		r.t.Fatalf("job %s failed: %v", result.ID, result.Error)
	}
	if total := result.Stats.E2E.TotalMS; math.Abs(result.Stats.Ledger.TotalMS()-total) > 1e-3 {
		r.t.Errorf("the ledger %v does not add up to %v", result.Stats.Ledger, total)
	}
	return result
}

func (r *rig) failed(result client.Result, want error, mention string) {
	r.t.Helper()
	if !errors.Is(result.Err(), want) || !bytes.Contains([]byte(result.Error.Message), []byte(mention)) {
		r.t.Errorf("got the error %v, want %v with %q", result.Err(), want, mention)
	}
}

// together runs subtests all at once, whatever -parallel says: they mostly wait for silence.
func together(t *testing.T, tests map[string]func(*rig)) {
	var group sync.WaitGroup
	for name, test := range tests {
		group.Go(func() { t.Run(name, func(t *testing.T) { test(newRig(t)) }) })
	}
	group.Wait()
}

func prompt(text string) client.Job { return client.Job{Prompt: client.Prompt{Text: text}} }

func stage(name string, process stages.Func) stages.Spec {
	return stages.Spec{Name: name, Stage: process, Concurrency: 8}
}

// relay passes its input on.
func relay(ctx context.Context, task *stages.Task) error {
	return eachChunk(ctx, task, func(chunk stages.Chunk) error { return task.Send(ctx, chunk) })
}

// gate holds up whoever passes it until it opens.
type gate struct {
	reached chan struct{}
	opened  chan struct{}
}

func newGate() *gate { return &gate{make(chan struct{}, 1024), make(chan struct{})} }

func (g *gate) open() { close(g.opened) }

func (g *gate) pass(ctx context.Context) error {
	g.reached <- struct{}{}
	select {
	case <-g.opened:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Process makes a gate a stage that relays.
func (g *gate) Process(ctx context.Context, task *stages.Task) error {
	if err := g.pass(ctx); err != nil {
		return err
	}
	return relay(ctx, task)
}
