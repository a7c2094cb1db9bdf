package queue

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/wait"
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

// Subscribe implements message.Subscriber.
func (s *subscriber) Subscribe(context.Context, string) (<-chan *message.Message, error) {
	out := make(chan *message.Message)
	s.running.Go(func() {
		s.takeJobs(out)
		close(s.intakeDone)
		s.held.awaitNone(context.Background())
		close(out)
	})
	return out, nil
}

// Close implements message.Subscriber. The queue's context has already stopped the work.
func (s *subscriber) Close() error { return nil }

// takeJobs takes one job at a time, and only when the orchestrator has room for it.
func (s *subscriber) takeJobs(out chan<- *message.Message) {
	for s.intake.Err() == nil {
		if s.storage.Load() == nil || s.storeFailures.Load() > 0 {
			_ = wait.Sleep(s.intake, 100*time.Millisecond)
			continue
		}
		if s.held.awaitRoom(s.intake, s.config.Concurrency) != nil || s.pipeline.WaitForRoom(s.intake) != nil {
			return
		}
		if err := s.fetch(out); err != nil && !errors.Is(err, context.DeadlineExceeded) {
			_ = wait.Sleep(s.intake, 100*time.Millisecond) // the monitor repairs and reports an outage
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
		if meta, err := msg.Metadata(); err == nil && s.held.add(meta.Sequence.Stream, sizeOf(msg.Data())) {
			go s.deliver(out, msg, meta)
		}
	}
	return batch.Error()
}

// sizeOf is the size of the job that a message of the queue has, or stands for.
func sizeOf(body []byte) int {
	if s := readStub(body); s != nil {
		return int(s.Pieces.SizeBytes)
	}
	return len(body)
}

func (s *subscriber) deliver(out chan<- *message.Message, msg jetstream.Msg, meta *jetstream.MsgMetadata) {
	sequence := meta.Sequence.Stream
	defer func() {
		s.held.remove(sequence)
		s.parked.confirm(sequence, msg.Reply()) // only now, since a job that is still held would not be taken again
	}()
	key := keyOf(sequence, msg.Data())
	ctx, cancel := context.WithCancel(s.ctx) // ends with the ack or the nack, as is Watermill's convention
	defer cancel()
	routed := message.NewMessage(strconv.FormatUint(sequence, 10), msg.Data())
	routed.Metadata = message.Metadata{
		keyJob: string(key), keyDeliveries: strconv.FormatUint(meta.NumDelivered, 10),
		keyQueuedAt: strconv.FormatInt(meta.Timestamp.UnixNano(), 10),
	}
	routed.SetContext(wire.WithTrace(ctx, wire.TraceIn(msg.Headers())))
	// An ack or nack that is lost only means one more delivery.
	if s.route(out, msg, routed) {
		_ = msg.Ack()
		s.index.end(sequence, key)
		s.dropPieces(readStub(msg.Data()))
	} else if s.parked.isLeaving(sequence) {
		_ = msg.NakWithDelay(parkTime)
	} else {
		_ = msg.NakWithDelay(laterPause)
	}
}

// route hands a job to the router, and keeps it from being delivered again until the router is done.
func (s *subscriber) route(out chan<- *message.Message, msg jetstream.Msg, routed *message.Message) (acked bool) {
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
