package protocol

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/metrics"
)

// Report is what one stage measured in one attempt. Its times are Unix nanoseconds by the worker's clock.
type Report struct {
	metrics.Stage
	StartedNS int64 `json:"started_ns"`         // the first frame arrived
	BeganNS   int64 `json:"began_ns,omitempty"` // the work began, if that was later
	EndedNS   int64 `json:"ended_ns"`

	// Wakes, Spans and HandoffReadyNS let the orchestrator follow the critical path.
	Wakes []Wake `json:"wakes,omitempty"`
	Spans []Span `json:"spans,omitempty"`
	// HandoffReadyNS is when the last work that went into a streamed hand-off was done.
	HandoffReadyNS int64 `json:"handoff_ready_ns,omitempty"`
	// Waiting is set if an unfinished stage was waiting for the one before it at EndedNS. It has only ReadingSinceNS, if that.
	Waiting *Wake `json:"waiting,omitempty"`

	Sent     *TransferEnd     `json:"sent,omitempty"`
	Received *TransferEnd     `json:"received,omitempty"`
	Fetches  []PrefixFetch    `json:"fetches,omitempty"`
	Experts  *metrics.Experts `json:"experts,omitempty"`
	Parts    []metrics.Part   `json:"parts,omitempty"`

	Outcome
}

// Outcome is what a stage contributes to the result beside its output and its stats.
type Outcome struct {
	Usage        *client.Usage `json:"usage,omitempty"`
	FinishReason string        `json:"finish_reason,omitempty"`
	StopString   string        `json:"stop_string,omitempty"`
	Lossy        []string      `json:"lossy,omitempty"`
	Warnings     []string      `json:"warnings,omitempty"`
}

// Add merges a later outcome in. It keeps the last value that was given, and in lists each entry once.
func (o *Outcome) Add(later Outcome) {
	if later.Usage != nil {
		o.Usage = new(*later.Usage)
	}
	o.FinishReason = cmp.Or(later.FinishReason, o.FinishReason)
	o.StopString = cmp.Or(later.StopString, o.StopString)
	o.Lossy, o.Warnings = appendNew(o.Lossy, later.Lossy), appendNew(o.Warnings, later.Warnings)
}

func appendNew(list, entries []string) []string {
	for _, entry := range entries {
		if !slices.Contains(list, entry) {
			list = append(list, entry)
		}
	}
	return list
}

// Wake is a moment at which a stage went on after waiting for the one before it.
type Wake struct {
	AtNS int64 `json:"at_ns"`
	// SentNS is when the frame that it waited for was sent, by its sender's clock.
	SentNS int64 `json:"sent_ns,omitempty"`
	// ReadingSinceNS is set in place of SentNS for a streamed hand-off, read from then until AtNS.
	ReadingSinceNS int64 `json:"reading_since_ns,omitempty"`
}

// Span is an interval of a stage's time, of which EntriesNS belongs to other entries of the ledger.
type Span struct {
	FromNS    int64            `json:"from_ns"`
	ToNS      int64            `json:"to_ns"`
	EntriesNS map[string]int64 `json:"parts_ns"`
}

// TransferEnd is a hand-off as its sender or its receiver saw it. The orchestrator joins the two into a metrics.Edge.
type TransferEnd struct {
	Transport string `json:"transport"`
	SizeBytes int64  `json:"size_bytes"`
	BusyNS    int64  `json:"busy_ns"`
	// FirstNS is when the sender began. LastNS is when the last piece left, or arrived.
	FirstNS int64 `json:"first_ns,omitempty"`
	LastNS  int64 `json:"last_ns"`
}

// PrefixFetch is KV that a stage took from another worker's prefix cache. FirstNS is when it asked, by its own clock.
type PrefixFetch struct {
	TransferEnd
	Replica string `json:"replica"` // the holder
	Tokens  int    `json:"tokens"`  // that were not computed for it
	// HolderBusyNS is the holder's time in sending. It is absent if the fetch ended early.
	HolderBusyNS int64 `json:"holder_busy_ns,omitempty"`
}
