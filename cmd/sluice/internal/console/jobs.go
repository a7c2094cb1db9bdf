package console

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/outputs"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// No job starts while this many results, or bytes of them, wait in memory for an earlier, slower job.
const (
	maxHeldResults = 1024
	maxHeldBytes   = 4 << 20
)

// finished is a result that waits to be printed.
type finished struct {
	line    []byte
	err     error         // of encoding
	summary client.Result // without the output
}

func finish(result client.Result) finished {
	line, err := wire.Marshal(result)
	outputs.SetResult(&result, client.Output{})
	return finished{append(line, '\n'), err, result}
}

// heldBytes counts the lines that wait to be printed. One goroutine waits for room.
type heldBytes struct {
	count atomic.Int64
	freed chan struct{}
}

func (h *heldBytes) free(bytes int) {
	h.count.Add(-int64(bytes))
	select {
	case h.freed <- struct{}{}:
	default:
	}
}

// waitForRoom reports false once ctx has ended.
func (h *heldBytes) waitForRoom(ctx context.Context) bool {
	for h.count.Load() >= maxHeldBytes && ctx.Err() == nil {
		select {
		case <-h.freed:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// Jobs runs up to concurrency entries at once, and prints one result to a line in their order. It returns an error if
// any failed. When ctx ends it starts no more, so the output stays a prefix of the whole.
func (c *Console) Jobs(ctx context.Context, entries []jobsfile.Entry, concurrency int) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	inOrder := make(chan chan finished, concurrency+maxHeldResults)
	held := heldBytes{freed: make(chan struct{}, 1)}
	slots := make(chan struct{}, concurrency)
	// Jobs start apart from the printing, so that they go on while stdout is blocked.
	running.Go(func() {
		defer close(inOrder)
		for _, entry := range entries {
			result := make(chan finished, 1)
			if !send(ctx, slots, struct{}{}) || !held.waitForRoom(ctx) || !send(ctx, inOrder, result) {
				return
			}
			running.Go(func() {
				done := finish(c.runEntry(ctx, entry))
				held.count.Add(int64(len(done.line)))
				result <- done
				<-slots
			})
		}
	})

	failed := 0
	var firstErr error
	for pending := range inOrder {
		done := <-pending
		if err := c.print(done); err != nil {
			return err
		}
		held.free(len(done.line))
		if done.summary.Error != nil {
			failed++
			firstErr = cmp.Or(firstErr, done.summary.Err())
		}
	}
	if failed > 0 && ctx.Err() == nil {
		return fmt.Errorf("%d of %d jobs failed, the first with %w", failed, len(entries), firstErr)
	}
	return ctx.Err()
}

func (c *Console) runEntry(ctx context.Context, entry jobsfile.Entry) client.Result {
	if entry.Err != nil {
		return protocol.Failure(entry.Job.ID, entry.Err)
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
