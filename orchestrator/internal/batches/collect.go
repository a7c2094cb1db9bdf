package batches

import (
	"cmp"
	"context"
	"errors"
	"math/big"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/batches/store"
)

// collector appends the outcomes of a batch's requests to its two files, in order.
type collector struct {
	run
	batch              *Batch
	sent               *sent
	output, errorLines *store.Writer
	progress           progress // its files are as of the last save
	savedRequests      int
	savedAt            time.Time
}

func (r run) collect(ctx context.Context, b *Batch, total int, repeated *big.Int, sent *sent) error {
	in, err := r.openInput(ctx, b, repeated, b.Progress.done())
	if err != nil {
		return err
	}
	defer in.claim.Release()
	c := &collector{
		run: r, batch: b, sent: sent, progress: b.Progress, savedRequests: b.Progress.done(),
		output: r.store.Append(ctx, b.Progress.Output), errorLines: r.store.Append(ctx, b.Progress.Errors),
	}
	defer func() {
		c.output.Abandon(c.progress.Output)
		c.errorLines.Abandon(c.progress.Errors)
	}()
	for in.requests < total {
		if err := c.collectNext(ctx, in); err != nil {
			return err
		}
		if err := c.saveIfDue(ctx); err != nil {
			return err
		}
	}
	return c.save(ctx)
}

func (c *collector) collectNext(ctx context.Context, in *input) error {
	if err := c.awaitSent(ctx, in.requests+1); err != nil {
		return err
	}
	line, err := in.next(ctx)
	if err != nil {
		return err
	}
	c.sent.mu.Lock()
	if refusal := c.sent.refused[line.number]; refusal != nil {
		line.Err = refusal
	}
	c.sent.mu.Unlock()

	results := make([]client.Result, len(line.Jobs))
	line.Jobs = nil // the queue needs this memory to run them
	in.claim.Adjust(line.KeptBytes() - in.claim.Bytes())
	// No result is held while another is waited for.
	for i := 1; i < len(results) && line.Err == nil && err == nil; i++ {
		_, err = c.await(ctx, line.jobID(i))
	}
	for i := 0; i < len(results) && line.Err == nil && err == nil; i++ {
		results[i], err = c.fetch(ctx, line.jobID(i), in.claim)
		line.Err = results[i].Err()
	}
	if err != nil {
		return err
	}
	if line.Err != nil {
		c.progress.Failed++
		return line.WriteError(c.errorLines, line.number, line.Err)
	}
	c.progress.Completed++
	c.progress.Model = results[0].Model
	line.AddUsage(&c.progress.Usage, results)
	return line.Write(c.output, line.number, results)
}

var errJobLost = errors.New("the queue no longer has some of the batch's jobs, so they are sent again")

// await returns a job's result. In a cancelled batch, a job that has none counts as cancelled.
func (c *collector) await(ctx context.Context, id string) (state jobState, err error) {
	stopped := wait.Retry(ctx, func() bool {
		state, err = c.lookUp(ctx, c.batch.ID, id)
		if err != nil || state.Status != wire.StatusPending || c.batch.isCancelled() {
			return true
		}
		err = c.saveIfDue(ctx)
		return err != nil
	})
	if err = cmp.Or(stopped, err); err != nil || state.Status == "" && !errors.Is(state.Err(), client.ErrJobLost) {
		return state, err
	}
	if !c.batch.isCancelled() {
		return state, cmp.Or(c.save(ctx), c.noticeOperator(ctx, c.batch), errJobLost)
	}
	return jobState{Result: client.Result{Error: client.ErrCancelled.Withf("the batch was cancelled before this request had an answer")}}, nil
}

// fetch is await for the whole of a result, whose memory it claims.
func (c *collector) fetch(ctx context.Context, id string, claim *allowance.Claim) (client.Result, error) {
	state, err := c.await(ctx, id)
	if err != nil {
		return client.Result{}, err
	}
	if state.Ref != nil {
		state.sizeBytes = int64(state.Ref.SizeBytes)
	}
	ctx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	const copies = 2 // the JSON, and what is made of it
	switch refusal := claim.Await(ctx, func() *client.Error { return claim.Produce(copies * state.sizeBytes) }); {
	case refusal == nil:
		return c.queue.Resolve(ctx, state.Result)
	case refusal.Retryable:
		return client.Result{}, refusal
	default:
		return client.Result{Error: refusal}, nil
	}
}

// awaitSent waits until the queue has the first requests. It saves first, since a full queue may take hours.
func (c *collector) awaitSent(ctx context.Context, requests int) error {
	for {
		tickCtx, cancel := context.WithTimeout(ctx, c.config.Tick)
		err := c.sent.changed.Until(tickCtx, &c.sent.mu, func() bool { return c.sent.requests >= requests })
		cancel()
		if err == nil || ctx.Err() != nil {
			return err
		}
		if err := c.saveIfDue(ctx); err != nil {
			return err
		}
	}
}

func (c *collector) saveIfDue(ctx context.Context) error {
	if time.Since(c.savedAt) < c.config.Tick {
		return nil
	}
	return c.save(ctx)
}

// save stores the lines so far, and then makes them count.
func (c *collector) save(ctx context.Context) error {
	if c.savedRequests == c.progress.done() {
		return nil
	}
	output, err := c.output.Flush()
	if err != nil {
		return err
	}
	errorLines, err := c.errorLines.Flush()
	if err != nil {
		return err
	}
	c.progress.Output, c.progress.Errors = output, errorLines // whatever change returns, the record may have them
	c.savedRequests, c.savedAt = c.progress.done(), time.Now()
	_, err = c.change(ctx, func(b *Batch) {
		b.Progress = c.progress
		b.clearDelay()
	})
	return err
}
