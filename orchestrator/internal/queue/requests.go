package queue

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// Enqueue stores a job that came with no reply subject.
func (q *Queue) Enqueue(ctx context.Context, body []byte) error {
	_, err := q.publish(ctx, q.prefix.Queue(), body)
	return err
}

// Lookup returns the reply to a request for a job's result: the result, or else a status. A result
// that would not answer the same job if that were sent now has the field "rerun".
func (q *Queue) Lookup(ctx context.Context, id string) (reply []byte, err error) {
	current, waiting, err := q.find(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case len(waiting) > 0:
		status := wire.Status{ID: id, Status: wire.StatusPending}
		if current.body != nil {
			status.Sequence = waiting[0].sequence
		}
		return wire.Marshal(status)
	case current.body == nil:
		return wire.Marshal(wire.Status{ID: id, Status: wire.StatusNotFound})
	case !current.final:
		return append(bytes.TrimSuffix(bytes.TrimSpace(current.body), []byte("}")), `,"rerun":true}`...), nil
	}
	return current.body, nil
}

// Cancel gives a waiting job the result "cancelled", and takes it off the queue.
func (q *Queue) Cancel(ctx context.Context, id string) (status string, err error) {
	current, waiting, err := q.find(ctx, id)
	if err != nil {
		return "", err
	}
	j, found, err := q.firstWaiting(ctx, waiting)
	if err != nil {
		return "", err
	}
	switch {
	case found && !current.settles(j):
		current, err = q.cancelWaiting(ctx, j, current)
	case len(waiting) > 0: // it may have ended just now
		current, err = q.readResult(ctx, id)
	}
	switch {
	case err != nil:
		return "", err
	case current.body == nil:
		return wire.StatusNotFound, nil
	case current.Error != nil && errors.Is(current.Error, client.ErrCancelled): // by any orchestrator
		return wire.StatusCancelled, nil
	}
	return wire.StatusFinished, nil
}

func (q *Queue) cancelWaiting(ctx context.Context, j queued, current stored) (winner stored, err error) {
	failure := protocol.Failure(j.job.ID, client.ErrCancelled.Withf("the job was cancelled in the queue"))
	cancelled, err := q.encode(ctx, j, failure)
	if err == nil {
		winner, err = q.store(ctx, j, cancelled, current)
	}
	if err != nil {
		return stored{}, err
	}
	// If either step fails, the job's delivery does both.
	if q.announce(j, winner) == nil && q.storage.Load().jobs.DeleteMsg(ctx, j.receipt.Sequence) == nil {
		q.index.end(j.receipt.Sequence, j.job.ID)
		q.dropPieces(j.stub)
	}
	return winner, nil
}

// find returns the result that is stored for id, and the jobs that may yet give it one. It reads no job.
func (q *Queue) find(ctx context.Context, id string) (current stored, waiting []entry, err error) {
	if !wire.ValidID(id) { // it becomes part of a subject
		return stored{}, nil, nil
	}
	current, err = q.readResult(ctx, id)
	if err != nil || current.final {
		return current, nil, err
	}
	state, err := q.streamState(ctx, false)
	if err == nil {
		err = q.index.awaitPosition(ctx, state.LastSeq)
	}
	if err != nil {
		return current, nil, err
	}
	waiting = slices.DeleteFunc(q.index.of(id, math.MaxUint64), func(e entry) bool {
		// A job that is not seen in the stream is about to be reported as lost, unless it has a result.
		return current.answers(e.sequence) || !e.seen && current.revision > 0
	})
	if len(waiting) == 0 {
		current, err = q.readResult(ctx, id) // the job may have ended since the first read
	}
	return current, waiting, err
}
