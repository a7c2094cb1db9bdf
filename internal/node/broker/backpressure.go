package broker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// aheadBytes may come in by the port before this process's own connections must have caught up.
	aheadBytes = 2 << 20
	// catchUpTimeout bounds the wait, since a handler may be waiting for a message that is held back.
	catchUpTimeout = 250 * time.Millisecond
)

// backpressure keeps outside senders from getting far ahead of this process's subscriptions.
type backpressure struct {
	catchingUp    sync.Mutex
	admittedBytes int // since the last catchUp

	mu    sync.Mutex
	conns []*nats.Conn
}

// watch adds one of this process's connections.
func (b *backpressure) watch(conn *nats.Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.conns = append(slices.DeleteFunc(b.conns, (*nats.Conn).IsClosed), conn)
}

// admit waits until so many bytes may go to the server. A lone small message, such as a token, never waits.
func (b *backpressure) admit(sizeBytes int) {
	if sizeBytes < smallReadBytes {
		return
	}
	b.catchingUp.Lock()
	defer b.catchingUp.Unlock()
	if b.admittedBytes >= aheadBytes {
		b.catchUp()
		b.admittedBytes = 0
	}
	b.admittedBytes += sizeBytes
}

// catchUp returns once the handlers of all connections have had what the server holds for them.
func (b *backpressure) catchUp() {
	ctx, cancel := context.WithTimeout(context.Background(), catchUpTimeout)
	defer cancel()
	b.mu.Lock()
	conns := slices.Clone(b.conns)
	b.mu.Unlock()
	for _, conn := range conns {
		handled := make(chan struct{})
		if !conn.IsConnected() || conn.FlushWithContext(ctx) != nil || conn.Barrier(func() { close(handled) }) != nil {
			continue
		}
		select {
		case <-handled:
		case <-ctx.Done():
		}
	}
}
