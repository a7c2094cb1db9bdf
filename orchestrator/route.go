package orchestrator

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/wire"
)

// needs is what routing must know of a job.
type needs struct {
	request *request // nil when asking whether any job could run
	stages  int
	marks   []uint64 // of the prompt's starts
	avoid   *worker
	holder  string // the inbox of the worker that holds the job's stream
	// arithmetic is that of the attempt that made the output so far.
	arithmetic     string
	footprintBytes int64 // in each of its workers
	// mayPreempt allows a full replica, if that would pause another job for this one.
	mayPreempt bool
}

// fingerprint is that of the model which the job must use, if it must.
func (n needs) fingerprint() string {
	if n.request == nil {
		return ""
	}
	return n.request.fingerprint
}

// fits reports whether a replica has a model that the job may use.
func (n needs) fits(r *replica) bool { return n.fingerprint() == "" || r.fits(n.fingerprint()) }

// isPinned reports whether the job is tied to some workers, so that others may be free while it waits.
func (n needs) isPinned() bool { return n.holder != "" || n.fingerprint() != "" }

// routing is the outcome of a search for workers, the best first.
type routing int

const (
	routed   routing = iota
	noMemory         // some stage's workers that have a place lack the memory
	noRoom           // there are workers, and some stage's are all full
	noWorker         // some stage has none that fits
)

// What counts against a replica beside its load, which is about 0 to 1. Each outweighs all below it.
const (
	costDoubtful        = 16 // it failed this job, or its announcement is overdue
	costOtherArithmetic = 8
	costAllSlotsBusy    = 4
	costOtherHost       = 2 // hand-offs are large
	costOtherProcess    = 1
	// A replica that has seen the prompt's start wins while it has up to this many more jobs.
	prefixWorthJobs = 2.5

	overdueTicks = 3
	// lossyArithmetic is the entry in a result's lossy list.
	lossyArithmetic = "mixed_instruction_sets"
)

func (o *Orchestrator) wholePipeline() needs { return needs{stages: len(o.config.Stages)} }

// route picks a replica for each stage, all with one model.
func (o *Orchestrator) route(n needs) (route []*replica, outcome routing) {
	outcome = noWorker
	for _, fingerprint := range o.fingerprints(n) {
		route, attempt := o.routeModel(n, fingerprint)
		if attempt == routed {
			return route, routed
		}
		outcome = min(outcome, attempt)
	}
	return nil, outcome
}

// fingerprints lists the models that a job could run on. The empty one stands for no model.
func (o *Orchestrator) fingerprints(n needs) []string {
	var all []string
	for _, w := range o.workers {
		for _, r := range w.replicas {
			if r.Fingerprint != "" && n.fingerprint() == "" && !slices.Contains(all, r.Fingerprint) {
				all = append(all, r.Fingerprint)
			}
		}
	}
	if len(all) == 0 {
		return []string{n.fingerprint()}
	}
	return slices.DeleteFunc(slices.Clone(all), func(start string) bool { // the start of another is no model of its own
		return slices.ContainsFunc(all, func(whole string) bool { return strings.HasPrefix(whole, start+"+") })
	})
}

// routeModel takes the cheapest of the routes through workers of the whole model, and through each ring.
func (o *Orchestrator) routeModel(n needs, fingerprint string) ([]*replica, routing) {
	route, least, outcome := o.routeThrough(nil, n, fingerprint)
	for _, w := range o.workers {
		if !slices.ContainsFunc(w.replicas, func(r *replica) bool { return r.Part != "" }) {
			continue
		}
		if other, cost, how := o.routeThrough(w, n, fingerprint); how < outcome || how == outcome && cost < least {
			route, least, outcome = other, cost, how
		}
	}
	return route, outcome
}

// routeThrough uses all the stages that run on leader's ring, and none of another ring. leader may be nil.
func (o *Orchestrator) routeThrough(leader *worker, n needs, fingerprint string) (route []*replica, total float64, outcome routing) {
	route, outcome = make([]*replica, n.stages), routed
	var previous *replica
	holders := o.prefixes.holders(n.marks)
	for position := range route {
		best, least := noWorker, 0.0
		stage := o.config.Stages[position].Name
		ring := leader.ringOf(stage)
		for _, w := range o.workers {
			r := w.replica(stage)
			if r == nil || r.Part != ring || !n.allows(r) || r.state() != "" || !r.fits(fingerprint) {
				continue
			}
			room := o.roomOn(r, n)
			best = min(best, room)
			holdsPrefix := position < len(holders) && holders[position] == w
			if cost := o.cost(r, previous, n, holdsPrefix); room == routed && (route[position] == nil || cost < least) {
				route[position], least = r, cost
			}
		}
		if best == noWorker {
			return nil, 0, noWorker
		}
		total, outcome, previous = total+least, max(outcome, best), route[position]
		if previous != nil {
			n.arithmetic = cmp.Or(n.arithmetic, previous.Arithmetic)
		}
	}
	return route, total, outcome
}

// roomOn says whether a replica can take the job now.
func (o *Orchestrator) roomOn(r *replica, n needs) routing {
	switch {
	case r.full || !o.hasPlace(r, r.bound) && (!n.mayPreempt || !r.Ranked || !o.hasPlace(r, r.jobsAhead(n.request))):
		return noRoom
	case !o.hasMemory(r.worker, n):
		return noMemory
	}
	return routed
}

// hasPlace reports whether a replica has a place beside so many of our jobs. It always allows this orchestrator its
// share, or a busy peer that refills each place at once would starve it.
func (o *Orchestrator) hasPlace(r *replica, jobs int) bool {
	capacity := max(1, r.Capacity)
	return jobs+r.foreign < capacity || jobs < max(1, capacity/(len(o.peers)+1))
}

func (o *Orchestrator) cost(r, previous *replica, n needs, holdsPrefix bool) float64 {
	w, jobs := r.worker, float64(r.bound+r.foreign)
	cost := 0.0
	if w == n.avoid || o.ticks-w.heardTick >= overdueTicks {
		cost += costDoubtful
	}
	if n.arithmetic != "" && r.Arithmetic != "" && r.Arithmetic != n.arithmetic {
		cost += costOtherArithmetic
	}
	if jobs >= float64(cmp.Or(r.Concurrency, r.Capacity)) {
		cost += costAllSlotsBusy
	}
	if holdsPrefix && (previous == nil || r.Fingerprint != "") {
		jobs -= prefixWorthJobs
	}
	switch {
	case previous == nil:
	case previous.Fingerprint == "" || r.Fingerprint == "" || previous.worker == w:
	case previous.worker.Host == w.Host:
		cost += costOtherProcess
	default:
		cost += costOtherHost
	}
	return cost + jobs/float64(max(1, r.Capacity))
}

// pin notes what a route means for the job's later attempts, and for jobs with the same prompt.
func (o *Orchestrator) pin(j *job, route []*replica) {
	if j.timeline.firstOutputNS == 0 {
		j.needs.arithmetic, j.lossy = "", nil
	}
	for _, r := range route {
		j.needs.arithmetic = cmp.Or(j.needs.arithmetic, r.Arithmetic)
		if r.Arithmetic != "" && r.Arithmetic != j.needs.arithmetic || r.part != nil && len(r.part.Membership.Arithmetics) > 1 {
			j.lossy = []string{lossyArithmetic}
		}
	}
	o.prefixes.note(j.needs.marks, route)
}

// fits reports whether the replica can work with that model. It may know no model, or only the part before a "+".
func (r *replica) fits(fingerprint string) bool {
	start, _, _ := strings.Cut(fingerprint, "+")
	return r.Fingerprint == "" || r.Fingerprint == fingerprint || r.Fingerprint == start
}

// fingerprintOf returns the most exact fingerprint on a route.
func fingerprintOf(route []*replica) (fingerprint string) {
	for _, r := range route {
		if !r.fits(fingerprint) {
			fingerprint = r.Fingerprint
		}
	}
	return fingerprint
}

// modelOf names the model on a route.
func modelOf(route []*replica) (name string) {
	for _, r := range route {
		name = cmp.Or(name, r.Model)
	}
	return name
}

// whyNoRoute explains an outcome of noWorker.
func (o *Orchestrator) whyNoRoute(n needs) string {
	var models []string
	for _, stage := range o.config.Stages[:n.stages] {
		usable, unusable := false, ""
		for _, w := range o.workers {
			switch r := w.replica(stage.Name); {
			case r == nil:
			case r.state() != "":
				unusable = fmt.Sprintf(" that takes jobs (%s: %s)", w.Replica, r.state())
			default:
				usable = true
				if model := stage.Name + " has " + describeModel(r); r.Fingerprint != "" && !slices.Contains(models, model) {
					models = append(models, model)
				}
			}
		}
		if faults := o.faultsOfParts(); !usable && faults != "" {
			return fmt.Sprintf("stage %s has no worker that takes jobs: %s", stage.Name, faults)
		} else if !usable {
			return fmt.Sprintf("stage %s has no worker%s: start one", stage.Name, unusable)
		}
	}
	if n.fingerprint() != "" {
		return "no workers have the model that began this job: " + strings.Join(models, ", ")
	}
	return "the workers' models differ: " + strings.Join(models, ", ")
}

func describeModel(r *replica) string {
	return fmt.Sprintf("%s (%s)", r.Model, wire.Clip(r.Fingerprint, 16))
}

// noteUnpaired says, once, which replicas get no jobs because the other stages have another model.
func (o *Orchestrator) noteUnpaired() {
	fingerprints := o.fingerprints(needs{})
	for _, w := range o.workers {
		for _, r := range w.replicas {
			unpaired := len(fingerprints) > 1 && r.Fingerprint != "" && !slices.ContainsFunc(fingerprints, func(fingerprint string) bool {
				if !r.fits(fingerprint) {
					return false
				}
				_, outcome := o.routeModel(o.wholePipeline(), fingerprint)
				return outcome != noWorker
			})
			if unpaired && !r.unpaired {
				o.config.Log.Warn("a worker gets no jobs: the other stages' workers have another model",
					"replica", w.Replica, "stage", r.Stage, "model", describeModel(r))
			}
			r.unpaired = unpaired
		}
	}
}
