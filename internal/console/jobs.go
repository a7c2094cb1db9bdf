package console

import (
	"context"
	"fmt"
	"sync"

	"github.com/sluice/sluice/internal/jobsfile"
	"github.com/sluice/sluice/internal/wire"
)

// maxHeldResults bounds the results that wait in memory for an earlier, slower job.
const maxHeldResults = 1024

// Jobs runs up to concurrency entries at once, and prints one result to a line in their order. It returns an error if
// any failed. When ctx ends it starts no more, so the output stays a prefix of the whole.
func (c *Console) Jobs(ctx context.Context, entries []jobsfile.Entry, concurrency int) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	inOrder := make(chan chan wire.Result, concurrency+maxHeldResults)
	slots := make(chan struct{}, concurrency)
	running.Go(func() {
		defer close(inOrder)
		for _, entry := range entries {
			result := make(chan wire.Result, 1)
			if !send(ctx, slots, struct{}{}) || ctx.Err() != nil || !send(ctx, inOrder, result) {
				return
			}
			running.Go(func() {
				result <- c.runEntry(ctx, entry)
				<-slots
			})
		}
	})

	failed := 0
	var firstErr error
	for pending := range inOrder {
		result := <-pending
		if err := c.printResult(result); err != nil {
			return err
		}
		if result.Error != nil {
			if failed++; failed == 1 {
				firstErr = result.Error
			}
		}
	}
	if failed > 0 && ctx.Err() == nil {
		return fmt.Errorf("%d of %d jobs failed, the first with %w", failed, len(entries), firstErr)
	}
	return ctx.Err()
}

func (c *Console) runEntry(ctx context.Context, entry jobsfile.Entry) wire.Result {
	if entry.Err != nil {
		return wire.Failure(entry.Job.ID, entry.Err)
	}
	entry.Job.Stream = false
	result := c.Run(ctx, entry.Job, nil)
	if result.Error != nil {
		result.Error = jobsfile.AtLine(entry.Line, result.Error)
	}
	return result
}

func send[T any](ctx context.Context, to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	case <-ctx.Done():
		return false
	}
}
