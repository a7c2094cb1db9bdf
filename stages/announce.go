package stages

import (
	"encoding/json"
	"maps"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

// announce sends the worker's heartbeat, with the state of its stages.
func (w *Worker) announce() {
	if !w.conn.IsConnected() {
		return // it would be stale by the time it was sent
	}
	// The lock is held through the publishing, so that announcements leave in the order they were made.
	w.mu.Lock()
	defer w.mu.Unlock()
	announcement := protocol.Announcement{
		Member: protocol.Member{
			Version: protocol.Version, Replica: w.config.Replica, Host: w.host,
			Draining: w.draining, Gone: w.ctx.Err() != nil, Engine: w.engine.Swap(nil),
		},
		Inbox: w.inbox, NowNS: w.clock.Now(), MemoryBytes: w.config.MemoryBytes, Models: w.config.Models, KeepsJobs: w.config.KeepsJobs,
		Prefixes: w.prefixNews(),
	}
	if err := w.fault(); err != nil {
		announcement.Fault = wire.Clip(err.Error(), 500)
	}
	for _, p := range w.pools {
		announcement.Stages = append(announcement.Stages, w.stateOf(p))
	}
	message, err := json.Marshal(announcement)
	if err == nil {
		err = w.conn.Publish(w.prefix.Workers(), message)
	}
	if err != nil {
		w.config.Log.Warn("cannot announce the worker", "error", err)
	}
}

// Limits are what a worker announces that follows from its memory.
type Limits struct {
	// MemoryBytes and KeepsJobs are those of Config.
	MemoryBytes int64
	KeepsJobs   bool
	// Specs give the stages of the same names their Context, and the Ranked ones also their Concurrency and QueuedCapacity.
	Specs []Spec
}

// SetLimits replaces the limits that the worker started with, and announces them at once, with fresh figures of its engine.
func (w *Worker) SetLimits(limits Limits) {
	w.mu.Lock()
	w.config.MemoryBytes, w.config.KeepsJobs = limits.MemoryBytes, limits.KeepsJobs
	for _, spec := range limits.Specs {
		if p := w.pool(spec.Name); p != nil {
			p.setLimits(spec)
		}
	}
	w.mu.Unlock()
	w.readEngine()
	w.announce()
}

// setLimits leaves the slots as they are. A ranked stage has thousands, and chooses by itself which jobs it works on.
func (p *pool) setLimits(spec Spec) {
	p.Context = spec.Context
	if p.Ranked {
		p.Concurrency, p.QueuedCapacity = max(spec.Concurrency, 1), spec.QueuedCapacity
	}
}

func (w *Worker) readEngine() {
	if w.config.Engine != nil {
		w.engine.Store(w.config.Engine())
	}
}

func (w *Worker) fault() error {
	if w.config.Status == nil {
		return nil
	}
	return w.config.Status()
}

func (w *Worker) stateOf(p *pool) protocol.StageState {
	state := protocol.StageState{
		Stage: p.Name, Capacity: p.capacity(), Concurrency: p.Concurrency, Ranked: p.Ranked, QueuedCapacity: p.queuedCapacity(),
		Unread: p.Unread, Fetches: true, Reports: true, Context: p.Context, Part: protocol.PartID(p.Part),
		ImageFingerprint: p.ImageFingerprint, VectorLength: w.config.VectorLengths[p.Model],
		Weights: protocol.Weights{Model: p.Model, Fingerprint: p.Fingerprint, Numerics: p.Numerics},
		Flow:    metrics.Flow{TokensIn: p.tokensIn.Load(), TokensOut: p.tokensOut.Load(), SentBytes: p.sentBytes.Load()},
		Working: make(map[string]int64, p.held),
	}
	var queued []string
	stageProgress := p.done
	for key, task := range w.tasks {
		if task.pool != p {
			continue
		}
		if !task.running.Load() {
			queued = append(queued, key.attempt)
			continue
		}
		progress, waiting := task.activity()
		stageProgress += progress
		if waiting {
			state.Waiting = append(state.Waiting, key.attempt)
		} else {
			state.Working[key.attempt] = progress
		}
	}
	for _, attempt := range queued {
		state.Working[attempt] = stageProgress // a queued task is not stalled while others progress
	}
	return state
}

func (w *Worker) onHeartbeat(message []byte) {
	beat, ok := protocol.DecodeBeat(message)
	if !ok {
		return
	}
	w.mu.Lock()
	if _, isKnown := w.lastHeard[beat.Inbox]; !isKnown && beat.Mismatch() != "" {
		w.config.Log.Warn(protocol.RefusedWarning, "replica", w.config.Replica, "reason", beat.Mismatch())
	}
	if _, isKnown := w.lastHeard[beat.Inbox]; !isKnown && beat.Hello {
		w.repeatPrefixes()
	}
	w.lastHeard[beat.Inbox] = w.beats
	for _, task := range w.tasks {
		if beat.Gone && task.orchestrator() == beat.Inbox {
			task.abort(errAbandoned)
		}
	}
	w.mu.Unlock()
	if beat.Hello {
		w.announce()
	}
}

// dropOrphans ends the tasks of orchestrators that have fallen silent.
func (w *Worker) dropOrphans() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.beats++
	maps.DeleteFunc(w.lastHeard, func(_ string, beat int) bool { return wire.OrchestratorSilence.Reached(beat, w.beats) })
	for _, task := range w.tasks {
		if _, alive := w.lastHeard[task.orchestrator()]; !alive {
			task.abort(errAbandoned)
		}
	}
}
