package orchestrator

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/split/auto"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

// autoWorker has --layers auto. Package auto gives it its layers. An orchestrator knows it to show it while it runs no part, and to
// let jobs wait for it.
type autoWorker struct {
	protocol.AutoStatus
	heardBeat int
}

func (w *autoWorker) state() string { return cmp.Or(w.State, w.Order.Reason) }

func (o *Orchestrator) startDivider() error {
	divider, err := auto.NewDivider(o.conn, o.prefix, o.config.Log, o.handleAutoWorker)
	if err == nil {
		o.goroutines.Go(func() { divider.Run(o.ctx) })
	}
	return err
}

func (o *Orchestrator) handleAutoWorker(status protocol.AutoStatus) {
	o.mu.Lock()
	defer o.mu.Unlock()
	status.Capacity = nil // only the divider needs it
	before := o.autoWorkers[status.ID]
	w := &autoWorker{status, o.beats}
	o.autoWorkers[w.ID] = w
	if w.Gone {
		o.removeAutoWorker(w)
		return
	}
	if protocol.IsFault(w.State) && (before == nil || before.State != w.State) {
		o.config.Log.Warn("a worker with --layers auto cannot serve", "replica", w.Replica, "reason", w.State)
	}
	if w.Loaded.IsEmpty() {
		o.metrics.SetWorker(metrics.Worker{
			Stage: metrics.FollowerStage, Replica: w.Replica, Host: w.Host, Model: w.Model, State: w.State, AutoLayers: true,
		})
	} else if w.Loaded.First == 0 {
		o.metrics.RemoveWorker(metrics.FollowerStage, w.Replica) // it appears under its stages
	}
	o.metrics.ForgetDeparted(w.Replica) // the stages of its earlier layers are not down
}

func (o *Orchestrator) expireAutoWorkers() {
	for _, w := range o.autoWorkers {
		if wire.MemberSilence.Reached(w.heardBeat, o.beats) {
			o.removeAutoWorker(w)
		}
	}
}

func (o *Orchestrator) removeAutoWorker(w *autoWorker) {
	delete(o.autoWorkers, w.ID)
	if w.Loaded.IsEmpty() { // or else its part is missed
		o.metrics.RemoveWorker(metrics.FollowerStage, w.Replica)
	}
}

// isDividing reports whether a job lacks workers only until its model's layers have been divided.
func (rt *router) isDividing(n needs) bool {
	name := rt.nameFor(n.choice)
	for _, w := range rt.autoWorkers {
		if protocol.IsDividing(w.state()) && (name == w.Model || name == "" && !isEncoding(n.choice.Ability)) {
			return true
		}
	}
	return false
}

func (m *members) hasAutoWorker(model string) bool {
	for _, w := range m.autoWorkers {
		if w.Model == model {
			return true
		}
	}
	return false
}

// statesOfAutoWorkers lists the faults of those that run no part, and what they wait for.
func (m *members) statesOfAutoWorkers() (states []string) {
	for _, w := range m.autoWorkers {
		if protocol.IsFault(w.State) {
			states = append(states, w.State)
		} else if protocol.IsDividing(w.state()) {
			states = append(states, cmp.Or(w.Order.Reason, w.State)) // which is the same for a whole ring
		}
	}
	slices.Sort(states)
	return slices.Compact(states)
}
