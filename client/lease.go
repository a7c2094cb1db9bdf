package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
)

const (
	// requestTimeout bounds one request to a stream's worker, which may have died with it.
	requestTimeout = 30 * time.Second
	// maxPieces of KV may be on their way for all of a client's batches. More would only queue up in NATS.
	maxPieces = 4
	// pieceTimeout is how long a piece counts as on its way. After that it has probably arrived, and waits for memory.
	pieceTimeout = 5 * time.Second
)

// lease is a stream's place on a worker. It is renewed until it is closed or abandoned.
type lease struct {
	wire.Lease
	client  *Client
	abandon context.CancelFunc
}

// hold renews a lease until life ends.
func (c *Client) hold(life context.Context, held wire.Lease) *lease {
	life, abandon := context.WithCancel(life)
	go func() {
		ticker := time.NewTicker(wire.LeaseTTL / 6)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				if errors.Is(c.conn.Publish(c.prefix.Lease(held, wire.OpRenew), nil), nats.ErrConnectionClosed) {
					return
				}
			case <-life.Done():
				return
			}
		}
	}()
	return &lease{Lease: held, client: c, abandon: abandon}
}

// close frees the stream. If the worker cannot be told, the lease expires.
func (l *lease) close() {
	l.abandon()
	ctx, cancel := context.WithTimeout(context.Background(), quietSpell)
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
	body, err := json.Marshal(l.next(""))
	if err != nil {
		return state, err
	}
	if body, err = l.ask(ctx, op, body); err != nil {
		return state, err
	}
	return state, json.Unmarshal(body, &state)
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
		done, err := l.client.awaitLink(ctx)
		if err != nil {
			return nil, err
		}
		defer done()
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

// awaitLink waits for a piece's turn. The caller must call done.
func (c *Client) awaitLink(ctx context.Context) (done func(), _ error) {
	select {
	case c.pieces <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	release := func() { <-c.pieces }
	timer := time.AfterFunc(pieceTimeout, release)
	return func() {
		if timer.Stop() {
			release()
		}
	}, nil
}

// puller reads what a worker sends after OpRead.
type puller struct {
	pull  func() ([]byte, error)
	piece []byte
}

func (p *puller) Read(into []byte) (n int, err error) {
	if len(p.piece) == 0 {
		if p.piece, err = p.pull(); err != nil {
			return 0, err
		}
	}
	n = copy(into, p.piece)
	p.piece = p.piece[n:]
	return n, nil
}

// pusher writes to a worker, in pieces that fit in a message.
type pusher func(piece []byte) error

func (push pusher) Write(data []byte) (n int, err error) {
	for n < len(data) {
		piece := data[n:min(len(data), n+wire.LeasePieceBytes)]
		if err := push(piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}
