package queue

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire/wait"
)

const (
	monitorInterval = time.Second
	// strandedRounds is how often in a row the consumer must ignore a job before it is made anew.
	strandedRounds = 3
)

var errStartOver = errors.New("the queue's storage must be prepared again")

// monitor is the goroutine that looks after the storage: it prepares it again after an outage, keeps
// its limits, finds lost jobs, and reports the backlog.
type monitor struct {
	*Queue
	meter    rateMeter
	previous jetstream.StreamState
	stranded int
}

func (m *monitor) run() {
	for healthy := m.storage.Load() != nil; m.ctx.Err() == nil; {
		if !healthy {
			m.previous = jetstream.StreamState{}
			if m.retry(m.ctx, "use JetStream", func(context.Context) error { return m.prepareStorage(m.ctx) }) != nil {
				return
			}
		}
		healthy = m.check() == nil
		_ = wait.Sleep(m.ctx, monitorInterval)
	}
}

// check runs one round. It fails if the storage is not as it was prepared.
func (m *monitor) check() error {
	ctx, cancel := context.WithTimeout(m.ctx, requestTimeout)
	defer cancel()
	s := m.storage.Load()
	reached := m.index.reached()
	consumer, err := m.js.Consumer(ctx, m.jobsStream(), consumerName)
	if err != nil {
		return err
	}
	state, err := m.streamState(ctx, true)
	if err != nil {
		return err
	}
	if m.isStranded(state, consumer.CachedInfo()) {
		m.config.Log.Warn("the queue's consumer is out of step with its jobs, and is made anew")
		return errors.Join(errStartOver, s.jobs.DeleteConsumer(ctx, consumerName))
	}
	if state.LastSeq < reached || m.conn.Stats().Reconnects != s.reconnects {
		return errStartOver
	}
	if m.config.OnBacklog != nil {
		m.config.OnBacklog(m.meter.observe(time.Now(), state.Msgs, state.LastSeq-state.Msgs))
	}
	if pending, _, _ := m.echo.Pending(); pending == 0 {
		m.index.miss(m.previous.LastSeq) // their echoes have had a whole round to come
	}
	m.previous = state
	if err := m.refit(ctx, s, state); err != nil {
		return err
	}
	// The next round goes on where these fail, as they do while the bucket of results is full.
	if m.findLosses(state, reached) == nil {
		_ = m.trimJournal(m.ctx)
	}
	return nil
}

// isStranded reports whether the consumer will never deliver some jobs. That happens when the stream
// has lost its end, or could not write down an ack.
func (m *monitor) isStranded(state jetstream.StreamState, consumer *jetstream.ConsumerInfo) bool {
	m.stranded++
	if state.Msgs == 0 || state.FirstSeq != m.previous.FirstSeq || consumer.NumPending > 0 || consumer.NumAckPending > 0 {
		m.stranded = 0
	}
	return m.stranded >= strandedRounds || consumer.Delivered.Stream > state.LastSeq
}

// streamState returns the state of the stream of jobs, if asked with the sequences that are missing within it.
func (q *Queue) streamState(ctx context.Context, withDeleted bool) (jetstream.StreamState, error) {
	// A handle of its own, because asking a shared one for its state is a data race in nats.go.
	stream, err := q.js.Stream(ctx, q.jobsStream())
	if err != nil {
		return jetstream.StreamState{}, err
	}
	info := stream.CachedInfo()
	if withDeleted && info.State.NumDeleted > 0 {
		if left, _ := q.index.sweep(); uint64(left) != info.State.Msgs {
			if info, err = stream.Info(ctx, jetstream.WithDeletedDetails(true)); err != nil {
				return jetstream.StreamState{}, err
			}
		}
	}
	return info.State, nil
}
