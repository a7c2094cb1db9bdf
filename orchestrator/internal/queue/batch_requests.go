package queue

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

const (
	// pageBatches are listed in one reply, since JetStream counts the results of each.
	pageBatches = 100
	// indexPatience bounds the wait for the index. After a start it lags for a while, and then the journal has told it most jobs.
	indexPatience = 500 * time.Millisecond
)

// survey is the state of all batches at one time, without their results.
type survey struct {
	records map[batch]record
	waiting map[batch]int64
	lastSeq uint64
}

func (q *Queue) survey(ctx context.Context) (survey, error) {
	if q.storage.Load() == nil {
		return survey{}, errNoStorage
	}
	state, err := q.streamState(ctx, true)
	if err == nil {
		err = q.refreshRecords(ctx)
	}
	if err != nil {
		return survey{}, err
	}
	indexing, cancel := context.WithTimeout(ctx, indexPatience)
	defer cancel()
	_ = q.index.awaitPosition(indexing, state.LastSeq)
	records := q.records.all()
	return survey{records, q.index.countWaiting(records, state), state.LastSeq}, nil
}

func (s survey) has(b batch) bool {
	return s.waiting[b] > 0 || !s.records[b].Started.IsZero() || s.records[b].Cancelled > 0
}

// Batches returns the first page of the batches that match, by name.
func (q *Queue) Batches(ctx context.Context, matches func(name string) bool) (page []client.BatchStatus, more bool, err error) {
	s, err := q.survey(ctx)
	if err != nil {
		return nil, false, err
	}
	all := slices.AppendSeq(slices.Collect(maps.Keys(s.records)), maps.Keys(s.waiting))
	all = slices.DeleteFunc(all, func(b batch) bool { return !s.has(b) || !matches(b.name()) })
	slices.SortFunc(all, func(a, b batch) int { return cmp.Compare(a.name(), b.name()) })
	all = slices.Compact(all)
	page = make([]client.BatchStatus, min(len(all), pageBatches))
	for i := range page {
		if page[i], err = q.status(ctx, s, all[i]); err != nil {
			return nil, false, err
		}
	}
	return page, len(all) > len(page), nil
}

// BatchStatus returns the status of one batch.
func (q *Queue) BatchStatus(ctx context.Context, name string) (client.BatchStatus, error) {
	s, err := q.survey(ctx)
	if err != nil {
		return client.BatchStatus{}, err
	}
	return q.status(ctx, s, batchNamed(name))
}

func (q *Queue) status(ctx context.Context, s survey, b batch) (status client.BatchStatus, err error) {
	if err := s.check(b); err != nil {
		return status, err
	}
	r := s.records[b]
	status = client.BatchStatus{Name: b.name(), Waiting: s.waiting[b], Started: r.Started, CancelledAt: r.CancelledAt}
	status.Capacity = q.capacity()
	if status.Waiting == 0 {
		status.Cancelled = r.Cancelled
	}
	if b == unnamed {
		return status, nil
	}
	results, err := q.countResults(ctx, string(b)+".*")
	if err == nil && results > 0 {
		status.Failed, err = q.countResults(ctx, string(b)+".*"+failedSuffix)
	}
	status.Answered = max(0, results-status.Failed)
	return status, err
}

func (s survey) check(b batch) error {
	if b == unnamed || s.has(b) {
		return nil
	}
	return client.ErrUnknownBatch.Withf("the queue has no batch %q", b.name())
}

// CancelBatch cancels the jobs that a batch has now.
func (q *Queue) CancelBatch(ctx context.Context, name string) (client.BatchStatus, error) {
	b := batchNamed(name)
	s, err := q.survey(ctx)
	if err == nil {
		err = s.check(b)
	}
	if err != nil {
		return client.BatchStatus{}, err
	}
	err = q.changeRecord(ctx, b, func(r *record) bool {
		if r.CancelledThrough == s.records[b].CancelledThrough { // or another request has counted the same jobs
			r.Cancelled += s.waiting[b]
		}
		r.CancelledThrough, r.CancelledAt = max(r.CancelledThrough, s.lastSeq), time.Now().UTC()
		return true
	})
	if err != nil {
		return client.BatchStatus{}, err
	}
	s.records, s.waiting = q.records.all(), nil
	return q.status(ctx, s, b)
}

// ForgetBatch cancels a batch and deletes its results. If that is interrupted, the batch is still listed, and can be forgotten again.
func (q *Queue) ForgetBatch(ctx context.Context, name string) (client.BatchStatus, error) {
	b := batchNamed(name)
	if b == unnamed {
		return client.BatchStatus{}, client.ErrInvalidJob.Withf("only a batch with a name can be forgotten")
	}
	status, err := q.CancelBatch(ctx, name)
	if err != nil {
		return status, err
	}
	err = q.changeRecord(ctx, b, func(r *record) bool {
		r.ForgottenThrough = r.CancelledThrough
		return true
	})
	if err == nil {
		err = q.storage.Load().results.Purge(ctx, jetstream.WithPurgeSubject(q.resultSubject(wire.Key(b)+".>")))
	}
	if err != nil {
		return status, err
	}
	return status, q.changeRecord(ctx, b, func(r *record) bool {
		r.Started, r.Cancelled = time.Time{}, 0
		return true
	})
}

// countResults counts the keys that match a filter. JetStream does that from memory for a new consumer, and in no other request.
func (q *Queue) countResults(ctx context.Context, filter string) (int64, error) {
	results := q.storage.Load().results
	consumer, err := results.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubject: q.resultSubject(wire.Key(filter)), AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1,
	})
	if err != nil {
		return 0, err
	}
	info := consumer.CachedInfo()
	_ = results.DeleteConsumer(ctx, info.Name) // or else it expires
	return int64(info.NumPending), nil
}
