// Package client sends jobs to a running pipeline over NATS.
//
// A [Client] runs a [Job] and returns its [Result]. A [Batch] holds streams: sequences that stay on a worker, so that
// their KV can be edited between a prefill and a decode.
//
// Orchestrators and stages use these same types for jobs, output and errors.
package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// ErrNoPipeline says that NATS is there, and no orchestrator listens under the prefix.
var ErrNoPipeline = errors.New("no orchestrator is listening")

// Client talks to one pipeline. It is safe for concurrent use.
type Client struct {
	conn     *nats.Conn
	prefix   wire.Prefix
	liveness time.Duration       // livenessInterval, which tests shorten
	pieces   *semaphore.Weighted // of KV and of large jobs, on their way
}

// New returns a client of the pipeline under prefix. Empty means "sluice".
func New(conn *nats.Conn, prefix string) *Client {
	return &Client{conn: conn, prefix: wire.Prefix(prefix), liveness: livenessInterval, pieces: semaphore.NewWeighted(maxPieces)}
}

// Cancel cancels a job, and returns "cancelled", "finished" or "not_found".
func (c *Client) Cancel(ctx context.Context, id string) (string, error) {
	return c.cancel(ctx, wire.Query{ID: wire.JobID(id)})
}

func (c *Client) cancel(ctx context.Context, job wire.Query) (string, error) {
	var status wire.Status
	err := c.askJSON(ctx, c.prefix.Cancel(), job, &status)
	return status.Status, err
}

// Stats returns the summary of all the pipeline's orchestrators.
func (c *Client) Stats(ctx context.Context) (summary metrics.Summary, err error) {
	position := func(w metrics.Worker) int {
		if i := slices.IndexFunc(summary.Stages, func(s metrics.StageSummary) bool { return s.Name == w.Stage }); i >= 0 {
			return i
		}
		return len(summary.Stages)
	}
	err = c.askJSON(ctx, c.prefix.Stats(), wire.StatsQuery{}, &summary)
	for err == nil && summary.MoreWorkers > 0 {
		var query wire.StatsQuery
		for _, w := range summary.Workers {
			query.After = max(query.After, w.Replica)
		}
		var rest metrics.Summary
		err = c.askJSON(ctx, c.prefix.Stats(), query, &rest)
		summary.Workers, summary.MoreWorkers = append(summary.Workers, rest.Workers...), rest.MoreWorkers
		slices.SortStableFunc(summary.Workers, func(a, b metrics.Worker) int { return position(a) - position(b) })
	}
	return summary, err
}

// Resolve returns the whole of a result that has a Ref, and any other as it is. The other calls do that themselves.
func (c *Client) Resolve(ctx context.Context, result Result) (Result, error) {
	if result.Ref == nil {
		return result, nil
	}
	var encoded []byte
	for piece := range result.Ref.Pieces {
		data, err := c.ask(ctx, c.prefix.Result(), wire.Query{Ref: result.Ref.Name, Piece: piece})
		if err != nil {
			return result, fmt.Errorf("cannot read the result of job %s: %w", result.ID, err)
		}
		encoded = append(encoded, data...)
	}
	var whole Result
	if err := json.Unmarshal(encoded, &whole); err != nil {
		return result, fmt.Errorf("cannot read the result of job %s: %w", result.ID, err)
	}
	return whole, nil
}

func (c *Client) askJSON(ctx context.Context, subject string, query, answer any) error {
	data, err := c.ask(ctx, subject, query)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, answer); err != nil {
		return fmt.Errorf("the answer on %s is unreadable: %w", subject, err)
	}
	return nil
}

func (c *Client) ask(ctx context.Context, subject string, query any) ([]byte, error) {
	question, err := json.Marshal(query)
	if err != nil {
		return nil, err
	}
	reply, err := c.conn.RequestWithContext(ctx, subject, question)
	if err != nil {
		return nil, explain(subject, err)
	}
	return reply.Data, failureOf(reply)
}

// failureOf returns nil unless a reply is marked as a failure.
func failureOf(reply *nats.Msg) error {
	code := reply.Header.Get(wire.ErrorHeader)
	if code == "" {
		return nil
	}
	failure := Result{Error: &Error{Code: code}}
	_ = json.Unmarshal(reply.Data, &failure) // the code alone will do
	return failure.Error
}

func explain(subject string, err error) error {
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf("%w on %s: start `sluice serve`, or check the prefix", ErrNoPipeline, subject)
	}
	return err
}
