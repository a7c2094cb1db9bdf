// Package split joins the parts of a model that is split by layers.
//
// Every part announces its whole state to all others, and acts on what it hears. The part with layer 0, the leader,
// claims free followers whose ranges continue its own, by listing them. A follower takes one claim at a time. Each part
// offers a link to the next, and the last one to the leader. A ring is never mended: whatever goes wrong ends it for all
// its parts, and the leader claims followers afresh.
//
// What travels on the links is the engines' matter.
package split

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/transfer"
)

// Parts tell time in their own beats, so one that was paused does not take the others for dead.
const (
	// deadBeats of silence (1.6 to 2 s) make a part count as dead.
	deadBeats = 5
	// choreBeats pass between two readings of the engine's figures.
	choreBeats = 5
	// helloWait passes before the first beat. In it the parts that are there answer a newcomer.
	helloWait = 100 * time.Millisecond
	maxPeers  = 1024
	// heardMessages may wait for the loop. NATS drops more, and later announcements make up for them.
	heardMessages = 4 * maxPeers
	maxFaultBytes = 500
	flushTimeout  = time.Second
)

// Engine is what computes a part's layers.
type Engine interface {
	// Join puts the engine among members. It sends its messages to the next part with send, which takes them over and
	// does not wait for that part.
	Join(members []protocol.Part, send func(message []byte)) (Link, error)
	// Context is the most tokens that a sequence may have in the ring that a leader has joined.
	Context() int
	// IsBusy reports whether a leader has jobs.
	IsBusy() bool
	Figures() *metrics.Engine
	// Err says why the engine cannot compute, for as long as it cannot.
	Err() error
}

// Link is an engine's place in one ring.
type Link interface {
	// Deliver takes over the previous part's next message. An error ends the ring.
	Deliver(message []byte, hop metrics.Edge) error
	// Done is closed if the engine gives up the ring, and Err then says why.
	Done() <-chan struct{}
	Err() error
	// Close is the last call. The cause is protocol.ErrPartLost, protocol.ErrPartLeft or protocol.ErrLost.
	Close(cause error)
}

// Config describes a part.
type Config struct {
	// Self has the part's names, model and layers.
	Self      protocol.Part
	Engine    Engine
	Transport transfer.Config
	Clock     wire.Clock
	Log       *slog.Logger
}

// Part is this process's part. It is safe for concurrent use.
type Part struct {
	conn   *nats.Conn
	prefix wire.Prefix
	engine Engine
	links  *links
	log    *slog.Logger

	ctx          context.Context
	stop         context.CancelFunc
	subscription *nats.Subscription
	goroutines   sync.WaitGroup
	drain        chan struct{} // closed by Drain
	drainOnce    sync.Once
	drained      chan struct{} // closed once a draining part is free
	said         atomic.Pointer[protocol.Part]
	figures      atomic.Pointer[metrics.Engine] // not yet announced

	// Only the loop uses these.
	self  protocol.Part
	peers map[protocol.PartID]*peer
	beats int
	seat  *seat // nil while the part is free
	// claimBeat is the first at which a leader may claim. Until then it hears who is there.
	claimBeat int
	// refusal is why an engine would not join the last ring, which the next one will probably repeat.
	refusal string
}

type peer struct {
	protocol.Part
	heardBeat int
}

// Start announces a part on conn, which need not be connected yet. The caller must Close it.
func Start(conn *nats.Conn, config Config) (*Part, error) {
	prefix := wire.Prefix(config.Transport.Prefix)
	p := &Part{
		conn: conn, prefix: prefix, engine: config.Engine, log: cmp.Or(config.Log, slog.New(slog.DiscardHandler)),
		links: &links{conn: conn, prefix: prefix, clock: config.Clock, endpoint: transfer.New(conn, config.Transport)},
		drain: make(chan struct{}), drained: make(chan struct{}), self: config.Self, peers: map[protocol.PartID]*peer{}, claimBeat: 1,
	}
	p.self.Version, p.self.ID, p.self.State = protocol.Version, protocol.PartID(wire.NewID()), protocol.PartJoining
	messages := make(chan *nats.Msg, heardMessages)
	var err error
	if p.subscription, err = conn.ChanSubscribe(prefix.Parts(), messages); err != nil {
		return nil, fmt.Errorf("cannot subscribe to %s: %w", prefix.Parts(), err)
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.self.Hello = true
	p.announce()
	p.goroutines.Go(func() { p.loop(messages) })
	p.goroutines.Go(p.doChores)
	return p, nil
}

// Said returns the part's last announcement.
func (p *Part) Said() *protocol.Part { return p.said.Load() }

// Drain asks to leave, and returns when the part's ring has let it go, or ctx has ended. The ring takes no new jobs,
// and finishes those it has. If another part could take this one's place, they are handed on at once.
func (p *Part) Drain(ctx context.Context) {
	p.drainOnce.Do(func() { close(p.drain) })
	select {
	case <-p.drained:
	case <-p.ctx.Done():
	case <-ctx.Done():
	}
}

// Close leaves now. The ring's jobs move on, which does not count against their attempts.
func (p *Part) Close() {
	p.stop()
	p.goroutines.Wait()
	p.links.endpoint.Close()
}

func (p *Part) loop(messages <-chan *nats.Msg) {
	ticker := time.NewTicker(helloWait)
	defer ticker.Stop()
	drain, drained := p.drain, sync.OnceFunc(func() { close(p.drained) })
	for {
		mustSpeak := false
		select {
		case message := <-messages:
			mustSpeak = p.hear(message.Data)
		case <-ticker.C:
			ticker.Reset(wire.BeatInterval)
			p.beat()
			mustSpeak = true
		case <-p.seat.failed():
			p.leave(p.seat.failure())
		case <-drain:
			drain, p.self.Draining, mustSpeak = nil, true, true
		case <-p.ctx.Done():
			p.end()
			return
		}
		if changed := p.act(); changed || mustSpeak {
			p.announce()
		}
		if p.self.Draining && p.seat == nil {
			drained()
		}
	}
}

// hear notes an announcement, and reports whether it asks for ours.
func (p *Part) hear(message []byte) (isHello bool) {
	said, err := protocol.DecodePart(message)
	switch {
	case err != nil:
		p.log.Warn("dropped a message", "error", err)
	case said.ID != p.self.ID && (len(p.peers) < maxPeers || p.peers[said.ID] != nil):
		said.Engine = nil
		said.Draining = said.Draining || said.Gone
		p.peers[said.ID] = &peer{said, p.beats}
		return said.Hello
	}
	return false
}

func (p *Part) beat() {
	p.beats++
	if cause := p.checkSeat(); cause != nil {
		p.leave(cause)
	}
	maps.DeleteFunc(p.peers, func(id protocol.PartID, other *peer) bool {
		return p.isSilent(other) && !slices.Contains(p.self.Membership.Members, id)
	})
}

func (p *Part) isSilent(other *peer) bool { return p.beats-other.heardBeat >= deadBeats }

// others lists the peers in an order that does not change.
func (p *Part) others() (others []*protocol.Part) {
	for _, id := range slices.Sorted(maps.Keys(p.peers)) {
		if other := p.peers[id]; !p.isSilent(other) {
			others = append(others, &other.Part)
		}
	}
	return others
}

// act takes every step that the announcements so far allow, and reports whether the others must hear of one.
func (p *Part) act() (changed bool) {
	p.self.Fault = ""
	if err := p.engine.Err(); err != nil {
		p.self.Fault = wire.Clip(err.Error(), maxFaultBytes)
	}
	if cause := p.whySeatIsLost(); cause != nil {
		p.leave(cause)
	}
	before, state := p.self.Membership, p.self.State
	switch {
	case p.seat != nil || p.self.Draining || p.self.Fault != "":
	case p.self.Leads():
		p.claim()
	default:
		p.takeClaim()
	}
	if p.seat != nil && p.seat.link == nil {
		p.joinIfReady()
	}
	p.updateState()
	return before.Ring != p.self.Membership.Ring || before.Joined != p.self.Membership.Joined || state != p.self.State
}

func (p *Part) updateState() {
	before := p.self.State
	switch p.self.State = p.state(); {
	case p.self.State == before:
	case p.self.State == "":
		p.refusal = ""
		p.log.Info("the ring is whole", "parts", p.describeSeat())
	case p.self.IsFaulty():
		p.log.Warn("this part cannot serve", "layers", p.self.Range(), "reason", p.self.State)
	case p.self.State == protocol.PartSpare:
		p.log.Info("this part is a spare: the parts that it would join are in another ring", "layers", p.self.Range())
	}
}

func (p *Part) state() string {
	switch {
	case p.self.Fault != "":
		return p.self.Fault
	case p.self.Draining || p.seat != nil && p.isDraining():
		return protocol.PartDraining
	case p.seat != nil && p.member(0).Membership.Joined:
		return ""
	case p.seat != nil || p.beats == 0:
		return cmp.Or(p.refusal, protocol.PartJoining)
	}
	state := whyAlone(&p.self, p.others())
	if state == protocol.PartJoining {
		return cmp.Or(p.refusal, state)
	}
	return state
}

func (p *Part) announce() {
	if p.seat != nil {
		p.self.Membership.Pieces, p.self.Membership.Blocked = p.seat.out.writer.Activity()
	}
	p.said.Store(new(p.self))
	if !p.conn.IsConnected() {
		return // it would be stale by the time it was sent
	}
	said := p.self
	said.Engine, p.self.Hello = p.figures.Swap(nil), false
	message, err := json.Marshal(said)
	if err == nil {
		err = p.conn.Publish(p.prefix.Parts(), message)
	}
	if err != nil {
		p.log.Warn("cannot announce the part", "error", err)
	}
}

func (p *Part) end() {
	_ = p.subscription.Unsubscribe() // fails only on a closed connection
	p.self.Draining, p.self.Gone = true, true
	if p.seat != nil {
		p.leave(protocol.ErrPartLeft.Withf("%s was stopped", p.self.Replica))
	} else {
		p.announce()
	}
	if p.conn.IsConnected() {
		_ = p.conn.FlushTimeout(flushTimeout) // if it is not heard, silence says the same
	}
}

// doChores does for a follower what a leader's worker does: the things that may be slow.
func (p *Part) doChores() {
	if p.Said().Leads() {
		return
	}
	ticker := time.NewTicker(choreBeats * wire.BeatInterval)
	defer ticker.Stop()
	for {
		p.links.endpoint.Sweep()
		p.figures.Store(p.engine.Figures())
		select {
		case <-ticker.C:
		case <-p.ctx.Done():
			return
		}
	}
}
