package queue

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/nats-io/nats.go/jetstream"
)

const (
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
	// admitted says that the orchestrator counts the job's memory, or never will. It may be called again.
	admitted func()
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

// takeJobs takes one job at a time, and only when the orchestrator has room for it.
func (s *subscriber) takeJobs(out chan<- *message.Message) {
	for s.intake.Err() == nil {
		if s.storage.Load() == nil || s.unstored.Load() > 0 {
			_ = sleep(s.intake, 100*time.Millisecond)
			continue
		}
		if !s.held.waitForRoom(s.intake, s.config.Concurrency) || s.pipeline.WaitForRoom(s.intake) != nil {
			return
		}
		if err := s.fetch(out); err != nil && !errors.Is(err, context.DeadlineExceeded) {
			_ = sleep(s.intake, 100*time.Millisecond) // the upkeep mends and reports an outage
		}
	}
}

func (s *subscriber) fetch(out chan<- *message.Message) error {
	ctx, cancel := context.WithTimeout(s.intake, fetchWait)
	defer cancel()
	batch, err := s.storage.Load().consumer.Fetch(1, jetstream.FetchContext(ctx))
	if err != nil {
		return err
	}
	for msg := range batch.Messages() {
		// After a break in the connection, a job may be delivered again to the process that runs it.
		if meta, err := msg.Metadata(); err == nil && s.held.add(meta.Sequence.Stream, len(msg.Data())) {
			go s.deliver(out, msg, meta)
		}
	}
	return batch.Error()
}

func (s *subscriber) deliver(out chan<- *message.Message, msg jetstream.Msg, meta *jetstream.MsgMetadata) {
	sequence := meta.Sequence.Stream
	defer s.held.remove(sequence)
	d := delivery{readJob(sequence, msg.Data()), meta.NumDelivered, func() { s.held.admit(sequence) }}
	// An answer that is lost only means one more delivery.
	if s.route(out, msg, d) {
		_ = msg.Ack()
		s.index.end(sequence, d.job.ID)
	} else {
		_ = msg.NakWithDelay(laterPause)
	}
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
