package queue

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// A job leaves the stream only after its result is stored, or if it was replaced or cancelled in its batch. So any other that
// is in the index, is not in the stream, and has no result, was lost.

// namedLosses is how many ids a line of the log lists.
const namedLosses = 10

// findLosses ends the entries of jobs that have left the stream, and gives the lost ones a result. reached is the index's
// position from before state was read, so that a newer job is not taken for lost.
func (q *Queue) findLosses(state jetstream.StreamState, reached uint64) error {
	hasLeft := func(e entry) bool {
		if !e.seen {
			return e.sequence <= reached || e.sequence > state.LastSeq && reached == state.LastSeq
		}
		_, deleted := slices.BinarySearch(state.Deleted, e.sequence)
		return e.sequence <= reached && (e.sequence < state.FirstSeq || deleted)
	}
	var count int
	var ids []string
	defer func() {
		if count > 0 {
			q.config.Log.Error("the queue has lost acknowledged jobs; their result is the error job_lost, so send them again",
				"jobs", count, "first_ids", ids)
		}
	}()
	for {
		entries := q.index.pick(pageEntries, hasLeft)
		if len(entries) == 0 {
			return nil
		}
		for _, e := range entries {
			lost, err := q.reportIfLost(e)
			if err != nil {
				return err
			}
			q.index.end(e.sequence, e.key)
			if lost {
				count++
				ids = append(ids, string(e.key))[:min(count, namedLosses)]
			}
		}
	}
}

// reportIfLost reports whether a job that has left the stream was lost, and if so tells its callers.
func (q *Queue) reportIfLost(e entry) (lost bool, err error) {
	ctx, cancel := context.WithTimeout(q.ctx, requestTimeout)
	defer cancel()
	current, err := q.readResult(ctx, e.key)
	if err != nil || current.revision > 0 { // a result that its user has deleted counts too
		return false, err
	}
	failure := protocol.Failure(e.key.ID(), client.ErrJobLost.Withf(
		"NATS acknowledged the job and then lost it, as when its files are damaged or its stream is purged: send it again"))
	failure.Batch, failure.Queue = e.key.Batch(), &wire.Receipt{Sequence: e.sequence}
	if failure.Batch != "" { // its jobs leave without a result when they are replaced or cancelled
		if err := q.refreshRecords(ctx); err != nil || e.repeated || q.isCancelled(e.key, e.sequence) {
			return false, err
		}
	}
	wasSentAgain := func(other entry) bool { return other.seen && other.sequence != e.sequence }
	if slices.ContainsFunc(q.index.of(e.key, math.MaxUint64), wasSentAgain) {
		return true, nil
	}
	body, _ := wire.Marshal(failure) // strings and numbers cannot fail
	isStored, err := q.compareAndSet(ctx, e.key, body, 0)
	if isStored {
		_ = q.publishAnnouncement(e.key, body) // the stored result is what counts
		lostJob := queued{key: e.key, receipt: *failure.Queue}
		err = errors.Join(q.markFailure(ctx, e.key, stored{Error: failure.Error}, false), q.noteStart(ctx, lostJob))
	}
	return isStored, err
}

// reportUnnamedLosses warns of missing jobs in a stream that has no journal yet. It can count them, but not name them.
func (q *Queue) reportUnnamedLosses(state jetstream.StreamState, consumer *jetstream.ConsumerInfo) {
	delivered := min(consumer.Delivered.Stream, state.LastSeq)
	if missing := int64(state.LastSeq-delivered) - int64(consumer.NumPending); missing > 0 {
		q.config.Log.Warn("acknowledged jobs have left the queue without running; "+
			"they were cancelled, or else lost and must be sent again", "jobs", missing)
	}
}
