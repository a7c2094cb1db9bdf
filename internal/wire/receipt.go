package wire

// Receipt ties a stored result to the queued job that it answers.
type Receipt struct {
	// Sequence is the job's place in the queue, as in the ack that its sender got.
	Sequence uint64 `json:"sequence"`
	// JobHash tells apart different jobs that have the same id.
	JobHash string `json:"job_hash"`
}
