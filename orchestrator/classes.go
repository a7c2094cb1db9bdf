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
	for _, j := range o.jobs {
		class := &direct
		if j.request.origin.Queued {
			class = &queued
		}
		if j.attempt != nil {
			class.Running++
		} else {
			class.Waiting++
			class.LongestWait = max(class.LongestWait, time.Duration(nowNS-j.timeline.markNS))
		}
	}
	return direct, queued
}
