package queue

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/metrics"
)

const (
	backlogInterval = time.Second
	rateWindow      = 5 * time.Minute
)

// watchBacklog reports the backlog, and keeps the index near the end of the stream so that a
// look-up has little left to read.
func (q *Queue) watchBacklog() {
	var meter rateMeter
	var first uint64
	for ; q.ctx.Err() == nil; _ = sleep(q.ctx, backlogInterval) {
		state, err := q.streamState()
		if err != nil {
			continue // the subscriber reports an outage
		}
		if q.config.OnBacklog != nil {
			q.config.OnBacklog(meter.observe(time.Now(), state.Msgs, state.LastSeq-state.Msgs))
		}
		if state.FirstSeq != first {
			first = state.FirstSeq
			q.index.forgetBefore(first)
		}
		if state.Msgs > 0 {
			ctx, cancel := context.WithTimeout(q.ctx, backlogInterval)
			_ = q.index.catchUp(ctx, q.storage.Load().jobs, q.prefix.Queue(), state.LastSeq) // the next round goes on
			cancel()
		}
	}
}

func (q *Queue) streamState() (jetstream.StreamState, error) {
	if q.storage.Load() == nil {
		return jetstream.StreamState{}, errNoStorage
	}
	ctx, cancel := context.WithTimeout(q.ctx, requestTimeout)
	defer cancel()
	// A handle of its own, because asking a shared one for its state is a data race in nats.go.
	stream, err := q.js.Stream(ctx, q.prefix.Bucket("queue"))
	if err != nil {
		return jetstream.StreamState{}, err
	}
	return stream.CachedInfo().State, nil
}

// rateMeter measures how fast all orchestrators together end jobs.
type rateMeter struct{ samples []sample }

type sample struct {
	at             time.Time
	pending, ended uint64
}

func (m *rateMeter) observe(now time.Time, pending, ended uint64) metrics.Backlog {
	m.samples = append(m.samples, sample{now, pending, ended})
	// Drop what is too old, what is from before the stream was made anew, and time with no work.
	for len(m.samples) > 1 {
		oldest, next := m.samples[0], m.samples[1]
		idle := oldest.pending == 0 && next.ended == oldest.ended
		if !idle && now.Sub(oldest.at) <= rateWindow && oldest.ended <= ended {
			break
		}
		m.samples = m.samples[1:]
	}
	backlog := metrics.Backlog{Pending: int64(pending)}
	if oldest := m.samples[0]; pending > 0 && ended > oldest.ended {
		backlog.JobsPerSecond = float64(ended-oldest.ended) / now.Sub(oldest.at).Seconds()
		backlog.FinishSeconds = float64(pending) / backlog.JobsPerSecond
	}
	return backlog
}
