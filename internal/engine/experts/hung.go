package experts

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// readTimeout is far beyond any disk that works, and below the orchestrator's default for a stalled job, so that
	// jobs move on with the cause.
	readTimeout = time.Minute
	// It is counted in ticks, of which a pause of the process is one, however long.
	watchTick = readTimeout / 6
)

var errHung = errors.New("a read of an expert hangs")

// watch is a loader's timer for its read. A read cannot be interrupted, so one that hangs keeps its loader and
// its slot, and everybody else stops waiting for it. The cache's lock guards a watch.
type watch struct {
	timer    *time.Timer
	lastTick time.Time // zero between reads
	waited   time.Duration
}

func (w watch) hangs() bool { return w.waited >= readTimeout }

func (m *inRAM) startWatch(w *watch) {
	if w.lastTick = time.Now(); w.timer == nil {
		w.timer = time.AfterFunc(watchTick, func() { m.tick(w) })
	} else {
		w.timer.Reset(watchTick)
	}
}

func (m *inRAM) tick(w *watch) {
	m.tier.cache.mu.Lock()
	defer m.tier.cache.mu.Unlock()
	if w.lastTick.IsZero() || time.Since(w.lastTick) < watchTick { // The read has just ended.
		return
	}
	if w.waited += watchTick; w.hangs() {
		m.giveUp()
	} else {
		m.startWatch(w)
	}
}

func (m *inRAM) giveUp() {
	t := m.tier
	if t.hung == nil {
		t.hung = fmt.Errorf("%w: %s has not answered for %v; check its disk or mount", errHung, m.source.Path, readTimeout)
		t.cache.log.Error("no job can run here until a read returns", "error", t.hung)
	}
	for _, f := range t.fetches {
		f.err = cmp.Or(f.err, t.hung)
		f.changed.Signal()
	}
	t.idle.Broadcast()
}

func (m *inRAM) endWatch(w *watch) {
	w.timer.Stop()
	hung := w.hangs()
	if w.lastTick, w.waited = (time.Time{}), 0; hung && !slices.ContainsFunc(m.watches, watch.hangs) {
		m.tier.hung = nil
		m.tier.cache.log.Info("reads of experts answer again")
	}
}
