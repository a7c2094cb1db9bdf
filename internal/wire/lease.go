package wire

import (
	"cmp"
	"time"
)

// A lease keeps a sequence's KV on a worker of LeaseStage from one job to the next. Package client calls such a
// sequence a stream. The client says in each job and request how far the sequence has got, and the worker first
// rewinds to there. So a pass that fails, is cancelled or runs twice leaves no trace.

const (
	// LeaseStage is the built-in stage that holds leases.
	LeaseStage = "decode"
	// LeaseTTL is how long a lease lasts without a message from its client.
	LeaseTTL = time.Minute
	// LeasePieceBytes is the most that one OpPull or OpPush carries.
	LeasePieceBytes = 512 << 10
	// MaxLeases is how many leases one worker holds. The engine bounds their memory.
	MaxLeases = 1024
	// LossyEdited is in the lossy list of every job of a stream that was edited.
	LossyEdited = "kv_edited"
)

// The values of Lease.Pass, with what the job's prompt is.
const (
	PassPrefill = "prefill" // the stream's prompt; it opens the stream
	PassDecode  = "decode"  // the tokens sampled so far, of which the last has no KV yet
	PassScore   = "score"   // the continuation
	PassModify  = "modify"  // none; it applies the edit that was pushed in the same turn
)

// The last token of a lease's subjects. Numbers in what is pulled and pushed are little-endian.
const (
	// OpRead, OpReplace, OpKeep and OpAbort take a Lease and answer with a LeaseState.
	OpRead    = "read"    // then pull the tokens (int32) and the rows of KV (see package kvedit)
	OpReplace = "replace" // then push a count, as many old positions and tokens (all int32), and rows
	OpKeep    = "keep"    // then push a count and as many positions (all int32)
	OpAbort   = "abort"   // ends whatever an earlier turn began

	OpPull  = "pull"
	OpPush  = "push"
	OpRenew = "renew"
	OpClose = "close"
)

// Lease names a stream, and the state that its client knows it in.
type Lease struct {
	// ID is a secret, which no answer repeats: whoever has it can use the stream.
	ID     string `json:"id"`
	Stage  string `json:"stage,omitempty"`  // whose worker holds it
	Worker string `json:"worker,omitempty"` // from the result of PassPrefill
	Pass   string `json:"pass,omitempty"`
	// Turn counts the uses, so that the worker can refuse an abandoned one that arrives late.
	Turn      int `json:"turn,omitempty"`
	Positions int `json:"positions,omitempty"` // that have KV
	Edits     int `json:"edits,omitempty"`
	// After is for PassScore: a sampled token that comes between the KV and the continuation.
	After *int32 `json:"after,omitempty"`
}

// LeaseState is what a worker knows of a lease.
type LeaseState struct {
	Layers int `json:"layers"`
	Heads  int `json:"heads"`
	Dim    int `json:"dim"`
	Edits  int `json:"edits"`
}

// Lease is a subject of one lease.
func (p Prefix) Lease(lease Lease, op string) string {
	return p.String() + ".streams." + lease.Worker + "." + lease.ID + "." + op
}

// HolderStage is the stage that each job of the lease must run on the same worker. The client names it.
// The default exists only because Go clients of the first release leave Stage out.
func (l *Lease) HolderStage() string { return cmp.Or(l.Stage, LeaseStage) }

// Is reports whether there is a lease, and the job is that pass of it.
func (l *Lease) Is(pass string) bool { return l != nil && l.Pass == pass }

// IsOpen reports whether there is a lease, and some worker should hold it already.
func (l *Lease) IsOpen() bool { return l != nil && l.Pass != PassPrefill }
