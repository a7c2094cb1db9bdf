package orchestrator

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// router picks the workers for a job. It only reads the members, and sends nothing.
type router struct {
	*members
	stages   []Stage
	encoder  string // see Config
	prefixes prefixes
}

// needs is what routing must know of a job.
type needs struct {
	request      *request // nil when asking whether any job could run
	stages       int      // of the pipeline
	encodes      bool     // the route begins with the encoder
	choice       parse.Choice
	prefixHashes []uint64
	avoid        *worker
	// pinnedStage must run on the worker with the inbox pinnedWorker, if that is set.
	pinnedStage, pinnedWorker string
	// numerics is that of the workers that made the job's output so far. A retry prefers the same, to get the same tokens.
	numerics string
	// footprintBytes is the job's memory in each of its workers, beside that of the large fields in encoded, which may be nil.
	footprintBytes int64
	encoded        *encodedJob
	// inputs counts the texts that the job embeds, or the documents that it reranks.
	inputs int
	// dimensions is the length to which the job cuts its vectors, or zero.
	dimensions int
	// onlyTokenizes ends the route at the first stage that has a context, since that one makes the prompt.
	onlyTokenizes bool
	// mayPreempt allows a full replica, if that would pause another job for this one.
	mayPreempt bool
	// hasTimeout keeps a queued job from joining a large batch, in which it would take longer.
	hasTimeout bool
}

// firstPosition is where the pipeline's first stage stands in the route.
func (n needs) firstPosition() int {
	if n.encodes {
		return 1
	}
	return 0
}

// capacityOf returns how many jobs may be bound to a replica, this one included.
func (n needs) capacityOf(r *replica) int {
	if n.request == nil || n.request.origin.Queued && !n.hasTimeout {
		return max(1, r.Capacity, r.QueuedCapacity)
	}
	return max(1, r.Capacity)
}

// fingerprint identifies the model that the job must use. It is zero if any will do.
func (n needs) fingerprint() fingerprint {
	if n.request == nil {
		return fingerprint{}
	}
	return n.request.fingerprint
}

// allows reports whether the job's pin, model and size let it use a replica.
func (n needs) allows(r *replica) bool {
	isPinnedElsewhere := n.pinnedWorker != "" && r.Stage == n.pinnedStage && r.worker.Inbox != n.pinnedWorker
	hasModel := n.fingerprint().isZero() || r.fingerprintFor(n.choice.Ability).fits(n.fingerprint())
	return !isPinnedElsewhere && hasModel && (!n.exceedsFrame() || n.encoded.canReach(r))
}

func (n needs) exceedsFrame() bool { return n.encoded != nil && !n.encoded.fitsInFrame() }

// isPinned reports whether the job is tied to some workers, so that others may be free while it waits.
func (n needs) isPinned() bool {
	return n.pinnedWorker != "" || !n.fingerprint().isZero() || n.exceedsFrame()
}

// routeOutcome says how a search for workers ended. A lower value is better.
type routeOutcome int

const (
	routed   routeOutcome = iota
	noMemory              // some stage's workers that have a slot lack the memory
	noRoom                // there are workers, and some stage's are all full
	noWorker              // some stage has none that fits
)

// The penalties that cost adds to a replica's load, which is about 0 to 1. Each outweighs all below it.
const (
	costUnreliable    = 16 // it failed this job, or its announcement is overdue
	costOtherNumerics = 8
	costAllSlotsBusy  = 4
	costOtherHost     = 2 // hand-offs are large
	costOtherProcess  = 1
	// A replica that has seen the prompt's prefix is preferred while it has up to this many more jobs than another.
	prefixBonusJobs = 2.5

	overdueBeats = 3 // of silence make a worker's announcement overdue
)

// wholePipeline is the needs of a model's plainest job.
func (rt *router) wholePipeline(name string) needs {
	if rt.plainest(name).Ability != client.Generate {
		return needs{encodes: true}
	}
	return needs{stages: len(rt.stages)}
}

// stagesOf lists the stages of a job's route.
func (rt *router) stagesOf(n needs) []Stage {
	if n.encodes {
		return slices.Concat([]Stage{{Name: rt.encoder, Stream: true}}, rt.stages[:n.stages])
	}
	return rt.stages[:n.stages]
}

// mayServe reports whether a replica may work on a job of the named model. No encoder serves any model but its own.
func (rt *router) mayServe(r *replica, name string) bool {
	if r.Stage == rt.encoder {
		return r.Model == name
	}
	return rt.catalog.mayServe(r, slices.IndexFunc(rt.stages, func(s Stage) bool { return s.Name == r.Stage }), name)
}

// lacksSight reports whether a replica would get the rows of the job's images, and its worker does not say that it can see.
func (rt *router) lacksSight(r *replica, n needs) bool {
	sees := func(m client.Model) bool { return m.Name == r.Model && slices.Contains(m.Abilities, client.See) }
	return n.choice.Ability == client.See && r.Stage == rt.stages[0].Name && !slices.ContainsFunc(r.worker.Models, sees)
}

// route picks a replica for each stage, all with one model. A job waits for the first of its candidates that has workers, even if
// a later one has room.
func (rt *router) route(n needs) ([]*replica, routeOutcome) {
	for _, name := range rt.candidates(n.choice) {
		if route, outcome := rt.routeNamed(n, name); outcome != noWorker {
			return route, outcome
		}
	}
	return nil, noWorker
}

// routeNamed is route for one name, under which workers may have different weights.
func (rt *router) routeNamed(n needs, name string) (route []*replica, outcome routeOutcome) {
	outcome = noWorker
	for _, weights := range rt.fingerprints(n) {
		route, attempt := rt.routeModel(n, target{name, weights})
		if attempt == routed {
			return route, routed
		}
		outcome = min(outcome, attempt)
	}
	return nil, outcome
}

// target is the model that one route is for.
type target struct {
	name    string
	weights fingerprint
}

// fingerprints lists the weights that a job could run on. The zero fingerprint stands for a pipeline with no model.
func (rt *router) fingerprints(n needs) []fingerprint {
	var all []fingerprint
	for r := range rt.replicas {
		if f := r.fingerprintFor(n.choice.Ability); !f.isZero() && n.fingerprint().isZero() && !slices.Contains(all, f) {
			all = append(all, f)
		}
	}
	if len(all) == 0 {
		return []fingerprint{n.fingerprint()}
	}
	// A stage without weights announces only a header. Drop such a fingerprint if a fuller one names the same model.
	return slices.DeleteFunc(slices.Clone(all), func(f fingerprint) bool {
		return slices.ContainsFunc(all, func(model fingerprint) bool { return f != model && f.fits(model) })
	})
}

// servedFingerprints lists the weights for which every stage has a worker.
func (rt *router) servedFingerprints() []fingerprint {
	return slices.DeleteFunc(rt.fingerprints(needs{}), func(weights fingerprint) bool {
		return !slices.ContainsFunc(rt.candidates(parse.Choice{}), func(name string) bool {
			_, outcome := rt.routeModel(rt.wholePipeline(name), target{name, weights})
			return outcome != noWorker
		})
	})
}

// routeModel returns the cheapest route for one model. It tries the workers with the whole model, and each split model's ring.
func (rt *router) routeModel(n needs, model target) ([]*replica, routeOutcome) {
	route, least, outcome := rt.routeThrough(nil, n, model)
	for _, w := range rt.workers {
		if !slices.ContainsFunc(w.replicas, func(r *replica) bool { return r.Part != "" }) {
			continue
		}
		if other, cost, how := rt.routeThrough(w, n, model); how < outcome || how == outcome && cost < least {
			route, least, outcome = other, cost, how
		}
	}
	return route, outcome
}

// routeThrough picks each stage's cheapest replica, and returns the route, its cost and the outcome. A stage that runs on
// leader's ring must be taken from that ring, and no other ring may be used. With a nil leader it uses no ring.
func (rt *router) routeThrough(leader *worker, n needs, model target) ([]*replica, float64, routeOutcome) {
	stages := rt.stagesOf(n)
	route, total, outcome := make([]*replica, len(stages)), 0.0, routed
	var previous *replica
	holders := rt.prefixes.holders(n.prefixHashes)
	for position := range route {
		best, least, hasContext := noWorker, 0.0, false
		stage, number := stages[position].Name, position-n.firstPosition()
		ring := leader.ringOf(stage)
		workers := rt.workers
		if previous != nil && previous.worker.KeepsJobs && previous.worker.replica(stage) != nil {
			workers = []*worker{previous.worker}
		}
		for _, w := range workers {
			r := w.replica(stage)
			if r == nil || r.Part != ring || !n.allows(r) || r.state() != "" || !r.fingerprintFor(n.choice.Ability).fits(model.weights) ||
				!rt.mayServe(r, model.name) || rt.lacksSight(r, n) {
				continue
			}
			room := rt.roomOn(r, n)
			best, hasContext = min(best, room), hasContext || r.Context > 0
			holdsPrefix := number >= 0 && number < len(holders) && holders[number] == w
			if cost := rt.cost(r, previous, n, holdsPrefix); room == routed && (route[position] == nil || cost < least) {
				route[position], least = r, cost
			}
		}
		if best == noWorker {
			return nil, 0, noWorker
		}
		total, outcome, previous = total+least, max(outcome, best), route[position]
		if previous != nil && number >= 0 {
			n.numerics = cmp.Or(n.numerics, previous.Numerics)
		}
		if n.onlyTokenizes && hasContext {
			return route[:position+1], total, outcome
		}
	}
	return route, total, outcome
}

// roomOn says whether a replica can take the job now.
func (rt *router) roomOn(r *replica, n needs) routeOutcome {
	switch {
	case r.full || !rt.hasSlot(r, n, r.bound) && (!n.mayPreempt || !r.Ranked || !rt.hasSlot(r, n, r.jobsAhead(n.request))):
		return noRoom
	case !rt.hasMemory(r.worker, n):
		return noMemory
	}
	return routed
}

// hasSlot reports whether a replica has a free slot while this orchestrator has that many jobs on it. Each orchestrator may
// always fill its even share of the slots, or a busy peer that refills each slot at once would starve it.
func (rt *router) hasSlot(r *replica, n needs, jobs int) bool {
	capacity := n.capacityOf(r)
	return jobs+r.foreign < capacity || jobs < max(1, capacity/(len(rt.peers)+1))
}

func (rt *router) cost(r, previous *replica, n needs, holdsPrefix bool) float64 {
	w, jobs := r.worker, float64(r.bound+r.foreign)
	cost := 0.0
	if w == n.avoid || rt.beats-w.heardBeat >= overdueBeats {
		cost += costUnreliable
	}
	if n.numerics != "" && r.Numerics != "" && r.Numerics != n.numerics {
		cost += costOtherNumerics
	}
	if jobs >= float64(cmp.Or(r.Concurrency, r.Capacity)) {
		cost += costAllSlotsBusy
	}
	if holdsPrefix && (previous == nil || r.Fingerprint != "") {
		jobs -= prefixBonusJobs
	}
	handsOffKV := previous != nil && previous.Fingerprint != "" && r.Fingerprint != "" && previous.worker != w
	if handsOffKV && previous.worker.Host == w.Host {
		cost += costOtherProcess
	} else if handsOffKV {
		cost += costOtherHost
	}
	return cost + jobs/float64(max(1, r.Capacity))
}

// whyNoRoute explains an outcome of noWorker.
func (rt *router) whyNoRoute(n needs) string {
	var models []string
	name := rt.known(n.choice).Name
	if name != "" && !rt.isPresent(name) {
		return fmt.Sprintf("no worker has the model %s: start one, or name another model", name)
	}
	if first := rt.nameFor(n.choice); name == "" && first != "" && isEncoding(n.choice.Ability) {
		name = first
		if !rt.isPresent(name) {
			return fmt.Sprintf("no worker has %s, the first model that can %s: start one, name another model, "+
				"or restart the server with --retire-model %[1]s", name, n.choice.Ability)
		}
	}
	for _, stage := range rt.stagesOf(n) {
		usable, unusable := false, ""
		for r := range rt.replicas {
			if r.Stage != stage.Name || name != "" && !rt.mayServe(r, name) {
				continue
			}
			if r.state() != "" {
				unusable = fmt.Sprintf(" that takes jobs (%s: %s)", r.worker.Replica, r.state())
				continue
			}
			if rt.lacksSight(r, n) {
				unusable = cmp.Or(unusable, " that can see images")
				continue
			}
			usable = true
			if model := stage.Name + " has " + describeModel(r, n.choice.Ability); r.Fingerprint != "" && !slices.Contains(models, model) {
				models = append(models, model)
			}
		}
		if faults := rt.faultsOfParts(); !usable && faults != "" {
			return fmt.Sprintf("stage %s has no worker that takes jobs: %s", stage.Name, faults)
		} else if !usable {
			if name != "" {
				unusable = " for " + name + unusable
			}
			return fmt.Sprintf("stage %s has no worker%s: start one", stage.Name, unusable)
		}
	}
	list := strings.Join(models, ", ")
	if !n.fingerprint().isZero() {
		return "no workers have the model that began this job: " + list
	}
	return "the workers' models differ: " + list + protocol.KVTypeHint(list)
}

// routeJob routes a job to free slots. If there are none, it tries the slots of jobs that this one outranks.
func (rt *router) routeJob(j *job) ([]*replica, routeOutcome) {
	n := j.needs
	n.hasTimeout = j.timeoutSeconds != nil
	route, outcome := rt.route(n)
	if outcome == noRoom {
		n.mayPreempt = true
		return rt.route(n)
	}
	return route, outcome
}

// jobsAhead counts the jobs on a replica that would run before a request's next job, in the wait queue's order.
func (r *replica) jobsAhead(next *request) (ahead int) {
	turn := r.requests[next]
	for other, jobs := range r.requests {
		switch rank := compareRank(other, next); {
		case rank < 0:
			ahead += jobs
		case rank == 0:
			ahead += min(jobs, turn+1)
		}
	}
	return ahead
}
