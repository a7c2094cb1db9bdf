package orchestrator

import (
	"time"

	"github.com/sluice/sluice/metrics"
)

// observe gives the record of a job that has ended to all that report on jobs. They have one record, and so they agree.
// The caller holds the lock.
func (o *Orchestrator) observe(j *job, record metrics.Request) {
	if o.config.Trace != nil {
		record.TraceID = o.config.Trace(record)
	}
	record = o.metrics.Observe(record) // which adds the advice
	j.record = &record                 // for the log, which awaitRequest writes without the lock
	o.history.Add(record, time.Now())
}
