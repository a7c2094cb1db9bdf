package orchestrator

import (
	"time"

	"github.com/sluice/sluice/metrics/aggregate"
)

// openJobs describes the open jobs that came directly, and those from the durable queue.
func (o *Orchestrator) openJobs() (direct, queued aggregate.Class) {
	o.mu.Lock()
	defer o.mu.Unlock()
	nowNS := o.clock.Now()
	classOf := func(j *job) *aggregate.Class {
		if j.request.origin.Queued {
			return &queued
		}
		return &direct
	}
	for _, j := range o.jobs {
		class := classOf(j)
		if j.attempt != nil {
			class.Running++
		} else {
			class.Waiting++
			class.LongestWait = max(class.LongestWait, time.Duration(nowNS-j.timeline.markNS))
		}
	}
	for _, a := range o.unsettled { // a job that has failed is counted as such only once its workers have reported
		if a.job.hasEnded() {
			classOf(a.job).Running++
		}
	}
	return direct, queued
}
