package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
)

const (
	// livenessInterval is how long the client waits for a reply before it asks whether its job is still there.
	livenessInterval = 5 * time.Second
	// maxMisses is above one, since a result may be on its way, or being stored.
	maxMisses = 3
	// cancelTimeout bounds the cancel request of a caller that has given up.
	cancelTimeout = time.Second
)

// errLost ends the wait for a result that will not come.
var errLost = ErrShutdown.Withf("the job's orchestrator is gone, or its result was lost on the way: send the job again")

// Submit runs a job and waits for its result. The error is the job's own, which the result has too,
// or says why there is no result. If ctx ends, the job is cancelled.
func (c *Client) Submit(ctx context.Context, job Job) (Result, error) {
	return c.Stream(ctx, job, nil)
}

// Stream is Submit, and first calls onDelta, unless it is nil, with each piece of the output in order.
// An error from onDelta cancels the job.
func (c *Client) Stream(ctx context.Context, job Job, onDelta func(Delta) error) (Result, error) {
	job.Stream = onDelta != nil
	if job.ID == "" {
		job.ID = wire.NewID() // so that it can be cancelled
	}
	result, err := c.run(ctx, job, onDelta)
	if err != nil {
		result = unanswered(ctx, job.ID, err)
	} else {
		err = result.Err()
	}
	result.Batch, result.Metadata = job.Batch, job.Metadata // a refusal may lack them
	return result, err
}

// unanswered is the result of a job that the pipeline did not answer. An error that has no code gets one by its cause.
func unanswered(ctx context.Context, id string, err error) Result {
	code, message := ErrStageFailed, err.Error()
	coded, isCoded := errors.AsType[*Error](err)
	switch {
	case isCoded:
		code, message = coded, coded.Message
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		code = ErrDeadline
	case errors.Is(err, ErrNoPipeline):
		code = ErrNoWorker
	case ctx.Err() != nil:
		code = ErrCancelled
	}
	return Result{Type: wire.TypeResult, ID: id, Error: code.Withf("%s", message)}
}

func (c *Client) run(ctx context.Context, job Job, onDelta func(Delta) error) (Result, error) {
	if err := job.Validate(); err != nil {
		return Result{}, err
	}
	body, err := job.encode()
	if err != nil {
		return Result{}, err
	}
	request := &nats.Msg{Subject: c.prefix.Jobs(), Header: wire.TraceOf(ctx).Header(), Data: body}
	patience := maxMisses
	if len(body) > wire.MaxWholeJobBytes {
		patience += int(wire.UploadSilence / livenessInterval) // the last piece may wait for memory, and is no job until then
		request, err = c.upload(ctx, body, false)
		if err != nil {
			return Result{}, err
		}
	}
	replies, err := c.conn.SubscribeSync(c.conn.NewInbox())
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = replies.Unsubscribe() }() // fails only on a closed connection
	request.Reply = replies.Subject
	if err := c.conn.PublishMsg(request); err != nil {
		return Result{}, err
	}
	result, err := c.collect(ctx, job.query(), replies, patience, onDelta)
	result.ID = job.ID // the refusal of a piece may lack it
	if err != nil && !errors.Is(err, ErrNoPipeline) {
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
		defer cancel()
		_, _ = c.cancel(cleanup, job.query()) // at worst the job runs to its end
	}
	return result, err
}

// collect reads a job's replies. Deltas that NATS loses are made up for from the result.
func (c *Client) collect(
	ctx context.Context, job wire.Query, replies *nats.Subscription, patience int, onDelta func(Delta) error,
) (Result, error) {
	var given streamed
	for seq := 0; ; {
		data, err := c.nextReply(ctx, job, replies, patience)
		if err != nil {
			return Result{}, err
		}
		var delta Delta
		if onDelta != nil && json.Unmarshal(data, &delta) == nil && delta.Type == wire.TypeDelta {
			if delta.Seq != seq {
				continue // an earlier one is missing
			}
			seq++
			given.add(&delta)
			if err := onDelta(delta); err != nil {
				return Result{}, err
			}
			continue
		}
		var result Result
		if err := json.Unmarshal(data, &result); err != nil {
			return Result{}, fmt.Errorf("the result is unreadable: %w", err)
		}
		result, err = c.Resolve(ctx, result)
		missing := given.missing(&result)
		if err != nil || onDelta == nil || result.Error != nil || new(missing.Output()).IsEmpty() {
			return result, err
		}
		missing.Seq = seq
		return result, onDelta(missing)
	}
}

// nextReply waits for as long as some orchestrator has the job, and gives up when patience checks in a row find that none has.
func (c *Client) nextReply(ctx context.Context, job wire.Query, replies *nats.Subscription, patience int) ([]byte, error) {
	for misses := 0; misses < patience; {
		interval, cancel := context.WithTimeout(ctx, c.liveness)
		reply, err := replies.NextMsgWithContext(interval)
		cancel()
		switch {
		case err == nil:
			return reply.Data, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case errors.Is(err, nats.ErrSlowConsumer):
			continue // the result makes up for dropped deltas
		case !errors.Is(err, context.DeadlineExceeded):
			return nil, explain(c.prefix.Jobs(), err)
		case c.isPending(ctx, job):
			misses = 0
		default:
			misses++
		}
	}
	return nil, errLost
}

func (c *Client) isPending(ctx context.Context, job wire.Query) bool {
	ctx, cancel := context.WithTimeout(ctx, livenessInterval)
	defer cancel()
	var status wire.Status
	job.Running = true
	err := c.askJSON(ctx, c.prefix.Result(), job, &status)
	return err == nil && status.Status == wire.StatusPending
}
