package queue

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	upkeepInterval = time.Second
	// strandedRounds is how often in a row the consumer must ignore a job before it is made anew.
	strandedRounds = 3
)

var errStartOver = errors.New("the queue's storage must be prepared again")

// upkeep is the goroutine that looks after the storage: it prepares it again after an outage, keeps
// its limits, finds lost jobs, and reports the backlog.
type upkeep struct {
	*Queue
	meter    rateMeter
	previous jetstream.StreamState
	stranded int
}

func (u *upkeep) run() {
	for healthy := u.storage.Load() != nil; u.ctx.Err() == nil; {
		if !healthy {
			u.previous = jetstream.StreamState{}
			if u.patiently(u.ctx, "use JetStream", func(context.Context) error { return u.prepareStorage(u.ctx) }) != nil {
				return
			}
		}
		healthy = u.round() == nil
		_ = sleep(u.ctx, upkeepInterval)
	}
}

// round fails if the storage is not as it was prepared.
func (u *upkeep) round() error {
	ctx, cancel := context.WithTimeout(u.ctx, requestTimeout)
	defer cancel()
	s := u.storage.Load()
	reached := u.index.reached()
	consumer, err := u.js.Consumer(ctx, u.jobsStream(), consumerName)
	if err != nil {
		return err
	}
	state, err := u.streamState(ctx, true)
	if err != nil {
		return err
	}
	if u.isStranded(state, consumer.CachedInfo()) {
		u.config.Log.Warn("the queue's consumer is out of step with its jobs, and is made anew")
		return errors.Join(errStartOver, s.jobs.DeleteConsumer(ctx, consumerName))
	}
	if state.LastSeq < reached || u.conn.Stats().Reconnects != s.reconnects {
		return errStartOver
	}
	if u.config.OnBacklog != nil {
		u.config.OnBacklog(u.meter.observe(time.Now(), state.Msgs, state.LastSeq-state.Msgs))
	}
	if pending, _, _ := u.echo.Pending(); pending == 0 {
		u.index.miss(u.previous.LastSeq) // their echoes have had a whole round to come
	}
	u.previous = state
	if err := u.refit(ctx, s, state); err != nil {
		return err
	}
	// The next round goes on where these fail, as they do while the bucket of results is full.
	if u.findLosses(state, reached) == nil {
		_ = u.trimJournal(u.ctx)
	}
	return nil
}

// isStranded reports whether the consumer will never deliver some jobs. That happens when the stream
// has lost its end, or could not write down an ack.
func (u *upkeep) isStranded(state jetstream.StreamState, consumer *jetstream.ConsumerInfo) bool {
	u.stranded++
	if state.Msgs == 0 || state.FirstSeq != u.previous.FirstSeq || consumer.NumPending > 0 || consumer.NumAckPending > 0 {
		u.stranded = 0
	}
	return u.stranded >= strandedRounds || consumer.Delivered.Stream > state.LastSeq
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
