package orchestrator

import (
	"time"

	"github.com/sluice/sluice/metrics/aggregate"
)

// classes describes the open jobs that came directly, and those from the durable queue.
func (o *Orchestrator) classes() (direct, queued aggregate.Class) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	for _, j := range o.jobs {
		class := &direct
		if j.request.origin.Queued {
			class = &queued
		}
		if j.attempt != nil {
			class.Running++
		} else {
			class.Waiting++
			class.LongestWait = max(class.LongestWait, now.Sub(j.admitted))
		}
	}
	return direct, queued
}
