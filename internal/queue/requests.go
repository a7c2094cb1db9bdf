package queue

import (
	"context"
	"errors"
	"math"

	"github.com/sluice/sluice/internal/wire"
)

// Enqueue stores a job that came with no reply subject.
func (q *Queue) Enqueue(ctx context.Context, body []byte) error {
	_, err := q.js.Publish(ctx, q.prefix.Queue(), body)
	return err
}

// Lookup returns the reply to a request for a job's result: the result, or else a status.
func (q *Queue) Lookup(ctx context.Context, id string) (reply []byte, err error) {
	current, waiting, err := q.find(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case waiting != nil:
		return wire.Marshal(wire.Status{ID: id, Status: wire.StatusPending})
	case current.body == nil:
		return wire.Marshal(wire.Status{ID: id, Status: wire.StatusNotFound})
	}
	return current.body, nil
}

// Cancel gives a waiting job the result "cancelled", and takes it off the queue.
func (q *Queue) Cancel(ctx context.Context, id string) (status string, err error) {
	current, waiting, err := q.find(ctx, id)
	if err != nil {
		return "", err
	}
	if waiting != nil {
		cancelled, err := q.encode(ctx, *waiting, wire.Failure(id, wire.ErrCancelled.Withf("the job was cancelled in the queue")))
		if err != nil {
			return "", err
		}
		if current, err = q.store(ctx, *waiting, cancelled, current); err != nil {
			return "", err
		}
		// If either step fails, the job's delivery does both.
		if q.announce(*waiting, current) == nil {
			_ = q.storage.Load().jobs.DeleteMsg(ctx, waiting.receipt.Sequence)
		}
	}
	switch {
	case current.body == nil:
		return wire.StatusNotFound, nil
	case current.Error != nil && errors.Is(current.Error, wire.ErrCancelled): // by any orchestrator
		return wire.StatusCancelled, nil
	}
	return wire.StatusFinished, nil
}

// find returns the result that is stored for id, and the job that is yet to give it one, if any.
func (q *Queue) find(ctx context.Context, id string) (current stored, waiting *queued, err error) {
	if !wire.ValidID(id) { // it becomes part of a subject
		return stored{}, nil, nil
	}
	if current, err = q.readResult(ctx, id); err != nil || current.isFinal() {
		return current, nil, err
	}
	j, found, err := q.firstWaiting(ctx, id, current.Queue.Sequence+1, math.MaxUint64)
	if err != nil {
		return current, nil, err
	}
	if found && !current.settles(j) {
		return current, &j, nil
	}
	current, err = q.readResult(ctx, id) // the job may have ended between the two reads
	return current, nil, err
}
