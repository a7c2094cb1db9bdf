package orchestrator

import (
	"time"

	"github.com/sluice/sluice/metrics"
)

// observe gives the record of a job that has ended to all that report on jobs. They have one record, and so they agree.
// The caller holds the lock.
func (o *Orchestrator) observe(record metrics.Request) {
	if o.config.Trace != nil {
		record.TraceID = o.config.Trace(record)
	}
	record = o.metrics.Observe(record) // which adds the advice
	o.config.RequestLog.Job(record)
	o.history.Add(record, time.Now())
}
