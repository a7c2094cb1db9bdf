package orchestrator_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func TestEveryTransportGivesTheSameAnswer(t *testing.T) {
	transports := map[string]string{"auto": "local", "shm": "shm", "nats": "nats"}
	if runtime.GOOS == "windows" {
		transports["shm"] = "nats"
	}
	for mode, transport := range transports {
		t.Run(mode, func(t *testing.T) {
			r, model := newRigOn(t, broker.Config{}), &toy{}
			r.orchestrator(orchestrator.Config{})
			w := r.worker(stages.Config{Transfer: mode, Replica: "one"}, model.specs()...)
			var pending []<-chan client.Result
			for i := range 12 {
				pending = append(pending, r.start(toyJob(fmt.Sprint("job ", i), 20)))
			}
			for i, done := range pending {
				job := toyJob(fmt.Sprint("job ", i), 20)
				result := r.answered(job, receive(r, done))
				stats := result.Stats
				if len(stats.Edges) != 1 || stats.Edges[0].Transport != transport || stats.Edges[0].SizeBytes != toyKVBytes {
					t.Errorf("edges %+v", stats.Edges)
				}
				if len(stats.Stages) != 3 || stats.Stages[1].Replica != "one" ||
					stats.E2E.TotalTokens != len(job.Prompt.Text)+20 {
					t.Errorf("stats %+v", stats)
				}
				if result.Model != "toy" || result.FinishReason != "length" || result.Usage.CompletionTokens != 20 {
					t.Errorf("result %+v", result)
				}
			}
			w.Close()
			if model.held.Load() != 0 {
				t.Errorf("%d KVs were not released", model.held.Load())
			}
		})
	}
}

func TestTheJobsSubject(t *testing.T) {
	r := newRig(t)
	r.orchestrator(orchestrator.Config{Stages: streaming("echo")})
	r.worker(stages.Config{}, stage("echo", relay))
	ask := func(body string) (result client.Result) {
		reply, err := r.conn.RequestWithContext(r.ctx, "sluice.jobs", []byte(body))
		if err = errors.Join(err, json.Unmarshal(reply.Data, &result)); err != nil {
			t.Fatal(err)
		}
		return result
	}
	r.failed(ask(`{"id":"a1","prompt":"x","max_token":3}`), client.ErrInvalidJob, `"max_tokens"`)
	r.failed(ask(`{"prompt":"x","final_stage":"eco"}`), client.ErrInvalidJob, "one of echo")
	result := r.succeeded(ask("Why <is> the sky blue?"))
	if result.Text != "Why <is> the sky blue?" || !wire.ValidID(result.ID) || result.Seed == nil || result.Date == "" {
		t.Errorf("result %+v", result)
	}
	if result := ask(`{"id":"a1","prompt":"x","seed":0,"date":"2001-02-03"}`); result.ID != "a1" || *result.Seed != 0 ||
		result.Date != "2001-02-03" {
		t.Errorf("result %+v", result)
	}
	summary, err := r.client.Stats(r.ctx)
	if err != nil || summary.Requests != 2 || len(summary.Workers) != 1 {
		t.Errorf("summary %+v, %v", summary, err)
	}
	if _, err := client.New(r.conn, "other").Submit(r.ctx, prompt("x")); !errors.Is(err, client.ErrNoPipeline) {
		t.Errorf("under another prefix: %v", err)
	}
}

func TestALateStageStopsTheEarlierOnes(t *testing.T) {
	r := newRig(t)
	causes := make(chan error, 1)
	model := &toy{beforeToken: func(ctx context.Context, made int) error {
		if made == 8 {
			<-ctx.Done()
			causes <- context.Cause(ctx)
		}
		return ctx.Err()
	}}
	r.orchestrator(orchestrator.Config{})
	r.worker(stages.Config{}, model.specs()...)
	job := toyJob("stop", 1000)
	job.Stop = []string{toyText(toyAnswer(toyJob("stop", 8)).Tokens[7:])}
	result := r.answered(toyJob("stop", 7), r.run(job))
	if cause := receive(r, causes); !errors.Is(cause, stages.ErrStopped) || result.FinishReason != "stop" ||
		result.Stats.Stages[1].TokensOut != 7 {
		t.Errorf("cause %v, result %+v", cause, result)
	}
}

func TestFinalStage(t *testing.T) {
	r, model := newRig(t), &toy{}
	r.orchestrator(orchestrator.Config{})
	r.worker(stages.Config{}, model.specs()[:2]...) // postprocess is not needed
	for final, tokens := range map[client.StageRef]int{"prefill": 1, "1": 5} {
		job := toyJob("early", 5)
		job.FinalStage = final
		if result := r.succeeded(r.run(job)); len(result.Tokens) != tokens || result.Text != "" {
			t.Errorf("final_stage %s: %+v", final, result)
		}
	}
	r.eventually("all is released", func() bool { return model.held.Load() == 0 })
}

func TestAFailingStageFailsOnlyItsJob(t *testing.T) {
	r, model := newRig(t), &toy{}
	r.orchestrator(orchestrator.Config{})
	specs := model.specs()
	specs[1].Stage = stages.Func(func(ctx context.Context, task *stages.Task) error {
		switch task.Job().Prompt.Text {
		case "panic":
			panic("out of range")
		case "coded":
			return fmt.Errorf("wrapped: %w", stages.ErrContextExceeded.Withf("9 tokens"))
		case "plain":
			return errors.New("disk on fire")
		}
		return model.decode(ctx, task)
	})
	r.worker(stages.Config{}, specs...)
	r.failed(r.run(toyJob("panic", 3)), client.ErrStageFailed, "decode: panic: out of range")
	r.failed(r.run(toyJob("coded", 3)), client.ErrContextExceeded, "9 tokens")
	r.failed(r.run(toyJob("plain", 3)), client.ErrStageFailed, "decode: disk on fire")
	r.answered(toyJob("fine", 3), r.run(toyJob("fine", 3)))
	r.eventually("all is released", func() bool { return model.held.Load() == 0 })
}

func TestWaysToEndAJob(t *testing.T) {
	r := newRig(t)
	model, g := pausedAt(3)
	o := r.orchestrator(orchestrator.Config{})
	r.worker(stages.Config{}, model.specs()...)
	job := toyJob("slow", 10)
	job.ID = "j"

	done := r.start(job)
	receive(r, g.reached)
	r.failed(r.run(job), client.ErrIDConflict, "j")
	for _, step := range [][2]string{{"j", "cancelled"}, {"j", "finished"}, {"k", "not_found"}} {
		if status, err := r.client.Cancel(r.ctx, step[0]); status != step[1] || err != nil {
			t.Errorf("cancel %s: %q, %v; want %s", step[0], status, err, step[1])
		}
	}
	r.failed(receive(r, done), client.ErrCancelled, "on request")
	if _, err := r.client.Cancel(r.ctx, "a\nb"); !errors.Is(err, client.ErrInvalidJob) {
		t.Errorf("cancel with a bad id: %v", err)
	}

	hangUp := errors.New("hung up")
	r.failed(o.Run(r.ctx, job, func(client.Delta) error { return hangUp }), client.ErrCancelled, "stopped reading")
	if _, err := r.client.Stream(r.ctx, job, func(client.Delta) error { return hangUp }); !errors.Is(err, hangUp) {
		t.Errorf("hanging up: %v", err)
	}
	ctx, cancel := context.WithCancel(r.ctx)
	r.failed(o.Run(ctx, toyJob("slow", 10), func(client.Delta) error { cancel(); return nil }), client.ErrCancelled, "gave up")
	job.ID, job.TimeoutSeconds = "", new(0.02)
	r.failed(r.run(job), client.ErrDeadline, "20ms")
	r.eventually("all is released", func() bool { return model.held.Load() == 0 })
}

func TestTheQueueIsBounded(t *testing.T) {
	r, g := newRig(t), newGate()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only"), QueueLimit: 2})
	r.worker(stages.Config{}, stages.Spec{Name: "only", Stage: g, Queue: -1})
	if err := o.ForQueue().WaitForRoom(r.ctx); err != nil || !o.Ready() {
		t.Fatal(err)
	}
	results := make(chan client.Result, 5)
	for range 4 {
		go func() { results <- o.Run(r.ctx, prompt("x"), nil) }()
	}
	refused := receive(r, results) // one runs and two wait
	r.failed(refused, client.ErrOverloaded, "2 jobs")
	if !refused.Error.Retryable {
		t.Error("overloaded is not retryable")
	}
	over, cancel := context.WithCancel(r.ctx)
	cancel()
	if o.ForQueue().WaitForRoom(over) == nil {
		t.Error("there is room in a full pipeline")
	}
	go func() { results <- o.RunQueued(r.ctx, prompt("x")) }()
	r.eventually("the queued job waits too", func() bool { summary, _ := o.Summary(r.ctx); return summary.Waiting == 3 })
	g.open()
	for range 4 {
		r.succeeded(receive(r, results))
	}
}

func TestASlowCallerHoldsUpNobody(t *testing.T) {
	r, g := newRig(t), newGate()
	o := r.orchestrator(orchestrator.Config{})
	specs := (&toy{}).specs()
	specs[1].Concurrency, specs[1].Queue = 1, -1
	r.worker(stages.Config{}, specs...)
	slow := make(chan client.Result)
	go func() { slow <- o.Run(r.ctx, toyJob("slow", 50), func(client.Delta) error { return g.pass(r.ctx) }) }()
	receive(r, g.reached)
	r.answered(toyJob("quick", 5), r.run(toyJob("quick", 5)))
	g.open()
	r.answered(toyJob("slow", 50), receive(r, slow))
}

func TestASlowStageHoldsBackItsInput(t *testing.T) {
	r, g := newRig(t), newGate()
	r.orchestrator(orchestrator.Config{Stages: streaming("source", "sink")})
	var sent atomic.Int64
	const chunks, chunkBytes = 48, 256 << 10
	r.worker(stages.Config{}, stage("source", func(ctx context.Context, task *stages.Task) (err error) {
		for ; sent.Load() < chunks && err == nil; sent.Add(1) {
			err = task.Send(ctx, stages.Chunk{Data: make([]byte, chunkBytes)})
		}
		return err
	}), stage("sink", func(ctx context.Context, task *stages.Task) error {
		_ = g.pass(ctx)
		received := int64(0)
		return eachChunk(ctx, task, func(stages.Chunk) error {
			received++
			if (sent.Load()-received)*chunkBytes > 5<<20 {
				return fmt.Errorf("%d chunks were sent when %d had been taken", sent.Load(), received)
			}
			return nil
		})
	}))
	done := r.start(prompt("x"))
	r.eventually("the window is full", func() bool { return sent.Load() >= 4 })
	g.open()
	r.succeeded(receive(r, done))
}

func TestLargeJobsAndResults(t *testing.T) {
	picture := make([]byte, 1500<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(picture)
	for name, config := range map[string]broker.Config{"in memory": {}, "in the object store": {DataDir: t.TempDir()}} {
		t.Run(name, func(t *testing.T) {
			r := newRigOn(t, config)
			o := r.orchestrator(orchestrator.Config{Stages: []orchestrator.Stage{{Name: "draw"},
				{Name: "frame", Output: "image"}}})
			r.worker(stages.Config{}, stage("frame", relay), stage("draw", func(ctx context.Context, task *stages.Task) error {
				task.Report(stages.Report{Figures: metrics.Figures{"image_pixels": {Value: 12}}})
				return task.Send(ctx, stages.Chunk{Text: task.Job().Prompt.Text[:30000], Data: picture})
			}))
			job := prompt(strings.Repeat("日", (wire.MaxWholeJobBytes-100)/3))
			result := r.succeeded(r.run(job))
			if !bytes.Equal(result.Data, picture) || result.Text != job.Prompt.Text[:30000] || result.OutputType != "image" ||
				result.Stats.Stages[0].Figures["image_pixels"].Value != 12 {
				t.Errorf("got %d bytes of %s, stats %+v", len(result.Data), result.OutputType, result.Stats)
			}
			job.Prompt.Text += strings.Repeat("x", wire.MaxJobBytes)
			r.failed(o.Run(r.ctx, job, nil), client.ErrContextExceeded, "33554432")
			for _, name := range []string{"memory_x", "outputs_x", "results_x"} {
				if _, err := r.client.Resolve(r.ctx, client.Result{Ref: &client.Ref{Name: name, Pieces: 1}}); err == nil ||
					!strings.Contains(err.Error(), "not_found") {
					t.Errorf("ref %s: %v", name, err)
				}
			}
			if config.DataDir == "" {
				return
			}
			var stored client.Result
			encoded, err := o.ForQueue().Encode(r.ctx, result)
			if err = errors.Join(err, json.Unmarshal(encoded, &stored)); err != nil || stored.Ref == nil || stored.Data != nil {
				t.Fatalf("stored %d bytes, %v", len(encoded), err)
			}
			if whole, err := r.client.Resolve(r.ctx, stored); err != nil || !bytes.Equal(whole.Data, picture) {
				t.Errorf("read back %d bytes, %v", len(whole.Data), err)
			}
		})
	}
}

func TestRunningStats(t *testing.T) {
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{})
	r.worker(stages.Config{}, (&toy{}).specs()...)
	job := toyJob("x", 4)
	job.StreamStats = true
	var units []int
	r.answered(job, o.Run(r.ctx, job, func(delta client.Delta) error {
		units = append(units, delta.Stats.Stages[2].OutputUnits)
		return nil
	}))
	if fmt.Sprint(units) != "[1 2 3 4]" {
		t.Errorf("the snapshots counted %v", units)
	}
}

// The stage measures its own delay, so a loaded machine does not change the outcome.
func TestADelayReachesTheLedger(t *testing.T) {
	r := newRig(t)
	var waited atomic.Int64
	r.orchestrator(orchestrator.Config{Stages: streaming("first", "second")})
	r.worker(stages.Config{}, stage("second", relay), stage("first", func(ctx context.Context, task *stages.Task) error {
		since := time.Now()
		<-time.After(30 * time.Millisecond)
		waited.Store(int64(time.Since(since)))
		task.Account(since, map[string]time.Duration{metrics.LedgerExpertWait: time.Duration(waited.Load())})
		return relay(ctx, task)
	}))
	ledger := r.succeeded(r.run(prompt("x"))).Stats.Ledger
	if want := metrics.Milliseconds(time.Duration(waited.Load())); ledger["expert_wait"] < 0.99*want ||
		ledger["expert_wait"] > 1.01*want {
		t.Errorf("the ledger is %v after a wait of %v ms", ledger, want)
	}
}

func TestALeasePinsTheStageThatItNames(t *testing.T) {
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("first", "holder")})
	for _, name := range []string{"a", "b"} {
		r.worker(stages.Config{ID: name, Replica: name}, stage("first", relay), stage("holder", relay))
	}
	r.awaitWorkers(o, 4)
	job := prompt("x")
	job.MaxTokens, job.Lease = new(1), &wire.Lease{ID: wire.NewID(), Pass: wire.PassPrefill}
	r.failed(r.run(job), client.ErrInvalidJob, "the stage decode")
	job.Lease.Stage = "holder"
	opened := r.succeeded(r.run(job))
	if opened.LeaseWorker != opened.Stats.Stages[1].Replica {
		t.Errorf("%s ran the stage, and %q holds the lease", opened.Stats.Stages[1].Replica, opened.LeaseWorker)
	}
	for _, holder := range []string{"a", "b"} {
		job.Lease.Pass, job.Lease.Worker = wire.PassScore, holder
		if got := r.succeeded(r.run(job)).Stats.Stages[1].Replica; got != holder {
			t.Errorf("the job was pinned to %s, and ran on %s", holder, got)
		}
	}
}
