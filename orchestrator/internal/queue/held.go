package queue

import (
	"context"
	"sync"

	"github.com/sluice/sluice/internal/wire/wait"
)

// These bound the jobs that are fetched but not yet admitted. They are low because the allowance does not count such jobs, and so
// that one orchestrator does not take all of a short queue.
const (
	arrivingJobs  = 16
	arrivingBytes = 64 << 10
)

// heldJobs are the jobs that this process has taken and not yet acked or handed back.
type heldJobs struct {
	mu        sync.Mutex
	sequences map[uint64]bool
	arriving  map[uint64]int // the sizes of those that the orchestrator has yet to admit
	freed     wait.Cond
}

// add reports whether the job is new.
func (h *heldJobs) add(sequence uint64, sizeBytes int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sequences[sequence] {
		return false
	}
	h.sequences[sequence], h.arriving[sequence] = true, sizeBytes
	return true
}

// admit notes that a job no longer counts as arriving. It may be called again.
func (h *heldJobs) admit(sequence uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.arriving, sequence)
	h.freed.Broadcast()
}

func (h *heldJobs) remove(sequence uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.sequences, sequence)
	delete(h.arriving, sequence)
	h.freed.Broadcast()
}

// awaitNone returns when no job is held, or ctx has ended.
func (h *heldJobs) awaitNone(ctx context.Context) {
	_ = h.freed.Until(ctx, &h.mu, func() bool { return len(h.sequences) == 0 })
}

// awaitRoom returns when another job fits under limit.
func (h *heldJobs) awaitRoom(ctx context.Context, limit int) error {
	return h.freed.Until(ctx, &h.mu, func() bool {
		total := 0
		for _, sizeBytes := range h.arriving {
			total += sizeBytes
		}
		return len(h.sequences) < limit && len(h.arriving) < arrivingJobs && total < arrivingBytes
	})
}
