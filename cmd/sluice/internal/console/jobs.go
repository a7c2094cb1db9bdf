package console

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/internal/wire"
)

// No job starts while this many results, or bytes of them, wait in memory for an earlier, slower job.
const (
	maxHeldResults = 1024
	maxHeldBytes   = 4 << 20
)

// finished is a result that waits to be printed.
type finished struct {
	index   int // of its job in the file
	line    []byte
	err     error         // of encoding
	summary client.Result // without the output
}

func finish(result client.Result) finished {
	line, err := wire.Marshal(result)
	result.SetOutput(client.Output{})
	return finished{line: append(line, '\n'), err: err, summary: result}
}

// Jobs runs up to concurrency entries at once, and prints one result to a line in their order. It returns an error if
// any failed. When ctx ends it starts no more, so the output stays a prefix of the whole.
func (c *Console) Jobs(ctx context.Context, entries []jobsfile.Entry, concurrency int) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	done := make(chan finished, concurrency)
	held := map[int]finished{}
	var started, printed, heldBytes, failed int
	var firstErr error
	for {
		hasRoom := len(held) < maxHeldResults && heldBytes < maxHeldBytes && ctx.Err() == nil
		if hasRoom && started < len(entries) && started-printed-len(held) < concurrency {
			index := started
			started++
			running.Go(func() {
				result := finish(c.runEntry(ctx, entries[index]))
				result.index = index
				done <- result
			})
			continue
		}
		if printed == started {
			break
		}
		result, isReady := held[printed]
		if !isReady {
			result = <-done
			held[result.index] = result
			heldBytes += len(result.line)
			continue
		}
		if err := c.print(result); err != nil {
			return err
		}
		delete(held, printed)
		heldBytes -= len(result.line)
		printed++
		if result.summary.Error != nil {
			failed++
			firstErr = cmp.Or(firstErr, result.summary.Err())
		}
	}
	if failed > 0 && ctx.Err() == nil {
		return fmt.Errorf("%d of %d jobs failed, the first with %w", failed, len(entries), firstErr)
	}
	return ctx.Err()
}

func (c *Console) runEntry(ctx context.Context, entry jobsfile.Entry) client.Result {
	if entry.Err != nil {
		return client.Failure(entry.Job.ID, entry.Err)
	}
	entry.Job.Stream = false
	result := c.Run(ctx, entry.Job, nil)
	if result.Error != nil {
		result.Error = jobsfile.AtLine(entry.Line, result.Error)
	}
	return result
}
