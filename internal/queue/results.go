package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire"
)

const (
	// resultReads may be under way at once. Each makes several copies of up to 1 MiB.
	resultReads = 2
	// encodeTries is how often a result's bulk may fail to be stored while JetStream answers.
	encodeTries = 5
	// A result that the bucket refuses waits for room only if the bucket could hold this many of its size.
	leastResults = 8
)

// stored is what the bucket holds for an id.
type stored struct {
	body     []byte // nil if there is no result
	revision uint64 // to compare when setting

	// final says that the result stands, whatever is sent under its id: it is an answer, from a model
	// that the pipeline still has, and a larger context would not make it longer. modelUnknown says that
	// there are no workers to tell.
	final, modelUnknown bool

	Model, Fingerprint string
	Queue              wire.Receipt
	Error              *wire.Error
}

// ownsID reports whether there is a result, and it belongs to a job that is known.
func (s stored) ownsID() bool { return s.body != nil && s.Queue.JobHash != "" }

// answers reports whether the result was made for the message with this sequence.
func (s stored) answers(sequence uint64) bool {
	return s.ownsID() && s.Queue.Sequence <= sequence && sequence <= max(s.Queue.Sequence, s.Queue.Through)
}

// settles reports whether the result leaves nothing to run for j.
func (s stored) settles(j queued) bool {
	return s.final || s.answers(j.receipt.Sequence) || s.ownsID() && s.Queue.JobHash != j.receipt.JobHash
}

func (q *Queue) readResult(ctx context.Context, id string) (stored, error) {
	s := q.storage.Load()
	if s == nil {
		return stored{}, errNoStorage
	}
	if err := q.reading.Acquire(ctx, 1); err != nil {
		return stored{}, err
	}
	defer q.reading.Release(1)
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
		q.judge(&result)
	}
	return result, nil
}

// judge sets final and modelUnknown.
func (q *Queue) judge(result *stored) {
	switch {
	case result.Error != nil:
	case result.Model == "" && result.Fingerprint == "":
		result.final = true
	default:
		serves, known := q.pipeline.Serves(result.Model, result.Fingerprint)
		canGoFurther := result.Queue.Context > 0 && q.contextTokens() > result.Queue.Context
		result.final, result.modelUnknown = serves && !canGoFurther, !known
	}
}

func (q *Queue) contextTokens() int {
	_, tokens := q.pipeline.Model()
	return tokens
}

// isCutByContext reports whether an answer ended for length before the job's own limit.
func isCutByContext(job wire.Job, result wire.Result) bool {
	return result.FinishReason == wire.FinishLength && job.FinalStage == "" &&
		(job.MaxTokens == nil || result.Usage.CompletionTokens < *job.MaxTokens)
}

// encode makes j's result ready to store. The bulk of a large one goes to the object store at once.
func (q *Queue) encode(ctx context.Context, j queued, result wire.Result) (stored, error) {
	receipt := j.receipt
	if errors.Is(result.Err(), wire.ErrCancelled) { // or a copy that waits already would run in its place
		for _, twin := range q.index.of(j.job.ID, math.MaxUint64) {
			if twin.seen && twin.sequence > receipt.Sequence {
				receipt.Through = twin.sequence
			}
		}
	}
	if isCutByContext(j.job, result) {
		receipt.Context = max(q.contextTokens(), result.Usage.PromptTokens+result.Usage.CompletionTokens)
	}
	result.Queue = &receipt
	body, err := q.pipeline.Encode(ctx, result)
	if err != nil {
		return stored{}, err
	}
	return stored{body: body, Queue: receipt, Error: result.Error}, nil
}

// store sets j's result, unless one that settles j comes first. It returns whichever stands.
// current is the last that the caller saw.
func (q *Queue) store(ctx context.Context, j queued, mine, current stored) (stored, error) {
	for !current.settles(j) {
		done, err := q.compareAndSet(ctx, j.job.ID, mine.body, current.revision)
		if done || err != nil {
			return mine, err
		}
		if current, err = q.readResult(ctx, j.job.ID); err != nil {
			return stored{}, err
		}
	}
	return current, nil
}

func (q *Queue) compareAndSet(ctx context.Context, id string, body []byte, revision uint64) (done bool, err error) {
	_, err = q.js.Publish(ctx, q.resultSubject(id), body, jetstream.WithExpectLastSequencePerSubject(revision))
	if hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, codeWrongLastInGroup) {
		return false, nil
	}
	return err == nil, err
}

// settle stores and announces j's result. While it cannot store, no new job is taken. So a result
// that is refused for its own sake is replaced by an error.
func (q *Queue) settle(ctx context.Context, j queued, result wire.Result, current stored) error {
	var mine, standing stored
	encodeFailures := 0
	giveUp := func(cause error) {
		q.config.Log.Warn("a queued job's result cannot be stored, so the job fails", "job", j.job.ID, "error", cause)
		result = wire.Failure(j.job.ID, wire.ErrOverloaded.Withf("the job ran, but NATS has no room for its result: %v", cause))
		mine = stored{}
	}
	try := func(tryCtx context.Context) (err error) {
		// Once, or each try would leave a copy of the bulk. That may take longer than a try, too.
		if mine.body == nil {
			if mine, err = q.encode(ctx, j, result); err != nil {
				if q.jetStreamAnswers(ctx) {
					encodeFailures++
				}
				if encodeFailures >= encodeTries {
					giveUp(err)
				}
				return err
			}
		}
		standing, err = q.store(tryCtx, j, mine, current)
		if !hasCode(err, codeStoreFailed) {
			return err
		}
		err = fmt.Errorf("raise --result-storage or lower --result-ttl: %w", err)
		if result.Error == nil && int64(len(mine.body)) > q.config.ResultBytes/leastResults {
			giveUp(err)
		}
		return err
	}
	first, cancel := context.WithTimeout(ctx, requestTimeout)
	err := try(first)
	cancel()
	if err != nil {
		q.unstored.Add(1)
		defer q.unstored.Add(-1)
		err = q.patiently(ctx, "store a result", try)
	}
	if err != nil {
		return err
	}
	return q.announce(j, standing)
}

func (q *Queue) jetStreamAnswers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := q.streamState(ctx, false)
	return err == nil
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
