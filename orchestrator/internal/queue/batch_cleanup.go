package queue

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// dropCancelled takes the jobs of cancelled batches out of the index, and off the head of the stream. It returns how many jobs
// are left to run. reached is the index's position from before state was read.
func (m *monitor) dropCancelled(ctx context.Context, state jetstream.StreamState, reached uint64) (pending uint64, err error) {
	byBatch := m.records.all()
	var through uint64
	for b, r := range byBatch {
		if b != unnamed { // a job without a batch stays until the handler has stored its result
			through = max(through, r.CancelledThrough)
		}
	}
	m.index.endThrough(through, func(e entry) bool {
		b := batchOf(e.key)
		return b != unnamed && e.sequence <= byBatch[b].CancelledThrough
	})
	if state.Msgs == 0 || through < state.FirstSeq {
		return state.Msgs, nil
	}
	left, lowest := m.index.sweep()
	next := min(through, reached) + 1
	if left > 0 {
		next = min(next, lowest)
	}
	if next > state.FirstSeq {
		m.meter = rateMeter{} // those jobs were no work
		err = m.storage.Load().jobs.Purge(ctx, jetstream.WithPurgeSequence(next))
	}
	return min(state.Msgs, uint64(left)+state.LastSeq-min(reached, state.LastSeq)), err
}

// pruneRecords removes the records of batches that have nothing left. A forgotten one's stays as long as the journal may name its jobs.
func (m *monitor) pruneRecords(ctx context.Context, state jetstream.StreamState) error {
	stream, err := m.js.Stream(ctx, m.batchesStream())
	if err != nil {
		return err
	}
	waiting := m.index.countWaiting(m.records.all(), state)
	for b, r := range m.records.all() {
		isRecent := time.Since(r.Started) < m.config.ResultTTL || time.Since(r.CancelledAt) < m.config.ResultTTL
		if isRecent || waiting[b] > 0 || state.Msgs > 0 && r.CancelledThrough >= state.FirstSeq {
			continue
		}
		results, err := m.countResults(ctx, string(b)+".>")
		if err == nil && results == 0 {
			err = stream.Purge(ctx, jetstream.WithPurgeSubject(m.batchSubject(b)), jetstream.WithPurgeSequence(r.revision+1))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
