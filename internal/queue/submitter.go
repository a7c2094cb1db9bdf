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

	"github.com/sluice/sluice/internal/wire"
)

const (
	senders      = 16
	longRun      = 16 * senders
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
	sent   map[string]chan struct{} // by id; closed once the job is known to the queue
	warned sync.Map

	newInARow atomic.Int64 // jobs since the last that the queue knew
}

// Submit starts to send jobs, which have distinct ids, as fast as the queue takes them. It runs
// ahead of [Submitter.Wait], so that the queue works on when the submitter has left. The channel
// is closed when all are sent or ctx has ended.
func Submit(ctx context.Context, conn *nats.Conn, prefix string, jobs []*wire.Job, log *slog.Logger) (*Submitter, <-chan struct{}) {
	s := &Submitter{conn: conn, prefix: wire.Prefix(prefix), log: log, sent: make(map[string]chan struct{}, len(jobs))}
	todo := make(chan *wire.Job, len(jobs))
	for _, job := range jobs {
		s.sent[job.ID] = make(chan struct{})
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

// sendAll sends the jobs that the queue lacks. Sending one twice wastes only a little storage, so
// a job is sent when its look-up fails, and in a long run of new jobs most are not looked up.
func (s *Submitter) sendAll(ctx context.Context, todo <-chan *wire.Job) {
	for job := range todo {
		if ctx.Err() != nil {
			return
		}
		if run := s.newInARow.Add(1); run > longRun && run%senders != 0 {
			_ = s.send(ctx, *job) // Wait meets the same error
		} else {
			known, err := s.lookUp(ctx, job.ID)
			if err == nil && known.status != wire.StatusNotFound {
				s.newInARow.Store(0)
			}
			if err != nil || known.needsSending(*job) {
				_ = s.send(ctx, *job)
			}
		}
		close(s.sent[job.ID])
	}
}

// Wait returns the result of one of the submitted jobs. Its error is ctx's, or says that the job
// cannot be sent.
func (s *Submitter) Wait(ctx context.Context, job wire.Job) (wire.Result, error) {
	announced := make(chan *nats.Msg, 1)
	subscription, err := s.conn.ChanSubscribe(s.prefix.Results(job.ID), announced)
	if err != nil {
		return wire.Result{}, err
	}
	defer func() { _ = subscription.Unsubscribe() }()
	select {
	case <-s.sent[job.ID]:
	case <-ctx.Done():
		return wire.Result{}, ctx.Err()
	}
	hash := hashJob(job)
	for {
		switch known, err := s.lookUp(ctx, job.ID); {
		case errors.Is(err, nats.ErrNoResponders):
			s.warnOnce("no orchestrator answers; the jobs wait in the queue until one does")
		case err != nil:
		case known.status == wire.StatusNotFound: // its result has expired, or NATS lost its storage
			if err := s.send(ctx, job); err != nil {
				return wire.Result{}, err
			}
		case known.isOf(hash):
			return known.result, nil
		case known.status == "":
			return conflict(job.ID), nil
		}
		select {
		case msg := <-announced:
			// An error may be an earlier try's, so only the stored one counts.
			if known, err := readAnswer(msg.Data); err == nil && known.isOf(hash) && known.result.Error == nil {
				return known.result, nil
			}
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return wire.Result{}, ctx.Err()
		}
	}
}

// answer is what the pipeline knows of an id: a status, or else a result.
type answer struct {
	status string
	result wire.Result
}

func (a answer) isOf(jobHash string) bool { return a.status == "" && a.result.Queue.JobHash == jobHash }

func (a answer) needsSending(job wire.Job) bool {
	return a.status == wire.StatusNotFound || a.result.Error != nil && a.result.Error.Retryable && a.isOf(hashJob(job))
}

func readAnswer(body []byte) (answer, error) {
	var reply struct {
		wire.Result
		Status string
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return answer{}, err
	}
	if reply.Status == "" && reply.Queue == nil { // the look-up failed, not the job
		return answer{}, cmp.Or(reply.Err(), errors.New("the answer is neither a result nor a status"))
	}
	return answer{reply.Status, reply.Result}, nil
}

func (s *Submitter) lookUp(ctx context.Context, id string) (answer, error) {
	reply, err := s.request(ctx, s.prefix.Result(), wire.Query{ID: id})
	if err != nil {
		return answer{}, err
	}
	return readAnswer(reply)
}

// send returns once JetStream has stored the job. It waits out a full queue and an outage.
func (s *Submitter) send(ctx context.Context, job wire.Job) error {
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		var ack struct {
			Stream string
			Error  *jetstream.APIError
		}
		reply, err := s.request(ctx, s.prefix.Queue(), job)
		if err == nil {
			err = json.Unmarshal(reply, &ack)
		}
		switch {
		case errors.Is(err, nats.ErrMaxPayload):
			return wire.ErrInvalidJob.Withf("the job is over the NATS server's limit of %d bytes", s.conn.MaxPayload())
		case errors.Is(err, nats.ErrConnectionClosed):
			return err
		case errors.Is(err, nats.ErrNoResponders):
			s.warnOnce("there is no queue yet; waiting for 'sluice serve' or 'sluice orchestrator' with this --prefix")
		case ack.Error != nil && hasCode(ack.Error, codeStoreFailed, codeNoResources):
			s.warnOnce("the queue is full; the other jobs are sent as it empties")
		case ack.Error != nil:
			s.warnOnce("the queue refuses jobs for now: " + ack.Error.Description)
		case ack.Stream != "":
			return nil
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (s *Submitter) request(ctx context.Context, subject string, value any) ([]byte, error) {
	body, err := wire.Marshal(value)
	if err != nil {
		return nil, err
	}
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
