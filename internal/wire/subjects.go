// Package wire has what clients, orchestrators and workers share on NATS, below the types of package client:
// subjects, queries, leases, limits, JSON and clocks.
//
// Jobs and results are defined in package client, where go doc shows them. The packages that build on those are
// below this one: parse reads jobs, footprint bounds their memory, outputs splits and joins their answers, and
// protocol has the workers' messages.
package wire

import (
	"cmp"
	"fmt"
)

// Prefix starts every subject, stream and bucket name of one pipeline. Empty means "sluice".
type Prefix string

// Validate refuses a prefix that cannot start the name of both a subject and a stream.
func (p Prefix) Validate() error {
	if !ValidID(p.String()) {
		return fmt.Errorf("the prefix must be 1 to %d of A-Z, a-z, 0-9, _ and - (found %q)", MaxIDBytes, Clip(string(p), 80))
	}
	return nil
}

func (p Prefix) String() string { return cmp.Or(string(p), "sluice") }

// Jobs takes jobs that run at most once.
func (p Prefix) Jobs() string { return p.String() + ".jobs" }

// Queue takes durable jobs.
func (p Prefix) Queue() string { return p.String() + ".queue" }

// Result answers a Query with a stored result, or a piece of one.
func (p Prefix) Result() string { return p.String() + ".result" }

// Results announces a queued job's result.
func (p Prefix) Results(job Key) string { return p.String() + ".results." + string(job) }

// Batches answers a BatchQuery.
func (p Prefix) Batches() string { return p.String() + ".batches" }

// Cancel answers a Query with a Status.
func (p Prefix) Cancel() string { return p.String() + ".cancel" }

// Stats answers with the summary.
func (p Prefix) Stats() string { return p.String() + ".stats" }

// History answers with jobs that have ended.
func (p Prefix) History() string { return p.String() + ".history" }

// Internal is a subject that only orchestrators and workers use.
func (p Prefix) Internal(name string) string { return p.String() + ".internal." + name }

// Workers carries each replica's Announcement.
func (p Prefix) Workers() string { return p.Internal("workers") }

// Parts carries each Part of a split model.
func (p Prefix) Parts() string { return p.Internal("parts") }

// Ring carries the heartbeats of the parts of one ring, or of one group, once more. They need not listen to all parts then.
func (p Prefix) Ring(name string) string { return p.Internal("ring." + name + ".parts") }

// AutoWorkers carries the AutoStatus of each worker with --layers auto.
func (p Prefix) AutoWorkers() string { return p.Internal("auto.workers") }

// Orders takes the Orders for one of those workers.
func (p Prefix) Orders(id string) string { return p.Internal("auto.orders." + id) }

// Dividers carries the id of each orchestrator that could give those orders.
func (p Prefix) Dividers() string { return p.Internal("auto.dividers") }

// Orchestrators carries each orchestrator's Beat.
func (p Prefix) Orchestrators() string { return p.Internal("orchestrators") }

// Inbox takes the Frames for one replica or orchestrator.
func (p Prefix) Inbox(id string) string { return p.Internal("inbox." + id) }

// Bucket names a stream, a key-value bucket or an object store: Bucket("results") is "sluice-results".
func (p Prefix) Bucket(name string) string { return p.String() + "-" + name }

// The values of "type" in the replies on Prefix.Jobs.
const (
	TypeResult = "result"
	TypeDelta  = "delta"
)

// Query is a request about a job, or for a piece of a Ref.
type Query struct {
	ID    JobID  `json:"id,omitempty"`
	Batch string `json:"batch,omitempty"`
	// Running asks only whether an orchestrator has the job now, which tells a slow job from a lost one.
	Running bool   `json:"running,omitempty"`
	Ref     string `json:"ref,omitempty"`
	Piece   int    `json:"piece,omitempty"`
}

// Key names the job that is asked about.
func (q Query) Key() Key { return KeyOf(q.Batch, string(q.ID)) }

// StatsQuery is a request for the summary.
type StatsQuery struct {
	// After leaves out the workers whose replica's name sorts no later. A position would shift as workers join and leave.
	After string `json:"after,omitempty"`
}

// BatchQuery is a request about batches.
type BatchQuery struct {
	Action string `json:"action,omitempty"`
	// Batch is empty for the jobs that have none. It must be given, so that no request cancels those by a slip.
	Batch *string `json:"batch,omitempty"`
	// After leaves out of a list the batches whose name sorts no later.
	After string `json:"after,omitempty"`
}

// The values of a BatchQuery's Action.
const (
	ActionList   = "list"
	ActionStatus = "status"
	ActionCancel = "cancel"
	ActionForget = "forget"
)

// Status answers a Query.
type Status struct {
	ID     string `json:"id"`
	Status string `json:"status"`
	// Sequence is a pending job's place in the queue. It is set in a batch, or if an earlier try has left a result.
	Sequence uint64 `json:"sequence,omitempty"`
	// Checksum is that of a pending job in a batch. It tells a sender whether that is the job that it would send.
	Checksum uint32 `json:"checksum,omitempty"`
	// CancelledThrough is the last sequence at which the job's batch was cancelled.
	CancelledThrough uint64 `json:"cancelled_through,omitempty"`
}

const (
	StatusPending   = "pending"
	StatusCancelled = "cancelled"
	StatusFinished  = "finished"
	StatusNotFound  = "not_found"
)

// ErrorHeader marks the reply to a Query as a failure, and holds its code.
const ErrorHeader = "Sluice-Error"
