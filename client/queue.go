package client

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/sluice/sluice/internal/wire"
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
	s := &Submission{sender: c.NewSender(log), jobs: make(map[string]*queuedJob, len(jobs)), sent: make(chan struct{})}
	assignIDs(jobs)
	unsent := make(chan *queuedJob, len(jobs))
	for _, job := range jobs {
		first := s.jobs[job.ID]
		if first == nil {
			s.jobs[job.ID] = &queuedJob{Job: job, sent: make(chan struct{})}
			unsent <- s.jobs[job.ID]
		} else if first.Hash() != job.Hash() || first.Batch != job.Batch {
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

const senders = 16

// Submission is the jobs of one call of [Client.QueueAll]. The queue has all their state, so a program that is
// stopped and started again neither loses nor repeats work. It is safe for concurrent use.
type Submission struct {
	sender *Sender
	jobs   map[string]*queuedJob // by id
	sent   chan struct{}
}

// queuedJob is how far one job has got. ticket and err may be read once sent is closed.
type queuedJob struct {
	*Job
	sent   chan struct{} // closed once the job is known to the queue, or cannot be sent
	ticket Ticket
	err    error
}

// Sent returns a channel that is closed when sending has ended, for all jobs or with the context of QueueAll.
func (s *Submission) Sent() <-chan struct{} { return s.sent }

func (s *Submission) sendAll(ctx context.Context, unsent <-chan *queuedJob) {
	for job := range unsent {
		if job.err == nil {
			job.ticket, job.err = s.sender.Send(ctx, job.Job)
		}
		close(job.sent)
	}
}

// Wait returns the result of the job with this ID, and an error as [Client.Queue] does.
func (s *Submission) Wait(ctx context.Context, id string) (Result, error) {
	job := s.jobs[id]
	if job == nil {
		err := ErrInvalidJob.Withf("the submission has no job with the id %q", id)
		return unanswered(ctx, id, err), err
	}
	err := wait.For(ctx, job.sent)
	if err == nil {
		err = job.err
	}
	if err != nil {
		return unanswered(ctx, id, err), err
	}
	return s.sender.Wait(ctx, job.Job, job.ticket)
}
