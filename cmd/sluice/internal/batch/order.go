package batch

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"
)

// No task starts while this many finished ones wait for an earlier, slower one, or while tasks and what they made hold this
// many bytes.
const (
	maxHeldTasks = 1024
	maxHeldBytes = 4 << 20
)

// inOrder calls work for up to concurrency tasks at once, and emit with what each made, in their order. work also says how many
// bytes that holds. When ctx ends it starts no more, so that emit has had a prefix of the whole.
func inOrder[T any](
	ctx context.Context, tasks iter.Seq2[*task, error], concurrency int,
	work func(context.Context, *task) (made T, sizeBytes int), emit func(T) error,
) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	type finished struct {
		made      T
		sizeBytes int
	}
	ordered := make(chan chan finished, concurrency+maxHeldTasks)
	held := heldBytes{freed: make(chan struct{}, 1)}
	slots := make(chan struct{}, concurrency)
	var stopped error // why not all tasks were started
	// Tasks start apart from emit, so that they go on while the output is blocked.
	running.Go(func() {
		defer close(ordered)
		for t, err := range tasks {
			if err != nil {
				stopped = err
				return
			}
			done := make(chan finished, 1)
			if !send(ctx, slots, struct{}{}) || !send(ctx, ordered, done) {
				stopped = ctx.Err()
				return
			}
			taskBytes := t.entry.SizeBytes
			held.add(taskBytes)
			running.Go(func() {
				made, madeBytes := work(ctx, t)
				held.add(madeBytes - taskBytes)
				done <- finished{made, madeBytes}
				<-slots
			})
			if stopped = held.waitForRoom(ctx); stopped != nil { // before the next is read, since it may be large
				return
			}
		}
	})

	for pending := range ordered {
		done := <-pending
		if err := emit(done.made); err != nil {
			return err
		}
		held.add(-done.sizeBytes)
	}
	return stopped
}

// heldBytes is a count for which one goroutine waits to fall.
type heldBytes struct {
	count atomic.Int64
	freed chan struct{}
}

func (h *heldBytes) add(bytes int) {
	h.count.Add(int64(bytes))
	select {
	case h.freed <- struct{}{}:
	default:
	}
}

func (h *heldBytes) waitForRoom(ctx context.Context) error {
	for h.count.Load() >= maxHeldBytes && ctx.Err() == nil {
		select {
		case <-h.freed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func send[T any](ctx context.Context, to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	case <-ctx.Done():
		return false
	}
}
