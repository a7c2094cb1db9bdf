package decode

import (
	"sync"

	"github.com/sluice/sluice/stages"
)

// outbox carries tokens from a thread that must not block to a goroutine that may. The job's max_tokens bounds it.
type outbox struct {
	mu      sync.Mutex
	waiting stages.Chunk
	filled  chan struct{} // closed after the last put
}

func newOutbox() *outbox { return &outbox{filled: make(chan struct{}, 1)} }

func (o *outbox) put(token int32, logprobs []stages.Logprob) {
	o.mu.Lock()
	o.waiting.Tokens = append(o.waiting.Tokens, token)
	o.waiting.Logprobs = append(o.waiting.Logprobs, logprobs...)
	o.mu.Unlock()
	select {
	case o.filled <- struct{}{}:
	default:
	}
}

func (o *outbox) close() { close(o.filled) }

// drain sends whatever has gathered as one chunk, again and again, until the outbox is closed and empty.
func (o *outbox) drain(send func(stages.Chunk) error) error {
	var chunk stages.Chunk
	for range o.filled {
		o.mu.Lock()
		chunk, o.waiting = o.waiting, stages.Chunk{Tokens: chunk.Tokens[:0], Logprobs: chunk.Logprobs[:0]}
		o.mu.Unlock()
		if len(chunk.Tokens) == 0 {
			continue
		}
		if err := send(chunk); err != nil {
			return err
		}
	}
	return nil
}
