package queue

import (
	"bytes"
	"context"
	"errors"
	"fmt"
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
func (q *Queue) Lookup(ctx context.Context, key wire.Key) (reply []byte, err error) {
	current, waiting, err := q.find(ctx, key)
	if err == nil && len(waiting) > 0 && q.pipeline.HasPeers() {
		err = q.refreshRecords(ctx) // or a job that another orchestrator has just cancelled would not be sent again
	}
	if err != nil {
		return nil, err
	}
	r, found := q.records.of(key), len(waiting) > 0
	waiting = slices.DeleteFunc(waiting, func(e entry) bool { return e.sequence <= r.CancelledThrough })
	status := wire.Status{ID: key.ID(), Status: wire.StatusNotFound}
	if found || batchOf(key) != unnamed {
		status.CancelledThrough = r.CancelledThrough
	}
	switch {
	case len(waiting) > 0 && batchOf(key) != unnamed:
		last := waiting[len(waiting)-1]
		return wire.Marshal(wire.Status{ID: status.ID, Status: wire.StatusPending, Sequence: last.sequence, Checksum: last.checksum})
	case len(waiting) > 0 && current.body != nil:
		return wire.Marshal(wire.Status{ID: status.ID, Status: wire.StatusPending, Sequence: waiting[0].sequence})
	case len(waiting) > 0:
		return wire.Marshal(wire.Status{ID: status.ID, Status: wire.StatusPending})
	case current.body == nil:
		if status.CancelledThrough > r.ForgottenThrough {
			status.Status = wire.StatusCancelled
		}
		return wire.Marshal(status)
	}
	reply = bytes.TrimSuffix(bytes.TrimSpace(current.body), []byte("}"))
	if !current.final {
		reply = append(reply, `,"rerun":true`...)
	}
	if status.CancelledThrough > current.Queue.Sequence {
		reply = fmt.Appendf(reply, `,"cancelled_through":%d`, status.CancelledThrough)
	}
	return append(reply, '}'), nil
}

// Cancel gives a waiting job the result "cancelled", and takes it off the queue.
func (q *Queue) Cancel(ctx context.Context, key wire.Key) (status string, err error) {
	current, waiting, err := q.find(ctx, key)
	if err != nil {
		return "", err
	}
	if batchOf(key) != unnamed {
		waiting = waiting[max(0, len(waiting)-1):] // it replaces the others
	}
	j, found, err := q.firstWaiting(ctx, waiting)
	if err != nil {
		return "", err
	}
	switch {
	case found && !current.settles(j):
		current, err = q.cancelWaiting(ctx, j, current)
	case len(waiting) > 0: // it may have ended just now
		current, err = q.readForCaller(ctx, key)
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
		err = q.noteStart(ctx, j) // or its batch would have a result, and not be listed
	}
	if err == nil {
		winner, err = q.store(ctx, j, cancelled, current)
	}
	if err != nil {
		return stored{}, err
	}
	// If either step fails, the job's delivery does both.
	if q.announce(j, winner) == nil && q.storage.Load().jobs.DeleteMsg(ctx, j.receipt.Sequence) == nil {
		q.index.end(j.receipt.Sequence, j.key)
		q.dropPieces(j.stub)
	}
	return winner, nil
}

// find returns the result that is stored for a key, and the jobs that may yet give it one. It reads no job.
func (q *Queue) find(ctx context.Context, key wire.Key) (current stored, waiting []entry, err error) {
	if !key.IsValid() { // it becomes part of a subject
		return stored{}, nil, nil
	}
	isNamed := batchOf(key) != unnamed
	if !isNamed { // no job replaces such an answer, so it need not wait for the index
		if current, err = q.readForCaller(ctx, key); err != nil || current.final {
			return current, nil, err
		}
	}
	state, err := q.streamState(ctx, false)
	if err == nil {
		err = q.index.awaitPosition(ctx, state.LastSeq)
	}
	if err != nil {
		return current, nil, err
	}
	// In this order: a job leaves the index only after its result is stored.
	waiting = q.index.of(key, math.MaxUint64)
	current, err = q.readForCaller(ctx, key)
	return current, slices.DeleteFunc(waiting, func(e entry) bool {
		// A job that is not seen in the stream is about to be reported as lost, unless it has a result.
		isOver := !e.seen && current.revision > 0 || !isNamed && current.final
		return isOver || current.answers(e.sequence) || isNamed && e.sequence < current.Queue.Sequence
	}), err
}

// readForCaller lets only a few callers at a time line up for a read. A crowd that asks for its results would otherwise keep the
// jobs from reading theirs, and so from ever having one.
func (q *Queue) readForCaller(ctx context.Context, key wire.Key) (stored, error) {
	if err := q.asking.Acquire(ctx, 1); err != nil {
		return stored{}, err
	}
	defer q.asking.Release(1)
	return q.readResult(ctx, key)
}
