package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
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

// Queue runs a job through the durable queue, and waits for its result through any outage. If ctx ends, the job
// stays queued, and another call with the same job waits for it again, or returns its stored result. It runs
// again if it failed, was cancelled, or was answered by a model that the pipeline no longer has. A job without
// an ID gets one that is made from its content. The Result has the ID even after an error.
func (c *Client) Queue(ctx context.Context, job Job) (Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	submission := c.QueueAll(ctx, []*Job{&job}, nil)
	result, err := submission.Wait(ctx, job.ID)
	cancel()
	<-submission.Sent()
	return result, err
}

// QueueAll is Queue for many jobs. It returns at once, and sends them as fast as the queue takes them, until ctx ends.
// The pipeline works on those that were sent whether or not anyone waits.
//
// It first gives each job that has no ID one that is made from its content, so the same jobs get the same IDs on
// every run, in any order. If different jobs have one ID, none of them is sent. The jobs must not change afterwards.
// log, which may be nil, hears once of each kind of delay, such as a full queue.
func (c *Client) QueueAll(ctx context.Context, jobs []*Job, log *slog.Logger) *Submission {
	s := &Submission{
		client: c, log: cmp.Or(log, slog.New(slog.DiscardHandler)), jobs: make(map[string]*queuedJob, len(jobs)),
		unacked: semaphore.NewWeighted(unackedBytes), lookUps: semaphore.NewWeighted(maxLookUps), sent: make(chan struct{}),
	}
	assignIDs(jobs)
	unsent := make(chan *queuedJob, len(jobs))
	for _, job := range jobs {
		first := s.jobs[job.ID]
		if first == nil {
			s.jobs[job.ID] = &queuedJob{Job: job, sent: make(chan struct{})}
			unsent <- s.jobs[job.ID]
		} else if first.Hash() != job.Hash() {
			first.err = ErrIDConflict.Withf("%s", wire.IDConflictMessage(job.ID))
		}
	}
	close(unsent)
	go func() {
		var sending sync.WaitGroup
		for range senders {
			sending.Go(func() { s.sendAll(ctx, unsent) })
		}
		sending.Wait()
		close(s.sent)
	}()
	return s
}

func assignIDs(jobs []*Job) {
	copies := map[string]int{}
	for _, job := range jobs {
		if job.ID == "" {
			hash := job.Hash()[:24]
			copies[hash]++
			job.ID = fmt.Sprintf("j-%s-%d", hash, copies[hash])
		}
	}
}

const (
	senders      = 16
	longRun      = 16 * senders
	unackedBytes = 1 << 20 // of jobs that are sent and not yet acked
	// maxLookUps run at once. Each answer may have 1 MiB, and NATS drops a connection that falls behind.
	maxLookUps   = 8
	pollInterval = 2 * time.Second // in case an announcement is lost
	queueTimeout = 5 * time.Second // for one request
)

// Submission is the jobs of one call of [Client.QueueAll]. The queue has all their state, so a program that is
// stopped and started again neither loses nor repeats work. It is safe for concurrent use.
type Submission struct {
	client    *Client
	log       *slog.Logger
	jobs      map[string]*queuedJob // by id
	sent      chan struct{}
	unacked   *semaphore.Weighted
	lookUps   *semaphore.Weighted
	resolving sync.Mutex // the pieces of many large results at once would overflow the connection
	warned    sync.Map

	newInARow atomic.Int64 // jobs since the last that the queue knew
}

// queuedJob is how far one job has got. since and err may be read once sent is closed.
type queuedJob struct {
	*Job
	sent chan struct{} // closed once the job is known to the queue, or cannot be sent
	// since is the sequence of the try that is waited for, or 0 if any result will do.
	since uint64
	err   error
}

// Sent returns a channel that is closed when sending has ended, for all jobs or with the context of QueueAll.
func (s *Submission) Sent() <-chan struct{} { return s.sent }

func (s *Submission) sendAll(ctx context.Context, unsent <-chan *queuedJob) {
	for job := range unsent {
		job.err = cmp.Or(job.err, ctx.Err(), job.Validate())
		if job.err == nil {
			job.since, job.err = s.sendIfNeeded(ctx, job.Job)
		}
		close(job.sent)
	}
}

// sendIfNeeded sends a job that the queue lacks. Sending one twice wastes only a little storage, so
// a job is sent when its look-up fails, and in a long run of new jobs most are not looked up.
func (s *Submission) sendIfNeeded(ctx context.Context, job *Job) (since uint64, err error) {
	if run := s.newInARow.Add(1); run > longRun && run%senders != 0 {
		return s.send(ctx, job)
	}
	known, err := s.lookUp(ctx, job.ID)
	if err != nil || known.Status == wire.StatusNotFound {
		return s.send(ctx, job)
	}
	s.newInARow.Store(0)
	switch {
	case known.isLost():
		s.warnOnce(lostWarning)
	case !known.Rerun || !known.isOf(job.Hash()):
		return known.Sequence, nil
	case known.Error == nil:
		s.warnOnce("some stored results may be out of date; their jobs run again " +
			"if the workers have another model, or a larger context for an answer that was cut short")
	}
	return s.send(ctx, job)
}

const lostWarning = "NATS has lost jobs that it had acknowledged; they are sent again"

// Wait returns the result of the job with this ID, and an error as [Client.Queue] does.
func (s *Submission) Wait(ctx context.Context, id string) (Result, error) {
	job := s.jobs[id]
	if job == nil {
		err := ErrInvalidJob.Withf("the submission has no job with the id %q", id)
		return unanswered(ctx, id, err), err
	}
	result, err := s.await(ctx, job)
	if err == nil && result.Ref != nil {
		s.resolving.Lock()
		result, err = s.client.Resolve(ctx, result)
		s.resolving.Unlock()
	}
	if err != nil {
		return unanswered(ctx, id, err), err
	}
	return result, result.Err()
}

// await returns a job's stored result. It sends the job again if the queue has lost it, or its result is out of date.
func (s *Submission) await(ctx context.Context, job *queuedJob) (Result, error) {
	if err := wait.For(ctx, job.sent); err != nil {
		return Result{}, err
	}
	if job.err != nil {
		return Result{}, job.err
	}
	announced := make(chan *nats.Msg, 1)
	subscription, err := s.client.conn.ChanSubscribe(s.client.prefix.Results(job.ID), announced)
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = subscription.Unsubscribe() }()
	hash, since := job.Hash(), job.since
	for err == nil {
		known, lookUpErr := s.lookUp(ctx, job.ID)
		switch {
		case errors.Is(lookUpErr, ErrNoPipeline):
			s.warnOnce("no orchestrator answers; the jobs wait in the queue until one does")
		case lookUpErr != nil || known.Status == wire.StatusPending: // wait, and ask again
		case known.isLost():
			s.warnOnce(lostWarning)
			since, err = s.send(ctx, job.Job)
		case known.Status == wire.StatusNotFound:
			s.warnOnce("the queue no longer knows some jobs, as when their results have expired; they are sent again")
			since, err = s.send(ctx, job.Job)
		case !known.isOf(hash):
			return Result{}, ErrIDConflict.Withf("%s", wire.IDConflictMessage(job.ID))
		case known.Rerun && max(known.Queue.Sequence, known.Queue.Through) < since: // of an earlier try
			since, err = s.send(ctx, job.Job)
		default:
			return known.Result, nil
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
	Sequence uint64 // of a pending job, if an earlier try has left a result
	Rerun    bool   // the result would not answer the job if that were sent now
}

func (s *jobState) isOf(jobHash string) bool { return s.Queue != nil && s.Queue.JobHash == jobHash }

func (s *jobState) isLost() bool { return errors.Is(s.Err(), ErrJobLost) }

func (s *Submission) lookUp(ctx context.Context, id string) (state jobState, err error) {
	if err := s.lookUps.Acquire(ctx, 1); err != nil {
		return state, err
	}
	defer s.lookUps.Release(1)
	ctx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	err = s.client.askJSON(ctx, s.client.prefix.Result(), wire.Query{ID: id}, &state)
	if err == nil && state.Status == "" && state.Queue == nil {
		err = errors.New("the answer is neither a result nor a status")
	}
	return state, err
}

// send returns the job's sequence once JetStream has stored it. It waits out a full queue and an outage.
func (s *Submission) send(ctx context.Context, job *Job) (sequence uint64, err error) {
	body, err := job.encode()
	if err != nil {
		return 0, err
	}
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
func (s *Submission) trySend(ctx context.Context, body []byte) (sequence uint64, err error) {
	var ack struct {
		jetstream.PubAck
		Error *jetstream.APIError
	}
	tryCtx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	reply, err := s.client.conn.RequestWithContext(tryCtx, s.client.prefix.Queue(), body)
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
func (s *Submission) tryUpload(ctx context.Context, body []byte) (sequence uint64, err error) {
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

func (s *Submission) warnOnce(text string) {
	if _, said := s.warned.LoadOrStore(text, true); !said {
		s.log.Warn(text)
	}
}
