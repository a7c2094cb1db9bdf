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
	prefixHashes []prefixHash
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
func (n *needs) firstPosition() int {
	if n.encodes {
		return 1
	}
	return 0
}

// capacityOf returns how many jobs may be bound to a replica, this one included.
func (n *needs) capacityOf(r *replica) int {
	if n.request == nil || n.request.origin.Queued && !n.hasTimeout {
		return max(1, r.Capacity, r.QueuedCapacity)
	}
	return max(1, r.Capacity)
}

// fingerprint identifies the model that the job must use. It is zero if any will do.
func (n *needs) fingerprint() fingerprint {
	if n.request == nil {
		return fingerprint{}
	}
	return n.request.fingerprint
}

// allows reports whether the job's pin, model and size let it use a replica.
func (n *needs) allows(r *replica) bool {
	isPinnedElsewhere := n.pinnedWorker != "" && r.Stage == n.pinnedStage && r.worker.Inbox != n.pinnedWorker
	hasModel := n.fingerprint().isZero() || r.fingerprintFor(n.choice.Ability).fits(n.fingerprint())
	return !isPinnedElsewhere && hasModel && (!n.exceedsFrame() || n.encoded.canReach(r))
}

func (n *needs) exceedsFrame() bool { return n.encoded != nil && !n.encoded.fitsInFrame() }

// isPinned reports whether the job is tied to some workers, so that others may be free while it waits.
func (n *needs) isPinned() bool {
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
func (rt *router) lacksSight(r *replica, n *needs) bool {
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
	for r := range rt.kinds {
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

// plan is a route, or else why there is none.
type plan struct {
	route   []*replica
	cost    float64
	outcome routeOutcome
}

// routeModel returns the cheapest route for one model. It tries the workers with the whole model, and the split models' rings.
func (rt *router) routeModel(n needs, model target) ([]*replica, routeOutcome) {
	holders := rt.prefixes.holders(n.prefixHashes)
	best := rt.routeThrough(nil, n, model, holders, noWorker)
	tryRing := func(leader *worker) (worth int) {
		other := rt.routeThrough(leader, n, model, holders, best.outcome)
		if other.outcome < best.outcome || other.outcome == routed && other.cost < best.cost {
			best = other
		}
		if other.outcome != routed {
			return 0
		}
		return worthOf(other.cost)
	}
	if sample(rt.leaders, tryRing) {
		for _, w := range holders {
			if w.leadsRing() {
				tryRing(w)
			}
		}
	}
	return best.route, best.outcome
}

// routeThrough picks each stage's cheapest replica. A stage that runs on leader's ring must be taken from that ring, and no other
// ring may be used. With a nil leader it uses no ring. It gives up once it can neither route the job nor do better than toBeat.
func (rt *router) routeThrough(leader *worker, n needs, model target, holders []*worker, toBeat routeOutcome) (p plan) {
	var previous *replica
	stages := rt.stagesOf(n)
	for position, stage := range stages {
		s := search{router: rt, needs: &n, model: model, stage: stage.Name, ring: leader.ringOf(stage.Name), previous: previous}
		number := position - n.firstPosition()
		if number >= 0 {
			s.holders = holders
		}
		s.run(leader)
		if s.outcome != routed && s.outcome >= toBeat {
			return plan{outcome: noWorker}
		}
		p.route = append(slices.Grow(p.route, len(stages)-position), s.best)
		p.cost, p.outcome, previous = p.cost+s.leastCost, max(p.outcome, s.outcome), s.best
		if previous != nil && number >= 0 {
			n.numerics = cmp.Or(n.numerics, previous.Numerics)
		}
		if n.onlyTokenizes && s.hasContext {
			break
		}
	}
	return p
}

// whyNoRoute explains an outcome of noWorker.
func (rt *router) whyNoRoute(n needs) string {
	var models []string
	name := rt.known(n.choice).Name
	if name != "" && !rt.isPresent(name) && !rt.hasAutoWorker(name) {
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
			if rt.lacksSight(r, &n) {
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
