package batches

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/big"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
)

const (
	// A round of sending ends with whichever of these it reaches first. Then another batch may have a turn.
	roundRequests, roundBytes = 32, 128 << 10
)

// sent is how far the queue has a batch's requests, as far as one attempt knows.
type sent struct {
	mu       sync.Mutex
	changed  wait.Cond
	requests int
	// refused has why the queue never takes some lines, by their number. Only a large job is checked as it is sent.
	refused map[int]error
}

// answerAll sends the requests that have no outcome yet, and collects theirs. An error that is a problem ends the batch.
func (r run) answerAll(ctx context.Context, b *Batch) error {
	if b.isCancelled() {
		if err := askQueue(ctx, r.queue.CancelBatch, b.ID); err != nil {
			return err
		}
	}
	total, repeated, err := r.check(ctx, b)
	if err != nil {
		return err
	}
	if b.Started.IsZero() {
		if err := r.checkCapacity(ctx, b, total, repeated); err != nil {
			return err
		}
		if _, err := r.change(ctx, func(b *Batch) { b.Started, b.Total = time.Now(), total }); err != nil {
			return err
		}
	}
	sent := &sent{refused: map[int]error{}}
	group, ctx := errgroup.WithContext(ctx)
	if b.isCancelled() {
		sent.requests = total
	} else {
		group.Go(func() error { return r.sendAll(ctx, b, total, repeated, sent) })
	}
	group.Go(func() error { return r.collect(ctx, b, total, repeated, sent) })
	return group.Wait()
}

// checkCapacity refuses a batch whose results the queue could never hold, since that would stop the queue for everyone.
func (r run) checkCapacity(ctx context.Context, b *Batch, total int, repeated *big.Int) error {
	in, err := r.openInput(ctx, b, repeated, 0)
	if err != nil {
		return err
	}
	defer in.claim.Release()
	var jobs int64
	for in.requests < total {
		next, err := in.next(ctx)
		if err != nil {
			return err
		}
		jobs += int64(len(next.Jobs))
	}
	ctx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	queue, err := r.queue.BatchStatus(ctx, "")
	if err == nil && jobs > queue.Capacity {
		return &problem{"too_many_requests", fmt.Sprintf(
			"the input asks for %d answers, and the server's memory holds %d: split it, or %s", jobs, queue.Capacity, allowance.Remedy)}
	}
	return err
}

func (r run) sendAll(ctx context.Context, b *Batch, total int, repeated *big.Int, sent *sent) error {
	in, err := r.openInput(ctx, b, repeated, b.Progress.done())
	if err != nil {
		return err
	}
	sender := r.queue.NewSender(r.config.Log)
	for in.requests < total {
		if err := r.sendRound(ctx, sender, in, total, sent); err != nil {
			return err
		}
		sent.mu.Lock()
		sent.requests = in.requests
		sent.changed.Broadcast()
		sent.mu.Unlock()
	}
	return nil
}

func (r run) sendRound(ctx context.Context, sender *client.Sender, in *input, total int, sent *sent) (err error) {
	if err := r.sending.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.sending.Release(1)
	claim := r.config.Allowance.Claim()
	defer claim.Release()
	group, groupCtx := errgroup.WithContext(ctx)
	for last := min(total, in.requests+roundRequests); in.requests < last && claim.Bytes() < roundBytes && err == nil; {
		var next request
		next, err = in.next(groupCtx)
		in.claim.Release()
		if err != nil || next.Err != nil {
			continue
		}
		claim.Adjust(2 * next.sizeBytes) // its jobs, and the JSON of one
		group.Go(func() error {
			err := send(groupCtx, sender, in.batch, next)
			if refusal, ok := errors.AsType[*client.Error](err); ok && !refusal.Retryable {
				sent.mu.Lock()
				defer sent.mu.Unlock()
				sent.refused[next.number] = refusal
				return nil
			}
			return err
		})
	}
	return cmp.Or(group.Wait(), err)
}

func send(ctx context.Context, sender *client.Sender, b *Batch, line request) error {
	for i, job := range line.Jobs {
		job.ID, job.Batch = line.jobID(i), b.ID
		// All queued jobs have one credential, so only a salt that no other caller can know keeps cached prefixes apart.
		job.CacheSalt = wire.HashBytes([]byte(b.ID + job.CacheSalt))
		if _, err := sender.Send(ctx, &job); err != nil {
			return err
		}
	}
	return nil
}
