package orchestrator_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// TestFaults holds all the tests that wait for seconds of silence, so that they wait together.
func TestFaults(t *testing.T) {
	data := func(to int, also func(*protocol.Frame) bool) func(string, *protocol.Frame) bool {
		return func(_ string, f *protocol.Frame) bool {
			return f != nil && f.Kind == protocol.KindData && f.To == to && also(f)
		}
	}
	subject := func(suffix string) func(string, *protocol.Frame) bool {
		return func(subject string, _ *protocol.Frame) bool { return strings.HasSuffix(subject, suffix) }
	}
	first, third, end := func(f *protocol.Frame) bool {
		return f.Seq == 0
	}, func(f *protocol.Frame) bool { return f.Seq == 2 }, func(f *protocol.Frame) bool { return f.End }
	together(t, map[string]func(*rig){
		"decode dies":                  aWorkerDies(1),
		"postprocess dies":             aWorkerDies(2),
		"prefill dies when it is done": prefillDiesWhenDone,
		"the task is lost":             aMessageIsLost("auto", data(0, first)),
		"a first frame is lost":        aMessageIsLost("auto", data(1, first)),
		"the offer of a loan is lost": aMessageIsLost("auto", data(1, func(f *protocol.Frame) bool {
			return f.Handoff != nil
		})),
		"a token is lost":                 aMessageIsLost("auto", data(2, third)),
		"a piece of output is lost":       aMessageIsLost("auto", data(3, third)),
		"the end of a stage is lost":      aMessageIsLost("auto", data(2, end)),
		"the last message is lost":        aMessageIsLost("auto", data(3, end)),
		"a piece of a hand-off is lost":   aMessageIsLost("nats", subject(".piece")),
		"the first credit is lost":        aMessageIsLost("shm", subject(".credit")),
		"a cancel is lost":                aCancelIsLost,
		"a delta is lost":                 aDeltaIsLost,
		"a worker stalls":                 aWorkerStalls,
		"every attempt stalls":            everyAttemptStalls,
		"a worker is busy":                aBusyWorkerLives,
		"a hand-off is read slowly":       aSlowReaderIsNotALoss,
		"a job kills its workers":         aJobKillsItsWorkers,
		"no worker":                       noWorker,
		"models differ":                   modelsDiffer,
		"a queued job outlives its model": aQueuedJobOutlivesItsModel,
		"another wire version":            anotherWireVersion,
		"the orchestrator dies":           theOrchestratorDies,
		"NATS restarts":                   natsRestarts,
		"a clock is an hour off":          aClockIsOff,
		"leaving is not an attempt":       leavingIsNotAnAttempt,
		"a stage is not deterministic":    aStageIsNotDeterministic,
		"the instruction set changes":     theInstructionSetChanges,
		"orchestrators act as one":        orchestratorsActAsOne,
		"everything is replaced, in turn": everythingIsReplaced,
	})
}

func (r *rig) retried(result client.Result) {
	r.t.Helper()
	if result.Stats.E2E.Retries == 0 || result.Stats.Ledger["retry"] == 0 {
		r.t.Errorf("no retry in %+v", result.Stats)
	}
}

// startUntil starts a job, and returns when its caller has so many tokens.
func (r *rig) startUntil(o *orchestrator.Orchestrator, job client.Job, tokens int) <-chan client.Result {
	done, arrived := make(chan client.Result, 1), make(chan struct{})
	go func() {
		var streamed []int32
		result := o.Run(r.ctx, job, func(delta client.Delta) error {
			streamed = append(streamed, delta.Tokens...)
			if len(streamed) == tokens {
				close(arrived)
			}
			return nil
		})
		if result.Error == nil && !slices.Equal(streamed, result.Tokens) {
			result = protocol.Failure(job.ID, fmt.Errorf("streamed %v, and the result has %v", streamed, result.Tokens))
		}
		done <- result
	}()
	receive(r, arrived)
	return done
}

func aWorkerDies(position int) func(*rig) {
	return func(r *rig) {
		o := r.orchestrator(orchestrator.Config{})
		var kills []func()
		var resumedAt atomic.Int64
		g := newGate()
		model := &toy{beforeToken: func(ctx context.Context, made int) error {
			if made == 5 {
				return g.pass(ctx)
			}
			resumedAt.CompareAndSwap(-1, int64(made))
			return nil
		}}
		for _, spec := range model.specs() {
			kills = append(kills, r.killableWorker(stages.Config{}, spec))
		}
		job := toyJob("die", 12)
		done := r.startUntil(o, job, 5)
		resumedAt.Store(-1)
		kills[position]()
		r.worker(stages.Config{}, model.specs()[position])
		r.retried(r.answered(job, receive(r, done)))
		if resumedAt.Load() != 6 {
			r.t.Errorf("decode went on from %d tokens, want the 5 so far and prefill's one", resumedAt.Load())
		}
	}
}

func prefillDiesWhenDone(r *rig) {
	o := r.orchestrator(orchestrator.Config{})
	model, g := pausedAt(5)
	kill := r.killableWorker(stages.Config{Replica: "doomed"}, model.specs()[0])
	r.worker(stages.Config{}, model.specs()[1:]...)
	done := r.startUntil(o, toyJob("x", 8), 5)
	r.awaitAnnouncements(6)
	kill()
	r.eventually("it is missed", func() bool { return !o.Ready() })
	g.open()
	r.answered(toyJob("x", 8), receive(r, done)) // a retry would find no prefill
}

func aMessageIsLost(transfer string, which func(string, *protocol.Frame) bool) func(*rig) {
	return func(r *rig) {
		drop, model := once(which), &toy{}
		r.orchestratorOn(r.lossy(drop), orchestrator.Config{})
		r.workerOn(r.lossy(drop), stages.Config{Transfer: transfer}, model.specs()...)
		job := toyJob("lose", 6)
		r.retried(r.answered(job, r.run(job)))
		r.eventually("all is released", func() bool { return model.held.Load() == 0 })
	}
}

func aCancelIsLost(r *rig) {
	model, _ := pausedAt(2)
	o := r.orchestratorOn(r.lossy(func(_ string, f *protocol.Frame) bool {
		return f != nil && f.Kind == protocol.KindCancel && f.Job != ""
	}), orchestrator.Config{})
	r.worker(stages.Config{}, model.specs()...)
	job := toyJob("x", 5)
	job.ID = "j"
	done := r.startUntil(o, job, 2)
	_, _ = o.Cancel(r.ctx, "j")
	r.failed(receive(r, done), client.ErrCancelled, "")
	r.eventually("all is released", func() bool { return model.held.Load() == 0 })
}

func aDeltaIsLost(r *rig) {
	var replies atomic.Int64
	r.orchestratorOn(r.lossy(func(subject string, _ *protocol.Frame) bool {
		return strings.HasPrefix(subject, "_INBOX.") && replies.Add(1) == 3
	}), orchestrator.Config{})
	r.worker(stages.Config{}, (&toy{}).specs()...)
	r.answered(toyJob("x", 6), r.run(toyJob("x", 6)))
}

func aWorkerStalls(r *rig) {
	o := r.orchestrator(orchestrator.Config{StallTimeout: time.Second})
	stuck, _ := pausedAt(3)
	r.worker(stages.Config{}, stuck.specs()...)
	done := r.startUntil(o, toyJob("x", 4), 3)
	r.worker(stages.Config{}, (&toy{}).specs()...)
	r.retried(r.answered(toyJob("x", 4), receive(r, done)))
}

func everyAttemptStalls(r *rig) {
	r.orchestrator(orchestrator.Config{Stages: streaming("stuck"), StallTimeout: time.Millisecond, MaxAttempts: 2})
	r.worker(stages.Config{}, stages.Spec{Name: "stuck", Stage: newGate()})
	r.failed(r.run(prompt("x")), client.ErrDeadline, "stuck made no progress for 1ms, in the last of 2 attempts")
}

// The second job waits in the worker's queue, and the last stage gets nothing, for longer than any limit.
func aBusyWorkerLives(r *rig) {
	r.orchestrator(orchestrator.Config{Stages: streaming("busy", "idle"), StallTimeout: time.Second, MaxAttempts: 1})
	g := newGate()
	var looks atomic.Int64
	r.worker(stages.Config{}, stage("idle", relay),
		stages.Spec{Name: "busy", Stage: stages.Func(func(ctx context.Context, task *stages.Task) error {
			task.Watch(func() int64 { return looks.Add(1) })
			if err := task.Send(ctx, stages.Chunk{Text: "working"}); err != nil {
				return err
			}
			return g.pass(ctx)
		})})
	first, second := r.start(prompt("x")), r.start(prompt("y"))
	r.eventually("ten beats have passed", func() bool { return looks.Load() >= 10 })
	g.open()
	r.succeeded(receive(r, first))
	r.succeeded(receive(r, second))
}

// Decode is like this when it waits for memory in mid-import: all else of the job waits too.
func aSlowReaderIsNotALoss(r *rig) {
	r.orchestrator(orchestrator.Config{Stages: streaming("writer", "reader")})
	g := newGate()
	r.worker(stages.Config{}, stage("writer", func(ctx context.Context, task *stages.Task) error {
		return task.Stream(ctx, func(w io.Writer) error { _, err := io.WriteString(w, "kv"); return err })
	}), stage("reader", func(ctx context.Context, task *stages.Task) error {
		var group errgroup.Group
		group.Go(func() error { return relay(ctx, task) })
		handoff, err := task.Handoff(ctx)
		if err == nil && g.pass(ctx) == nil {
			_, err = io.ReadAll(handoff)
		}
		return errors.Join(err, group.Wait())
	}))
	done := r.start(prompt("x"))
	r.awaitAnnouncements(11)
	g.open()
	r.succeeded(receive(r, done))
	if len(g.reached) != 1 {
		r.t.Errorf("the job took %d attempts", len(g.reached))
	}
}

func (r *rig) awaitAnnouncements(count int) {
	announcements, err := r.conn.SubscribeSync("sluice.internal.workers")
	for ; count > 0 && err == nil; count-- {
		_, err = announcements.NextMsgWithContext(r.ctx)
	}
}

func aJobKillsItsWorkers(r *rig) {
	r.orchestrator(orchestrator.Config{Stages: streaming("fragile"), MaxAttempts: 2})
	done := r.start(prompt("poison"))
	for range 2 {
		g := newGate()
		kill := r.killableWorker(stages.Config{}, stages.Spec{Name: "fragile", Stage: g})
		receive(r, g.reached)
		kill()
	}
	r.failed(receive(r, done), client.ErrStageFailed, "fragile died, in the last of 2 attempts")
}

func noWorker(r *rig) {
	o := r.orchestrator(orchestrator.Config{NoWorkerTimeout: time.Millisecond})
	model := &toy{}
	r.worker(stages.Config{}, model.specs()[0], model.specs()[2])
	r.awaitWorkers(o, 2)
	queued := make(chan client.Result)
	go func() { queued <- o.RunQueued(r.ctx, toyJob("x", 2)) }()
	hasty, expired := toyJob("x", 1<<30), make(chan client.Result, 1)
	hasty.TimeoutSeconds = new(0.001)
	go func() { expired <- o.RunQueued(r.ctx, hasty) }()
	for range 2 {
		r.failed(r.run(toyJob("x", 2)), client.ErrNoWorker, "stage decode has no worker")
	}
	if len(expired) > 0 {
		r.t.Error("a queued job's timeout ran before it had workers")
	}
	if summary, err := o.Summary(r.ctx); err != nil || summary.Recent[0].Ledger.Bottleneck() != "queue" {
		r.t.Errorf("the wait for a worker shows as %+v, %v", summary.Recent, err)
	}
	r.worker(stages.Config{}, model.specs()[1])
	r.answered(toyJob("x", 2), receive(r, queued))
	r.failed(receive(r, expired), client.ErrDeadline, "1ms")
}

func modelsDiffer(r *rig) {
	o := r.orchestrator(orchestrator.Config{NoWorkerTimeout: time.Millisecond})
	specs := (&toy{}).specs()
	stranger := specs[1]
	stranger.Model, stranger.Fingerprint = "other", "f2"
	r.worker(stages.Config{Replica: "mixed"}, specs[0], stranger, specs[2])
	r.awaitWorkers(o, 3)
	r.failed(r.run(toyJob("x", 2)), client.ErrNoWorker, "prefill has toy (f1), decode has other (f2)")
	r.worker(stages.Config{Replica: "matching"}, specs[1])
	r.awaitWorkers(o, 4)
	if result := r.answered(toyJob("x", 2), r.run(toyJob("x", 2))); result.Stats.Stages[1].Replica != "matching" {
		r.t.Errorf("decode ran on %s", result.Stats.Stages[1].Replica)
	}
}

func aQueuedJobOutlivesItsModel(r *rig) {
	o := r.orchestrator(orchestrator.Config{Stages: streaming("write")})
	sent := make(chan struct{}, 1)
	old := stage("write", func(ctx context.Context, task *stages.Task) error {
		if err := task.Send(ctx, stages.Chunk{Tokens: []int32{1}}); err != nil {
			return err
		}
		sent <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	})
	next := stage("write", func(ctx context.Context, task *stages.Task) error {
		return task.Send(ctx, stages.Chunk{Tokens: append(task.Resume(), 2)})
	})
	old.Fingerprint, next.Fingerprint = "old", "next"
	w := r.worker(stages.Config{}, old)
	done := make(chan client.Result, 1)
	go func() { done <- o.RunQueued(r.ctx, prompt("x")) }()
	receive(r, sent)
	w.Close()
	r.worker(stages.Config{}, next)
	if result := r.succeeded(receive(r, done)); !slices.Equal(result.Tokens, []int32{2}) {
		r.t.Errorf("two models made the answer %v", result.Tokens)
	}
}

func anotherWireVersion(r *rig) {
	o := r.orchestrator(orchestrator.Config{Stages: streaming("new"), NoWorkerTimeout: time.Millisecond})
	_, _ = r.conn.Subscribe("sluice.internal.orchestrators", func(*nats.Msg) {
		_ = r.conn.Publish("sluice.internal.workers",
			[]byte(`{"v":99,"inbox":"w","replica":"future","now_ns":"late","stages":[{"stage":"new"}]}`))
	})
	r.awaitWorkers(o, 1)
	r.failed(r.run(prompt("x")), client.ErrNoWorker, "future: wire version 99, not ")
}

func theOrchestratorDies(r *rig) {
	conn := brokertest.Connect(r.t, r.server)
	model, _ := pausedAt(2)
	o := r.orchestratorOn(conn, orchestrator.Config{})
	r.worker(stages.Config{}, model.specs()...)
	done := r.startUntil(o, toyJob("x", 5), 2)
	conn.Close()
	o.Close()
	r.failed(receive(r, done), client.ErrShutdown, "")
	r.eventually("the worker drops the job", func() bool { return model.held.Load() == 0 })
}

func natsRestarts(r *rig) {
	o := r.orchestrator(orchestrator.Config{})
	model, g := pausedAt(3)
	r.worker(stages.Config{}, model.specs()...)
	done := r.startUntil(o, toyJob("x", 9), 3)
	address := strings.TrimPrefix(r.server.URL(), "nats://")
	r.server.Close()
	g.open()
	r.eventually("the port is free", func() bool {
		server, err := broker.Start(broker.Config{Listen: address})
		if err == nil {
			r.t.Cleanup(server.Close)
		}
		return err == nil
	})
	r.answered(toyJob("x", 9), receive(r, done))
}

func aClockIsOff(r *rig) {
	r.orchestrator(orchestrator.Config{})
	for i, spec := range (&toy{}).specs() {
		r.worker(stages.Config{ClockOffset: time.Duration(i%2) * time.Hour, Transfer: "nats"}, spec)
	}
	stats := r.answered(toyJob("x", 5), r.run(toyJob("x", 5))).Stats
	if limit := float64(testTimeout.Milliseconds()); stats.Edges[0].InFlightMS > limit || stats.Stages[1].StartMS > limit {
		r.t.Errorf("the hour shows in %+v", stats)
	}
}

func leavingIsNotAnAttempt(r *rig) {
	r.orchestrator(orchestrator.Config{Stages: streaming("only"), MaxAttempts: 1})
	done := r.start(prompt("x"))
	over, cancel := context.WithCancel(r.ctx)
	cancel()
	for range 3 {
		g := newGate()
		w := r.worker(stages.Config{}, stages.Spec{Name: "only", Stage: g})
		receive(r, g.reached)
		w.Drain(over)
	}
	r.worker(stages.Config{}, stage("only", relay))
	r.retried(r.succeeded(receive(r, done)))
}

func aStageIsNotDeterministic(r *rig) {
	o := r.orchestrator(orchestrator.Config{Stages: streaming("random")})
	say := func(token int32, g *gate) stages.Spec {
		return stage("random", func(ctx context.Context, task *stages.Task) error {
			if err := task.Send(ctx, stages.Chunk{Text: fmt.Sprint("I say ", token), Tokens: []int32{token}}); err != nil ||
				g == nil {
				return err
			}
			return g.pass(ctx)
		})
	}
	g := newGate()
	first := r.worker(stages.Config{}, say(111, g))
	whole := make(chan client.Result)
	go func() { whole <- o.Run(r.ctx, prompt("x"), nil) }()
	streamed := r.startUntil(o, prompt("x"), 1)
	receive(r, g.reached)
	receive(r, g.reached)
	first.Close()
	r.worker(stages.Config{}, say(2, nil))
	r.failed(receive(r, streamed), client.ErrStageFailed, "not deterministic")
	if result := r.succeeded(receive(r, whole)); result.Text != "I say 2" || !slices.Equal(result.Tokens, []int32{2}) {
		r.t.Errorf("result %+v", result)
	}
}

func theInstructionSetChanges(r *rig) {
	o := r.orchestrator(orchestrator.Config{})
	on := func(numerics string, model *toy) *stages.Worker {
		specs := model.specs()
		specs[0].Numerics, specs[1].Numerics = numerics, numerics
		return r.worker(stages.Config{}, specs...)
	}
	model, _ := pausedAt(2)
	first := on("cpu", model)
	done := r.startUntil(o, toyJob("x", 4), 2)
	on("cuda", &toy{})
	first.Close()
	if lossy := r.answered(toyJob("x", 4), receive(r, done)).Lossy; !slices.Equal(lossy, []string{"mixed_instruction_sets"}) {
		r.t.Errorf("lossy is %v", lossy)
	}
	if lossy := r.run(toyJob("x", 4)).Lossy; lossy != nil {
		r.t.Errorf("a fresh job's lossy is %v", lossy)
	}
}

func orchestratorsActAsOne(r *rig) {
	a, b := r.orchestrator(orchestrator.Config{}), r.orchestrator(orchestrator.Config{})
	model, _ := pausedAt(3)
	r.worker(stages.Config{}, model.specs()...)
	r.succeeded(a.Run(r.ctx, toyJob("x", 2), nil))
	r.succeeded(b.Run(r.ctx, toyJob("x", 2), nil))
	r.eventually("the summary covers both", func() bool { summary, _ := r.client.Stats(r.ctx); return summary.Requests == 2 })
	job := toyJob("x", 5)
	job.ID = "j"
	done := r.startUntil(a, job, 3)
	r.eventually("the other cancels it", func() bool { status, _ := b.Cancel(r.ctx, "j"); return status != "not_found" })
	r.failed(receive(r, done), client.ErrCancelled, "")
}

func everythingIsReplaced(r *rig) {
	specs := (&toy{}).specs()
	o := r.orchestrator(orchestrator.Config{})
	var workers []*stages.Worker
	for _, spec := range specs {
		workers = append(workers, r.worker(stages.Config{}, spec))
	}
	results, stop := make(chan client.Result), make(chan struct{})
	go func() {
		defer close(results)
		for {
			select {
			case results <- <-r.start(toyJob("load", 10)):
			case <-stop:
				return
			}
		}
	}()
	replace := func(drain func(context.Context)) {
		drained := make(chan struct{})
		go func() { drain(r.ctx); close(drained) }()
		for {
			r.answered(toyJob("load", 10), receive(r, results))
			select {
			case <-drained:
				return
			default:
			}
		}
	}
	for i, spec := range specs {
		r.worker(stages.Config{}, spec)
		replace(workers[i].Drain)
	}
	r.orchestrator(orchestrator.Config{})
	replace(o.Drain)
	close(stop)
	for result := range results {
		r.succeeded(result)
	}
}
