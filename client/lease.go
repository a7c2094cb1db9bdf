package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/wait"
)

const (
	// requestTimeout bounds one request to a stream's worker, which may have died with it.
	requestTimeout = 30 * time.Second
	// maxPieces of KV may be on their way for all of a client's batches. More would only queue up in NATS.
	maxPieces = 4
	// pieceTimeout is how long a piece counts as on its way. After that it has probably arrived, and waits for memory.
	pieceTimeout = 5 * time.Second
)

// lease keeps a stream's KV on a worker. It is renewed until it is closed or abandoned.
type lease struct {
	wire.Lease
	client  *Client
	abandon context.CancelFunc
}

func (c *Client) hold(lifetime context.Context, held wire.Lease) *lease {
	lifetime, abandon := context.WithCancel(lifetime)
	go func() {
		for wait.Sleep(lifetime, wire.LeaseTTL/6) == nil && !c.conn.IsClosed() {
			_ = c.conn.Publish(c.prefix.Lease(held, wire.OpRenew), nil) // five more come before the lease expires
		}
	}()
	return &lease{Lease: held, client: c, abandon: abandon}
}

// close frees the stream. If the worker cannot be told, the lease expires.
func (l *lease) close() {
	l.abandon()
	ctx, cancel := context.WithTimeout(context.Background(), livenessInterval)
	defer cancel()
	_, _ = l.ask(ctx, wire.OpClose, nil)
}

// next returns the lease for the stream's next use.
func (l *lease) next(pass string) *wire.Lease {
	l.Turn++
	l.Pass = pass
	return new(l.Lease)
}

// begin starts the stream's next use with a request.
func (l *lease) begin(ctx context.Context, op string) (state wire.LeaseState, err error) {
	request, _ := json.Marshal(l.next("")) // strings and numbers cannot fail
	reply, err := l.ask(ctx, op, request)
	if err == nil {
		err = json.Unmarshal(reply, &state)
	}
	return state, err
}

// abort ends a transfer that has failed. That may be because ctx has ended, so it outlasts ctx, but only briefly.
func (l *lease) abort(ctx context.Context) (wire.LeaseState, error) {
	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cancelTimeout, cancel) })()
	return l.begin(grace, wire.OpAbort)
}

// ask keeps the subject, which is a secret, out of its errors.
func (l *lease) ask(ctx context.Context, op string, body []byte) ([]byte, error) {
	if op == wire.OpPull || op == wire.OpPush {
		if l.client.pieces.Acquire(ctx, 1) != nil {
			return nil, context.Cause(ctx)
		}
		release := sync.OnceFunc(func() { l.client.pieces.Release(1) })
		defer release()
		defer time.AfterFunc(pieceTimeout, release).Stop()
	}
	bounded, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := l.client.conn.RequestWithContext(bounded, l.client.prefix.Lease(l.Lease, op), body)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return nil, ErrStreamLost.Withf("the stream has expired, or its worker is gone: prefill it again")
	case err != nil && ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, fmt.Errorf("the stream's worker does not answer: %w", err)
	}
	return reply.Data, failureOf(reply)
}

// leaseIO pulls or pushes a lease's KV, in pieces that fit in a message.
type leaseIO struct {
	ctx    context.Context
	lease  *lease
	unread []byte
}

func (l *leaseIO) Read(into []byte) (n int, err error) {
	if len(l.unread) == 0 {
		l.unread, err = l.lease.ask(l.ctx, wire.OpPull, nil)
	}
	if err != nil {
		return 0, err
	}
	n = copy(into, l.unread)
	l.unread = l.unread[n:]
	return n, nil
}

func (l *leaseIO) Write(data []byte) (n int, err error) {
	for piece := range slices.Chunk(data, wire.LeasePieceBytes) {
		if _, err := l.lease.ask(l.ctx, wire.OpPush, piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}
