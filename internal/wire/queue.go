package wire

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/crc32"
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

func HashBytes(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:16])
}

// Checksum is the CRC-32 of a queued job, as it was sent.
func Checksum(body []byte) uint32 { return crc32.ChecksumIEEE(body) }

// BatchCancelledMessage is the error of a job that was cancelled with its batch.
const BatchCancelledMessage = "the job's batch was cancelled"

// IDConflictMessage refuses a queued job whose id is taken.
func IDConflictMessage(id string) string {
	return fmt.Sprintf("the id %q belongs to a different job: give this one another id, or a batch", id)
}
