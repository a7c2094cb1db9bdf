// Package lease holds a worker's leases, which package client calls streams: sequences that outlive their jobs, for
// as long as their client renews them. Package wire describes the protocol.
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
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/stages/internal/generation"
)

var (
	errGone       = client.ErrStreamLost.Withf("the stream has expired or was closed: prefill it again")
	errOutOfStep  = client.ErrStreamLost.Withf("the worker's stream is not in the state that its client knows: prefill it again")
	errSuperseded = client.ErrCancelled.Withf("the stream has gone on to something else")
)

// Table is the leases of one engine. It is safe for concurrent use.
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
	entries map[string]*entry
}

// entry is one lease. Table.mu guards the fields below inUse.
type entry struct {
	sequence     *engine.Sequence
	subscription *nats.Subscription
	requests     errgroup.Group // those that may wait; they end with the lease's use
	inUse        chan struct{}  // holds a token while somebody has the sequence

	renewed     time.Time
	turn, edits int
	interrupt   context.CancelCauseFunc // ends the latest use
	transfer    *transfer               // the latest
}

// New returns an empty table. The caller must Close it before the engine.
func New(e *engine.Engine) *Table {
	t := &Table{engine: e, entries: map[string]*entry{}}
	t.ctx, t.stop = context.WithCancel(context.Background())
	return t
}

// Serve says where the leases' subjects are. It must be called once, before any lease is opened.
func (t *Table) Serve(conn *nats.Conn, prefix wire.Prefix, worker string) {
	t.conn, t.prefix, t.worker = conn, prefix, worker
	t.goroutines.Go(func() {
		for wait.Sleep(t.ctx, wire.LeaseTTL/10) == nil {
			t.Expire(time.Now())
		}
	})
}

// Open takes over a sequence, even after an error, under the given lease.
func (t *Table) Open(ctx context.Context, lease wire.Lease, sequence *engine.Sequence) (err error) {
	t.drop(lease.ID) // of an attempt that failed in a later stage
	defer func() {
		if err != nil {
			sequence.Release()
		}
	}()
	if err := sequence.MakeEditable(ctx); err != nil {
		return coded(err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.ctx.Err() != nil || t.entries[lease.ID] != nil:
		return errSuperseded
	case len(t.entries) >= wire.MaxLeases:
		return client.ErrOverloaded.Withf("the worker holds %d streams, which is its limit: close some", wire.MaxLeases)
	}
	s := &entry{sequence: sequence, inUse: make(chan struct{}, 1), renewed: time.Now(), interrupt: func(error) {}}
	s.requests.SetLimit(maxRequests)
	lease.Worker = t.worker
	s.subscription, err = t.conn.Subscribe(t.prefix.Lease(lease, "*"), func(request *nats.Msg) { t.answer(lease.ID, request) })
	if err != nil {
		return err
	}
	t.entries[lease.ID] = s
	return s.subscription.SetPendingLimits(pendingRequests, pendingBytes)
}

// Use lends act the lease's sequence, in the state that lease describes. A later turn ends act's context.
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

// acquire ends the lease's present use and waits for its sequence. The caller must call done.
func (t *Table) acquire(ctx context.Context, lease wire.Lease) (_ *entry, _ context.Context, done func(), _ error) {
	ctx, cancel := context.WithCancelCause(ctx)
	t.mu.Lock()
	s := t.entries[lease.ID]
	switch {
	case s == nil:
		cancel(errGone)
	case lease.Turn < s.turn:
		cancel(errSuperseded)
	case ctx.Err() == nil:
		s.interrupt(errSuperseded)
		s.turn, s.interrupt, s.renewed = lease.Turn, cancel, time.Now()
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

func (t *Table) rewind(s *entry, lease wire.Lease) error {
	if t.state(s).Edits != lease.Edits || s.sequence.Rewind(lease.Positions) != nil {
		return errOutOfStep
	}
	return nil
}

func (t *Table) state(s *entry) (state wire.LeaseState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state.Layers, state.Heads, state.Dim = t.engine.KVShape()
	state.Edits = s.edits
	return state
}

// IsEmpty reports whether no lease is open.
func (t *Table) IsEmpty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.entries) == 0
}

// Expire drops the leases whose clients, at that time, have been silent for too long.
func (t *Table) Expire(now time.Time) {
	t.dropWhere(func(_ string, s *entry) bool { return now.Sub(s.renewed) > wire.LeaseTTL })
}

func (t *Table) drop(id string) {
	t.dropWhere(func(other string, _ *entry) bool { return other == id })
}

// dropWhere frees leases. It releases their sequences without t.mu, since that waits for the engine's loop.
func (t *Table) dropWhere(isDropped func(id string, s *entry) bool) {
	var dropped []*entry
	t.mu.Lock()
	for id, s := range t.entries {
		if isDropped(id, s) {
			delete(t.entries, id)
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

func (t *Table) Close() {
	t.stop()
	t.dropWhere(func(string, *entry) bool { return true })
	t.goroutines.Wait()
}

// coded is generation.Coded for a lease, which is lost with its engine.
func coded(err error) error {
	if _, ok := errors.AsType[*client.Error](err); ok { // an edit that was cut short is cancelled, not invalid
		return err
	}
	if errors.Is(err, engine.ErrClosed) {
		return errGone
	}
	return generation.Coded(err)
}
