package orchestrator

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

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
	pool        *pool
	part        *partWorker // the leader of the stage's ring, once its heartbeat is heard
	// bound counts this orchestrator's attempts on it, and foreign those of other orchestrators, as last announced.
	bound, foreign int
	attempts       counts[*attempt] // that are bound, each once
	requests       counts[*request] // of those
	full           bool             // it has refused a task since its last announcement
	unpaired       bool             // the other stages have no worker with its model
}

func (w *worker) replica(stage string) *replica {
	for _, r := range w.replicas {
		if r.Stage == stage {
			return r
		}
	}
	return nil
}

func (w *worker) leadsRing() bool {
	return slices.ContainsFunc(w.replicas, func(r *replica) bool { return r.Part != "" })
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
	err := wire.DecodeJSON(message, &announcement)
	if err != nil {
		// This decoder is slower, but goes on after a field of the wrong type. So it can name a worker of another wire version.
		err = json.Unmarshal(message, &announcement)
	}
	announcement.AdmitCustomStages()
	if err != nil && announcement.Version == protocol.Version || !wire.ValidID(announcement.Inbox) {
		o.config.Log.Warn("dropped an unreadable announcement of a worker", "error", err)
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	w := o.byInbox[announcement.Inbox]
	if announcement.Gone {
		if w != nil {
			w.Draining, w.Fault = announcement.Draining, cmp.Or(announcement.Fault, w.Fault)
			o.removeWorker(w, workerLeft)
			o.schedule()
		}
		return
	}
	isNew := w == nil
	if isNew {
		w = o.addWorker(announcement)
	}
	hasMoreRoom := o.update(w, announcement)
	o.logFault(w)
	o.hearPrefixes(w, announcement.Prefixes)
	o.warnOfDuplicateName(w)
	o.publishWorker(w)
	// Most announcements change nothing for the waiting jobs, and a look at those can take as long as one at every worker.
	if isNew || hasMoreRoom {
		o.schedule()
	}
}

// update takes a worker's announcement, and reports whether a job that waits might start now.
func (o *Orchestrator) update(w *worker, announcement protocol.Announcement) (hasMoreRoom bool) {
	hasMoreRoom = w.Fault != announcement.Fault || w.MemoryBytes != announcement.MemoryBytes || w.KeepsJobs != announcement.KeepsJobs
	if !reflect.DeepEqual(w.Models, announcement.Models) {
		o.catalog.declare(announcement.Models, +1)
		o.catalog.declare(w.Models, -1)
		hasMoreRoom = true
	}
	announcement.Replica, announcement.Host = w.Replica, w.Host // under which it is indexed
	w.Announcement, w.heardBeat = announcement, o.beats
	for _, state := range announcement.Stages {
		position := slices.IndexFunc(o.config.allStages(), func(stage Stage) bool { return stage.Name == state.Stage })
		if position < 0 {
			continue
		}
		before := w.replica(state.Stage).supply()
		r := o.setStage(w, state)
		r.full = false
		r.follow(o.part(r.Part))
		o.catalog.announce(r.Model, position)
		o.reconcile(r, position)
		hasMoreRoom = hasMoreRoom || r.supply().exceeds(before)
	}
	return hasMoreRoom
}

// supply is what a replica offers to jobs that wait.
type supply struct {
	pool              *pool
	slots, queueSlots int // that other orchestrators leave
}

// supply is zero if r is nil, or takes no job.
func (r *replica) supply() supply {
	if r == nil || r.full || r.state() != "" {
		return supply{}
	}
	return supply{r.pool, r.Capacity - r.foreign, r.QueuedCapacity - r.foreign}
}

func (s supply) exceeds(other supply) bool {
	return s.pool != other.pool || s.slots > other.slots || s.queueSlots > other.queueSlots
}

func (o *Orchestrator) addWorker(announcement protocol.Announcement) *worker {
	w := &worker{Announcement: announcement}
	w.clock.Guess(announcement.NowNS, o.clock.Now())
	o.add(w)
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
	namesakes := o.byName[w.Replica]
	later := namesakes[slices.Index(namesakes, w)+1:]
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
			row.Layers, row.Leader, row.AutoLayers = r.part.Range(), o.leaderOf(r.part), r.part.Group != ""
		}
		o.metrics.SetWorker(row)
	}
}

// removeWorker forgets a worker, and moves the jobs that still needed it.
func (o *Orchestrator) removeWorker(w *worker, why retryReason) {
	w.lost = why
	o.remove(w)
	o.router.prefixes.forget(w)
	o.logDeparture("a worker left", departureOf(why == workerLeft, w.Fault != "", w.Draining), w.attributes()...)
	for _, r := range w.replicas {
		// A restart under the same name is often announced before the old process is missed.
		if !slices.ContainsFunc(o.byName[w.Replica], r.sharesName) {
			o.metrics.RemoveWorker(r.Stage, w.Replica)
		}
	}
	for _, r := range w.replicas {
		for a := range r.attempts {
			if !a.passed[slices.Index(a.route, r)] {
				o.retry(a, why, r)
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
