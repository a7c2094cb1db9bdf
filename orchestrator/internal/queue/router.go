package queue

import (
	"errors"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// A message in the router is a job or its result. Its UUID is the job's sequence in the stream, and these are the keys
// of its metadata.
const (
	keyJob        = "job"        // its wire.Key
	keyDeliveries = "deliveries" // of a job, by JetStream
	keyQueuedAt   = "queued_at"  // when JetStream stored the job, in Unix nanoseconds
	keyErrorCode  = "error_code" // of a failed job
	keyJobHash    = "job_hash"   // of the job that a result answers
	keyRevision   = "revision"   // of the stored result that a new one replaces
)

// number reads a UUID or a value of the metadata.
func number(text string) uint64 {
	value, _ := strconv.ParseUint(text, 10, 64) // this package wrote it
	return value
}

// errLater hands a job back to the queue, through no fault of its own.
var errLater = errors.New("the job is put off")

// newRouter connects subscriber, handler and publisher. Watermill acks a job once the handler and the publisher have
// both succeeded, and nacks it after an error or a panic of either. Middleware wraps only the handler.
func (q *Queue) newRouter(jobs message.Subscriber) (*message.Router, error) {
	// Watermill would log each job that is put off as an error. failureAsResult reports the real ones.
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return nil, err
	}
	poison, err := middleware.PoisonQueueWithFilter(publisher(q.publishPoison), q.poisonSubject(), q.isPoison)
	if err != nil {
		return nil, err
	}
	retryPanics := middleware.Retry{
		MaxRetries: 2, InitialInterval: 50 * time.Millisecond, MaxInterval: time.Second, Multiplier: 4,
		ShouldRetry: func(p middleware.RetryParams) bool { return errors.As(p.Err, new(middleware.RecoveredPanicError)) },
	}
	router.AddMiddleware(poison, q.failureAsResult, retryPanics.Middleware, middleware.Recoverer)
	router.AddHandler("jobs", q.prefix.Queue(), jobs, "results", publisher(q.publishResult), q.handle)
	return router, nil
}

// isPoison tells a job that cannot run from one that was put off, or that a shutdown interrupted.
func (q *Queue) isPoison(err error) bool {
	return err != nil && q.ctx.Err() == nil && !errors.Is(err, errLater)
}

// failureAsResult produces the result of a job that cannot run. The poison middleware then takes the error, and passes
// the result on to the publisher.
func (q *Queue) failureAsResult(next message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		produced, fault := next(msg)
		if !q.isPoison(fault) {
			return produced, fault
		}
		j := readJob(number(msg.UUID), msg.Payload)
		if panicked, ok := errors.AsType[middleware.RecoveredPanicError](fault); ok {
			q.config.Log.Error("a queued job made the orchestrator panic", "job", j.key, "stack", panicked.Stacktrace)
			fault = client.ErrStageFailed.Withf("the job made the orchestrator panic: %v", panicked.V)
		}
		msg.Metadata.Set(keyErrorCode, protocol.AsError(fault, client.ErrStageFailed).Code)
		produced, err := q.refuse(msg.Context(), j, fault, 0)
		if err != nil {
			return nil, errLater
		}
		return produced, fault
	}
}

const maxPoisonBytes = 512 << 10 // leaves room for the headers

// publishPoison keeps a copy of a job that cannot run. It never fails, since the job's result matters more.
func (q *Queue) publishPoison(msg *message.Message) error {
	copied := &nats.Msg{Subject: q.poisonSubject(), Data: msg.Payload[:min(len(msg.Payload), maxPoisonBytes)]}
	copied.Header = nats.Header{
		"Sluice-Id": {msg.Metadata[keyJob]}, "Sluice-Sequence": {msg.UUID}, "Sluice-Code": {msg.Metadata[keyErrorCode]},
	}
	_ = q.conn.PublishMsg(copied)
	return nil
}

// publisher makes a message.Publisher of a function.
type publisher func(*message.Message) error

func (publish publisher) Publish(_ string, messages ...*message.Message) (err error) {
	for _, msg := range messages {
		err = errors.Join(err, publish(msg))
	}
	return err
}

func (publisher) Close() error { return nil }
