package queue

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire/wait"
)

// NATS loses a request or its answer without a word when a connection or a route breaks, and while a stream has no leader. Waiting
// out each such request would stop the queue for much longer than the outage did. So one that is safe to repeat is sent again.
const (
	resendAfter = time.Second // and then after twice as long each time
	// resendBytes is the most that is written twice. A larger request may only be slow, and its copy would slow it further.
	resendBytes = 64 << 10
)

// pinger is a *nats.Conn.
type pinger interface {
	FlushWithContext(ctx context.Context) error
}

// resend returns the first outcome of request, which it starts again while there is none. request must return when its context ends.
func resend[T any](ctx context.Context, conn pinger, request func(context.Context) (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	first := make(chan outcome, 1)
	for pause := resendAfter; ; pause *= 2 {
		go func() {
			value, err := request(ctx)
			select {
			case first <- outcome{value, err}:
			default:
			}
		}()
		overdue := make(chan struct{})
		// A large answer may only be slow. A ping's answer comes behind it, so the second half of the pause begins after that.
		timer := time.AfterFunc(pause/2, func() {
			_ = conn.FlushWithContext(ctx) // a broken connection has lost the answer too
			if wait.Sleep(ctx, pause/2) == nil {
				close(overdue)
			}
		})
		select {
		case o := <-first:
			timer.Stop()
			return o.value, o.err
		case <-overdue:
		}
	}
}

// publishAgain is Publish for a message that does no harm if it is stored twice.
func (q *Queue) publishAgain(ctx context.Context, subject string, body []byte, options ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	publish := func(ctx context.Context) (*jetstream.PubAck, error) {
		return q.js.Publish(ctx, subject, body, options...)
	}
	if len(body) > resendBytes {
		return publish(ctx)
	}
	return resend(ctx, q.conn, publish)
}

// resendingJetStream resends its reads, and so do its streams.
type resendingJetStream struct{ jetstream.JetStream }

func (js resendingJetStream) Stream(ctx context.Context, name string) (jetstream.Stream, error) {
	return js.resending(resend(ctx, js.Conn(), func(ctx context.Context) (jetstream.Stream, error) {
		return js.JetStream.Stream(ctx, name)
	}))
}

func (js resendingJetStream) CreateOrUpdateStream(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	return js.resending(js.JetStream.CreateOrUpdateStream(ctx, config))
}

func (js resendingJetStream) Consumer(ctx context.Context, stream, name string) (jetstream.Consumer, error) {
	return resend(ctx, js.Conn(), func(ctx context.Context) (jetstream.Consumer, error) {
		return js.JetStream.Consumer(ctx, stream, name)
	})
}

func (js resendingJetStream) KeyValue(ctx context.Context, bucket string) (jetstream.KeyValue, error) {
	return resend(ctx, js.Conn(), func(ctx context.Context) (jetstream.KeyValue, error) { return js.JetStream.KeyValue(ctx, bucket) })
}

type resendingStream struct {
	jetstream.Stream
	conn pinger
}

func (js resendingJetStream) resending(stream jetstream.Stream, err error) (jetstream.Stream, error) {
	if err != nil {
		return nil, err
	}
	return resendingStream{stream, js.Conn()}, nil
}

func (s resendingStream) GetMsg(ctx context.Context, sequence uint64, options ...jetstream.GetMsgOpt) (*jetstream.RawStreamMsg, error) {
	return resend(ctx, s.conn, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return s.Stream.GetMsg(ctx, sequence, options...)
	})
}

func (s resendingStream) GetLastMsgForSubject(ctx context.Context, subject string) (*jetstream.RawStreamMsg, error) {
	return resend(ctx, s.conn, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return s.Stream.GetLastMsgForSubject(ctx, subject)
	})
}
