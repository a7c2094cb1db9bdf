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

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/wire/protocol"
)

const senders = 32

var (
	errStopped = client.ErrShutdown.Withf(
		"submit was stopped; what was sent stays queued, and the same command sends the rest and collects all")
	errNotSent = client.ErrCancelled.Withf("the batch was cancelled before this job was sent")
)

// Queue is Run through the durable queue, which keeps the answers itself. The file must have been opened with AssignIDs.
// One pass over it sends the jobs, however far ahead, and a second collects their results.
func (b *Batch) Queue(ctx context.Context, pipeline *client.Client, log *slog.Logger) error {
	if err := b.checkCapacity(ctx, pipeline.BatchStatus); err != nil {
		return err
	}
	tickets, err := newTicketPipe()
	if err != nil {
		return err
	}
	defer tickets.remove()
	q := &queued{Batch: b, pipeline: pipeline, sender: pipeline.NewSender(log), shown: b.Progress.Jobs(b.File.Count), log: log}
	defer q.shown.End()
	q.watch.status = pipeline.BatchStatus

	var sending sync.WaitGroup
	defer sending.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sending.Go(func() { tickets.end(q.sendAll(ctx, tickets)) })
	if err := b.collect(ctx, q.withTickets(tickets), q.shown, q.wait); err != nil {
		return err
	}
	if b.badAnswers > 0 {
		log.Warn("the queue has stored the answers that are not whole JSON, and the same command reuses them; to run those jobs "+
			"again, change them, as with a larger -n or another --seed", "answers", b.badAnswers)
	}
	if cancelled := q.watch.cancelled(); len(cancelled) > 0 && b.firstFailure != nil {
		b.firstFailure = client.ErrCancelled.Withf("the batch %q was cancelled while its jobs were being sent; "+
			"the same command runs the rest", cancelled[0])
	}
	return nil
}

type queued struct {
	*Batch
	pipeline *client.Client
	sender   *client.Sender
	shown    *progress.Jobs
	log      *slog.Logger
	watch    cancelWatch
}

// checkCapacity refuses a file that would fill the queue before all its jobs are in it.
func (b *Batch) checkCapacity(ctx context.Context, status statusFunc) error {
	queue, err := status.get(ctx, "")
	if err != nil || queue.Capacity == 0 {
		return nil //nolint:nilerr // jobs can be queued without an orchestrator
	}
	jobs := b.File.Count - b.File.Invalid
	if b.File.HasBatchLines { // which may have several each
		jobs = 0
		for t, err := range b.tasks() {
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			jobs += int64(len(t.jobs))
		}
	}
	if jobs > queue.Capacity {
		return fmt.Errorf("nothing was sent, since the file has %d jobs and the queue's memory holds %d; give the server a larger "+
			"--memory, or split the file and run 'sluice queue forget' on each part once you have its results", jobs, queue.Capacity)
	}
	return nil
}

// sendAll writes the tickets of each task, until the file ends or one of its batches is cancelled.
func (q *queued) sendAll(ctx context.Context, tickets *ticketPipe) error {
	sending, stopSending := context.WithCancelCause(ctx) // a job may be waiting for room in the queue
	defer stopSending(nil)
	stopWatching := q.watch.start(ctx, func() { stopSending(errNotSent) })
	send := func(ctx context.Context, t *task) ([]ticket, int) {
		defer context.AfterFunc(ctx, func() { stopSending(nil) })() // as when the tickets cannot be written
		return q.send(sending, t), 0
	}
	uncancelled := func(yield func(*task, error) bool) {
		for t, err := range q.tasks() {
			if err == nil && len(t.jobs) > 0 {
				q.watch.add(ctx, t.jobs[0].Batch)
			}
			if errors.Is(context.Cause(sending), errNotSent) || !yield(t, err) {
				return
			}
		}
	}
	err := inOrder(ctx, uncancelled, senders, send, tickets.write)
	stopWatching()
	for _, name := range q.watch.cancelled() {
		if err != nil || name == "" { // without a name, the batch is also other people's jobs
			continue
		}
		q.log.Warn("the batch was cancelled, so no more jobs are sent", "batch", name)
		if _, err := q.pipeline.CancelBatch(ctx, name); err != nil && !errors.Is(err, client.ErrUnknownBatch) {
			return fmt.Errorf("the batch %q was cancelled, but not the jobs that were sent since: %w", name, err)
		}
	}
	return err
}

func (q *queued) send(ctx context.Context, t *task) (tickets []ticket) {
	for i := range t.jobs {
		sent, err := q.sender.Send(ctx, &t.jobs[i])
		tickets = append(tickets, ticket{Ticket: sent})
		if err != nil && errors.Is(context.Cause(ctx), errNotSent) {
			err = errNotSent
		}
		if err != nil {
			tickets[i].Refusal = protocol.AsError(err, client.ErrStageFailed)
		}
	}
	if areReused(tickets) {
		q.shown.Add(progress.Tally{Reused: 1}, 0)
	}
	return tickets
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
