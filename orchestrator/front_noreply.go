package orchestrator

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/limitlog"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
)

const (
	// The jobs that wait to be queued may take 1/noReplyDivisor of the allowance.
	noReplyDivisor = 4
	// messageBytes is the memory of a message beside its body.
	messageBytes = 96
	// closeTimeout is how long Close waits for those jobs to reach the queue.
	closeTimeout = 2 * time.Second
)

// noReplyJobs holds the jobs that came with no reply subject, on their way to the durable queue. Their senders
// do not wait for the disk, so those that find no room are dropped, with a warning and an announcement.
type noReplyJobs struct {
	o     *Orchestrator
	claim *allowance.Claim
	log   *limitlog.Log

	mu   sync.Mutex
	jobs []noReplyJob // oldest first; a goroutine writes them while there are any
}

type noReplyJob struct {
	body  []byte
	trace wire.Trace
}

func (j noReplyJob) bytes() int64 {
	return messageBytes + int64(len(j.body)+len(j.trace.Parent)+len(j.trace.State))
}

func (n *noReplyJobs) add(j noReplyJob) error {
	_, limitBytes := n.o.allowance.Bytes()
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.jobs) == 0 {
		if !n.o.addGoroutine() {
			return errShutdown
		}
		go n.write()
	} else if n.claim.Bytes()+j.bytes() > limitBytes/noReplyDivisor {
		return client.ErrOverloaded.Withf(
			"jobs come faster than the queue stores them: send each as a request to %s, and wait for its ack", n.o.prefix.Queue())
	}
	n.jobs = append(n.jobs, j)
	n.claim.Adjust(j.bytes())
	return nil
}

func (n *noReplyJobs) write() {
	defer n.o.goroutines.Done()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(n.o.ctx, func() { time.AfterFunc(closeTimeout, cancel) })()
	for more := true; more; {
		n.mu.Lock()
		j := n.jobs[0]
		n.mu.Unlock()
		if err := n.enqueue(wire.WithTrace(ctx, j.trace), j.body); err != nil {
			n.drop(j.body, err)
		}
		n.mu.Lock()
		n.jobs[0], n.jobs = noReplyJob{}, n.jobs[1:]
		n.claim.Adjust(-j.bytes())
		more = len(n.jobs) > 0
		n.mu.Unlock()
	}
}

func (n *noReplyJobs) enqueue(ctx context.Context, body []byte) error {
	if n.o.queue == nil {
		return client.ErrInvalidJob.Withf("there is no durable queue here, so a job needs a reply subject")
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return n.o.queue.Enqueue(ctx, body)
}

// drop counts and logs a job that was not queued, and announces the refusal if the job has an id.
func (n *noReplyJobs) drop(body []byte, cause error) {
	result := n.o.front.refuse(metrics.Source{Route: jobsRoute}, parse.Label(body), protocol.AsError(cause, client.ErrOverloaded))
	if result.ID != "" {
		event, _ := wire.Marshal(result)                                                     // strings cannot fail
		_ = n.o.conn.Publish(n.o.prefix.Results(wire.KeyOf(result.Batch, result.ID)), event) // the log tells too
	}
	n.log.Warn("dropped", "dropped a job that had no reply subject", "job", loggedID(result), "error", cause)
}
