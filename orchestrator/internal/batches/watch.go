package batches

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/wire/jserror"
	"github.com/sluice/sluice/orchestrator/internal/batches/store"
)

const (
	// runBytes is the memory of a running batch beside its lines: two readers and two writers, which seldom all transfer at once.
	runBytes = 2 * store.TransferBytes
	// Running batches take at most an eighth of the allowance, and further ones wait. One more may run if it is cancelled.
	maxRuns = 16
)

// watcher follows the records of batches, and runs those that nobody else does.
type watcher struct {
	*Service
	streamCreated time.Time
	revision      uint64

	mu      sync.Mutex
	open    map[string]sighting // of the batches that have not ended, by key
	running map[string]bool     // here, by key
}

// sighting is the last write to a batch's record.
type sighting struct {
	revision               uint64
	at                     time.Time // by this process's clock, so that clocks need not agree
	created                time.Time
	hasRunner, isCancelled bool
}

func (s *Service) watch(ctx context.Context) {
	w := &watcher{Service: s, running: map[string]bool{}}
	ticker := time.NewTicker(s.config.Tick)
	defer ticker.Stop()
	for {
		// The queue says so if NATS is away, or has no JetStream.
		if err := w.look(ctx); err == nil {
			w.startRuns(ctx)
		} else if !errors.Is(err, store.ErrNotFound) && !jserror.IsDisabled(err) && s.conn.IsConnected() && ctx.Err() == nil {
			s.log.Warn("records", "cannot read the records of batches", "error", err)
		}
		select {
		case <-ticker.C:
		case <-s.wake:
		case <-ctx.Done():
			return
		}
	}
}

// look reads the records that were written since the last time.
func (w *watcher) look(ctx context.Context) error {
	created, err := w.store.Created(ctx)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !created.Equal(w.streamCreated) {
		w.streamCreated, w.revision, w.open = created, 0, map[string]sighting{}
	}
	w.revision, err = each(ctx, w.Service, anyOwner(batchKind), w.revision, func(record store.Record, b *Batch) {
		w.open[record.Key] = sighting{record.Revision, time.Now(), b.Created, b.Runner != "", b.isCancelled()}
		if b.hasEnded() {
			delete(w.open, record.Key)
		}
	})
	return err
}

// startRuns takes the oldest batches first.
func (w *watcher) startRuns(ctx context.Context) {
	_, limitBytes := w.config.Allowance.Bytes()
	most := min(max(int(limitBytes/8/runBytes), 1), maxRuns)
	byAge := func(a, b string) int { return w.open[a].created.Compare(w.open[b].created) }
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, key := range slices.SortedFunc(maps.Keys(w.open), byAge) {
		seen := w.open[key]
		isFree := !seen.hasRunner || time.Since(seen.at) > takeOverTicks*w.config.Tick
		hasRoom := len(w.running) < most || len(w.running) == most && seen.isCancelled
		if w.running[key] || !isFree || !hasRoom {
			continue
		}
		w.running[key] = true
		w.goroutines.Go(func() {
			err := w.run(ctx, key, seen.revision)
			w.mu.Lock()
			defer w.mu.Unlock()
			delete(w.running, key)
			if errors.Is(err, errEnded) || errors.Is(err, store.ErrNotFound) {
				delete(w.open, key)
				w.nudge()
			}
		})
	}
}
