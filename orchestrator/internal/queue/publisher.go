package queue

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/jserror"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
)

// No job is fetched while a result cannot be stored. A result that may never fit would stop the queue, so it becomes an error.
const (
	// encodeTries is how often storing a large result's pieces may fail although JetStream answers.
	encodeTries = 5
	// A result that the bucket refuses waits for room only if the bucket could hold this many of its size.
	leastResults = 8
)

// produce makes the message for the publisher. revision is that of the stored result which the caller saw.
func (q *Queue) produce(ctx context.Context, j queued, result client.Result, revision uint64) ([]*message.Message, error) {
	var mine stored
	failures := 0
	err := q.retryStoring(ctx, func(context.Context) (err error) {
		mine, err = q.encode(ctx, j, result) // storing the bulk may take longer than one try is given
		if err != nil && q.jetStreamAnswers(ctx) {
			failures++
			if failures == encodeTries {
				result = q.unstorable(j, err)
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	msg := message.NewMessage(strconv.FormatUint(j.receipt.Sequence, 10), mine.body)
	msg.Metadata = message.Metadata{keyJob: string(j.key), keyJobHash: j.receipt.JobHash, keyRevision: strconv.FormatUint(revision, 10)}
	if result.Error != nil {
		msg.Metadata.Set(keyErrorCode, result.Error.Code)
	}
	return []*message.Message{msg}, nil
}

// publishResult stores a result by compare-and-set, and announces the winner. It waits out an outage, since a nack
// would make the job run again.
func (q *Queue) publishResult(msg *message.Message) error {
	receipt := wire.Receipt{Sequence: number(msg.UUID), JobHash: msg.Metadata[keyJobHash]}
	key := wire.Key(msg.Metadata[keyJob])
	j := queued{key: key, job: client.Job{ID: key.ID(), Batch: key.Batch()}, receipt: receipt}
	mine, replaced := stored{body: msg.Payload, Queue: receipt}, stored{revision: number(msg.Metadata[keyRevision])}
	if code := msg.Metadata[keyErrorCode]; code != "" {
		mine.Error = &client.Error{Code: code}
	}
	mayWait := mine.Error != nil || int64(len(mine.body)) <= q.config.ResultBytes/leastResults
	var winner stored
	err := q.retryStoring(q.ctx, func(ctx context.Context) (err error) {
		winner, err = q.store(ctx, j, mine, replaced)
		if !jserror.Is(err, jserror.StreamFull) {
			return err
		}
		err = fmt.Errorf("%s, lower --result-ttl, or 'sluice queue forget' a batch: %w", remedyFor(err), err)
		if !mayWait {
			mine, _ = q.encode(ctx, j, q.unstorable(j, err)) // a failure has no bulk, so it always encodes
			mayWait = true
		}
		return err
	})
	if err != nil {
		return err
	}
	return q.announce(j, winner)
}

// remedyFor names the limit of the bucket of results that was reached. JetStream tells them apart only in words.
func remedyFor(full error) string {
	if strings.Contains(full.Error(), "maximum messages") {
		return allowance.Remedy
	}
	return "raise --result-storage"
}

// retryStoring is like retry, but no new jobs are fetched from its first failure until it returns.
func (q *Queue) retryStoring(ctx context.Context, try func(context.Context) error) error {
	var failures int32
	defer func() { q.storeFailures.Add(-failures) }()
	return q.retry(ctx, "store a result", func(ctx context.Context) error {
		err := try(ctx)
		if err != nil {
			failures++
			q.storeFailures.Add(1)
		}
		return err
	})
}

func (q *Queue) unstorable(j queued, cause error) client.Result {
	q.config.Log.Warn("a queued job's result cannot be stored, so the job fails", "job", j.key, "error", cause)
	return protocol.Failure(j.job.ID, client.ErrOverloaded.Withf("the job ran, but NATS has no room for its result: %v", cause))
}

func (q *Queue) jetStreamAnswers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := q.streamState(ctx, false)
	return err == nil
}

// announce publishes the stored result of j's id, or id_conflict if that is another job's.
func (q *Queue) announce(j queued, winner stored) error {
	body := winner.body
	if winner.Queue.JobHash != j.receipt.JobHash {
		refusal := protocol.Failure(j.job.ID, client.ErrIDConflict.Withf("%s", wire.IDConflictMessage(j.job.ID)))
		refusal.Batch, refusal.Metadata, refusal.Queue = j.job.Batch, j.job.Metadata, &j.receipt
		body, _ = wire.Marshal(refusal) // strings, numbers and valid JSON cannot fail
	}
	return q.publishAnnouncement(j.key, body) // after an error, the next delivery announces it
}

func (q *Queue) publishAnnouncement(key wire.Key, result []byte) error {
	if wire.IsPrivateBatch(key.Batch()) {
		return nil
	}
	return q.conn.Publish(q.prefix.Results(key), result)
}
