package pace

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"
)

// Room counts what has arrived at a receiver and is not yet read, and shares the rest of a limit among its senders.
// It is safe for concurrent use.
type Room struct {
	limitBytes int
	heldBytes  atomic.Int64

	mu    sync.Mutex
	asked map[string]time.Time // when each sender last probed
}

func NewRoom(limitBytes int) *Room {
	return &Room{limitBytes: limitBytes, asked: map[string]time.Time{}}
}

// Add counts bytes that have arrived, or if negative, that were read. It returns how many are held then.
func (r *Room) Add(sizeBytes int) int { return int(r.heldBytes.Add(int64(sizeBytes))) }

// FreeFor is the answer to a sender's probe: the free bytes, divided among the recent senders.
func (r *Room) FreeFor(sender string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(r.asked, func(_ string, at time.Time) bool { return now.Sub(at) > staleAfter })
	r.asked[sender] = now
	return max(0, r.limitBytes-int(r.heldBytes.Load())) / len(r.asked)
}
