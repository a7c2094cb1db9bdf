package queue

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics"
)

const (
	monitorInterval = time.Second
	pruneInterval   = time.Hour
	// Counting batches reads all keys. So with more than shortBacklog jobs, it is done once in countInterval.
	shortBacklog  = 10_000
	countInterval = 30 * time.Second
	// stuckRounds is how often in a row the consumer must ignore a job before it is made anew.
	stuckRounds = 3
)

var errStaleStorage = errors.New("the queue's storage must be prepared again")

// monitor is the goroutine that looks after the storage: it prepares it again after an outage, keeps
// its limits, drops cancelled jobs, finds lost ones, and reports the backlog.
type monitor struct {
	*Queue
	meter         rateMeter
	previous      jetstream.StreamState
	stuck         int
	orphans       map[string]time.Time // since when each subject of pieces has had no job in the queue
	swept, pruned time.Time
	batches       int // that had waiting jobs when they were counted
	counted       time.Time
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
	if m.isStuck(state, consumer.CachedInfo()) {
		m.config.Log.Warn("the queue's consumer is out of step with its jobs, and is made anew")
		return errors.Join(errStaleStorage, s.jobs.DeleteConsumer(ctx, consumerName))
	}
	if state.LastSeq < reached || m.conn.Stats().Reconnects != s.reconnects {
		return errStaleStorage
	}
	if err := m.refreshRecords(ctx); err != nil {
		return err
	}
	_ = m.storeNames(ctx, s) // or else the next time
	pending, err := m.dropCancelled(ctx, state, reached)
	if err != nil {
		return err
	}
	m.config.OnBacklog(m.backlog(s.limits, state, pending))
	if pending, _, _ := m.echo.Pending(); pending == 0 {
		m.index.miss(m.previous.LastSeq) // their echoes have had a whole round to come
	}
	m.previous = state
	if err := m.updateLimits(ctx, s, state); err != nil {
		return err
	}
	// A failure here, as while the bucket of results is full, is left to the next round.
	if m.findLosses(state, reached) == nil {
		_ = m.trimJournal(m.ctx)
	}
	if reached == state.LastSeq && time.Since(m.swept) >= m.config.OrphanTime/4 {
		m.swept = time.Now()
		_ = m.sweepPieces(ctx) // there may be no such stream
	}
	if reached == state.LastSeq && time.Since(m.pruned) >= min(pruneInterval, m.config.ResultTTL) {
		m.pruned = time.Now()
		_ = m.pruneRecords(ctx, state) // or else the next time
	}
	return nil
}

// backlog describes a stream in which so many jobs are pending.
func (m *monitor) backlog(l limits, state jetstream.StreamState, pending uint64) metrics.Backlog {
	now := time.Now()
	backlog := m.meter.observe(now, pending, state.LastSeq-pending)
	if pending <= shortBacklog || now.Sub(m.counted) >= countInterval {
		waiting := m.index.countWaiting(m.records.all(), state)
		delete(waiting, unnamed)
		m.batches, m.counted = len(waiting), now
	}
	if pending > 0 {
		backlog.Batches, backlog.OldestSeconds = m.batches, max(0, now.Sub(state.FirstTime).Seconds())
		backlog.UsedShare = min(1, max(float64(state.Bytes)/float64(l.bytes), float64(state.Msgs)/float64(l.jobs)))
	}
	return backlog
}

// isStuck reports whether the consumer will never deliver some jobs. That happens when the stream
// has lost its end, or could not write down an ack.
func (m *monitor) isStuck(state jetstream.StreamState, consumer *jetstream.ConsumerInfo) bool {
	m.stuck++
	if state.Msgs == 0 || state.FirstSeq != m.previous.FirstSeq || consumer.NumPending > 0 || consumer.NumAckPending > 0 {
		m.stuck = 0
	}
	return m.stuck >= stuckRounds || consumer.Delivered.Stream > state.LastSeq
}

// streamState returns the state of the stream of jobs. With withDeleted it lists the deleted sequences, if the index needs them.
func (q *Queue) streamState(ctx context.Context, withDeleted bool) (jetstream.StreamState, error) {
	// A handle of its own, because asking a shared one for its state is a data race in nats.go.
	stream, err := q.js.Stream(ctx, q.jobsStream())
	if err != nil {
		return jetstream.StreamState{}, err
	}
	info := stream.CachedInfo()
	if withDeleted && info.State.NumDeleted > 0 {
		if left, _ := q.index.sweep(); uint64(left) != info.State.Msgs {
			info, err = stream.Info(ctx, jetstream.WithDeletedDetails(true))
			if err != nil {
				return jetstream.StreamState{}, err
			}
		}
	}
	return info.State, nil
}

const rateWindow = 5 * time.Minute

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
