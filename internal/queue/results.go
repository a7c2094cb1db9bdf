package queue

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire"
)

// stored is what the bucket holds for an id.
type stored struct {
	body     []byte // nil if there is no result
	revision uint64 // to compare when setting

	Queue wire.Receipt
	Error *wire.Error
}

// isFinal reports whether the result stands, whatever is sent under its id.
func (s stored) isFinal() bool { return s.body != nil && (s.Error == nil || !s.Error.Retryable) }

// settles reports whether the result leaves nothing to run for j.
func (s stored) settles(j queued) bool {
	return s.isFinal() || s.body != nil && (s.Queue.JobHash != j.receipt.JobHash || s.Queue.Sequence >= j.receipt.Sequence)
}

func (q *Queue) readResult(ctx context.Context, id string) (stored, error) {
	s := q.storage.Load()
	if s == nil {
		return stored{}, errNoStorage
	}
	msg, err := s.results.GetLastMsgForSubject(ctx, q.resultSubject(id))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return stored{}, nil
	}
	if err != nil {
		return stored{}, err
	}
	result := stored{revision: msg.Sequence}
	if json.Unmarshal(msg.Data, &result) == nil { // a key that was deleted leaves an empty marker
		result.body = msg.Data
	}
	return result, nil
}

// encode makes j's result ready to store. The bulk of a large one goes to the object store at once.
func (q *Queue) encode(ctx context.Context, j queued, result wire.Result) (stored, error) {
	result.Queue = &j.receipt
	body, err := q.pipeline.Encode(ctx, result)
	if err != nil {
		return stored{}, err
	}
	return stored{body: body, Queue: j.receipt, Error: result.Error}, nil
}

// store sets j's result, unless one that settles j comes first. It returns whichever stands.
// current is the last that the caller saw.
func (q *Queue) store(ctx context.Context, j queued, mine, current stored) (stored, error) {
	for !current.settles(j) {
		_, err := q.js.Publish(ctx, q.resultSubject(j.job.ID), mine.body, jetstream.WithExpectLastSequencePerSubject(current.revision))
		if !hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, codeWrongLastInGroup) {
			return mine, err
		}
		if current, err = q.readResult(ctx, j.job.ID); err != nil {
			return stored{}, err
		}
	}
	return current, nil
}

// settle stores and announces j's result. While it cannot store, no new job is taken.
func (q *Queue) settle(ctx context.Context, j queued, result wire.Result, current stored) error {
	var mine, standing stored
	try := func(tryCtx context.Context) (err error) {
		// Once, or each try would leave a copy of the bulk. That may take longer than a try, too.
		if mine.body == nil {
			if mine, err = q.encode(ctx, j, result); err != nil {
				return err
			}
		}
		standing, err = q.store(tryCtx, j, mine, current)
		return err
	}
	first, cancel := context.WithTimeout(ctx, requestTimeout)
	err := try(first)
	cancel()
	if err != nil {
		q.unstored.Add(1)
		defer q.unstored.Add(-1)
		err = q.patiently(ctx, "store a result (if the bucket is full, raise --result-storage or lower --result-ttl)", try)
	}
	if err != nil {
		return err
	}
	return q.announce(j, standing)
}

// announce publishes the result that stands for j's id, or id_conflict if that is another job's.
func (q *Queue) announce(j queued, standing stored) (err error) {
	body := standing.body
	if standing.Queue.JobHash != j.receipt.JobHash {
		refusal := conflict(j.job.ID)
		refusal.Queue = &j.receipt
		if body, err = wire.Marshal(refusal); err != nil {
			return err
		}
	}
	if err := q.conn.Publish(q.prefix.Results(j.job.ID), body); err != nil {
		return errors.Join(errLater, err) // NATS has been away for long; the next delivery announces
	}
	return nil
}
