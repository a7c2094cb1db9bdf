package queue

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
)

const (
	senders      = 16
	longRun      = 16 * senders
	windowBytes  = 1 << 20         // of jobs that are sent and not yet acked
	lookUps      = 8               // at once, since each answer may have 1 MiB, and NATS drops a connection that falls behind
	pollInterval = 2 * time.Second // in case an announcement is lost
)

// NameJobs gives each job that has no id one that is made from its content, so that the same
// file gives the same ids on every run, also after lines were added or moved.
func NameJobs(jobs []*wire.Job) {
	seen := map[string]int{}
	for _, job := range jobs {
		if job.ID == "" {
			hash := hashJob(*job)[:24]
			seen[hash]++
			job.ID = fmt.Sprintf("j-%s-%d", hash, seen[hash])
		}
	}
}

// Submitter puts jobs on the queue and waits for their results. It keeps no state of its own, so
// one that is stopped and started again neither loses nor repeats work.
type Submitter struct {
	conn   *nats.Conn
	prefix wire.Prefix
	log    *slog.Logger
	jobs   map[string]*submission // by id
	window *semaphore.Weighted
	asking *semaphore.Weighted
	warned sync.Map

	newInARow atomic.Int64 // jobs since the last that the queue knew
}

// submission is how far one job has got. Its other fields may be read once sent is closed.
type submission struct {
	sent chan struct{} // closed once the job is known to the queue, or cannot be sent
	// since is the sequence of the try that is waited for, or 0 if any result will do.
	since uint64
	err   error
}

// Submit starts to send jobs, which have distinct ids, as fast as the queue takes them. It runs
// ahead of [Submitter.Wait], so that the queue works on when the submitter has left. The channel
// is closed when all are sent or ctx has ended.
func Submit(ctx context.Context, conn *nats.Conn, prefix string, jobs []*wire.Job, log *slog.Logger) (*Submitter, <-chan struct{}) {
	s := &Submitter{
		conn: conn, prefix: wire.Prefix(prefix), log: log,
		jobs: make(map[string]*submission, len(jobs)), window: semaphore.NewWeighted(windowBytes), asking: semaphore.NewWeighted(lookUps),
	}
	todo := make(chan *wire.Job, len(jobs))
	for _, job := range jobs {
		s.jobs[job.ID] = &submission{sent: make(chan struct{})}
		todo <- job
	}
	close(todo)
	var sending sync.WaitGroup
	for range senders {
		sending.Go(func() { s.sendAll(ctx, todo) })
	}
	done := make(chan struct{})
	go func() {
		sending.Wait()
		close(done)
	}()
	return s, done
}

func (s *Submitter) sendAll(ctx context.Context, todo <-chan *wire.Job) {
	for job := range todo {
		if ctx.Err() != nil {
			return
		}
		mine := s.jobs[job.ID]
		mine.since, mine.err = s.sendIfNeeded(ctx, *job)
		close(mine.sent)
	}
}

// sendIfNeeded sends a job that the queue lacks. Sending one twice wastes only a little storage, so
// a job is sent when its look-up fails, and in a long run of new jobs most are not looked up.
func (s *Submitter) sendIfNeeded(ctx context.Context, job wire.Job) (since uint64, err error) {
	if run := s.newInARow.Add(1); run > longRun && run%senders != 0 {
		return s.send(ctx, job)
	}
	known, err := s.lookUp(ctx, job.ID)
	if err != nil || known.status == wire.StatusNotFound {
		return s.send(ctx, job)
	}
	s.newInARow.Store(0)
	switch {
	case known.isLost():
		s.warnOnce(lostWarning)
	case !known.rerun || !known.isOf(hashJob(job)):
		return known.sequence, nil
	case known.result.Error == nil:
		s.warnOnce("some stored results may be out of date; their jobs run again if the workers have another model, or a larger context for an answer that was cut short")
	}
	return s.send(ctx, job)
}

const lostWarning = "NATS has lost jobs that it had acknowledged; they are sent again"

// Wait returns the result of one of the submitted jobs. Its error is ctx's, or says that the job
// cannot be sent.
func (s *Submitter) Wait(ctx context.Context, job wire.Job) (wire.Result, error) {
	announced := make(chan *nats.Msg, 1)
	subscription, err := s.conn.ChanSubscribe(s.prefix.Results(job.ID), announced)
	if err != nil {
		return wire.Result{}, err
	}
	defer func() { _ = subscription.Unsubscribe() }()
	mine := s.jobs[job.ID]
	select {
	case <-mine.sent:
	case <-ctx.Done():
		return wire.Result{}, ctx.Err()
	}
	hash, since := hashJob(job), mine.since
	for err = mine.err; err == nil; {
		known, lookUpErr := s.lookUp(ctx, job.ID)
		switch {
		case errors.Is(lookUpErr, nats.ErrNoResponders):
			s.warnOnce("no orchestrator answers; the jobs wait in the queue until one does")
		case lookUpErr != nil || known.status == wire.StatusPending:
		case known.isLost():
			s.warnOnce(lostWarning)
			since, err = s.send(ctx, job)
		case known.status == wire.StatusNotFound:
			s.warnOnce("the queue no longer knows some jobs, as when their results have expired; they are sent again")
			since, err = s.send(ctx, job)
		case !known.isOf(hash):
			return conflict(job.ID), nil
		case known.rerun && known.isBefore(since):
			since, err = s.send(ctx, job)
		default:
			return known.result, nil
		}
		select {
		case msg := <-announced:
			// Any other announcement may be an earlier try's, and then only the stored result counts.
			if known, err := readAnswer(msg.Data); err == nil && known.isOf(hash) && known.result.Queue.Sequence == since {
				return known.result, nil
			}
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return wire.Result{}, ctx.Err()
		}
	}
	return wire.Result{}, err
}

// answer is what the pipeline knows of an id: a status, or else a result.
type answer struct {
	status   string
	sequence uint64 // of a pending job, if an earlier try has left a result
	result   wire.Result
	rerun    bool // the result would not answer the job if that were sent now
}

func (a answer) isOf(jobHash string) bool { return a.status == "" && a.result.Queue.JobHash == jobHash }

func (a answer) isLost() bool { return errors.Is(a.result.Err(), wire.ErrJobLost) }

// isBefore reports whether the result is from a try before the one with this sequence.
func (a answer) isBefore(sequence uint64) bool {
	return max(a.result.Queue.Sequence, a.result.Queue.Through) < sequence
}

func readAnswer(body []byte) (answer, error) {
	var reply struct {
		wire.Result
		Status   string
		Sequence uint64
		Rerun    bool
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return answer{}, err
	}
	if reply.Status == "" && reply.Queue == nil { // the look-up failed, not the job
		return answer{}, cmp.Or(reply.Err(), errors.New("the answer is neither a result nor a status"))
	}
	return answer{reply.Status, reply.Sequence, reply.Result, reply.Rerun}, nil
}

func (s *Submitter) lookUp(ctx context.Context, id string) (answer, error) {
	if err := s.asking.Acquire(ctx, 1); err != nil {
		return answer{}, err
	}
	defer s.asking.Release(1)
	query, _ := wire.Marshal(wire.Query{ID: id}) // a string cannot fail
	reply, err := s.request(ctx, s.prefix.Result(), query)
	if err != nil {
		return answer{}, err
	}
	return readAnswer(reply)
}

// send returns the job's sequence once JetStream has stored it. It waits out a full queue and an outage.
func (s *Submitter) send(ctx context.Context, job wire.Job) (sequence uint64, err error) {
	body, err := wire.Marshal(job)
	if err != nil {
		return 0, err
	}
	weight := min(int64(len(body)), windowBytes)
	if err := s.window.Acquire(ctx, weight); err != nil {
		return 0, err
	}
	defer s.window.Release(weight)
	for pause := firstPause; ; pause = min(2*pause, time.Second) {
		var ack struct {
			jetstream.PubAck
			Error *jetstream.APIError
		}
		reply, err := s.request(ctx, s.prefix.Queue(), body)
		if err == nil {
			err = json.Unmarshal(reply, &ack)
		}
		switch {
		case errors.Is(err, nats.ErrMaxPayload):
			return 0, wire.ErrInvalidJob.Withf("the job is over the NATS server's limit of %d bytes", s.conn.MaxPayload())
		case errors.Is(err, nats.ErrConnectionClosed):
			return 0, err
		case errors.Is(err, nats.ErrNoResponders):
			s.warnOnce("there is no queue yet; waiting for 'sluice serve' or 'sluice orchestrator' with this --prefix")
		case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
			s.warnOnce("the queue does not answer, as when its disk is full; trying until it does")
		case ack.Error != nil && hasCode(ack.Error, codeTooManyRequests):
		case ack.Error != nil && hasCode(ack.Error, codeStoreFailed, codeNoResources):
			s.warnOnce("the queue is full; the other jobs are sent as it empties")
		case ack.Error != nil:
			s.warnOnce("the queue refuses jobs for now: " + ack.Error.Description)
		case ack.Stream != "":
			return ack.Sequence, nil
		}
		if err := sleep(ctx, pause); err != nil {
			return 0, err
		}
	}
}

func (s *Submitter) request(ctx context.Context, subject string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := s.conn.RequestWithContext(ctx, subject, body)
	if err != nil {
		return nil, err
	}
	return reply.Data, nil
}

func (s *Submitter) warnOnce(text string) {
	if _, said := s.warned.LoadOrStore(text, true); !said {
		s.log.Warn(text)
	}
}
