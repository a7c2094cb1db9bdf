package orchestrator

import "github.com/sluice/sluice/internal/wire"

// expireUnroutable ends the jobs that have waited too long for a stage to have any worker.
func (o *Orchestrator) expireUnroutable() {
	for place := o.waiting.Front(); place != nil; {
		j := place.Value.(*job)
		place = place.Next()
		if j.queued {
			o.freeFromLostModel(j)
			continue
		}
		if _, outcome := o.route(j.needs); outcome != noWorker {
			j.noWorkerTicks = 0
		} else if j.noWorkerTicks++; j.noWorkerTicks >= ticksIn(o.config.NoWorkerTimeout) {
			o.end(j, wire.ErrNoWorker.Withf("after %v, %s", o.config.NoWorkerTimeout, o.whyNoRoute(j.needs)))
		}
	}
}

// freeFromLostModel starts a queued job afresh if only workers of another model are left. It would
// otherwise wait for ever, with the whole queue behind it, and nobody has seen its output so far.
func (o *Orchestrator) freeFromLostModel(j *job) {
	if _, outcome := o.route(j.needs); outcome != noWorker || j.needs.fingerprint == "" {
		return
	}
	afresh := needs{stages: j.needs.stages, marks: j.needs.marks}
	if _, outcome := o.route(afresh); outcome != noWorker {
		o.config.Log.Info("starting a job afresh: no workers have the model that began it", "job", j.ID)
		j.needs, j.output, j.lossy = afresh, output{}, nil
	}
}
