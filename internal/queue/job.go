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
	if job.ID == "" {
		j.job.ID = fmt.Sprintf("q-%d", sequence)
	}
	return j
}

// hashJob is the same for jobs that differ only in id, spacing, order of fields or streaming.
func hashJob(job wire.Job) string {
	job.ID, job.Stream, job.StreamStats = "", false, false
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
