package auto

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
)

const (
	// capacityBeats is how often a heartbeat has the capacity.
	capacityBeats = 5
	// After a failed load, a worker stays out for twice its rejoin timeout, so that the others go on without it. Each further
	// failure in a row doubles that.
	leastPause, longestPause = time.Second, time.Hour
	maxStateBytes            = 500
	flushTimeout             = time.Second
	// divisionTime is enough for the divider to take in a worker that has returned.
	divisionTime = settleTime + lateBeats*wire.BeatInterval
)

// Loader runs a range of layers as a part. One goroutine calls all its methods but Err.
type Loader interface {
	// Fetch downloads the weights of some layers, while others are loaded. Load does so too.
	Fetch(ctx context.Context, layers protocol.Range) error
	// Load leaves nothing behind if it fails.
	Load(ctx context.Context, layers protocol.Range) error
	// Unload frees the memory. The part's jobs move on, which does not count against their attempts.
	Unload()
	// Err says why the loaded layers cannot compute, for as long as they cannot. It must not block.
	Err() error
}

// Worker holds the layers that it is told to. It is safe for concurrent use.
type Worker struct {
	conn   *nats.Conn
	prefix wire.Prefix
	loader Loader
	log    *slog.Logger

	stop         context.CancelFunc
	goroutines   sync.WaitGroup
	subscription *nats.Subscription
	ordered      chan struct{} // wakes hold
	changed      chan struct{} // asks for a heartbeat
	pause        time.Duration // after the last load, if that failed; only hold uses it

	mu         sync.Mutex
	self       protocol.AutoStatus
	loading    protocol.Range
	progress   string
	cancelLoad context.CancelFunc
	failure    string // of the last load, during the pause that follows it
}

// StartWorker announces a worker with the names, the model and the timeout of self. It gets no layers before SetCapacity. The caller
// must Close it.
func StartWorker(conn *nats.Conn, prefix wire.Prefix, self protocol.AutoStatus, loader Loader, log *slog.Logger) (_ *Worker, err error) {
	self.Version, self.ID = protocol.Version, protocol.PartID(wire.NewID())
	w := &Worker{
		conn: conn, prefix: prefix, loader: loader, log: log, self: self, cancelLoad: func() {},
		ordered: make(chan struct{}, 1), changed: make(chan struct{}, 1),
	}
	if w.subscription, err = conn.Subscribe(prefix.Orders(string(self.ID)), w.handleOrder); err != nil {
		return nil, fmt.Errorf("cannot subscribe to %s: %w", prefix.Orders(string(self.ID)), err)
	}
	var ctx context.Context
	ctx, w.stop = context.WithCancel(context.Background())
	w.goroutines.Go(func() { w.announce(ctx) })
	w.goroutines.Go(func() { w.hold(ctx) })
	return w, nil
}

// update changes the worker's state, and announces it.
func (w *Worker) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	wait.Signal(w.changed)
}

func (w *Worker) SetCapacity(c protocol.Capacity) { w.update(func() { w.self.Capacity = &c }) }

// SetProgress says how far a load has come.
func (w *Worker) SetProgress(progress string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.progress = progress
}

// Drain gives up the worker's seat. It keeps the layers that it has loaded, and loads no others.
func (w *Worker) Drain() {
	w.update(func() {
		w.self.Draining = true
		w.cancelLoad()
	})
}

// Close unloads the layers.
func (w *Worker) Close() {
	_ = w.subscription.Unsubscribe() // fails only on a closed connection
	w.stop()
	w.goroutines.Wait()
}

// Order returns the last that the worker has accepted.
func (w *Worker) Order() protocol.Order {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.self.Order
}

func (w *Worker) Status() protocol.AutoStatus {
	err := w.loader.Err()
	w.mu.Lock()
	defer w.mu.Unlock()
	status := w.self
	status.Fault = w.failure
	if err != nil {
		status.Fault = err.Error()
	}
	status.Fault = wire.Clip(status.Fault, maxStateBytes)
	switch wanted := w.wanted(); {
	case !status.Loaded.IsEmpty():
	case status.Fault != "":
		status.State = status.Fault
	case status.Draining:
		status.State = protocol.PartDraining
	case status.Capacity == nil:
		status.State = protocol.Dividing("measuring this worker")
	case !wanted.IsEmpty() && w.progress != "":
		status.State = protocol.Dividing("loading layers %s: %s", wanted, wire.Clip(w.progress, maxStateBytes))
	case !wanted.IsEmpty():
		status.State = protocol.Dividing("loading layers %s", wanted)
	default:
		status.State = cmp.Or(status.Order.Reason, protocol.Dividing("waiting for an orchestrator"))
	}
	return status
}

// wanted needs the lock.
func (w *Worker) wanted() protocol.Range {
	if w.self.Draining {
		return w.self.Loaded
	}
	return w.self.Order.Division.LayersOf(w.self.ID)
}

func (w *Worker) handleOrder(message *nats.Msg) {
	order, err := protocol.DecodeOrder(message.Data)
	if err != nil {
		w.log.Warn("dropped a message", "error", err)
		return
	}
	w.update(func() {
		before := w.self.Order
		if before.Division.IsNewerThan(order.Division) {
			return
		}
		w.self.Order = order
		if w.wanted() != w.loading {
			w.cancelLoad()
		}
		wait.Signal(w.ordered)
		switch {
		case order.Reason == before.Reason || order.Reason == "":
		case order.Reason == protocol.PartSpare:
			w.log.Info("this worker is a spare: the others serve the model without it")
		case protocol.IsDividing(order.Reason):
			w.log.Info(protocol.PartDividing, "state", protocol.DividingDetail(order.Reason))
		case len(order.Division.Seats) == 0: // a part logs its own faults
			w.log.Warn("this worker gets no layers", "reason", order.Reason)
		}
	})
}

// hold loads and unloads until ctx ends.
func (w *Worker) hold(ctx context.Context) {
	for wait.For(ctx, w.ordered) == nil && ctx.Err() == nil {
		if err := w.follow(ctx); err != nil {
			w.stayOut(ctx, err)
			wait.Signal(w.ordered)
		}
	}
	w.unload()
}

// stayOut reports a failed load for a while. It then waits for a new division, since the old layers might fail again before the
// divider has counted on the worker.
func (w *Worker) stayOut(ctx context.Context, failure error) {
	self := w.Status()
	w.pause = max(leastPause, 2*self.RejoinTimeout, min(2*w.pause, longestPause))
	w.log.Error("cannot load the layers", "error", failure, "next_try_in", w.pause.String())
	w.update(func() { w.failure = failure.Error() })
	_ = wait.Sleep(ctx, w.pause) // hold ends with ctx
	w.update(func() { w.failure = "" })
	ctx, cancel := context.WithTimeout(ctx, divisionTime)
	defer cancel()
	for w.Order().Division.LayersOf(self.ID) == w.loading && ctx.Err() == nil {
		_ = wait.For(ctx, w.ordered)
	}
}

// follow carries out the present order, unless a later one cancels it.
func (w *Worker) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w.mu.Lock()
	layers, self := w.wanted(), w.self
	w.loading, w.cancelLoad, w.progress = layers, cancel, ""
	w.mu.Unlock()
	var err error
	switch {
	case layers == self.Loaded:
	case layers.IsEmpty():
		w.unload()
	case self.Loaded.IsEmpty():
		err = w.load(ctx, layers)
	case self.Prepared != layers:
		err = w.loader.Fetch(ctx, layers)
		wait.Signal(w.ordered) // the order need not change again
	case !self.Order.KeepsOld:
		w.unload() // first, since both would not fit in the budget
		err = w.load(ctx, layers)
	}
	switch {
	case err == nil && self.Prepared != layers:
		w.update(func() { w.self.Prepared = layers })
	case err != nil && ctx.Err() == nil:
		return fmt.Errorf("cannot load layers %s: %w", layers, err)
	}
	return nil
}

func (w *Worker) load(ctx context.Context, layers protocol.Range) error {
	since := time.Now()
	if err := w.loader.Load(ctx, layers); err != nil {
		return err
	}
	w.pause = 0
	w.update(func() { w.self.Loaded = layers })
	w.log.Info("loaded the layers", "layers", layers.String(), "took", time.Since(since).Round(time.Millisecond).String())
	return nil
}

func (w *Worker) unload() {
	var layers protocol.Range
	w.update(func() { layers, w.self.Loaded = w.self.Loaded, protocol.Range{} })
	if !layers.IsEmpty() {
		w.loader.Unload()
		w.log.Info("unloaded the layers", "layers", layers.String())
	}
}

// announce sends heartbeats until ctx ends.
func (w *Worker) announce(ctx context.Context) {
	ticker := time.NewTicker(wire.BeatInterval)
	defer ticker.Stop()
	for beats := 0; ; {
		status := w.Status()
		status.Gone = ctx.Err() != nil
		if beats%capacityBeats != 0 {
			status.Capacity = nil
		}
		if w.conn.IsConnected() { // or it would be stale by the time it was sent
			message, _ := json.Marshal(status)                  // numbers and strings cannot fail
			_ = w.conn.Publish(w.prefix.AutoWorkers(), message) // the next follows soon
		}
		if status.Gone {
			if w.conn.IsConnected() {
				_ = w.conn.FlushTimeout(flushTimeout) // if it is not heard, silence says the same
			}
			return
		}
		select {
		case <-ticker.C:
			beats++
		case <-w.changed:
			beats = 0
		case <-ctx.Done():
		}
	}
}
