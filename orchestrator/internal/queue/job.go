package queue

import (
	"fmt"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
)

// queued is one message of the queue, read.
type queued struct {
	job     client.Job // always has an id
	invalid error      // why the job cannot run
	receipt wire.Receipt
}

func readJob(sequence uint64, body []byte) queued {
	job, err := parse.Job(body)
	job.Stream, job.StreamStats = false, false
	j := queued{job: job, invalid: err, receipt: wire.Receipt{Sequence: sequence}}
	if err == nil {
		j.receipt.JobHash = job.Hash()
	} else {
		j.receipt.JobHash = wire.HashBytes(body)
	}
	j.job.ID = idOf(sequence, body)
	return j
}

// idOf returns the id under which a message's result is stored.
func idOf(sequence uint64, body []byte) string {
	if id := parse.LeadingID(body); id != "" {
		return id
	}
	return fmt.Sprintf("q-%d", sequence)
}
