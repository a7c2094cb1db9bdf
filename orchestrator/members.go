package orchestrator

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/wire/protocol"
)

// members is who takes part in the pipeline, as their heartbeats tell. Its indexes keep the work for one heartbeat or one job
// from growing with the fleet. Orchestrator.mu guards it.
type members struct {
	workers        []*worker // in the order in which they joined, as in every index
	byInbox        map[string]*worker
	byName, byHost index[string, *worker]
	pools          []*pool
	leaders        []*worker                        // that have a stage on a ring
	byRing         index[protocol.PartID, *replica] // by the ring's leading part

	parts     []*partWorker
	partsByID map[protocol.PartID]*partWorker

	autoWorkers map[protocol.PartID]*autoWorker

	catalog catalog
	peers   map[string]int // the beat at which each other orchestrator was last heard
	// beats counts the orchestrator's own heartbeats that came back through NATS. Silence is measured in
	// beats, so an outage of NATS or a pause of this process is not taken for the workers' death.
	beats    int
	lastBeat time.Time
}

func newMembers() members {
	return members{
		byInbox: map[string]*worker{}, byName: index[string, *worker]{}, byHost: index[string, *worker]{},
		byRing: index[protocol.PartID, *replica]{}, partsByID: map[protocol.PartID]*partWorker{}, peers: map[string]int{},
		autoWorkers: map[protocol.PartID]*autoWorker{},
	}
}

// index groups values by a key. It has no empty group.
type index[K, V comparable] map[K][]V

func (x index[K, V]) add(key K, value V) { x[key] = append(x[key], value) }

func (x index[K, V]) remove(key K, value V) {
	x[key] = without(x[key], value)
	if len(x[key]) == 0 {
		delete(x, key)
	}
}

func without[V comparable](list []V, value V) []V {
	if i := slices.Index(list, value); i >= 0 {
		return slices.Delete(list, i, i+1)
	}
	return list
}

// pool has replicas that are alike in all that decides which models they serve. It is never empty.
type pool struct {
	key      poolKey
	replicas []*replica
}

type poolKey struct {
	stage, model, fingerprint, imageFingerprint string
	vectorLength                                int
	isOnRing                                    bool
}

func poolKeyOf(s *protocol.StageState) poolKey {
	return poolKey{s.Stage, s.Model, s.Fingerprint, s.ImageFingerprint, s.VectorLength, s.Part != ""}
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

// kinds yields one replica of each pool. It stands for the others in all that poolKey has.
func (m *members) kinds(yield func(*replica) bool) {
	for _, p := range m.pools {
		if !yield(p.replicas[0]) {
			return
		}
	}
}

// add lists a worker that has no replicas yet.
func (m *members) add(w *worker) {
	m.workers, m.byInbox[w.Inbox] = append(m.workers, w), w
	m.byName.add(w.Replica, w)
	m.byHost.add(w.Host, w)
	m.catalog.declare(w.Models, +1)
}

// remove takes a worker off every list. It keeps its replicas, which attempts may still name.
func (m *members) remove(w *worker) {
	m.workers, m.leaders = without(m.workers, w), without(m.leaders, w)
	delete(m.byInbox, w.Inbox)
	m.byName.remove(w.Replica, w)
	m.byHost.remove(w.Host, w)
	m.catalog.declare(w.Models, -1)
	for _, r := range w.replicas {
		m.leavePool(r)
	}
}

// setStage gives a worker's replica of a stage a new state, and makes that replica if there is none.
func (m *members) setStage(w *worker, state protocol.StageState) *replica {
	r := w.replica(state.Stage)
	if r != nil && r.pool.key == poolKeyOf(&state) && r.Part == state.Part {
		r.StageState = state
		return r
	}
	if r == nil {
		r = &replica{worker: w}
		w.replicas = append(w.replicas, r)
	} else {
		m.leavePool(r)
	}
	r.StageState, r.fingerprint = state, parseFingerprint(state.Fingerprint)
	m.joinPool(r)
	m.leaders = without(m.leaders, w)
	if w.leadsRing() {
		m.leaders = append(m.leaders, w)
	}
	return r
}

func (m *members) joinPool(r *replica) {
	key := poolKeyOf(&r.StageState)
	i := slices.IndexFunc(m.pools, func(p *pool) bool { return p.key == key })
	if i < 0 {
		i, m.pools = len(m.pools), append(m.pools, &pool{key: key})
	}
	r.pool = m.pools[i]
	r.pool.replicas = append(r.pool.replicas, r)
	if r.Part != "" {
		m.byRing.add(r.Part, r)
	}
}

func (m *members) leavePool(r *replica) {
	r.pool.replicas = without(r.pool.replicas, r)
	if len(r.pool.replicas) == 0 {
		m.pools = without(m.pools, r.pool)
	}
	m.byRing.remove(r.Part, r)
}
