package wire

import (
	"crypto/sha256"
	"encoding/hex"
)

// Receipt ties a stored result to the queued job that it answers.
type Receipt struct {
	// Sequence is the job's place in the queue, as in the ack that its sender got.
	Sequence uint64 `json:"sequence"`
	// Through is the place of the job's last copy, if copies were cancelled with it.
	Through uint64 `json:"through,omitempty"`
	// JobHash tells apart different jobs that have the same id. A lost job has none.
	JobHash string `json:"job_hash"`
	// Context is the context, in tokens, that cut the answer short, if one did.
	Context int `json:"context,omitempty"`
}

// ErrJobLost is the result of a job that NATS acknowledged, and then lost from its storage.
var ErrJobLost = &Error{Code: "job_lost", Retryable: true}

// Hash is the job_hash of the job's queued result. It is the same for jobs that differ only in ID, priority or streaming.
func (j *Job) Hash() string {
	job := *j
	job.ID, job.Priority, job.Stream, job.StreamStats = "", 0, false, false
	body, _ := Marshal(job) // a valid job always encodes
	return HashBytes(body)
}

// HashBytes is the hash of a job's JSON.
func HashBytes(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:16])
}

// IDConflict refuses a queued job whose id is taken.
func IDConflict(id string) *Error {
	return ErrIDConflict.Withf("the id %q belongs to a different job: give this one another id", id)
}
