package batch

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/wait"
)

const (
	// cancelPoll is how often a run that is sending asks whether its batches were cancelled.
	cancelPoll    = time.Second
	statusTimeout = 2 * time.Second
	maxWatched    = 16
)

// statusFunc is [client.Client.BatchStatus].
type statusFunc func(ctx context.Context, batch string) (client.BatchStatus, error)

func (f statusFunc) get(ctx context.Context, batch string) (client.BatchStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	return f(ctx, batch)
}

// cancelWatch notices which batches are cancelled after they were added to it.
type cancelWatch struct {
	status statusFunc
	// notify is called when one is found.
	notify func()

	mu    sync.Mutex
	last  map[string]*time.Time // each batch's CancelledAt, or nil until an orchestrator has answered
	found []string
}

// add does nothing once there are maxWatched.
func (w *cancelWatch) add(ctx context.Context, batch string) {
	w.mu.Lock()
	_, isKnown := w.last[batch]
	isNew := !isKnown && len(w.last) < maxWatched
	if isNew {
		w.last[batch] = nil
	}
	w.mu.Unlock()
	if isNew {
		w.check(ctx, batch)
	}
}

func (w *cancelWatch) check(ctx context.Context, batch string) {
	status, err := w.status.get(ctx, batch)
	if err != nil && !errors.Is(err, client.ErrUnknownBatch) {
		return // jobs can be queued without an orchestrator
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if last := w.last[batch]; last != nil && status.CancelledAt.After(*last) && !slices.Contains(w.found, batch) {
		w.found = append(w.found, batch)
		w.notify()
	}
	w.last[batch] = &status.CancelledAt
}

// start comes before add. stop takes a last look.
func (w *cancelWatch) start(ctx context.Context, notify func()) (stop func()) {
	w.last, w.notify = map[string]*time.Time{}, notify
	checkAll := func() {
		w.mu.Lock()
		batches := slices.Collect(maps.Keys(w.last))
		w.mu.Unlock()
		var checks sync.WaitGroup
		for _, batch := range batches {
			checks.Go(func() { w.check(ctx, batch) })
		}
		checks.Wait()
	}
	watching, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for wait.Sleep(watching, cancelPoll) == nil {
			checkAll()
		}
	})
	return func() {
		cancel()
		watcher.Wait()
		checkAll()
	}
}

func (w *cancelWatch) cancelled() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.found)
}
