package client

import (
	"context"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// The reasons why [Client.Explain] finds no job.
var (
	// ErrNotEnded says that the job still runs, or waits in the durable queue.
	ErrNotEnded = &Error{Code: "not_ended"}
	// ErrUnknownJob says that there never was such a job, or that the history has not kept it.
	ErrUnknownJob = &Error{Code: wire.StatusNotFound}
)

// History lists jobs that have ended: the latest, and for a week the slowest and the failed.
func (c *Client) History(ctx context.Context, query metrics.HistoryQuery) (list metrics.History, err error) {
	err = c.askJSON(ctx, c.prefix.History(), query, &list)
	return list, err
}

// Explain returns the records of the jobs that go by an id: their own, that of their HTTP answer, their X-Request-Id or their
// trace's. batch is empty for none.
func (c *Client) Explain(ctx context.Context, batch, id string) (found metrics.Explanations, err error) {
	if id == "" { // which would ask for a list
		return found, ErrInvalidJob.Withf("the id is empty")
	}
	err = c.askJSON(ctx, c.prefix.History(), wire.Query{ID: wire.JobID(id), Batch: batch}, &found)
	return found, err
}
