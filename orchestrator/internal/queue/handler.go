package queue

import (
	"context"
	"errors"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// Limits on the orchestrator crashes that a job was running in. Its first start is not counted, which saves most jobs a write.
const (
	suspectCrashes = 2 // such jobs run one at a time, to find the one that causes the crashes
	maxCrashes     = 8
)

// handle runs a job and produces its result, unless one is stored already. After errLater the job is delivered again,
// and after any other error it is poisoned.
func (q *Queue) handle(msg *message.Message) ([]*message.Message, error) {
	ctx, j := msg.Context(), readJob(number(msg.UUID), msg.Payload)
	if j.job.Batch != "" && q.isCancelled(j.key, j.receipt.Sequence) {
		return nil, nil
	}
	current, isDuplicate, err := q.stateOf(ctx, j)
	switch {
	case err != nil:
		return nil, errLater
	case q.isReplaced(j) && !current.answers(j.receipt.Sequence):
		return nil, nil
	case isDuplicate && j.job.Batch != "" && !current.answers(j.receipt.Sequence): // the earlier job may yet replace the stored result
		return nil, errLater
	case current.settles(j):
		if q.markFailure(ctx, j.key, current, true) != nil || q.announce(j, current) != nil {
			return nil, errLater
		}
		return nil, nil
	case q.isCancelled(j.key, j.receipt.Sequence):
		return q.endCancelled(ctx, j, current)
	case isDuplicate: // the id belongs to the job that was sent first
		return nil, errLater
	case current.modelUnknown: // wait for workers: their model decides whether the stored result holds
		return nil, errLater
	case q.noteStart(ctx, j) != nil:
		return nil, errLater
	case j.invalid != nil:
		return nil, j.invalid
	case j.stub == nil && q.mustPark(j.receipt.Sequence, &j.job):
		return nil, errLater
	}
	if number(msg.Metadata[keyDeliveries]) > 1 {
		survived, err := q.countStart(ctx, j.receipt.Sequence)
		if err != nil {
			return nil, err
		}
		defer survived()
	}
	run, release, err := q.admit(ctx, &j, time.Unix(0, int64(number(msg.Metadata[keyQueuedAt]))))
	if refusal, isRefusal := errors.AsType[*client.Error](err); isRefusal && !errors.Is(err, client.ErrShutdown) {
		return q.refuse(ctx, j, refusal, current.revision)
	}
	if err != nil {
		return nil, errLater
	}
	defer context.AfterFunc(ctx, release) // the result takes memory until the publisher has stored it
	q.held.admit(j.receipt.Sequence)
	wanted, stop := q.records.untilCancelled(ctx, j)
	defer stop()
	result := run(wanted)
	if ctx.Err() == nil && wanted.Err() != nil {
		return q.endCancelled(ctx, j, current)
	}
	if ctx.Err() != nil || PutsOff(result.Err()) {
		return nil, errLater
	}
	return q.produce(ctx, j, result, current.revision)
}

// PutsOff reports whether a job that ends with err goes back to the queue. id_conflict here means that a job from outside the
// queue has the id for now.
func PutsOff(err error) bool {
	return errors.Is(err, client.ErrShutdown) || errors.Is(err, client.ErrIDConflict)
}

// refuse produces the result of a job that cannot be admitted, and tells the pipeline.
func (q *Queue) refuse(ctx context.Context, j queued, cause error, revision uint64) ([]*message.Message, error) {
	result := protocol.Failure(j.job.ID, cause)
	produced, err := q.produce(ctx, j, result, revision)
	if err == nil {
		result.Batch = j.job.Batch
		q.pipeline.Refused(result)
	}
	return produced, err
}

// isReplaced reports whether a different job has been sent to j's batch under its id. The id then gets that job's result.
func (q *Queue) isReplaced(j queued) bool {
	if j.job.Batch == "" {
		return false
	}
	copies := q.index.of(j.key, math.MaxUint64)
	if len(copies) == 0 {
		return false
	}
	last := copies[len(copies)-1]
	return last.seen && last.sequence > j.receipt.Sequence && last.checksum != j.checksum
}

// endCancelled ends a job that was cancelled with many others. A batch's record answers for all of its jobs.
func (q *Queue) endCancelled(ctx context.Context, j queued, current stored) ([]*message.Message, error) {
	if j.job.Batch != "" {
		return nil, nil
	}
	failure := protocol.Failure(j.job.ID, client.ErrCancelled.Withf("the jobs that have no batch were cancelled"))
	return q.produce(ctx, j, failure, current.revision)
}

// admit hands a job to the pipeline. It first reads a large one from its pieces, and puts its settings in j.
func (q *Queue) admit(ctx context.Context, j *queued, queuedAt time.Time) (run func(context.Context) client.Result, release func(), err error) {
	job := j.job
	if j.stub != nil {
		body, parsed, err := q.pipeline.ReadLarge(ctx, j.stub.Pieces.SizeBytes, func() io.Reader { return q.readPieces(ctx, j.stub) })
		if err != nil {
			return nil, nil, err
		}
		defer parsed()
		job, err = parse.Job(body)
		if err != nil {
			return nil, nil, err
		}
		if q.mustPark(j.receipt.Sequence, &job) {
			return nil, nil, errLater
		}
		job.Stream, job.StreamStats = false, false
		j.job.MaxTokens, j.job.FinalStage = job.MaxTokens, job.FinalStage // for isCutByContext
		j.job.Metadata = job.Metadata
	}
	run, release = q.pipeline.Admit(job, queuedAt, wire.TraceOf(ctx))
	return run, release, nil
}

// stateOf returns what is stored for a job's id, and whether an earlier job with that id is still in the queue.
func (q *Queue) stateOf(ctx context.Context, j queued) (current stored, isDuplicate bool, err error) {
	q.index.add(entry{sequence: j.receipt.Sequence, key: j.key, checksum: j.checksum, demand: j.demand})
	indexing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := q.index.awaitPosition(indexing, j.receipt.Sequence); err != nil {
		return stored{}, false, err
	}
	err = q.retry(ctx, "read its state", func(ctx context.Context) (err error) {
		// In this order: the earlier job leaves the queue only after its result is stored.
		_, isDuplicate, err = q.firstWaiting(ctx, q.index.of(j.key, j.receipt.Sequence-1))
		if err == nil {
			current, err = q.readResult(ctx, j.key)
		}
		return err
	})
	return current, isDuplicate, err
}

// countStart raises a job's crash count before it starts again, and survived lowers it when the job returns. So the count grows
// only if the orchestrator dies. JetStream's count of deliveries also grows with each shutdown, duplicate and lost ack.
// Storing the result is not covered: it takes one bounded write.
func (q *Queue) countStart(ctx context.Context, sequence uint64) (survived func(), err error) {
	counts, key := q.storage.Load().crashes, strconv.FormatUint(sequence, 10)
	var crashes int
	if err := q.retry(ctx, "read its state", func(ctx context.Context) error {
		entry, err := resend(ctx, q.conn, func(ctx context.Context) (jetstream.KeyValueEntry, error) { return counts.Get(ctx, key) })
		if err == nil {
			crashes, _ = strconv.Atoi(string(entry.Value()))
		} else if !errors.Is(err, jetstream.ErrKeyNotFound) {
			return err
		}
		return nil
	}); err != nil {
		return nil, err
	}
	if crashes >= maxCrashes {
		return nil, client.ErrStageFailed.Withf(
			"orchestrators died more than %d times while they ran this job, so it is not started again", maxCrashes)
	}
	isSuspect := crashes >= suspectCrashes
	if isSuspect {
		q.held.admit(sequence) // the jobs behind it need not wait for its turn
		select {
		case q.suspect <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	// A count that cannot be written must not stop the job. This also runs during a shutdown.
	write := func(count int) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout/5)
		defer cancel()
		_, _ = counts.PutString(ctx, key, strconv.Itoa(count))
	}
	write(crashes + 1)
	return func() {
		write(crashes)
		if isSuspect {
			<-q.suspect
		}
	}, nil
}
