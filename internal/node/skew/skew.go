// Package skew tells a worker's process whether the orchestrators speak another wire version, and so give it no jobs.
package skew

import (
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// memory is how long a heartbeat counts.
const memory = time.Duration(wire.OrchestratorSilence) * wire.BeatInterval

// Watch listens to the orchestrators' heartbeats until its connection closes. It is safe for concurrent use.
type Watch struct {
	log *slog.Logger

	mu                    sync.Mutex
	sameHeard, otherHeard time.Time // the last heartbeats of this version, and of any other
	mismatch              string
}

// Start returns a watch that warns when orchestrators of another version appear.
func Start(conn *nats.Conn, prefix wire.Prefix, log *slog.Logger) (*Watch, error) {
	w := &Watch{log: log}
	if _, err := conn.Subscribe(prefix.Orchestrators(), func(m *nats.Msg) { w.hear(m.Data, time.Now()) }); err != nil {
		return nil, fmt.Errorf("cannot subscribe to %s: %w", prefix.Orchestrators(), err)
	}
	return w, nil
}

func (w *Watch) hear(message []byte, now time.Time) {
	beat, ok := protocol.DecodeBeat(message)
	if !ok || beat.Gone {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if beat.Mismatch() == "" {
		w.sameHeard = now
		return
	}
	if now.Sub(w.otherHeard) >= memory {
		w.log.Warn(protocol.RefusedWarning, "reason", beat.Mismatch())
	}
	w.otherHeard, w.mismatch = now, beat.Mismatch()
}

// State says why some orchestrators give this process no jobs, and whether that holds for all. w may be nil.
func (w *Watch) State(now time.Time) (why string, isShutOut bool) {
	if w == nil {
		return "", false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case now.Sub(w.otherHeard) >= memory:
		return "", false
	case now.Sub(w.sameHeard) < memory:
		return "only some orchestrators give this worker jobs: " + w.mismatch, false
	}
	return "this worker gets no jobs: " + w.mismatch, true
}
