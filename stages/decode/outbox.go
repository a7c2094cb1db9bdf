package decode

import (
	"context"
	"sync"

	"github.com/sluice/sluice/internal/wire/outputs"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/stages"
)

// A sequence pauses for a slow stage when this much waits.
const (
	maxWaitingHiddenBytes = 128 << 10
	maxWaitingBytes       = 8 << 10 // of tokens and their log-probabilities
)

// outbox carries tokens from the engine's loop, which must not block, to a goroutine that may.
type outbox struct {
	mu           sync.Mutex
	waiting      stages.Chunk
	waitingBytes int           // without the hidden states
	filled       chan struct{} // closed after the last put
	emptied      chan struct{}
}

func newOutbox() *outbox {
	return &outbox{filled: make(chan struct{}, 1), emptied: make(chan struct{}, 1)}
}

// put adds a token. It keeps the slice hidden, which may be nil.
func (o *outbox) put(token int32, logprobs []stages.Logprob, hidden []float32) (hasRoom bool) {
	defer wait.Signal(o.filled)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.waiting.Tokens = append(o.waiting.Tokens, token)
	o.waiting.Logprobs = append(o.waiting.Logprobs, logprobs...)
	if hidden != nil {
		o.waiting.Hidden = append(o.waiting.Hidden, hidden)
	}
	o.waitingBytes += outputs.SizeBytes(&stages.Chunk{Tokens: []int32{token}, Logprobs: logprobs})
	return o.waitingBytes < maxWaitingBytes && 4*len(hidden)*len(o.waiting.Hidden) < maxWaitingHiddenBytes
}

func (o *outbox) awaitEmpty(ctx context.Context) error {
	for {
		o.mu.Lock()
		isEmpty := len(o.waiting.Tokens) == 0
		o.mu.Unlock()
		if isEmpty {
			return nil
		}
		if err := wait.For(ctx, o.emptied); err != nil {
			return err
		}
	}
}

func (o *outbox) close() { close(o.filled) }

// drain sends whatever has gathered as one chunk, again and again, until the outbox is closed and empty.
func (o *outbox) drain(send func(stages.Chunk) error) error {
	var chunk stages.Chunk
	for range o.filled {
		o.mu.Lock()
		chunk, o.waiting = o.waiting, stages.Chunk{Tokens: chunk.Tokens[:0], Logprobs: chunk.Logprobs[:0]}
		o.waitingBytes = 0
		o.mu.Unlock()
		wait.Signal(o.emptied)
		if len(chunk.Tokens) == 0 {
			continue
		}
		if err := send(chunk); err != nil {
			return err
		}
	}
	return nil
}
