package aggregate

import (
	"cmp"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

const (
	// departedLifetime keeps the series of a worker that has gone long enough for
	// its last observations to be scraped, and for an alert to see it down.
	departedLifetime = 5 * time.Minute
	// maxWorkers counts each stage of a worker, and those that have lately departed.
	maxWorkers    = 1 << 16
	maxLabelBytes = 128
)

// SetWorker records what a worker says about itself. A nil Engine keeps the one
// before. The aggregator keeps w's Engine, so do not change it afterwards.
func (a *Aggregator) SetWorker(w metrics.Worker) {
	if !isLabel(w.Stage) || !isLabel(w.Replica) {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	key := workerKey{w.Stage, w.Replica}
	held := a.roster[key]
	if held == nil {
		if a.now().Sub(a.expired) >= wire.BeatInterval { // and not for each of a thousand that join together
			a.expire()
		}
		if len(a.roster) >= maxWorkers {
			return
		}
	} else if w.Engine == nil {
		w.Engine = held.Engine
	}
	if w.Engine != nil { // so that a model's series start at zero, or rate() would miss its first job
		a.totals.addModel(metrics.ModelSummary{Name: w.Model})
	}
	a.hadPipeline = a.hadPipeline || w.Stage != a.encoder
	isNew, joined := held == nil || held.departed, a.now()
	if !isNew {
		joined = held.joined
	}
	a.roster[key] = &member{Worker: w, joined: joined, heard: a.now()}
	a.adviser.hear(&w, isNew, a.instant(a.now()))
}

// RemoveWorker notes that a worker has left or died. It shows as down for five
// minutes, and then its series expire.
func (a *Aggregator) RemoveWorker(stage, replica string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if held := a.roster[workerKey{stage, replica}]; held != nil && !held.departed {
		held.departed, held.heard = true, a.now()
		a.adviser.changes++
	}
}

// ForgetDeparted drops the stages that a replica no longer runs, so that they do not show as down.
func (a *Aggregator) ForgetDeparted(replica string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, stage := range append(slices.Clip(a.stages), metrics.FollowerStage) {
		if key := (workerKey{stage, replica}); a.roster[key] != nil && a.roster[key].departed {
			delete(a.roster, key)
			a.series.forget(slices.Index(a.stages, stage), replica)
		}
	}
}

func isLabel(s string) bool { return s != "" && len(s) <= maxLabelBytes && utf8.ValidString(s) }

type workerKey struct{ stage, replica string }

type member struct {
	metrics.Worker
	joined, heard time.Time
	departed      bool
}

// roster holds the workers that are alive or have lately departed.
type roster map[workerKey]*member

// label is the replica's name if it is on the roster, and otherwise "unknown": the series of any other name would never expire.
func (r roster) label(stage, replica string) string {
	if r[workerKey{stage, replica}] == nil && r[workerKey{metrics.FollowerStage, replica}] == nil {
		return "unknown"
	}
	return replica
}

// expire returns the workers that it forgot.
func (r roster) expire(now time.Time) []workerKey {
	var forgotten []workerKey
	for key, m := range r {
		silence := now.Sub(m.heard)
		m.departed = m.departed || silence >= wire.StatsSilence
		if silence >= departedLifetime {
			delete(r, key)
			forgotten = append(forgotten, key)
		}
	}
	return forgotten
}

// alive lists the workers in the order of the stages. The first worker of each
// process carries its newest Engine, and the others none, so that it counts once.
func (r roster) alive(stages []string) []metrics.Worker {
	workers := []metrics.Worker{}
	newest := map[string]*member{}
	for _, m := range r {
		if m.departed {
			continue
		}
		workers = append(workers, m.Worker)
		if held := newest[m.Replica]; m.Engine != nil && (held == nil || m.heard.After(held.heard)) {
			newest[m.Replica] = m
		}
	}
	order := append(slices.Clip(stages), metrics.FollowerStage)
	slices.SortFunc(workers, func(a, b metrics.Worker) int {
		return cmp.Or(slices.Index(order, a.Stage)-slices.Index(order, b.Stage),
			cmp.Compare(a.Stage, b.Stage), values.CompareLayers(a.Layers, b.Layers), cmp.Compare(a.Replica, b.Replica))
	})
	for i, w := range workers {
		if m := newest[w.Replica]; m != nil && w.Engine != nil {
			workers[i].Engine = m.Engine
			delete(newest, w.Replica)
		} else {
			workers[i].Engine = nil
		}
	}
	return workers
}
