package orchestrator

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

// worker is a process that has announced itself.
type worker struct {
	protocol.Announcement
	replicas  []*replica
	heardTick int
	lost      setback // why it is no longer there; empty while it is
	clock     wire.RemoteClock
	link      link
	held      heldMemory
	namesake  bool // a later worker has its name, and the log has said so
}

// replica is one stage of a worker.
type replica struct {
	protocol.StageState
	worker *worker
	part   *part // that the stage names, once it is heard
	// bound counts this orchestrator's attempts, and foreign those of the others as last announced.
	bound, foreign int
	requests       jobCounts // of the bound attempts
	full           bool      // it has refused a task since its last announcement
	unpaired       bool      // no route has its model, and the log has said so
}

func (o *Orchestrator) worker(inbox string) *worker {
	for _, w := range o.workers {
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

// state says why a worker takes no jobs, and is empty if it does.
func (w *worker) state() string {
	switch {
	case w.Version != protocol.Version:
		return fmt.Sprintf("wire version %d, not %d", w.Version, protocol.Version)
	case w.Draining:
		return "draining"
	}
	return w.Fault
}

// state adds to the worker's state that of the stage's ring, if it has one.
func (r *replica) state() string {
	switch state := r.worker.state(); {
	case state != "" || r.Part == "":
		return state
	case r.part == nil:
		return protocol.PartJoining
	}
	return r.part.State
}

// Model returns the model that a job would run on, and the context in tokens that every worker of it
// has. The name is empty while no worker has a model.
func (o *Orchestrator) Model() (name string, context int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, w := range o.workers {
		for _, r := range w.replicas {
			if r.state() != "" || r.unpaired || r.Model == "" || name != "" && r.Model != name {
				continue
			}
			if name = r.Model; r.Context > 0 && (context == 0 || r.Context < context) {
				context = r.Context
			}
		}
	}
	return name, context
}

func (o *Orchestrator) hearWorker(message []byte) {
	var announcement protocol.Announcement
	// Of another version's announcement, the fields that still fit are enough to name the worker.
	if err := json.Unmarshal(message, &announcement); err != nil && announcement.Version == protocol.Version || !wire.ValidID(announcement.Inbox) {
		o.config.Log.Warn("dropped an unreadable announcement of a worker", "error", err)
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	w := o.worker(announcement.Inbox)
	if announcement.Gone {
		if w != nil {
			o.lose(w, workerLeft)
			o.schedule()
		}
		return
	}
	if w == nil {
		w = o.meet(announcement)
	}
	w.Announcement, w.heardTick = announcement, o.ticks
	for _, state := range announcement.Stages {
		position := slices.IndexFunc(o.config.Stages, func(stage Stage) bool { return stage.Name == state.Stage })
		if position < 0 {
			continue
		}
		r := w.replica(state.Stage)
		if r == nil {
			r = &replica{worker: w}
			w.replicas = append(w.replicas, r)
		}
		r.StageState, r.full = state, false
		r.follow(o.part(r.Part))
		o.review(r, position)
	}
	o.noteNamesake(w)
	o.publishWorker(w)
	o.schedule()
}

func (o *Orchestrator) meet(announcement protocol.Announcement) *worker {
	w := &worker{Announcement: announcement}
	w.clock.Guess(announcement.NowNS, o.clock.Now())
	o.workers = append(o.workers, w)
	var stages []string
	for _, state := range announcement.Stages {
		stages = append(stages, state.Stage)
	}
	log := o.config.Log.With("replica", w.Replica, "stages", strings.Join(stages, ","))
	switch {
	case w.Version != protocol.Version:
		log.Warn("a worker gets no jobs: run the same version everywhere", "reason", w.state())
	case !slices.ContainsFunc(o.config.Stages, func(stage Stage) bool { return slices.Contains(stages, stage.Name) }):
		log.Warn("a worker gets no jobs: the pipeline has none of its stages", "pipeline", strings.Join(stageNames(o.config.Stages), ","))
	default:
		log.Debug("a worker joined")
	}
	o.askTime(w)
	return w
}

// noteNamesake warns, once, of a worker that still speaks after another has joined under its name. One
// that was restarted does not.
func (o *Orchestrator) noteNamesake(w *worker) {
	if w.namesake || w.Draining {
		return
	}
	for _, later := range o.workers[slices.Index(o.workers, w)+1:] {
		if later.Replica == w.Replica && slices.ContainsFunc(w.replicas, func(r *replica) bool { return later.replica(r.Stage) != nil }) {
			w.namesake = true
			o.config.Log.Warn("two workers of a stage have one name, so stats show them as one: give each its own --replica", "replica", w.Replica)
			return
		}
	}
}

func (o *Orchestrator) askTime(w *worker) {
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

// lose forgets a worker, and moves the jobs that still needed it.
func (o *Orchestrator) lose(w *worker, why setback) {
	w.lost = why
	o.workers = slices.DeleteFunc(o.workers, func(other *worker) bool { return other == w })
	if why == workerDied {
		o.config.Log.Warn("a worker fell silent", "replica", w.Replica)
	}
	for _, r := range w.replicas {
		// A restart under the same name is often announced before the old process is missed.
		if !slices.ContainsFunc(o.workers, func(other *worker) bool { return other.Replica == w.Replica && other.replica(r.Stage) != nil }) {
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
