package metrics

import "time"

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

// LongPromptTokens is the size beyond which a prompt can be a [Rival], not counting its cached tokens.
const LongPromptTokens = 256

// Rival is what shared a worker with a job that waited for its engine: the largest long prompt, or else a job of a batch.
type Rival struct {
	Job          string `json:"job"`
	Replica      string `json:"replica"`
	PromptTokens int    `json:"prompt_tokens,omitempty"` // zero if no stage has told them yet
	IsQueued     bool   `json:"queued,omitempty"`
}

// Setback is why the last attempt that failed was given up, and on which worker.
type Setback struct {
	Reason  string `json:"reason"` // as in [Attempt]
	Stage   string `json:"stage"`
	Replica string `json:"replica"`
	// Detail is the worker's fault, or what it has said of another part of its model. A worker that fell silent has none.
	Detail string `json:"detail,omitempty"`
}

// Overload counts the requests that were refused as overloaded, since the last five minutes in which none was.
type Overload struct {
	Requests int64     `json:"requests"`
	Last     time.Time `json:"last"`
	// AtQueueLimit counts those of them that found QueueLimit jobs waiting.
	AtQueueLimit int64 `json:"at_queue_limit,omitempty"`
	QueueLimit   int   `json:"queue_limit,omitempty"`
	// Jobs is the most that would have waited if those had been admitted.
	Jobs int64 `json:"jobs,omitempty"`
}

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
	// Images and ImageTokens are the job's pictures, and the tokens that they took together.
	Images         int  `json:"images,omitempty"`
	ImageTokens    int  `json:"image_tokens,omitempty"`
	CanHalveImages bool `json:"can_halve_images,omitempty"` // half of them, or more
	// These are as in [Request].
	Rival   Rival   `json:"rival,omitzero"`
	Setback Setback `json:"setback,omitzero"`
	PauseMS float64 `json:"pause_ms,omitempty"`
}
