package metrics

import (
	"errors"
	"fmt"
	"time"
)

// The orders of a [HistoryQuery].
const (
	OrderRecent  = "recent" // the last to end comes first
	OrderSlowest = "slowest"
)

// The limits of a [HistoryQuery].
const (
	DefaultHistoryRows = 50
	MaxHistoryRows     = 500
	maxSearchBytes     = 256
)

// HistoryQuery selects jobs from the history. The zero value selects the most recent.
type HistoryQuery struct {
	Order string `json:"order,omitempty"`
	// Failed leaves out the jobs that succeeded.
	Failed bool `json:"failed,omitempty"`
	// Since and Until select the jobs that ran or waited, also in the durable queue, at some time between them.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Batch selects the jobs of the batch with this name.
	Batch string `json:"batch,omitempty"`
	// Each word of Search must be found, in any case, in a job's ids, batch, model, route, error, message and bottleneck.
	Search string `json:"search,omitempty"`
	Limit  int    `json:"limit,omitempty"`
}

// Validate names the first field that is wrong.
func (q HistoryQuery) Validate() error {
	switch {
	case q.Order != "" && q.Order != OrderRecent && q.Order != OrderSlowest:
		return fmt.Errorf("order must be %s or %s (found %.40q)", OrderRecent, OrderSlowest, q.Order)
	case q.Limit < 0 || q.Limit > MaxHistoryRows:
		return fmt.Errorf("limit must be 1 to %d (found %d)", MaxHistoryRows, q.Limit)
	case len(q.Search) > maxSearchBytes:
		return fmt.Errorf("search may have %d bytes (found %d)", maxSearchBytes, len(q.Search))
	case len(q.Batch) > maxSearchBytes:
		return fmt.Errorf("no batch has a name of %d bytes", len(q.Batch))
	case !q.Until.IsZero() && q.Until.Before(q.Since):
		return errors.New("until is before since")
	}
	return nil
}

// History answers a [HistoryQuery].
type History struct {
	Requests []HistoryRow `json:"requests"`
	// Refused is that of the [Summary], whatever the query. A refused request is no job, and its time is only in the log.
	Refused []Refusal `json:"refused,omitempty"`
	// Warnings say why jobs may be missing.
	Warnings []string `json:"warnings,omitempty"`
}

// HistoryRow is the short form of an [Explanation].
type HistoryRow struct {
	RecentRequest
	Label
	ErrorMessage         string  `json:"error_message,omitempty"`
	RequestID            string  `json:"request_id,omitempty"`
	IsRequestIDGenerated bool    `json:"request_id_generated,omitempty"`
	BacklogMS            float64 `json:"backlog_ms,omitempty"`
	TTFTMS               float64 `json:"ttft_ms,omitempty"`
}

// Explanations are the jobs in the history that go by one id, the last to end first.
type Explanations struct {
	Jobs []Explanation `json:"jobs"`
	// Warnings say why jobs may be missing, and which of their workers have changed since.
	Warnings []string `json:"warnings,omitempty"`
}

// Explanation is a job's record as the history keeps it.
type Explanation struct {
	Request
	Ended time.Time `json:"ended"`
	// ErrorMessage never quotes the job, unlike that of the Request, which is empty here.
	ErrorMessage string     `json:"error_message,omitempty"`
	Timeline     []Interval `json:"timeline,omitempty"`
}

// Row returns the job's short form.
func (e *Explanation) Row() HistoryRow {
	s := &e.Stats
	return HistoryRow{
		RecentRequest: RecentRequest{
			ID: e.ID, Model: e.Model, Ended: e.Ended, ErrorCode: e.ErrorCode, TotalMS: s.E2E.TotalMS,
			PromptTokens: e.PromptTokens, CompletionTokens: e.CompletionTokens, Ledger: s.Ledger, Bottleneck: s.Bottleneck,
		},
		Label: e.Label, ErrorMessage: e.ErrorMessage, RequestID: e.Source.RequestID, IsRequestIDGenerated: e.Source.IsRequestIDGenerated,
		BacklogMS: s.E2E.BacklogMS, TTFTMS: s.E2E.TTFTMS,
	}
}
