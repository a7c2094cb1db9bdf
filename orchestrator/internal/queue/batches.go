package queue

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/jserror"
)

// A batch is cancelled by one write, whatever its size: its record gets the queue's last sequence, and all its jobs up to that
// count as cancelled. They leave the stream when they reach its head.

const (
	batchesBytes = 4 << 20
	// Beyond maxBatches no record is made for a start, which leaves room for cancels.
	maxBatches = 8000
)

// batch is the escaped name of a batch, with which the keys of its jobs start.
type batch string

// unnamed stands for the jobs that have no batch. No name escapes to it.
const unnamed batch = "="

func batchOf(key wire.Key) batch {
	if token, _, found := strings.Cut(string(key), "."); found {
		return batch(token)
	}
	return unnamed
}

func batchNamed(name string) batch { return batchOf(wire.KeyOf(name, "")) }

func (b batch) name() string { return wire.Unescape(string(b)) }

// record is what is stored of a batch, beside its jobs and results.
type record struct {
	Started          time.Time `json:"started,omitzero"`
	CancelledAt      time.Time `json:"cancelled_at,omitzero"`
	CancelledThrough uint64    `json:"cancelled_through,omitempty"`
	// ForgottenThrough hides a result that is stored while the others are deleted.
	ForgottenThrough uint64 `json:"forgotten_through,omitempty"`
	Cancelled        int64  `json:"cancelled,omitempty"` // jobs, since the batch last ran one

	revision uint64
}

// records is this process's copy of the stream of records. The monitor refreshes it.
type records struct {
	refreshing sync.Mutex
	sequence   uint64        // of the last message that was read
	rounds     atomic.Uint64 // of refreshing, that have begun
	goodRound  uint64        // the last that succeeded

	mu      sync.Mutex
	byBatch map[batch]record // replaced as a whole, and never changed
	running map[uint64]runningJob
}

type runningJob struct {
	batch  batch
	cancel context.CancelFunc
}

func (r *records) all() map[batch]record {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byBatch
}

func (r *records) of(key wire.Key) record { return r.all()[batchOf(key)] }

// set replaces the copy, and stops the running jobs that it cancels.
func (r *records) set(byBatch map[batch]record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byBatch = byBatch
	for sequence, job := range r.running {
		if sequence <= byBatch[job.batch].CancelledThrough {
			job.cancel()
		}
	}
}

// untilCancelled returns a context that ends when j is cancelled with its batch. The caller must call stop.
func (r *records) untilCancelled(ctx context.Context, j queued) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running[j.receipt.Sequence] = runningJob{batchOf(j.key), cancel}
	if j.receipt.Sequence <= r.byBatch[batchOf(j.key)].CancelledThrough {
		cancel()
	}
	return ctx, func() {
		cancel()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.running, j.receipt.Sequence)
	}
}

func (q *Queue) isCancelled(key wire.Key, sequence uint64) bool {
	return sequence <= q.records.of(key).CancelledThrough
}

func (q *Queue) batchesStream() string { return q.prefix.Bucket("batches") }

func (q *Queue) batchSubject(b batch) string { return q.prefix.Internal("batches." + string(b)) }

// refreshRecords reads the records that have changed, or all of them if some were removed.
func (q *Queue) refreshRecords(ctx context.Context) error {
	r := &q.records
	before := r.rounds.Load()
	r.refreshing.Lock()
	defer r.refreshing.Unlock()
	if r.goodRound > before { // it began after this call, so those who wait together share one round trip
		return nil
	}
	round := r.rounds.Add(1)
	err := q.readChangedRecords(ctx)
	if err == nil {
		r.goodRound = round
	}
	return err
}

func (q *Queue) readChangedRecords(ctx context.Context) error {
	r := &q.records
	stream, err := q.js.Stream(ctx, q.batchesStream())
	if err != nil {
		return err
	}
	state, byBatch, sequence := stream.CachedInfo().State, r.all(), r.sequence
	if sequence == state.LastSeq && uint64(len(byBatch)) == state.Msgs {
		return nil
	}
	byBatch, sequence, err = q.readRecords(ctx, stream, byBatch, sequence)
	if err == nil && uint64(len(byBatch)) != state.Msgs {
		byBatch, sequence, err = q.readRecords(ctx, stream, nil, 0)
	}
	if err == nil {
		r.sequence = max(sequence, state.LastSeq)
		r.set(byBatch)
	}
	return err
}

// readRecords returns known with the records that were stored after a sequence, and the last one's sequence.
func (q *Queue) readRecords(ctx context.Context, stream jetstream.Stream, known map[batch]record, after uint64,
) (_ map[batch]record, last uint64, err error) {
	byBatch := map[batch]record{}
	maps.Copy(byBatch, known)
	for last = after; ; {
		msg, err := stream.GetMsg(ctx, last+1, jetstream.WithGetMsgSubject(q.batchSubject("*")))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return byBatch, last, nil
		}
		if err != nil {
			return nil, 0, err
		}
		last = msg.Sequence
		read := record{revision: last}
		_ = json.Unmarshal(msg.Data, &read) // a damaged record counts as empty, and is replaced by the next change
		byBatch[batch(strings.TrimPrefix(msg.Subject, q.batchSubject("")))] = read
	}
}

// changeRecord stores a change by compare-and-set. change reports whether it has made one.
func (q *Queue) changeRecord(ctx context.Context, b batch, change func(*record) bool) error {
	for {
		changed := q.records.all()[b]
		if !change(&changed) {
			return nil
		}
		body, _ := json.Marshal(changed) // numbers and present times cannot fail
		_, err := q.js.Publish(ctx, q.batchSubject(b), body, jetstream.WithExpectLastSequencePerSubject(changed.revision))
		if err != nil && !isWrongRevision(err) {
			return err
		}
		if refreshErr := q.refreshRecords(ctx); refreshErr != nil || err == nil {
			return refreshErr
		}
	}
}

// noteStart records that a batch is running a job, so that it is still listed when none waits.
func (q *Queue) noteStart(ctx context.Context, j queued) error {
	b := batchOf(j.key)
	if all := q.records.all(); len(all) >= maxBatches && all[b].revision == 0 && b != unnamed {
		q.warnings.Warn("batches", "there are too many batches, so until some expire, a new one is listed only while it waits")
		return nil
	}
	return q.retry(ctx, "record a batch", func(ctx context.Context) error {
		err := q.changeRecord(ctx, b, func(r *record) bool {
			isNew := r.Started.IsZero() && b != unnamed
			if j.receipt.Sequence <= r.CancelledThrough || !isNew && r.Cancelled == 0 {
				return false
			}
			if isNew {
				r.Started = time.Now().UTC().Truncate(time.Second)
			}
			r.Cancelled = 0
			return true
		})
		if jserror.Is(err, jserror.StreamFull) { // the job matters more than the list
			q.warnings.Warn("batches", "a batch's start cannot be recorded", "error", err)
			return nil
		}
		return err
	})
}
