package queue

import (
	"context"
	"sync"
)

// Small jobs are taken while others are still on their way to the orchestrator, up to these limits.
// They are low, since nobody counts that memory yet, and so that orchestrators share a short queue.
const (
	arrivingJobs  = 16
	arrivingBytes = 64 << 10
)

// heldJobs are the jobs that this process has taken and not yet answered. One goroutine adds.
type heldJobs struct {
	mu        sync.Mutex
	sequences map[uint64]bool
	arriving  map[uint64]int // the sizes of those that the orchestrator has yet to admit
	empty     chan struct{}  // closed while there are none
	freed     chan struct{}  // signals the goroutine that adds
}

func newHeldJobs() *heldJobs {
	h := &heldJobs{sequences: map[uint64]bool{}, arriving: map[uint64]int{}, empty: make(chan struct{}), freed: make(chan struct{}, 1)}
	close(h.empty)
	return h
}

// add reports whether the job is new.
func (h *heldJobs) add(sequence uint64, sizeBytes int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sequences[sequence] {
		return false
	}
	if len(h.sequences) == 0 {
		h.empty = make(chan struct{})
	}
	h.sequences[sequence], h.arriving[sequence] = true, sizeBytes
	return true
}

func (h *heldJobs) admit(sequence uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.arriving, sequence)
	h.signal()
}

func (h *heldJobs) remove(sequence uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.sequences, sequence)
	delete(h.arriving, sequence)
	if len(h.sequences) == 0 {
		close(h.empty)
	}
	h.signal()
}

func (h *heldJobs) signal() {
	select {
	case h.freed <- struct{}{}:
	default:
	}
}

func (h *heldJobs) none() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.empty
}

// waitForRoom reports true once another job fits under limit, or false once ctx has ended.
func (h *heldJobs) waitForRoom(ctx context.Context, limit int) bool {
	for !h.hasRoom(limit) {
		select {
		case <-h.freed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (h *heldJobs) hasRoom(limit int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	total := 0
	for _, sizeBytes := range h.arriving {
		total += sizeBytes
	}
	return len(h.sequences) < limit && len(h.arriving) < arrivingJobs && total < arrivingBytes
}
