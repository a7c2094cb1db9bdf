package queue

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire"
)

// Jobs outlive their orchestrator, so the names of the pipeline's models must too. Otherwise, after a restart, the first model
// whose workers come back would answer the jobs of all others. Each name is one message.

func (q *Queue) namesSubject(token string) string { return q.prefix.Internal("models." + token) }

// readNames makes the stream of names, and gives the pipeline those that it has.
func (q *Queue) readNames(ctx context.Context, s *storage) error {
	stream, err := q.makeStream(ctx, s, jetstream.StreamConfig{
		Name: q.prefix.Bucket("models"), Subjects: []string{q.namesSubject("*")}, MaxMsgsPerSubject: 1,
		MaxMsgs: wire.MaxModels + 1, MaxBytes: 2 * wire.MaxModels * wire.MaxModelBytes, Discard: jetstream.DiscardOld,
	})
	if err != nil {
		return err
	}
	var names []string
	for next := uint64(1); ; {
		msg, err := stream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(q.namesSubject("*")))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			q.pipeline.ShareNames(names)
			return q.restoreOrder(ctx, s, stream)
		}
		if err != nil {
			return err
		}
		if msg.Subject != q.namesSubject(orderToken) {
			names = append(names, string(msg.Data))
		}
		next = msg.Sequence + 1
	}
}

// storeNames writes the names that this process has not written yet. That also makes them the last to be discarded.
func (q *Queue) storeNames(ctx context.Context, s *storage) error {
	for _, name := range q.pipeline.ShareNames(nil) {
		if s.names[name] {
			continue
		}
		if _, err := q.js.Publish(ctx, q.namesSubject(wire.HashBytes([]byte(name))), []byte(name)); err != nil {
			return err
		}
		s.names[name] = true
	}
	return q.storeOrder(ctx, s)
}
