package queue

import (
	"context"
	"encoding/json"
	"errors"
	"math"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/jserror"
)

// resultReads bounds the results that are read at once, since each read makes several copies of up to 1 MiB.
const resultReads = 2

// stored is what the bucket holds for an id.
type stored struct {
	body     []byte // nil if there is no result
	revision uint64 // to compare when setting

	// final says that the result is kept, whatever is sent under its id: it is an answer, from a model
	// that the pipeline still has, and a larger context would not make it longer. modelUnknown says that
	// there are no workers to tell.
	final, modelUnknown bool

	Model, Fingerprint string
	Queue              wire.Receipt
	Error              *client.Error
}

// ownsID reports whether there is a result with a job hash, which reserves the id for that job. A lost job's has none.
func (s stored) ownsID() bool { return s.body != nil && s.Queue.JobHash != "" }

// answers reports whether the result was made for the message with this sequence.
func (s stored) answers(sequence uint64) bool {
	return s.ownsID() && s.Queue.Sequence <= sequence && sequence <= max(s.Queue.Sequence, s.Queue.Through)
}

// settles reports whether j need not run: the result was made for j, or is final, or reserves the id for another job.
// In a batch no result reserves an id, and that of a later job settles an earlier one.
func (s stored) settles(j queued) bool {
	isOther := s.ownsID() && s.Queue.JobHash != j.receipt.JobHash
	if s.ownsID() && batchOf(j.key) != unnamed {
		return s.answers(j.receipt.Sequence) || s.final && !isOther || s.Queue.Sequence > j.receipt.Sequence
	}
	return s.answers(j.receipt.Sequence) || s.final || isOther
}

func (q *Queue) readResult(ctx context.Context, key wire.Key) (stored, error) {
	s := q.storage.Load()
	if s == nil {
		return stored{}, errNoStorage
	}
	if err := q.reading.Acquire(ctx, 1); err != nil {
		return stored{}, err
	}
	defer q.reading.Release(1)
	msg, err := s.results.GetLastMsgForSubject(ctx, q.resultSubject(key))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return stored{}, nil
	}
	if err != nil {
		return stored{}, err
	}
	result := stored{revision: msg.Sequence}
	if json.Unmarshal(msg.Data, &result) != nil { // a key that was deleted leaves an empty marker
		return result, nil
	}
	if through := q.records.of(key).ForgottenThrough; through > 0 && result.Queue.Sequence <= through {
		return stored{revision: msg.Sequence}, nil
	}
	result.body, result.final = msg.Data, result.Error == nil
	if result.final && (result.Model != "" || result.Fingerprint != "") {
		serves, known := q.pipeline.Serves(result.Model, result.Fingerprint)
		canGoFurther := result.Queue.Context > 0 && q.pipeline.Context(result.Model) > result.Queue.Context
		result.final, result.modelUnknown = serves && !canGoFurther, !known
	}
	return result, nil
}

// isCutByContext reports whether an answer ended for length before the job's own limit.
func isCutByContext(job client.Job, result client.Result) bool {
	return result.FinishReason == client.FinishLength && job.FinalStage == "" && result.Usage != nil &&
		(job.MaxTokens == nil || result.Usage.CompletionTokens < *job.MaxTokens)
}

// encode makes j's result ready to store. The bulk of a large one goes to the object store at once.
func (q *Queue) encode(ctx context.Context, j queued, result client.Result) (stored, error) {
	receipt := j.receipt
	if errors.Is(result.Err(), client.ErrCancelled) && !q.isCancelled(j.key, receipt.Sequence) {
		// It was cancelled by its id. So are its waiting duplicates, or one would run.
		for _, duplicate := range q.index.of(j.key, math.MaxUint64) {
			if duplicate.seen && duplicate.sequence > receipt.Sequence {
				receipt.Through = duplicate.sequence
			}
		}
	}
	if isCutByContext(j.job, result) {
		receipt.Context = max(q.pipeline.Context(result.Model), result.Usage.PromptTokens+result.Usage.CompletionTokens)
	}
	result.Batch, result.Metadata, result.Queue = j.job.Batch, j.job.Metadata, &receipt
	body, err := q.pipeline.Encode(ctx, result)
	return stored{body: body, Queue: receipt, Error: result.Error}, err
}

// store sets j's result, unless another that settles j is stored first, and returns whichever is stored. current is the stored
// result that the caller last read.
func (q *Queue) store(ctx context.Context, j queued, mine, current stored) (stored, error) {
	for !current.settles(j) {
		done, err := q.compareAndSet(ctx, j.key, mine.body, current.revision)
		if err != nil {
			return mine, err
		}
		if done {
			return mine, q.markFailure(ctx, j.key, mine, current.revision > 0)
		}
		current, err = q.readResult(ctx, j.key)
		if err != nil {
			return stored{}, err
		}
	}
	return current, q.markFailure(ctx, j.key, current, true)
}

func (q *Queue) compareAndSet(ctx context.Context, key wire.Key, body []byte, revision uint64) (done bool, err error) {
	_, err = q.publishAgain(ctx, q.resultSubject(key), body, jetstream.WithExpectLastSequencePerSubject(revision))
	if isWrongRevision(err) {
		return false, nil
	}
	return err == nil, err
}

// failedSuffix makes the key of an empty message that stands beside each error of a batch, so that errors can be counted.
const failedSuffix = ".failed"

// markFailure makes that message agree with a result. The job is acked only afterwards, so a crash leaves no wrong count.
func (q *Queue) markFailure(ctx context.Context, key wire.Key, result stored, mayBeMarked bool) (err error) {
	subject := q.resultSubject(key + failedSuffix)
	switch {
	case batchOf(key) == unnamed:
	case result.Error != nil:
		_, err = q.js.Publish(ctx, subject, nil)
	case mayBeMarked:
		err = q.storage.Load().results.Purge(ctx, jetstream.WithPurgeSubject(subject))
	}
	return err
}

func isWrongRevision(err error) bool {
	return jserror.Is(err, jetstream.JSErrCodeStreamWrongLastSequence, jserror.WrongLastInGroup)
}
