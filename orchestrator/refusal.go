package orchestrator

import (
	"encoding/json"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

// jobsRoute is the subject by which direct jobs come over NATS, without the prefix.
const jobsRoute = "jobs"

// refuseJob returns the result of a job that is not admitted, and counts the job as failed. label has what is known of the job.
// The front by which it came reports the refusal.
func (o *Orchestrator) refuseJob(label client.Job, err error) client.Result {
	if !wire.ValidJobID(label.ID) {
		label.ID = ""
	}
	result := protocol.Failure(label.ID, err)
	if json.Valid(label.Metadata) { // or the result could not be encoded
		result.Metadata = label.Metadata
	}
	result.Batch = label.Batch
	o.metrics.CountUnadmitted(result.Error.Code)
	return result
}

// refuse is refuseJob for a job that came on the jobs subject, and also reports the refusal.
func (f *natsFront) refuse(source metrics.Source, label client.Job, err error) client.Result {
	result := f.refuseJob(label, err)
	f.reportRefusal(source, result)
	return result
}

// reportRefusal is the one place where a refusal over NATS is counted and logged. Package httpapi reports its own.
func (o *Orchestrator) reportRefusal(source metrics.Source, refusal client.Result) {
	o.metrics.CountRefusal(source.Route, refusal.Error.Code, 0)
	o.config.RequestLog.Refusal(source, loggedID(refusal), refusal.Error.Code, 0)
}

// loggedID is the id under which a job runs, so that a caller's free text stays out of the log. It may be empty.
func loggedID(result client.Result) string {
	if result.ID == "" {
		return ""
	}
	return wire.KeyOf(result.Batch, result.ID).RunID()
}
