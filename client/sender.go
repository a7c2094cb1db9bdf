package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/jserror"
	"github.com/sluice/sluice/internal/wire/wait"
)

const (
	// After longRun new jobs in a row, only one in lookUpEvery is looked up before it is sent.
	longRun, lookUpEvery = 256, 16
	unackedBytes         = 1 << 20 // of jobs that are sent and not yet acked
	// maxLookUps run at once. Each answer may have 1 MiB, and NATS drops a connection that falls behind.
	maxLookUps   = 8
	pollInterval = 2 * time.Second // in case an announcement is lost
	queueTimeout = 5 * time.Second // for one request
)

// Sender puts jobs on the durable queue, and collects their results. It keeps nothing for each job, so it suits a
// file that is too large for [Client.QueueAll]. It is safe for concurrent use, and fastest from 16 goroutines or more.
type Sender struct {
	client    *Client
	log       *slog.Logger
	unacked   *semaphore.Weighted
	lookUps   *semaphore.Weighted
	resolving sync.Mutex // the pieces of many large results at once would overflow the connection
	warned    sync.Map

	newInARow atomic.Int64 // jobs since the last that the queue knew
}

// NewSender returns a Sender. log, which may be nil, hears once of each kind of delay, such as a full queue.
func (c *Client) NewSender(log *slog.Logger) *Sender {
	return &Sender{
		client: c, log: cmp.Or(log, slog.New(slog.DiscardHandler)),
		unacked: semaphore.NewWeighted(unackedBytes), lookUps: semaphore.NewWeighted(maxLookUps),
	}
}

// Ticket says which submission of a job is waited for.
type Ticket struct {
	// Sequence is the job's place in the queue, or 0 if any result will do.
	Sequence uint64
	// Reused says that the job's answer was found, and so the job was not sent.
	Reused bool
}

// Reuses reports whether a job's result was there before [Sender.Send]. Reused alone misses some, since in a long run of new jobs
// most are sent without asking.
func (t Ticket) Reuses(result Result) bool {
	if result.Error != nil || result.Queue == nil {
		return false
	}
	return result.Queue.Sequence < t.Sequence || t.Reused && result.Queue.Sequence == t.Sequence
}

// Send returns once the queue has a job, which needs an ID. It waits out a full queue and an outage. A job that is waiting
// already, or that has an answer, is not sent again.
func (s *Sender) Send(ctx context.Context, job *Job) (Ticket, error) {
	if job.ID == "" {
		return Ticket{}, ErrInvalidJob.Withf("a queued job needs an id")
	}
	if err := cmp.Or(ctx.Err(), job.Validate()); err != nil {
		return Ticket{}, err
	}
	body, err := job.encode()
	if err != nil {
		return Ticket{}, err
	}
	if ticket, found := s.find(ctx, job, body); found {
		return ticket, nil
	}
	sequence, err := s.store(ctx, body)
	return Ticket{Sequence: sequence}, err
}

// find reports whether a job need not be sent. Sending one twice wastes only a little storage, so a look-up may fail or be left out.
func (s *Sender) find(ctx context.Context, job *Job, body []byte) (ticket Ticket, found bool) {
	if run := s.newInARow.Add(1); run > longRun && run%lookUpEvery != 0 {
		return ticket, false
	}
	known, err := s.lookUp(ctx, job)
	if err != nil || known.isUnknown() {
		return ticket, false
	}
	if known.Status == wire.StatusPending {
		if job.Batch != "" && known.Checksum != wire.Checksum(body) { // this one replaces it
			return ticket, false
		}
		s.newInARow.Store(0)
		return Ticket{Sequence: known.Sequence}, true
	}
	switch isSame := known.isOf(job.Hash()); {
	case known.isLost():
		s.warnOnce(lostWarning)
	case !isSame && job.Batch == "": // Wait reports the conflict
		return ticket, true
	case isSame && !known.Rerun:
		s.newInARow.Store(0)
		return Ticket{Sequence: known.Queue.Sequence, Reused: true}, true
	case isSame && known.Error == nil:
		s.warnOnce("some stored results may be out of date; their jobs run again " +
			"if the workers have another model, or a larger context for an answer that was cut short")
	}
	return ticket, false
}

const lostWarning = "NATS has lost jobs that it had acknowledged; they are sent again"

// Wait returns the result of a job that was sent, and an error as [Client.Queue] does.
func (s *Sender) Wait(ctx context.Context, job *Job, ticket Ticket) (Result, error) {
	result, err := s.await(ctx, job, ticket.Sequence)
	if err == nil && result.Ref != nil {
		s.resolving.Lock()
		result, err = s.client.Resolve(ctx, result)
		s.resolving.Unlock()
	}
	if err != nil {
		result = unanswered(ctx, job.ID, err)
	} else {
		err = result.Err()
	}
	result.Batch, result.Metadata = job.Batch, job.Metadata // the queue has none of a job that it has dropped
	return result, err
}

// await returns a job's stored result. It sends the job again if the queue has lost it, or its result is out of date.
func (s *Sender) await(ctx context.Context, job *Job, since uint64) (Result, error) {
	announced := make(chan *nats.Msg, 1)
	subscription, err := s.client.conn.ChanSubscribe(s.client.prefix.Results(wire.KeyOf(job.Batch, job.ID)), announced)
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = subscription.Unsubscribe() }()
	hash := job.Hash()
	for err == nil {
		known, lookUpErr := s.lookUp(ctx, job)
		switch {
		case errors.Is(lookUpErr, ErrNoPipeline):
			s.warnOnce("no orchestrator answers; the jobs wait in the queue until one does")
		case lookUpErr != nil || known.Status == wire.StatusPending: // wait, and ask again
		case known.isOf(hash) && !known.Rerun:
			return known.Result, nil
		case max(1, since) <= known.CancelledThrough && (known.Queue == nil || known.isLost() || known.Queue.Sequence < since):
			return Result{}, ErrCancelled.Withf("%s", wire.BatchCancelledMessage)
		case known.isLost():
			s.warnOnce(lostWarning)
			since, err = s.send(ctx, job)
		case known.isUnknown():
			s.warnOnce("the queue no longer knows some jobs, as when their results have expired; they are sent again")
			since, err = s.send(ctx, job)
		case known.isBefore(since) && (job.Batch != "" || known.isOf(hash)):
			since, err = s.send(ctx, job)
		case known.isOf(hash), known.Queue.Sequence < since && since <= known.Queue.Through: // or cancelled with the job that had its id
			return known.Result, nil
		case job.Batch != "":
			return Result{}, ErrIDConflict.Withf("a different job with the id %q was sent to the batch later, and replaced this one", job.ID)
		default:
			return Result{}, ErrIDConflict.Withf("%s", wire.IDConflictMessage(job.ID))
		}
		select {
		case msg := <-announced:
			// Any other announcement may be an earlier try's, and then only the stored result counts.
			var known jobState
			if json.Unmarshal(msg.Data, &known) == nil && known.isOf(hash) && known.Queue.Sequence == since {
				return known.Result, nil
			}
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return Result{}, ctx.Err()
		}
	}
	return Result{}, err
}

// jobState is what the pipeline knows of an id: a status, or else a result.
type jobState struct {
	Result
	Status   string
	Sequence uint64 // as in wire.Status
	Checksum uint32
	Rerun    bool // the result would not answer the job if that were sent now
	// CancelledThrough is the last sequence at which the job's batch was cancelled.
	CancelledThrough uint64 `json:"cancelled_through"`
}

func (s *jobState) isOf(jobHash string) bool { return s.Queue != nil && s.Queue.JobHash == jobHash }

// isBefore reports whether the result is of an earlier try than the one with this sequence.
func (s *jobState) isBefore(sequence uint64) bool {
	return max(s.Queue.Sequence, s.Queue.Through) < sequence
}

// isUnknown reports whether there is neither a result nor a job that will give one.
func (s *jobState) isUnknown() bool {
	return s.Status == wire.StatusNotFound || s.Status == wire.StatusCancelled
}

func (s *jobState) isLost() bool { return errors.Is(s.Err(), ErrJobLost) }

func (s *Sender) lookUp(ctx context.Context, job *Job) (state jobState, err error) {
	if err := s.lookUps.Acquire(ctx, 1); err != nil {
		return state, err
	}
	defer s.lookUps.Release(1)
	ctx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	err = s.client.askJSON(ctx, s.client.prefix.Result(), job.query(), &state)
	if err == nil && state.Status == "" && state.Queue == nil {
		err = errors.New("the answer is neither a result nor a status")
	}
	return state, err
}

func (s *Sender) send(ctx context.Context, job *Job) (sequence uint64, err error) {
	body, err := job.encode()
	if err != nil {
		return 0, err
	}
	return s.store(ctx, body)
}

// store returns a job's sequence once JetStream has stored it. It waits out a full queue and an outage.
func (s *Sender) store(ctx context.Context, body []byte) (sequence uint64, err error) {
	trySend := s.trySend
	if len(body) > wire.MaxWholeJobBytes {
		trySend = s.tryUpload
	}
	weight := min(int64(len(body)), unackedBytes)
	if err := s.unacked.Acquire(ctx, weight); err != nil {
		return 0, err
	}
	defer s.unacked.Release(weight)
	stopped := wait.Retry(ctx, func() bool {
		sequence, err = trySend(ctx, body)
		return sequence > 0 || err != nil
	})
	return sequence, cmp.Or(err, stopped)
}

// trySend returns neither a sequence nor an error if another try may succeed.
func (s *Sender) trySend(ctx context.Context, body []byte) (sequence uint64, err error) {
	var ack struct {
		jetstream.PubAck
		Error *jetstream.APIError
	}
	tryCtx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	request := &nats.Msg{Subject: s.client.prefix.Queue(), Header: wire.TraceOf(ctx).Header(), Data: body}
	reply, err := s.client.conn.RequestMsgWithContext(tryCtx, request)
	if err == nil {
		err = json.Unmarshal(reply.Data, &ack)
	}
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		return 0, ErrInvalidJob.Withf("the job is over the NATS server's limit of %d bytes", s.client.conn.MaxPayload())
	case errors.Is(err, nats.ErrConnectionClosed):
		return 0, err
	case errors.Is(err, nats.ErrNoResponders):
		s.warnOnce("there is no queue yet; waiting for 'sluice serve' or 'sluice orchestrator' with this --prefix")
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		s.warnOnce("the queue does not answer, as when its disk is full; trying until it does")
	case ack.Error == nil:
		return ack.Sequence, nil
	case jserror.Is(ack.Error, jserror.StreamFull, jserror.DiskFull):
		s.warnOnce("the queue is full; the other jobs are sent as it empties")
	case !jserror.Is(ack.Error, jserror.TooManyRequests):
		s.warnOnce("the queue refuses jobs for now: " + ack.Error.Description)
	}
	return 0, nil
}

// tryUpload is trySend for a job that does not fit in a message, which an orchestrator has to store.
func (s *Sender) tryUpload(ctx context.Context, body []byte) (sequence uint64, err error) {
	var reply []byte
	last, err := s.client.upload(ctx, body, true)
	if err == nil {
		reply, err = s.client.sendPiece(ctx, last)
	}
	var ack jetstream.PubAck
	if err == nil && (json.Unmarshal(reply, &ack) != nil || ack.Sequence == 0) {
		err = refusalIn(reply)
	}
	refusal, isRefusal := errors.AsType[*Error](err)
	switch {
	case isRefusal && !refusal.Retryable, errors.Is(err, nats.ErrConnectionClosed), errors.Is(err, nats.ErrMaxPayload):
		return 0, err
	case errors.Is(err, ErrNoPipeline):
		s.warnOnce("a large job can be queued only while an orchestrator runs; waiting for one with this --prefix")
	case err != nil && ctx.Err() == nil:
		s.warnOnce("a large job cannot be queued for now, and is sent again: " + err.Error())
	}
	return ack.Sequence, nil
}

func (s *Sender) warnOnce(text string) {
	if _, said := s.warned.LoadOrStore(text, true); !said {
		s.log.Warn(text)
	}
}
