package node

import (
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/disktable"
)

// The compute threads spin between steps. Neither a finished read nor a message may wait for one of them to yield.
const messageThreads = 2

// tuning is what the models of a process need of the Go runtime. It is safe for concurrent use.
type tuning struct {
	mu               sync.Mutex
	threads, readers int // the models take turns, so these are the most of any one
	heapBytes        int64
	isApplied        bool
}

// addEngine allows for an engine, without its heap.
func (t *tuning) addEngine(info engine.Info, config engine.Config) {
	t.mu.Lock()
	defer t.mu.Unlock()
	readers := config.Experts.AllReaders()
	if info.Budget.TableBytes > 0 {
		readers += disktable.Readers
	}
	t.threads, t.readers = max(t.threads, info.Threads), max(t.readers, readers)
}

// addHeap takes effect at once after apply. bytes may be negative.
func (t *tuning) addHeap(bytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.heapBytes += bytes
	if t.isApplied {
		debug.SetMemoryLimit(t.heapBytes)
	}
}

func (t *tuning) heap() (bytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.heapBytes
}

func (t *tuning) apply() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.isApplied = true
	runtime.GOMAXPROCS(t.threads + t.readers + messageThreads)
	debug.SetMemoryLimit(t.heapBytes)
}
