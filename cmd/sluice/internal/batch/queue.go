package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
)

const (
	senders = 32
	// cancelPoll is how often a run that is sending asks whether its batch was cancelled.
	cancelPoll    = time.Second
	statusTimeout = 2 * time.Second
)

var (
	errStopped = client.ErrShutdown.Withf(
		"submit was stopped; what was sent stays queued, and the same command sends the rest and collects all")
	errNotSent = client.ErrCancelled.Withf("the batch was cancelled before this job was sent")
)

// Queue is Run through the durable queue, which keeps the answers itself. The file must have been opened with AssignIDs.
// One pass over it sends the jobs, however far ahead, and a second collects their results.
func (b *Batch) Queue(ctx context.Context, pipeline *client.Client, log *slog.Logger) error {
	tickets, err := newTicketPipe()
	if err != nil {
		return err
	}
	defer tickets.remove()
	q := &queued{Batch: b, pipeline: pipeline, sender: pipeline.NewSender(log), shown: b.Progress.Jobs(b.File.Count), log: log}
	defer q.shown.End()

	var sending sync.WaitGroup
	defer sending.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sending.Go(func() { tickets.end(q.sendAll(ctx, tickets)) })
	if err := b.collect(ctx, q.withTickets(tickets), q.shown, q.wait); err != nil {
		return err
	}
	if q.isCancelled.Load() && b.firstFailure != nil {
		b.firstFailure = client.ErrCancelled.Withf("the batch %q was cancelled while its jobs were being sent; "+
			"the same command runs the rest", b.Name)
	}
	return nil
}

type queued struct {
	*Batch
	pipeline    *client.Client
	sender      *client.Sender
	shown       *progress.Jobs
	log         *slog.Logger
	isCancelled atomic.Bool
}

// sendAll writes the tickets of each task, until the file ends or the batch is cancelled.
func (q *queued) sendAll(ctx context.Context, tickets *ticketPipe) error {
	stopWatching := q.watchForCancel(ctx)
	uncancelled := func(yield func(*task, error) bool) {
		for t, err := range q.tasks() {
			if q.isCancelled.Load() || !yield(t, err) {
				return
			}
		}
	}
	err := inOrder(ctx, uncancelled, senders, q.send, tickets.write)
	stopWatching()
	// Without a name, the batch is also other people's jobs.
	if err == nil && q.isCancelled.Load() && q.Name != "" {
		q.log.Warn("the batch was cancelled, so no more jobs are sent", "batch", q.Name)
		if _, err := q.pipeline.CancelBatch(ctx, q.Name); err != nil && !errors.Is(err, client.ErrUnknownBatch) {
			return fmt.Errorf("the batch %q was cancelled, but not the jobs that were sent since: %w", q.Name, err)
		}
	}
	return err
}

// watchForCancel sets isCancelled if the batch is cancelled between its call and that of stop.
func (q *queued) watchForCancel(ctx context.Context) (stop func()) {
	var last *time.Time // nil until an orchestrator has answered
	check := func() {
		ctx, cancel := context.WithTimeout(ctx, statusTimeout)
		defer cancel()
		status, err := q.pipeline.BatchStatus(ctx, q.Name)
		if err != nil && !errors.Is(err, client.ErrUnknownBatch) {
			return // jobs can be queued without an orchestrator
		}
		if last != nil && status.CancelledAt.After(*last) {
			q.isCancelled.Store(true)
		}
		last = &status.CancelledAt
	}
	check()
	watching, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for wait.Sleep(watching, cancelPoll) == nil {
			check()
		}
	})
	return func() {
		cancel()
		watcher.Wait()
		check()
	}
}

func (q *queued) send(ctx context.Context, t *task) (tickets []ticket, sizeBytes int) {
	for i := range t.jobs {
		sent, err := q.sender.Send(ctx, &t.jobs[i])
		tickets = append(tickets, ticket{Ticket: sent})
		if err != nil {
			tickets[i].Refusal = protocol.AsError(err, client.ErrStageFailed)
		}
	}
	if areReused(tickets) {
		q.shown.Add(progress.Tally{Reused: 1}, 0)
	}
	return tickets, 0
}

func areReused(tickets []ticket) bool {
	return len(tickets) > 0 && !slices.ContainsFunc(tickets, func(t ticket) bool { return !t.Reused })
}

// withTickets gives each task once it is sent, or it is known that it never will be.
func (q *queued) withTickets(tickets *ticketPipe) iter.Seq2[*task, error] {
	return func(yield func(*task, error) bool) {
		for t, err := range q.tasks() {
			if err == nil {
				t.tickets, err = tickets.read()
			}
			if len(t.tickets) == 0 {
				t.refusal = cmp.Or[error](t.refusal, errNotSent)
			}
			if !yield(t, err) {
				return
			}
		}
	}
}

func (q *queued) wait(ctx context.Context, t *task) answer {
	a := answer{isReused: true, isCounted: areReused(t.tickets)}
	for i, ticket := range t.tickets {
		job := &t.jobs[i]
		var result client.Result
		if ticket.Refusal != nil {
			result = protocol.Failure(job.ID, ticket.Refusal)
		} else {
			result, _ = q.sender.Wait(ctx, job, ticket.Ticket) // the result has the error too
		}
		switch {
		case result.Error != nil && ctx.Err() != nil:
			result.Error = errStopped
		case errors.Is(result.Err(), client.ErrIDConflict) && job.Batch == "":
			result.Error = result.Error.Withf("%s; with --batch NAME, an edited job replaces the earlier one", result.Error.Message)
		}
		a.results, a.isReused = append(a.results, result), a.isReused && ticket.Reuses(result)
	}
	return a
}
