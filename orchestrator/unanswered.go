package orchestrator

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/limitlog"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
)

const (
	// unansweredShare is the part of the allowance's size that may wait to be queued.
	unansweredShare = 4
	// messageBytes is the memory of a message beside its body.
	messageBytes = 64
	// lastWrites is how long Close lets those that wait be queued.
	lastWrites = 2 * time.Second
)

// unanswered are the jobs that came with no reply subject, on their way to the durable queue. Their senders
// do not wait for the disk, so those that find no room are dropped, with a warning and an announcement.
type unanswered struct {
	o     *Orchestrator
	claim *allowance.Claim
	log   *limitlog.Log

	mu     sync.Mutex
	bodies [][]byte // oldest first; a goroutine writes them while there are any
}

func (u *unanswered) take(message *nats.Msg) {
	if err := u.add(message.Data); err != nil {
		u.drop(u.o.readable(message), err)
	}
}

func (u *unanswered) add(body []byte) error {
	_, limitBytes := u.o.allowance.Bytes()
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case len(u.bodies) > 0 && u.claim.Bytes()+int64(len(body)) > limitBytes/unansweredShare:
		return client.ErrOverloaded.Withf("jobs come faster than the queue stores them: send each as a request to %s, and wait for its ack", u.o.prefix.Queue())
	case len(u.bodies) > 0:
	case u.o.hold():
		go u.write()
	default:
		return errShutdown
	}
	u.bodies = append(u.bodies, body)
	u.claim.Adjust(messageBytes + int64(len(body)))
	return nil
}

func (u *unanswered) write() {
	defer u.o.goroutines.Done()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(u.o.ctx, func() { time.AfterFunc(lastWrites, cancel) })()
	for more := true; more; {
		u.mu.Lock()
		body := u.bodies[0]
		u.mu.Unlock()
		if err := u.enqueue(ctx, body); err != nil {
			u.drop(body, err)
		}
		u.mu.Lock()
		u.bodies[0], u.bodies = nil, u.bodies[1:]
		u.claim.Adjust(-messageBytes - int64(len(body)))
		more = len(u.bodies) > 0
		u.mu.Unlock()
	}
}

func (u *unanswered) enqueue(ctx context.Context, body []byte) error {
	if u.o.queue == nil {
		return client.ErrInvalidJob.Withf("there is no durable queue here, so a job needs a reply subject")
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return u.o.queue.Enqueue(ctx, body)
}

// drop counts and logs a job that was not queued, and announces the refusal if the job has an id.
func (u *unanswered) drop(body []byte, cause error) {
	result := u.o.refuse(parse.LeadingID(body), client.AsError(cause, client.ErrOverloaded))
	if result.ID != "" {
		_ = emitJSON(func(event []byte) error { return u.o.conn.Publish(u.o.prefix.Results(result.ID), event) }, result) // the log tells too
	}
	u.log.Warn("dropped", "dropped a job that had no reply subject", "job", result.ID, "error", cause)
}
