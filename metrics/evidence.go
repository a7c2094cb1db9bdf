package metrics

// Holdup says why a job could not be given to workers, for the largest part of its wait.
type Holdup struct {
	Cause string `json:"cause"`
	Stage string `json:"stage,omitempty"` // the first that was full, or had no worker
	// The rest is for HoldupSlots: Replica had so many Slots, and up to so many Jobs wanted one.
	Replica string `json:"replica,omitempty"`
	Slots   int    `json:"slots,omitempty"`
	Jobs    int    `json:"jobs,omitempty"`
}

// The causes of a [Holdup].
const (
	HoldupSlots  = "slots"     // a stage's workers ran all the jobs that they may
	HoldupMemory = "memory"    // other jobs held the memory for requests
	HoldupWorker = "no_worker" // a stage had no worker
)

// Evidence is what a job's record shows of the limits that it reached. Advice rests on it.
type Evidence struct {
	Holdup Holdup `json:"holdup,omitzero"`
	// HadCompany says that another job ended while it ran.
	HadCompany bool `json:"had_company,omitempty"`
	// Replicas has the worker of each stage, by the stage's name.
	Replicas map[string]string `json:"replicas,omitempty"`
	// KVWantedTokens is the most that the sequences of KVReplica wanted together, at a time when its KV had run out.
	KVWantedTokens    int64  `json:"kv_wanted_tokens,omitempty"`
	KVReplica         string `json:"kv_replica,omitempty"`
	ExpertBytesRead   int64  `json:"expert_bytes_read,omitempty"`
	ExpertBytesCopied int64  `json:"expert_bytes_copied,omitempty"` // to a GPU
	// Handoff is the slowest of the edges that copied their data.
	Handoff *Edge `json:"handoff,omitempty"`
	// RetryReason is why the last attempt that failed was given up.
	RetryReason string `json:"retry_reason,omitempty"`
}
