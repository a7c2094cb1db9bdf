package metrics_test

import (
	"bytes"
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
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
)

// delay is the fault to inject. It strikes once, and measures how long it really took.
type delay struct {
	nominal time.Duration
	struck  atomic.Bool
	took    atomic.Int64
}

func (d *delay) strike() {
	if !d.struck.Swap(true) {
		start := time.Now()
		time.Sleep(d.nominal)
		d.took.Store(int64(time.Since(start)))
	}
}

func (d *delay) before(ctx context.Context, task *stages.Task, inner process) error {
	d.strike()
	return inner(ctx, task)
}

func (d *delay) after(ctx context.Context, task *stages.Task, inner process) error {
	defer d.strike()
	return inner(ctx, task)
}

func (p *pipeline) runOne() call {
	p.startAll()
	return <-p.start(p.t.Context(), shortJob("a"), nil)
}

func TestInjectedDelayLandsInItsLedgerEntry(t *testing.T) {
	for _, c := range []struct {
		name, entry string
		run         func(*testing.T, *delay) call
	}{
		{"no room", "queue", delayInQueue},
		{"slow prefill", "prefill", func(t *testing.T, d *delay) call {
			p := newPipeline(t, experts.Options{})
			p.prefill = around(p.prefill, d.before)
			return p.runOne()
		}},
		{"slow link", "transfer", delayOnTheLink},
		{"slow disk", "expert_wait", delayOnDisk},
		{"slow disk under a table", "table_wait", delayInTheTable},
		{"slow copy to a GPU", "expert_copy", delayOnTheWayToVRAM},
		{"slow decode", "decode", func(t *testing.T, d *delay) call {
			p := newPipeline(t, experts.Options{})
			p.decode = around(p.decode, d.after)
			return p.runOne()
		}},
		{"slow postprocess", "postprocess", func(t *testing.T, d *delay) call {
			p := newPipeline(t, experts.Options{})
			p.postprocess = around(p.postprocess, d.after)
			return p.runOne()
		}},
		{"failover", "retry", delayInFailover},
		{"slow postprocess behind slower decode", "decode", delayThatHidesAnother},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			// A loaded machine adds delays of its own. So ours grows until, by the caller's
			// clock alone, it is nearly all of the job's time. Only then is the ledger read.
			for try := range 12 {
				d := &delay{nominal: min(150*time.Millisecond<<try, 4*time.Second)}
				got := c.run(t, d)
				if got.Error != nil {
					t.Fatal(got.Error)
				}
				if took := time.Duration(d.took.Load()); took > got.took*92/100 {
					checkLedger(t, got, c.entry, metrics.Milliseconds(took))
					return
				} else if took == 0 {
					t.Fatal("the delay never struck")
				}
			}
			t.Fatal("the delay never came to dominate the job")
		})
	}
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
	if total := ledger.TotalMS(); math.Abs(total-got.Stats.E2E.TotalMS) > 0.001 || total > callerMS || total < delayMS {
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
	second := p.start(t.Context(), shortJob("second"), nil)
	p.await(func() bool { return p.aggregator.Summary().Waiting == 1 })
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
	return <-p.start(t.Context(), shortJob("a"), nil)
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
	return p.runOne()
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
	return p.runOne()
}

// runWithFailover stops the decode worker in mid-answer, and starts another after the outage.
func (p *pipeline) runWithFailover(outage func()) call {
	p.startWorker(p.connect(), "steady", p.prefill, p.postprocess)
	doomed := p.startWorker(p.connect(), "doomed", around(p.decode, hangAfterFirstToken))
	p.await(p.Ready)
	answering, spare := make(chan struct{}), p.connect()
	once := sync.OnceFunc(func() { close(answering) })
	done := p.start(p.t.Context(), shortJob("moved"), func(client.Delta) error { once(); return nil })
	select {
	case <-answering:
	case early := <-done:
		return early
	}
	doomed.Close()
	outage()
	p.startWorker(spare, "spare", p.decode)
	return <-done
}

func delayInFailover(t *testing.T, d *delay) call {
	return newPipeline(t, experts.Options{}).runWithFailover(d.strike)
}

// Postprocess stalls for half as long as decode, and meanwhile. That costs the caller nothing.
func delayThatHidesAnother(t *testing.T, d *delay) call {
	p := newPipeline(t, experts.Options{})
	p.decode = around(p.decode, d.after)
	p.postprocess = around(p.postprocess, (&delay{nominal: d.nominal / 2}).before)
	return p.runOne()
}
