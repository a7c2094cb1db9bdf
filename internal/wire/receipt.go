package wire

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
