package metrics_test

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/test/collector"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
)

// delay is the fault to inject. It strikes once, and measures how long it really held up its job.
type delay struct {
	nominal time.Duration
	// failure is the code with which the job ends while the delay still lasts, or empty for a job that succeeds after it.
	failure string
	cancel  context.CancelFunc
	ended   chan struct{}
	on      *pipeline

	struck      atomic.Bool
	from, until atomic.Pointer[time.Time]
}

func (d *delay) strike() {
	if d.struck.Swap(true) {
		return
	}
	d.from.Store(new(time.Now()))
	if d.failure != "deadline" {
		time.Sleep(d.nominal)
		d.until.Store(new(time.Now()))
	}
	if d.failure == "cancelled" {
		d.cancel()
	}
	if d.failure != "" {
		<-d.ended
	}
}

func (d *delay) took() time.Duration {
	if from := d.from.Load(); from != nil {
		return d.until.Load().Sub(*from)
	}
	return 0
}

// start starts the job that the delay is for. The call's time leaves out the wait for the workers' reports.
func (d *delay) start(p *pipeline, id string, onDelta func(client.Delta) error) <-chan call {
	ctx, cancel := context.WithCancel(p.t.Context())
	job, began := shortJob(id), time.Now()
	d.on, d.cancel, d.ended = p, cancel, make(chan struct{})
	if d.failure == "deadline" {
		job.TimeoutSeconds = new(d.nominal.Seconds())
	}
	done := make(chan call, 1)
	go func() {
		defer cancel()
		got := <-p.start(ctx, job, onDelta)
		if d.failure != "" {
			got.took = time.Duration(got.Stats.E2E.TotalMS * float64(time.Millisecond))
			d.until.CompareAndSwap(nil, new(began.Add(d.nominal)))
		}
		close(d.ended)
		done <- got
	}()
	return done
}

func (d *delay) before(ctx context.Context, task *stages.Task, inner process) error {
	d.strike()
	return inner(ctx, task)
}

func (d *delay) after(ctx context.Context, task *stages.Task, inner process) error {
	defer d.strike()
	return inner(ctx, task)
}

func (p *pipeline) runOne(d *delay) call {
	p.startAll()
	return <-d.start(p, "a", nil)
}

func TestInjectedDelayLandsInItsLedgerEntry(t *testing.T) {
	traces := collector.Start(t)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", traces.URL)
	for _, c := range []struct {
		name, entry string
		run         func(*testing.T, *delay) call
	}{
		{"no room", "queue", delayInQueue},
		{"no slot in the worker", "queue", delayForASlot},
		{"a wait that the stage names", "model_wait", func(t *testing.T, d *delay) call {
			p := newPipeline(t, experts.Options{})
			p.prefill = around(p.prefill, func(ctx context.Context, task *stages.Task, inner process) error {
				end := task.Charge(metrics.LedgerModelWait)
				d.strike()
				end()
				return inner(ctx, task)
			})
			return p.runOne(d)
		}},
		{"slow pass of another job", "batch_wait", delayInAnotherPass},
		{"slow prefill", "prefill", func(t *testing.T, d *delay) call {
			p := newPipeline(t, experts.Options{})
			p.prefill = around(p.prefill, d.before)
			return p.runOne(d)
		}},
		{"slow link", "transfer", delayOnTheLink},
		{"slow disk", "expert_wait", delayOnDisk},
		{"slow disk under a table", "table_wait", delayInTheTable},
		{"slow copy to a GPU", "expert_copy", delayOnTheWayToVRAM},
		{"slow decode", "decode", func(t *testing.T, d *delay) call {
			p := newPipeline(t, experts.Options{})
			p.decode = around(p.decode, d.after)
			return p.runOne(d)
		}},
		{"slow postprocess", "postprocess", func(t *testing.T, d *delay) call {
			p := newPipeline(t, experts.Options{})
			p.postprocess = around(p.postprocess, d.after)
			return p.runOne(d)
		}},
		{"failover", "retry", delayInFailover},
		{"slow postprocess behind slower decode", "decode", delayThatHidesAnother},
	} {
		for _, failure := range []string{"", "deadline", "cancelled"} {
			t.Run(c.name+"/"+cmp.Or(failure, "succeeds"), func(t *testing.T) {
				t.Parallel()
				got, d := runUntilDominant(t, failure, c.run)
				checkLedger(t, got, c.entry, metrics.Milliseconds(d.took()))
				d.on.checkWitnesses(got.Result, traces)
			})
		}
	}
}

// runUntilDominant runs a job with a delay. A loaded machine adds delays of its own. So ours grows until, by the caller's
// clock, it is nearly all of the job's time.
func runUntilDominant(t *testing.T, failure string, run func(*testing.T, *delay) call) (call, *delay) {
	for try := range 12 {
		d := &delay{nominal: min(150*time.Millisecond<<try, 4*time.Second), failure: failure}
		got := run(t, d)
		if code := cmp.Or(got.Error, &client.Error{}).Code; code != failure {
			t.Fatalf("the job ended with %q: %v", code, got.Error)
		}
		if took := d.took(); took > got.took*92/100 {
			return got, d
		} else if took == 0 && failure != "deadline" {
			t.Fatal("the delay never struck")
		}
	}
	t.Fatal("the delay never came to dominate the job")
	return call{}, nil
}

func checkLedger(t *testing.T, got call, entry string, delayMS float64) {
	ledger, callerMS := got.Stats.Ledger, metrics.Milliseconds(got.took)
	t.Logf("delay %.1f ms, %s %.1f ms, ledger %.1f ms, caller %.1f ms", delayMS, entry, ledger[entry], ledger.TotalMS(), callerMS)
	if math.Abs(ledger[entry]-delayMS) > 0.1*delayMS || got.Stats.Bottleneck != entry {
		t.Errorf("the delay is not in %s: %v", entry, ledger)
	}
	if _, ok := ledger["table_wait"]; ok != (entry == "table_wait") {
		t.Errorf("table_wait is there without a table, or lacks with one: %v", ledger)
	}
	if total := ledger.TotalMS(); math.Abs(total-got.Stats.E2E.TotalMS) > 0.001 || total > callerMS+0.001 || total < 0.99*delayMS {
		t.Errorf("the total is off: e2e_total_ms is %v", got.Stats.E2E.TotalMS)
	}
}

func delayInQueue(t *testing.T, d *delay) call {
	p := newPipeline(t, experts.Options{})
	p.prefill.Concurrency, p.prefill.Queue = 1, -1
	release := make(chan struct{})
	p.postprocess = around(p.postprocess, func(ctx context.Context, task *stages.Task, inner process) error {
		<-release
		return inner(ctx, task)
	})
	p.startAll()
	first := p.start(t.Context(), shortJob("first"), nil)
	p.await(func() bool { return p.aggregator.Summary().Running == 1 })
	second := d.start(p, "second", nil)
	p.await(func() bool { return p.aggregator.Summary().Waiting == 1 || len(second) > 0 })
	d.strike()
	close(release)
	<-first
	return <-second
}

func delayForASlot(t *testing.T, d *delay) call {
	p := newPipeline(t, experts.Options{})
	entered, release := make(chan struct{}, 2), make(chan struct{})
	p.prefill.Concurrency = 1
	p.prefill = around(p.prefill, func(ctx context.Context, task *stages.Task, inner process) error {
		entered <- struct{}{}
		<-release
		return inner(ctx, task)
	})
	return p.runBehind(d, entered, release, func() bool { return p.aggregator.Summary().Running == 2 })
}

func delayInAnotherPass(t *testing.T, d *delay) call {
	var serving atomic.Bool
	entered, release := make(chan struct{}, 1), make(chan struct{})
	p := newPipeline(t, experts.Options{CacheShare: 0.3, Prefetch: experts.Off, WrapReader: func(file io.ReaderAt) io.ReaderAt {
		return readerFunc(func(p []byte, offset int64) (int, error) {
			if serving.Swap(false) {
				entered <- struct{}{}
				<-release
			}
			return file.ReadAt(p, offset)
		})
	}})
	p.await(func() bool { return !p.engine.Snapshot().ExpertCache.Warming })
	serving.Store(true)
	// Each job has a sequence in prefill, and one in decode that waits for its KV.
	return p.runBehind(d, entered, release, func() bool { return p.engine.Snapshot().Sequences == 4 })
}

// runBehind runs a job behind another, which has entered some place and stays there until it is released.
func (p *pipeline) runBehind(d *delay, entered <-chan struct{}, release chan<- struct{}, hasCaughtUp func() bool) call {
	p.startAll()
	first := p.start(p.t.Context(), shortJob("first"), nil)
	<-entered
	second := d.start(p, "second", nil)
	p.await(func() bool { return hasCaughtUp() || len(second) > 0 })
	d.strike()
	close(release)
	<-first
	return <-second
}

// slowLink holds up a connection when the first piece of a hand-off comes in on it.
type slowLink struct {
	net.Conn
	delay *delay
}

func (l slowLink) Dial(network, address string) (_ net.Conn, err error) {
	l.Conn, err = net.Dial(network, address)
	return l, err
}

func (l slowLink) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	if bytes.Contains(p[:n], []byte(".piece ")) {
		l.delay.strike()
	}
	return n, err
}

func delayOnTheLink(t *testing.T, d *delay) call {
	p := newPipeline(t, experts.Options{})
	conn := must(nats.Connect(p.broker.URL(), nats.SetCustomDialer(slowLink{delay: d})))(t)
	t.Cleanup(conn.Close)
	p.startWorker(p.connect(), "near", p.prefill, p.postprocess)
	p.startWorker(conn, "far", p.decode)
	p.await(p.Ready)
	return <-d.start(p, "a", nil)
}

type readerFunc func(p []byte, offset int64) (int, error)

func (f readerFunc) ReadAt(p []byte, offset int64) (int, error) { return f(p, offset) }

func delayOnDisk(t *testing.T, d *delay) call {
	var serving atomic.Bool
	p := newPipeline(t, experts.Options{CacheShare: 0.3, Prefetch: experts.Off, WrapReader: func(file io.ReaderAt) io.ReaderAt {
		return readerFunc(func(p []byte, offset int64) (int, error) {
			if serving.Load() {
				d.strike()
			}
			return file.ReadAt(p, offset)
		})
	}})
	p.prefill = around(p.prefill, func(ctx context.Context, task *stages.Task, inner process) error {
		serving.Store(true)
		return inner(ctx, task)
	})
	return p.runOne(d)
}

// Once the expert cache has every expert, only the table is read.
func delayInTheTable(t *testing.T, d *delay) call {
	var serving atomic.Bool
	path, _, _ := testmodel.Family(t, "qwen4exp")
	p := newPipelineFor(t, path, engine.Config{Threads: 1, Experts: experts.Options{WrapReader: func(file io.ReaderAt) io.ReaderAt {
		return readerFunc(func(p []byte, offset int64) (int, error) {
			if serving.Load() {
				d.strike()
			}
			return file.ReadAt(p, offset)
		})
	}}})
	p.await(func() bool { return !p.engine.Snapshot().ExpertCache.Warming })
	serving.Store(true)
	return p.runOne(d)
}

// runWithFailover stops the decode worker in mid-answer, and starts another after the outage.
func (p *pipeline) runWithFailover(outage *delay) call {
	p.startWorker(p.connect(), "steady", p.prefill, p.postprocess)
	doomed := p.startWorker(p.connect(), "doomed", around(p.decode, hangAfterFirstToken))
	p.await(p.Ready)
	answering, spare := make(chan struct{}), p.connect()
	once := sync.OnceFunc(func() { close(answering) })
	done := outage.start(p, "moved", func(client.Delta) error { once(); return nil })
	select {
	case <-answering:
	case early := <-done:
		return early
	}
	doomed.Close()
	outage.strike()
	p.startWorker(spare, "spare", p.decode)
	return <-done
}

func delayInFailover(t *testing.T, d *delay) call {
	return newPipeline(t, experts.Options{}).runWithFailover(d)
}

// Postprocess stalls for half as long as decode, and meanwhile. That costs the caller nothing.
func delayThatHidesAnother(t *testing.T, d *delay) call {
	p := newPipeline(t, experts.Options{})
	p.decode = around(p.decode, d.after)
	p.postprocess = around(p.postprocess, (&delay{nominal: d.nominal / 2}).before)
	return p.runOne(d)
}
