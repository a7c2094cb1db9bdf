// Package peercache joins a worker's prefix cache to those of its peers. It tells orchestrators which prefixes the worker holds,
// fetches a prefix when that is faster than computing it, and passes on the conversations of a worker that drains.
//
// It knows no model. The engine speaks to a peer's engine over a link that this package opens and times. A worker learns of a
// holder only from a job's hint, and finds an heir through a queue group, so no worker keeps a list of the others.
package peercache

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/transfer"
)

const (
	// maxLinks is how many peers a worker serves at once, and from how many it fetches. Their pieces share the memory of hand-offs.
	maxLinks = 4
	// sweepInterval is how often the labels are compared with the cache.
	sweepInterval = time.Second
)

// Key names a page of KV, with all the tokens before it and their tenant.
type Key = [32]byte

// Cache is an engine's prefix cache.
type Cache interface {
	Holds(Key) bool
	// SharesPrefixes is false if ServePrefix and Inherit would refuse.
	SharesPrefixes() bool
	// ServePrefix answers a peer's [Prompt.Fetch].
	ServePrefix(peer io.ReadWriter) error
	// Conversations yields the keys of each cached sequence, the most valuable first, with a function that gives it to a peer's Inherit.
	Conversations() iter.Seq2[[]Key, func(peer io.ReadWriter) error]
	Inherit(ctx context.Context, peer io.ReadWriter) error
}

// Member is what a worker brings to the exchange.
type Member struct {
	// Cache returns nil while the model is not loaded.
	Cache func() Cache
	// Kind is the same for all workers whose KV of the same tokens has the same bits, and for no others.
	Kind string
	// Inherits says that the worker takes the conversations of peers that drain, while its Cache shares prefixes.
	Inherits bool
}

// Config describes an Exchange.
type Config struct {
	Member
	Prefix         wire.Prefix
	Inbox, Replica string
	Transfers      *transfer.Endpoint
	// Announce sends the worker's heartbeat at once.
	Announce func()
	Log      *slog.Logger
}

// Exchange is one worker's end. It is safe for concurrent use.
type Exchange struct {
	conn   *nats.Conn
	config Config
	kind   string // a hash, which fits in a subject
	labels *labels
	turns  turns
	speeds *lru.Cache[string, speed] // by the holder's inbox

	fetching, serving *semaphore.Weighted
	isDraining        atomic.Bool
	requests          *nats.Subscription
	inheritances      *nats.Subscription // nil unless it can inherit

	ctx        context.Context
	stop       context.CancelFunc
	mu         sync.Mutex // guards inheritances, and orders a new goroutine and Close
	goroutines sync.WaitGroup
}

// request opens a link. The answer is an acceptance.
type request struct {
	Kind  string         `json:"kind"`
	Offer transfer.Offer `json:"offer"`
	// Ties is set if the sender passes on a conversation. Otherwise it fetches.
	Ties map[uint64]passedTie `json:"ties,omitempty"`
}

type acceptance struct {
	Inbox   string         `json:"inbox"`
	Replica string         `json:"replica"`
	Offer   transfer.Offer `json:"offer"`
	Refusal string         `json:"refusal,omitempty"`
}

// Start answers peers until Close.
func Start(conn *nats.Conn, config Config) (x *Exchange, err error) {
	x = &Exchange{
		conn: conn, config: config, kind: wire.HashBytes([]byte(config.Kind)), labels: newLabels(),
		turns:    turns{taken: map[uint64]bool{}},
		fetching: semaphore.NewWeighted(maxLinks), serving: semaphore.NewWeighted(maxLinks),
	}
	x.speeds, _ = lru.New[string, speed](maxSpeeds) // only a size of zero fails
	x.ctx, x.stop = context.WithCancel(context.Background())
	x.requests, err = conn.Subscribe(x.subjectOf(config.Inbox), x.onRequest)
	if err != nil {
		x.Close()
		return nil, fmt.Errorf("cannot subscribe to requests for prefixes: %w", err)
	}
	x.setHeir(x.canInherit())
	x.goroutines.Go(func() {
		for wait.Sleep(x.ctx, sweepInterval) == nil {
			x.labels.sweep(config.Cache())
			x.setHeir(x.canInherit())
		}
	})
	return x, nil
}

func (x *Exchange) subjectOf(inbox string) string {
	return x.config.Prefix.Internal("prefixes.worker." + inbox)
}
func (x *Exchange) heirsSubject() string { return x.config.Prefix.Internal("prefixes.heirs." + x.kind) }
func (x *Exchange) closeSubject(id string) string {
	return x.config.Prefix.Internal("prefixes.close." + id)
}

// Close ends the links that peers have opened.
func (x *Exchange) Close() {
	_ = x.requests.Unsubscribe() // fails only without a subscription, or on a closed connection
	x.mu.Lock()
	x.stop()
	x.mu.Unlock()
	x.setHeir(false)
	x.goroutines.Wait()
}

// News returns what the next announcement says. Announcements must leave in the order of the calls.
func (x *Exchange) News() *protocol.PrefixNews {
	news := x.labels.news()
	news.Kind = x.kind
	return news
}

// RepeatAll makes the next News the whole list.
func (x *Exchange) RepeatAll() { x.labels.repeatAll() }

func (x *Exchange) onRequest(message *nats.Msg) {
	x.mu.Lock()
	defer x.mu.Unlock()
	var r request
	switch cache := x.config.Cache(); {
	case json.Unmarshal(message.Data, &r) != nil || len(r.Ties) > protocol.MaxLabels:
		x.answer(message, acceptance{Refusal: "the request is malformed"})
	case r.Kind != x.kind:
		x.answer(message, acceptance{Refusal: "it has another model, KV type, kind of device or release"})
	case cache == nil || x.ctx.Err() != nil:
		x.answer(message, acceptance{Refusal: "its model is not loaded"})
	case r.Ties != nil && x.isDraining.Load():
		x.answer(message, acceptance{Refusal: "it is draining too"})
	case !x.serving.TryAcquire(1):
		x.answer(message, acceptance{Refusal: "it is busy with other peers"})
	default:
		x.goroutines.Go(func() {
			defer x.serving.Release(1)
			if err := x.serve(message, r, cache); err != nil && !errors.Is(err, errClosed) {
				x.config.Log.Debug("a peer's request for a prefix ended early", "error", err)
			}
		})
	}
}

func (x *Exchange) answer(message *nats.Msg, a acceptance) {
	a.Inbox, a.Replica = x.config.Inbox, x.config.Replica
	encoded, _ := json.Marshal(a) // strings cannot fail
	_ = message.Respond(encoded)  // the peer does without
}

// serve does what a peer asks. It ends with the time that it spent on sending, which also says that all went well.
func (x *Exchange) serve(message *nats.Msg, r request, cache Cache) error {
	l, err := x.accept(message, r)
	if err != nil {
		x.answer(message, acceptance{Refusal: err.Error()})
		return err
	}
	defer l.close()
	if r.Ties == nil {
		l.isHolder = true
		err = cache.ServePrefix(l)
	} else if err = cache.Inherit(l.ctx, l); err == nil {
		x.labels.inherit(r.Ties)
		x.config.Announce() // before the peer says that it has gone
	}
	if err == nil {
		err = binary.Write(l, binary.LittleEndian, l.writer.Busy())
	}
	return errors.Join(err, l.finish())
}
