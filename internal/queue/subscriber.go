package queue

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	fetchBatch = 16 // small, so that orchestrators share a short queue too
	fetchWait  = 2 * time.Second
	laterPause = 500 * time.Millisecond // before a job that was handed back is delivered again
)

// subscriber feeds the router from the shared consumer. watermill-nats would take one message at
// a time and never extend an ack, so a long job would run again.
type subscriber struct {
	*Queue
	intake context.Context // ends when no more jobs are to be taken
}

// delivery is a job in the router. It travels in its message's context.
type delivery struct {
	queued
	count uint64 // how often JetStream has delivered it
}

type deliveryKey struct{}

func deliveryOf(msg *message.Message) delivery { return msg.Context().Value(deliveryKey{}).(delivery) }

// Subscribe implements message.Subscriber.
func (s *subscriber) Subscribe(context.Context, string) (<-chan *message.Message, error) {
	out := make(chan *message.Message)
	s.running.Go(func() {
		s.takeJobs(out)
		close(s.intakeDone)
		<-s.held.none()
		close(out)
	})
	return out, nil
}

// Close implements message.Subscriber. The queue's context has already stopped the work.
func (s *subscriber) Close() error { return nil }

func (s *subscriber) takeJobs(out chan<- *message.Message) {
	for healthy := s.storage.Load() != nil; s.intake.Err() == nil; {
		if !healthy {
			if s.patiently(s.intake, "use JetStream", s.prepareStorage) != nil {
				return
			}
			s.index.reset()
		}
		if s.unstored.Load() > 0 {
			_ = sleep(s.intake, 100*time.Millisecond)
			continue
		}
		room := s.held.waitForRoom(s.intake, s.config.Concurrency)
		if room == 0 || s.pipeline.WaitForRoom(s.intake) != nil {
			return
		}
		err := s.fetch(out, min(room, fetchBatch))
		// A server that came back empty has no consumer to answer.
		healthy = !errors.Is(err, nats.ErrNoResponders) && !errors.Is(err, jetstream.ErrConsumerDeleted)
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			_ = sleep(s.intake, 100*time.Millisecond)
		}
	}
}

func (s *subscriber) fetch(out chan<- *message.Message, n int) error {
	ctx, cancel := context.WithTimeout(s.intake, fetchWait)
	defer cancel()
	batch, err := s.storage.Load().consumer.Fetch(n, jetstream.FetchContext(ctx))
	if err != nil {
		return err
	}
	for msg := range batch.Messages() {
		// After a break in the connection, a job may be delivered again to the process that runs it.
		if meta, err := msg.Metadata(); err == nil && s.held.add(meta.Sequence.Stream) {
			go func() {
				acked := s.route(out, msg, delivery{readJob(meta.Sequence.Stream, msg.Data()), meta.NumDelivered})
				s.answer(msg, acked)
				s.held.remove(meta.Sequence.Stream)
			}()
		}
	}
	return batch.Error()
}

// route hands a job to the router, and keeps it from being delivered again until the router is done.
func (s *subscriber) route(out chan<- *message.Message, msg jetstream.Msg, d delivery) (acked bool) {
	routed := message.NewMessage(strconv.FormatUint(d.receipt.Sequence, 10), msg.Data())
	routed.SetContext(context.WithValue(s.ctx, deliveryKey{}, d))
	middleware.SetCorrelationID(d.job.ID, routed)
	select {
	case out <- routed:
	case <-s.ctx.Done():
		return false
	}
	heartbeat := time.NewTicker(s.config.AckWait / 4)
	defer heartbeat.Stop()
	for {
		select {
		case <-routed.Acked():
			return true
		case <-routed.Nacked():
			return false
		case <-heartbeat.C:
			_ = msg.InProgress()
		}
	}
}

// answer ignores errors: an answer that is lost only means one more delivery.
func (s *subscriber) answer(msg jetstream.Msg, acked bool) {
	if acked {
		_ = msg.Ack()
	} else {
		_ = msg.NakWithDelay(laterPause)
	}
}

// heldJobs are the jobs that this process has taken and not yet answered. One goroutine adds.
type heldJobs struct {
	mu        sync.Mutex
	sequences map[uint64]bool
	empty     chan struct{} // closed while there are none
	removed   chan struct{} // signals the goroutine that adds
}

func newHeldJobs() *heldJobs {
	h := &heldJobs{sequences: map[uint64]bool{}, empty: make(chan struct{}), removed: make(chan struct{}, 1)}
	close(h.empty)
	return h
}

// add reports whether the job is new.
func (h *heldJobs) add(sequence uint64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sequences[sequence] {
		return false
	}
	if len(h.sequences) == 0 {
		h.empty = make(chan struct{})
	}
	h.sequences[sequence] = true
	return true
}

func (h *heldJobs) remove(sequence uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.sequences, sequence)
	if len(h.sequences) == 0 {
		close(h.empty)
	}
	select {
	case h.removed <- struct{}{}:
	default:
	}
}

func (h *heldJobs) none() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.empty
}

// waitForRoom returns how many more jobs fit under limit, or 0 once ctx has ended.
func (h *heldJobs) waitForRoom(ctx context.Context, limit int) int {
	for {
		h.mu.Lock()
		room := limit - len(h.sequences)
		h.mu.Unlock()
		if room > 0 {
			return room
		}
		select {
		case <-h.removed:
		case <-ctx.Done():
			return 0
		}
	}
}
