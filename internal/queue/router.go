package queue

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
)

// errLater hands a job back to the queue, through no fault of its own.
var errLater = errors.New("the job is put off")

func (q *Queue) newRouter(jobs message.Subscriber) (*message.Router, error) {
	// Watermill would log each job that is put off as an error. The poison queue logs the real ones.
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return nil, err
	}
	// Unfiltered, the middleware would poison the jobs that a shutdown interrupts.
	isFault := func(err error) bool { return q.ctx.Err() == nil && !errors.Is(err, errLater) }
	poison, err := middleware.PoisonQueueWithFilter(poisonQueue{q}, q.poisonSubject(), isFault)
	if err != nil {
		return nil, err
	}
	retry := middleware.Retry{
		MaxRetries: 2, InitialInterval: 50 * time.Millisecond, MaxInterval: time.Second, Multiplier: 4,
		// An error with a code is a verdict. Any other is a panic, which may not come again.
		ShouldRetry: func(p middleware.RetryParams) bool {
			_, coded := errors.AsType[*wire.Error](p.Err)
			return isFault(p.Err) && !coded
		},
	}
	router.AddMiddleware(middleware.CorrelationID, poison, keepFault, retry.Middleware, middleware.Recoverer)
	router.AddConsumerHandler("jobs", q.prefix.Queue(), jobs, func(msg *message.Message) error {
		return q.handle(msg.Context(), deliveryOf(msg))
	})
	return router, nil
}

type faultKey struct{}

// keepFault passes the handler's error on to the poison queue, to which Watermill gives only its text.
func keepFault(next message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		produced, err := next(msg)
		msg.SetContext(context.WithValue(msg.Context(), faultKey{}, err))
		return produced, err
	}
}

// poisonQueue keeps a copy of each job that cannot run, and stores its failure as its result.
type poisonQueue struct{ *Queue }

// Publish implements message.Publisher.
func (p poisonQueue) Publish(subject string, messages ...*message.Message) error {
	for _, msg := range messages {
		ctx, d := msg.Context(), deliveryOf(msg)
		fault, _ := ctx.Value(faultKey{}).(error)
		if panicked, ok := errors.AsType[middleware.RecoveredPanicError](fault); ok {
			p.config.Log.Error("a queued job made the orchestrator panic", "job", d.job.ID, "stack", panicked.Stacktrace)
			fault = wire.ErrStageFailed.Withf("the job made the orchestrator panic: %v", panicked.V)
		}
		result := wire.Failure(d.job.ID, fault)
		p.config.Log.Warn("a queued job was poisoned", "job", d.job.ID, "code", result.Error.Code)
		// The copy is for a person to look at. The result matters more, and does not wait for it.
		_ = p.conn.PublishMsg(&nats.Msg{Subject: subject, Data: msg.Payload[:min(len(msg.Payload), maxPoisonBytes)], Header: nats.Header{
			"Sluice-Id": {middleware.MessageCorrelationID(msg)}, "Sluice-Sequence": {msg.UUID}, "Sluice-Code": {result.Error.Code},
		}})
		if err := p.settle(ctx, d.queued, result, stored{}); err != nil {
			return err
		}
	}
	return nil
}

const maxPoisonBytes = 512 << 10 // leaves room for the headers

// Close implements message.Publisher.
func (poisonQueue) Close() error { return nil }
