package orchestrator

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

// members is who takes part in the pipeline, as their heartbeats tell. Orchestrator.mu guards it.
type members struct {
	workers []*worker
	parts   []*partWorker
	catalog catalog
	peers   map[string]int // the beat at which each other orchestrator was last heard
	// beats counts the orchestrator's own heartbeats that came back through NATS. Silence is measured in
	// beats, so an outage of NATS or a pause of this process is not taken for the workers' death.
	beats    int
	lastBeat time.Time
}

// replicas yields every stage of every worker.
func (m *members) replicas(yield func(*replica) bool) {
	for _, w := range m.workers {
		for _, r := range w.replicas {
			if !yield(r) {
				return
			}
		}
	}
}

// worker is a process that has announced itself.
type worker struct {
	protocol.Announcement
	replicas      []*replica
	heardBeat     int
	lost          retryReason // why it is no longer there; empty while it is
	clock         wire.RemoteClock
	link          link
	held          heldMemory
	ended         endedWork
	warnedOfName  bool // the log has said that a later worker has its name
	warnedOfFault bool
}

// replica is one stage of a worker.
type replica struct {
	protocol.StageState
	fingerprint fingerprint
	worker      *worker
	part        *partWorker // the leader of the stage's ring, once its heartbeat is heard
	// bound counts this orchestrator's attempts on it, and foreign those of other orchestrators, as last announced.
	bound, foreign int
	requests       jobCounts[*request] // of the bound attempts
	full           bool                // it has refused a task since its last announcement
	unpaired       bool                // the other stages have no worker with its model
}

func (m *members) worker(inbox string) *worker {
	for _, w := range m.workers {
		if w.Inbox == inbox {
			return w
		}
	}
	return nil
}

func (w *worker) replica(stage string) *replica {
	for _, r := range w.replicas {
		if r.Stage == stage {
			return r
		}
	}
	return nil
}

// state says why a replica takes no jobs, and is empty if it does.
func (r *replica) state() string {
	switch w := r.worker; {
	case w.Version != protocol.Version:
		return fmt.Sprintf("wire version %d, not %d", w.Version, protocol.Version)
	case w.Draining:
		return "draining"
	case w.Fault != "" || r.Part == "":
		return w.Fault
	case r.part == nil:
		return protocol.PartJoining
	}
	return r.part.State
}

func (o *Orchestrator) handleWorker(message []byte) {
	var announcement protocol.Announcement
	// A worker of another wire version may decode only in part. That is enough to name it in the log and the stats.
	err := json.Unmarshal(message, &announcement)
	if err != nil && announcement.Version == protocol.Version || !wire.ValidID(announcement.Inbox) {
		o.config.Log.Warn("dropped an unreadable announcement of a worker", "error", err)
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	w := o.worker(announcement.Inbox)
	if announcement.Gone {
		if w != nil {
			w.Draining, w.Fault = announcement.Draining, cmp.Or(announcement.Fault, w.Fault)
			o.removeWorker(w, workerLeft)
			o.schedule()
		}
		return
	}
	hasNewModels := w == nil || !reflect.DeepEqual(w.Models, announcement.Models)
	if w == nil {
		w = o.addWorker(announcement)
	}
	w.Announcement, w.heardBeat = announcement, o.beats
	o.logFault(w)
	for _, model := range announcement.Models {
		o.catalog.announce(model.Name, noPosition)
	}
	if hasNewModels {
		o.catalog.declare(o.workers)
	}
	for _, state := range announcement.Stages {
		position := slices.IndexFunc(o.config.allStages(), func(stage Stage) bool { return stage.Name == state.Stage })
		if position < 0 {
			continue
		}
		r := w.replica(state.Stage)
		if r == nil {
			r = &replica{worker: w}
			w.replicas = append(w.replicas, r)
		}
		r.StageState, r.fingerprint, r.full = state, parseFingerprint(state.Fingerprint), false
		r.follow(o.part(r.Part))
		o.catalog.announce(r.Model, position)
		o.reconcile(r, position)
	}
	o.warnOfDuplicateName(w)
	o.publishWorker(w)
	o.schedule()
}

func (o *Orchestrator) addWorker(announcement protocol.Announcement) *worker {
	w := &worker{Announcement: announcement}
	w.clock.Guess(announcement.NowNS, o.clock.Now())
	o.workers = append(o.workers, w)
	for _, state := range w.Stages {
		o.metrics.RemoveWorker(state.Stage, w.Replica) // so that a restart counts as one, even if the old process is not missed yet
	}
	o.logJoined(w)
	o.sendClockFrame(w)
	return w
}

// sharesName reports whether a worker has a replica of this one's stage and name.
func (r *replica) sharesName(w *worker) bool {
	return w.Replica == r.worker.Replica && w.replica(r.Stage) != nil
}

// warnOfDuplicateName warns, once, of a worker that still sends heartbeats after another has joined under its name.
// One that was restarted sends none.
func (o *Orchestrator) warnOfDuplicateName(w *worker) {
	later := o.workers[slices.Index(o.workers, w)+1:]
	for _, r := range w.replicas {
		if !w.warnedOfName && !w.Draining && slices.ContainsFunc(later, r.sharesName) {
			w.warnedOfName = true
			o.config.Log.Warn("two workers of a stage have one name, so stats show them as one: give each its own --replica",
				"replica", w.Replica)
		}
	}
}

func (o *Orchestrator) sendClockFrame(w *worker) {
	if w.Version == protocol.Version {
		_ = o.send(w.Inbox, protocol.Frame{Kind: protocol.KindClock, From: o.inbox}) // it is asked again
	}
}

// publishWorker tells the metrics what a worker said.
func (o *Orchestrator) publishWorker(w *worker) {
	for _, r := range w.replicas {
		state := r.state()
		if state == "" && r.unpaired {
			state = "another model"
		}
		row := metrics.Worker{
			Stage: r.Stage, Replica: w.Replica, Host: w.Host, Model: r.Model, State: state,
			Running: len(r.Working) + len(r.Waiting), Capacity: r.Capacity, Flow: r.Flow, Engine: w.Engine,
		}
		if r.part != nil {
			row.Layers, row.Leader = r.part.Range(), o.leaderOf(r.part)
		}
		o.metrics.SetWorker(row)
	}
}

// removeWorker forgets a worker, and moves the jobs that still needed it.
func (o *Orchestrator) removeWorker(w *worker, why retryReason) {
	w.lost = why
	o.workers = slices.DeleteFunc(o.workers, func(other *worker) bool { return other == w })
	o.catalog.declare(o.workers)
	o.logDeparture("a worker left", departureOf(why == workerLeft, w.Fault != "", w.Draining), w.attributes()...)
	for _, r := range w.replicas {
		// A restart under the same name is often announced before the old process is missed.
		if !slices.ContainsFunc(o.workers, r.sharesName) {
			o.metrics.RemoveWorker(r.Stage, w.Replica)
		}
	}
	for _, a := range o.attempts {
		for position, r := range a.route {
			if r.worker == w && !a.passed[position] {
				o.retry(a, why, r)
				break
			}
		}
	}
}

// markUnpaired notes, and logs once, which replicas get no jobs because the other stages have another model.
func (o *Orchestrator) markUnpaired() {
	hasSeveral, served := len(o.router.fingerprints(needs{})) > 1, o.router.servedFingerprints()
	for r := range o.replicas {
		unpaired := hasSeveral && !r.fingerprint.isZero() && !slices.ContainsFunc(served, r.fingerprint.fits)
		if unpaired && !r.unpaired {
			o.config.Log.Warn("a worker gets no jobs: the other stages' workers have another model",
				"replica", r.worker.Replica, "stage", r.Stage, "model", describeModel(r, client.Generate))
		}
		r.unpaired = unpaired
	}
}
