package orchestrator

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

// partWorker is a worker that holds some layers of a model. The parts form their rings themselves. An orchestrator only
// listens, to know which leaders can serve and to tell why the others cannot.
type partWorker struct {
	protocol.PartStatus
	heardBeat int
}

func (m *members) part(id protocol.PartID) *partWorker { return m.partsByID[id] }

func (o *Orchestrator) handlePart(message []byte) {
	status, err := protocol.DecodePartStatus(message)
	if err != nil {
		o.config.Log.Warn("dropped a message", "error", err)
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	p := o.part(status.ID)
	isNew := p == nil
	if isNew {
		if status.Gone {
			return
		}
		p = &partWorker{PartStatus: status}
		o.parts, o.partsByID[p.ID] = append(o.parts, p), p
		o.metrics.RemoveWorker(metrics.FollowerStage, p.Replica) // as in addWorker
		o.logRoutine("a part of a split model joined", p.attributes()...)
	}
	changed := isNew || p.State != status.State
	if changed && status.IsFaulty() {
		o.config.Log.Warn("a part of a split model cannot serve", "replica", status.Replica, "layers", status.Range(),
			"reason", status.State)
	}
	p.PartStatus, p.heardBeat = status, o.beats
	switch {
	case status.Gone:
		o.removePart(p)
	case p.Leads():
		o.updateStages(p.ID)
		if changed {
			o.schedule()
		}
	default:
		o.metrics.SetWorker(metrics.Worker{
			Stage: metrics.FollowerStage, Replica: p.Replica, Host: p.Host, Model: p.Model, State: p.State,
			Layers: p.Range(), Leader: o.leaderOf(p), Engine: p.Engine, AutoLayers: p.Group != "",
		})
	}
}

func (o *Orchestrator) expireParts() {
	o.expireAutoWorkers()
	for _, p := range slices.Clone(o.parts) {
		if wire.MemberSilence.Reached(p.heardBeat, o.beats) {
			o.removePart(p)
		}
	}
}

func (o *Orchestrator) removePart(p *partWorker) {
	o.parts = without(o.parts, p)
	delete(o.partsByID, p.ID)
	o.logDeparture("a part of a split model left", departureOf(p.Gone, p.Fault != "", p.Draining), p.attributes()...)
	o.updateStages(p.ID)
	// A restart under the same name is often announced before the old process is missed.
	if !slices.ContainsFunc(o.parts, func(other *partWorker) bool { return other.Replica == p.Replica && !other.Leads() }) {
		o.metrics.RemoveWorker(metrics.FollowerStage, p.Replica)
	}
}

// updateStages passes on what is known of a leader to the stages that run on its ring.
func (o *Orchestrator) updateStages(leader protocol.PartID) {
	for _, r := range o.byRing[leader] {
		r.follow(o.part(leader))
		o.publishWorker(r.worker)
	}
}

// follow gives a replica the limits of its whole ring, in place of those of the leader alone. leader may be nil.
func (r *replica) follow(leader *partWorker) {
	r.part = leader
	if leader != nil && leader.Membership.Joined {
		r.Context, r.Numerics = leader.Membership.Context, strings.Join(leader.Membership.Numerics, "+")
	}
}

// ringOf returns the id of the part that leads the ring on which a worker's stage runs, or "". w may be nil.
func (w *worker) ringOf(stage string) protocol.PartID {
	if w == nil {
		return ""
	}
	return cmp.Or(w.replica(stage), &replica{}).Part
}

// leaderOf names the leader of a part's ring, once all its parts have joined.
func (o *Orchestrator) leaderOf(p *partWorker) string {
	if len(p.Membership.Members) == 0 {
		return ""
	}
	leader := o.part(p.Membership.Members[0])
	if leader != nil && leader.Membership.Joined && leader.Membership.Ring == p.Membership.Ring {
		return leader.Replica
	}
	return ""
}

const maxFaults = 8

// faultsOfParts lists, once each, the reasons why parts find no ring.
func (m *members) faultsOfParts() string {
	faults := m.statesOfAutoWorkers()
	for _, p := range m.parts {
		if p.IsFaulty() && !slices.Contains(faults, p.State) {
			faults = append(faults, p.State)
		}
	}
	return strings.Join(faults[:min(len(faults), maxFaults)], "; ")
}
