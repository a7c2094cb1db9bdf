package queue

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"
)

// limits are the most that may wait in the queue, and the most results.
type limits struct{ bytes, jobs, results int64 }

const (
	// leastQueueBytes holds a job of any size.
	leastQueueBytes = 2 << 20
	// leastJobs may wait when results fill the memory, since they may replace some.
	leastJobs = 1024
)

// capacity is how many jobs and results the queue can hold. Their ids may take as much memory as requests may, which the
// heap has room for beside those.
func (q *Queue) capacity() int64 { return q.pipeline.MemoryBytes() / q.index.jobBytes() }

// limitsFor fits the queue to the disk and the memory. Jobs take at most half of the disk's room,
// since a disk that they had filled could take no results, and so would never empty.
func (q *Queue) limitsFor(state jetstream.StreamState, results uint64) limits {
	ids := q.capacity()
	l := limits{bytes: q.config.QueueBytes, jobs: max(leastJobs, ids-int64(results)), results: ids}
	if q.config.FreeBytes == nil {
		return l
	}
	if free, known := q.config.FreeBytes(); known {
		l.bytes = min(l.bytes, max(leastQueueBytes, (free+int64(state.Bytes))/2))
	}
	return l
}

// updateLimits sets the limits again if the disk's room or the memory has changed by much, or if a
// backlog that was over them has shrunk to fit.
func (q *Queue) updateLimits(ctx context.Context, s *storage, state jetstream.StreamState) error {
	results, err := q.js.Stream(ctx, q.resultsStream())
	if err != nil {
		return err
	}
	wanted := q.limitsFor(state, results.CachedInfo().State.Msgs)
	isFar := func(a, b int64) bool { return max(a, b)-min(a, b) > max(a, b)/8 }
	if isFar(wanted.results, s.limits.results) {
		if _, err := q.makeStream(ctx, s, q.resultsConfig(wanted)); err != nil {
			return err
		}
		s.limits.results = wanted.results
	}
	wasOver := s.overLimits
	s.overLimits = int64(state.Bytes) > wanted.bytes || int64(state.Msgs) > wanted.jobs
	if !isFar(wanted.bytes, s.limits.bytes) && !isFar(wanted.jobs, s.limits.jobs) && (!wasOver || s.overLimits) {
		return nil
	}
	s.limits.bytes, s.limits.jobs = wanted.bytes, wanted.jobs
	_, err = q.makeStream(ctx, s, q.jobsConfig(wanted))
	return err
}

// The margins allow for the jobs that arrive between reading a stream's state and changing its limits.
const (
	marginBytes    = 4 << 20
	marginMessages = 4096
)

// keepContents raises a stream's new limits to what it holds. JetStream would drop its oldest
// messages to fit, even where it is told to refuse new ones instead.
func keepContents(config *jetstream.StreamConfig, old *jetstream.StreamInfo) {
	if config.Discard != jetstream.DiscardNew {
		return
	}
	raise := func(wanted, oldLimit int64, held uint64, margin int64) int64 {
		floor := int64(held) + margin
		if oldLimit > 0 {
			floor = min(floor, oldLimit)
		}
		return max(wanted, floor)
	}
	config.MaxBytes = raise(config.MaxBytes, old.Config.MaxBytes, old.State.Bytes, marginBytes)
	if config.MaxMsgs > 0 {
		config.MaxMsgs = raise(config.MaxMsgs, old.Config.MaxMsgs, old.State.Msgs, marginMessages)
	}
}
