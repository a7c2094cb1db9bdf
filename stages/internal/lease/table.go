// Package lease holds a worker's streams: sequences that outlive their jobs, for as long as their client
// renews them. Package wire describes the protocol.
package lease

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/stages/internal/generation"
)

var (
	errGone       = client.ErrStreamLost.Withf("the stream has expired or was closed: prefill it again")
	errOutOfStep  = client.ErrStreamLost.Withf("the worker's stream is not in the state that its client knows: prefill it again")
	errSuperseded = client.ErrCancelled.Withf("the stream has gone on to something else")
)

// Table is the streams of one engine. It is safe for concurrent use.
type Table struct {
	engine *engine.Engine
	conn   *nats.Conn
	prefix wire.Prefix
	worker string // its inbox

	ctx        context.Context
	stop       context.CancelFunc
	goroutines sync.WaitGroup

	sendMu sync.Mutex // held while a pulled piece is on the link

	mu      sync.Mutex
	streams map[string]*stream
}

// stream is one lease. Table.mu guards the fields below inUse.
type stream struct {
	sequence     *engine.Sequence
	subscription *nats.Subscription
	requests     errgroup.Group // those that may wait; they end with the stream's use
	inUse        chan struct{}  // holds a token while somebody has the sequence

	heard       time.Time
	turn, edits int
	interrupt   context.CancelCauseFunc // ends the latest use
	transfer    *transfer               // the latest
}

// New returns an empty table. The caller must Close it before the engine.
func New(e *engine.Engine) *Table {
	t := &Table{engine: e, streams: map[string]*stream{}}
	t.ctx, t.stop = context.WithCancel(context.Background())
	return t
}

// Serve says where the streams' subjects are. It must be called once, before any stream is opened.
func (t *Table) Serve(conn *nats.Conn, prefix wire.Prefix, worker string) {
	t.conn, t.prefix, t.worker = conn, prefix, worker
	t.goroutines.Go(func() {
		ticker := time.NewTicker(wire.LeaseTTL / 10)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				t.Expire(time.Now())
			case <-t.ctx.Done():
				return
			}
		}
	})
}

// Open takes over a sequence, even after an error, as the stream that lease names.
func (t *Table) Open(ctx context.Context, lease wire.Lease, sequence *engine.Sequence) (err error) {
	t.drop(lease.ID) // of an attempt that failed in a later stage
	defer func() {
		if err != nil {
			sequence.Release()
		}
	}()
	if err := sequence.Pin(ctx); err != nil {
		return coded(err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.ctx.Err() != nil || t.streams[lease.ID] != nil:
		return errSuperseded
	case len(t.streams) >= wire.MaxLeases:
		return client.ErrOverloaded.Withf("the worker holds %d streams, which is its limit: close some", wire.MaxLeases)
	}
	s := &stream{sequence: sequence, inUse: make(chan struct{}, 1), heard: time.Now(), interrupt: func(error) {}}
	s.requests.SetLimit(maxRequests)
	lease.Worker = t.worker
	if s.subscription, err = t.conn.Subscribe(t.prefix.Lease(lease, "*"), func(request *nats.Msg) { t.answer(lease.ID, request) }); err != nil {
		return err
	}
	t.streams[lease.ID] = s
	return s.subscription.SetPendingLimits(pendingRequests, pendingBytes)
}

// Use lends act the stream's sequence, in the state that lease describes. A later turn ends act's context.
func (t *Table) Use(ctx context.Context, lease wire.Lease, act func(context.Context, *engine.Sequence) error) error {
	s, ctx, done, err := t.acquire(ctx, lease)
	if err != nil {
		return err
	}
	defer done()
	if err := t.rewind(s, lease); err != nil {
		return err
	}
	err = act(ctx, s.sequence)
	if err != nil && ctx.Err() == nil {
		_ = s.sequence.Rewind(lease.Positions) // frees memory early; the next use does it anyway
	}
	return coded(err)
}

// acquire ends the stream's present use and waits for its sequence. The caller must call done.
func (t *Table) acquire(ctx context.Context, lease wire.Lease) (_ *stream, _ context.Context, done func(), _ error) {
	ctx, cancel := context.WithCancelCause(ctx)
	t.mu.Lock()
	s := t.streams[lease.ID]
	switch {
	case s == nil:
		cancel(errGone)
	case lease.Turn < s.turn:
		cancel(errSuperseded)
	case ctx.Err() == nil:
		s.interrupt(errSuperseded)
		s.turn, s.interrupt, s.heard = lease.Turn, cancel, time.Now()
	}
	t.mu.Unlock()
	if ctx.Err() == nil {
		select {
		case s.inUse <- struct{}{}:
			if ctx.Err() == nil {
				return s, ctx, func() { cancel(nil); <-s.inUse }, nil
			}
			<-s.inUse
		case <-ctx.Done():
		}
	}
	cancel(nil)
	return nil, nil, nil, context.Cause(ctx)
}

func (t *Table) rewind(s *stream, lease wire.Lease) error {
	if t.state(s).Edits != lease.Edits || s.sequence.Rewind(lease.Positions) != nil {
		return errOutOfStep
	}
	return nil
}

func (t *Table) state(s *stream) (state wire.LeaseState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state.Layers, state.Heads, state.Dim = t.engine.KVShape()
	state.Edits = s.edits
	return state
}

// Expire drops the streams whose clients, at that time, have been silent for too long.
func (t *Table) Expire(now time.Time) {
	t.dropWhere(func(_ string, s *stream) bool { return now.Sub(s.heard) > wire.LeaseTTL })
}

// drop frees a stream, if there is one of that id.
func (t *Table) drop(id string) {
	t.dropWhere(func(other string, _ *stream) bool { return other == id })
}

// dropWhere frees streams. It releases their sequences without t.mu, since that waits for the engine's loop.
func (t *Table) dropWhere(isDropped func(id string, s *stream) bool) {
	var dropped []*stream
	t.mu.Lock()
	for id, s := range t.streams {
		if isDropped(id, s) {
			delete(t.streams, id)
			s.interrupt(errGone)
			dropped = append(dropped, s)
		}
	}
	t.mu.Unlock()
	for _, s := range dropped {
		_ = s.subscription.Unsubscribe() // fails only on a closed connection
		s.sequence.Release()
	}
}

// Close drops every stream.
func (t *Table) Close() {
	t.stop()
	t.dropWhere(func(string, *stream) bool { return true })
	t.goroutines.Wait()
}

// coded is generation.Coded for a lease, which is lost with its engine.
func coded(err error) error {
	if errors.Is(err, engine.ErrClosed) {
		return errGone
	}
	return generation.Coded(err)
}
