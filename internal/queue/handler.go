package queue

import (
	"context"
	"errors"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire"
)

// A job's first start is not counted, which saves a write for nearly every job.
const (
	suspectCrashes = 2 // from here on it runs apart from other suspects, so that the guilty one is found
	maxCrashes     = 8
)

// handle takes a job to its announced result. After nil the job is acked, after errLater it is
// delivered again, and after any other error it is retried or poisoned.
func (q *Queue) handle(ctx context.Context, d delivery) error {
	q.index.add(d.receipt.Sequence, d.job.ID)
	reaching, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if q.index.reach(reaching, d.receipt.Sequence) != nil {
		return errLater
	}
	var current stored
	var hasTwin bool
	if err := q.patiently(ctx, "read its state", func(ctx context.Context) (err error) {
		// In this order: a twin leaves the queue only after its result is stored.
		if _, hasTwin, err = q.firstWaiting(ctx, q.index.of(d.job.ID, d.receipt.Sequence-1)); err == nil {
			current, err = q.readResult(ctx, d.job.ID)
		}
		return err
	}); err != nil {
		return err
	}
	switch {
	case current.settles(d.queued):
		return q.announce(d.queued, current)
	case hasTwin: // the id was sent twice, and belongs to the first
		return errLater
	case current.modelUnknown: // the workers have just left, and the next may have the result's model
		return errLater
	case d.invalid != nil:
		return d.invalid
	}
	if d.count > 1 {
		survived, err := q.countStart(ctx, d)
		if err != nil {
			return err
		}
		defer survived()
	}
	wait, release := q.pipeline.AdmitQueued(d.job)
	defer release()
	d.admitted()
	result := wait(ctx)
	// id_conflict here means that a job from outside the queue has the id for now.
	if err := result.Err(); ctx.Err() != nil || errors.Is(err, wire.ErrShutdown) || errors.Is(err, wire.ErrIDConflict) {
		return errLater
	}
	return q.settle(ctx, d.queued, result, current)
}

// countStart records that a job starts again, and survived takes that back. What remains counts
// the orchestrators that died with the job. JetStream's count of deliveries would not do, since
// it also grows with each shutdown, twin and lost ack.
func (q *Queue) countStart(ctx context.Context, d delivery) (survived func(), err error) {
	counts, key := q.storage.Load().crashes, strconv.FormatUint(d.receipt.Sequence, 10)
	var crashes int
	if err := q.patiently(ctx, "read its state", func(ctx context.Context) error {
		entry, err := counts.Get(ctx, key)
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
		return nil, wire.ErrStageFailed.Withf("orchestrators died more than %d times while they ran this job, so it is not started again", maxCrashes)
	}
	isSuspect := crashes >= suspectCrashes
	if isSuspect {
		d.admitted() // the jobs behind it need not wait for its turn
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
