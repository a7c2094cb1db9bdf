package client

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/wire"
)

// BatchStatus is how far the queued jobs with one [Job.Batch] have got.
type BatchStatus struct {
	// Name is empty for the jobs that have no batch. Their results are not counted.
	Name string `json:"name"`
	// Waiting includes the jobs that are running.
	Waiting int64 `json:"waiting"`
	// Answered and Failed count the stored results, also those that a waiting job will replace.
	Answered int64 `json:"answered"`
	Failed   int64 `json:"failed"`
	// Cancelled counts the jobs that were cancelled with the batch, until it is sent more.
	Cancelled int64 `json:"cancelled"`
	// Capacity is how many jobs and results the memory holds, of all batches together. A larger batch could never finish.
	Capacity int64 `json:"capacity"`
	// Started is when the first job began.
	Started time.Time `json:"started,omitzero"`
	// CancelledAt is when the batch was last cancelled or forgotten.
	CancelledAt time.Time `json:"cancelled_at,omitzero"`
}

// Batches lists the durable queue's batches, the oldest first. Those that have not started come last.
func (c *Client) Batches(ctx context.Context) (batches []BatchStatus, err error) {
	for query := (wire.BatchQuery{Action: wire.ActionList}); ; query.After = batches[len(batches)-1].Name {
		var page struct {
			Batches []BatchStatus
			More    bool
		}
		err = c.askJSON(ctx, c.prefix.Batches(), query, &page)
		batches = append(batches, page.Batches...)
		if err != nil || !page.More || len(page.Batches) == 0 {
			break
		}
	}
	never := time.Now().AddDate(1, 0, 0)
	slices.SortStableFunc(batches, func(a, b BatchStatus) int { return cmp.Or(a.Started, never).Compare(cmp.Or(b.Started, never)) })
	return batches, err
}

// BatchStatus returns the status of one batch, or ErrUnknownBatch.
func (c *Client) BatchStatus(ctx context.Context, name string) (BatchStatus, error) {
	return c.askBatch(ctx, wire.ActionStatus, name)
}

// CancelBatch cancels a batch's waiting and running jobs, and keeps its results. Jobs that are sent afterwards run.
// The empty name stands for the jobs that have no batch.
func (c *Client) CancelBatch(ctx context.Context, name string) (BatchStatus, error) {
	return c.askBatch(ctx, wire.ActionCancel, name)
}

// ForgetBatch cancels a batch, and deletes its results. It returns the status from just before they were deleted.
func (c *Client) ForgetBatch(ctx context.Context, name string) (BatchStatus, error) {
	return c.askBatch(ctx, wire.ActionForget, name)
}

func (c *Client) askBatch(ctx context.Context, action, name string) (status BatchStatus, err error) {
	err = c.askJSON(ctx, c.prefix.Batches(), wire.BatchQuery{Action: action, Batch: &name}, &status)
	return status, err
}
