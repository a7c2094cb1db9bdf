package queue

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/sluice/sluice/internal/wire"
)

// queued is one message of the queue, read.
type queued struct {
	job     wire.Job // always has an id
	invalid error    // why the job cannot run
	receipt wire.Receipt
}

func readJob(sequence uint64, body []byte) queued {
	job, err := wire.ParseJob(body)
	job.Stream, job.StreamStats = false, false
	j := queued{job: job, invalid: err, receipt: wire.Receipt{Sequence: sequence}}
	if err == nil {
		j.receipt.JobHash = hashJob(job)
	} else {
		j.receipt.JobHash = hashBytes(body)
	}
	j.job.ID = idOf(sequence, body)
	return j
}

// idOf returns the id under which a message's result is stored.
func idOf(sequence uint64, body []byte) string {
	if id := wire.LeadingID(body); id != "" {
		return id
	}
	return fmt.Sprintf("q-%d", sequence)
}

// hashJob is the same for jobs that differ only in id, priority, spacing, order of fields or streaming.
func hashJob(job wire.Job) string {
	job.ID, job.Priority, job.Stream, job.StreamStats = "", 0, false, false
	body, _ := wire.Marshal(job) // a valid job always encodes
	return hashBytes(body)
}

func hashBytes(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:16])
}

func conflict(id string) wire.Result {
	return wire.Failure(id, wire.ErrIDConflict.Withf("the id %q belongs to a different job: give this one another id", id))
}
