// Package split joins the parts of a model that is split by layers.
//
// Every part announces its whole status to all that listen (see subjects.go). The part with layer 0, the leader, claims free followers whose
// ranges continue its own, by listing them. A follower accepts one claim at a time. Each part offers a link to the next,
// and the last one to the leader, which closes the ring. Any fault ends a ring for all its parts, and the leader claims
// followers again. Package engine/ring defines what travels on the links.
package split

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/transfer"
)

const (
	figuresInterval = 5 * wire.BeatInterval
	// helloWait is the time before the first beat, in which the running parts answer a new part's hello.
	helloWait = 100 * time.Millisecond
	maxPeers  = 1024
	// heardMessages bounds the announcements that wait for the loop. NATS drops more, and later ones replace them.
	heardMessages = 4 * maxPeers
	maxFaultBytes = 500
	flushTimeout  = time.Second
)

type Engine interface {
	// Join puts the engine in a ring of members. The engine sends its messages to the next part with send, which owns them from
	// then on, and does not wait for that part.
	Join(members []*protocol.PartStatus, send func(message []byte)) (Link, error)
	// Context is the most tokens that a sequence may have in the ring that a leader has joined.
	Context() int
	// Detail is the part's protocol.PartStatus.Detail, which changes with the engine's memory.
	Detail() json.RawMessage
	Snapshot() *metrics.Engine
	// Err says why the engine cannot compute, for as long as it cannot.
	Err() error
}

// Link is an engine's place in one ring.
type Link interface {
	// Deliver gives the engine the previous part's next message, which it then owns. An error ends the ring.
	Deliver(message []byte, hop metrics.Edge) error
	// OnBreak calls f if the engine gives up the ring.
	OnBreak(f func(cause error))
	// Close is the last call. The cause is protocol.ErrPartLost, protocol.ErrPartLeft or protocol.ErrLost.
	Close(cause error)
}

type Config struct {
	Self      protocol.PartStatus // its names, model and layers
	Engine    Engine
	Transport transfer.Config
	Clock     wire.Clock
	Log       *slog.Logger
	// Group is set for a part of package auto. It returns the part's group, and why that cannot form a ring, if it knows.
	Group func() (name, reason string)
}

// Participant is this process's part. It is safe for concurrent use.
type Participant struct {
	config   Config
	conn     *nats.Conn
	prefix   wire.Prefix
	endpoint *transfer.Endpoint

	ctx           context.Context
	stop          context.CancelFunc
	goroutines    sync.WaitGroup
	draining      context.Context // ends with Drain
	startDraining context.CancelFunc
	drained       chan struct{} // closed once a draining part is free
	refresh       chan struct{} // asks for an announcement
	status        atomic.Pointer[protocol.PartStatus]
	figures       atomic.Pointer[metrics.Engine] // not yet announced
	jobs          atomic.Int64                   // running in the stages that were given to Lead

	// Only the loop uses these.
	self       protocol.PartStatus
	peers      map[protocol.PartID]*peer
	beats      int             // silence is counted in these, so a paused part takes no other for dead
	membership *membership     // nil while the part is free, as is failed
	failed     <-chan struct{} // closed when a link or the engine has failed
	// claimBeat is the first beat at which a leader may claim. Until then it learns who is there.
	claimBeat int
	// refusal is why an engine would not join the last ring. It is shown as the state, since the next try will probably fail too.
	refusal string
	// groupReason is the last from Config.Group.
	groupReason string
	subjects
}

type peer struct {
	protocol.PartStatus
	heardBeat int
}

// Start announces a part on conn, which need not be connected yet. The caller must Close it.
func Start(conn *nats.Conn, config Config) (*Participant, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	prefix := wire.Prefix(config.Transport.Prefix)
	p := &Participant{
		config: config, conn: conn, prefix: prefix, endpoint: transfer.New(conn, config.Transport),
		drained: make(chan struct{}), refresh: make(chan struct{}, 1),
		self: config.Self, peers: map[protocol.PartID]*peer{}, claimBeat: 1,
	}
	p.self.Version, p.self.ID, p.self.State = protocol.Version, protocol.PartID(wire.NewID()), protocol.PartJoining
	p.messages, p.subscriptions = make(chan *nats.Msg, heardMessages), map[string]*nats.Subscription{}
	p.followGroup()
	if err := p.listen(); err != nil {
		return nil, err
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.draining, p.startDraining = context.WithCancel(context.Background())
	p.announce()
	p.goroutines.Go(p.loop)
	if !config.Self.Leads() {
		p.goroutines.Go(p.maintain)
	}
	return p, nil
}

func (p *Participant) Status() *protocol.PartStatus { return p.status.Load() }

// Refresh announces the engine's limits and figures now, and not only with a later beat.
func (p *Participant) Refresh() {
	if !p.config.Self.Leads() {
		p.figures.Store(p.config.Engine.Snapshot())
	}
	select {
	case p.refresh <- struct{}{}:
	default:
	}
}

// Lead wraps a stage that runs on p's ring. When the stage fails with errBroken, the orchestrator is told to retry the job.
func (p *Participant) Lead(spec *stages.Spec, errBroken error) {
	stage := spec.Stage
	spec.Part = string(p.Status().ID)
	spec.Stage = stages.Func(func(ctx context.Context, task *stages.Task) error {
		p.jobs.Add(1)
		defer p.jobs.Add(-1)
		err := stage.Process(ctx, task)
		if err != nil && p.config.Engine.Err() != nil {
			return protocol.ErrPartLost.Withf("%v", err) // a spare may take this part's place
		}
		if !errors.Is(err, errBroken) {
			return err
		}
		if cause, ok := errors.AsType[*client.Error](err); ok {
			return cause // as given to Link.Close
		}
		if p.Status().Membership.Joined {
			return protocol.ErrPartLost.Withf("%v", err) // the engine was the first to know
		}
		return protocol.ErrPartLeft.Withf("%v", err) // the job came after the end, so it was not the cause
	})
}

// Drain asks to leave the ring, and returns when the part has left it or ctx has ended. The ring takes no new jobs, and finishes
// those it has. If a spare could replace this part, the ring ends at once and its jobs are retried.
func (p *Participant) Drain(ctx context.Context) {
	p.startDraining()
	select {
	case <-p.drained:
	case <-p.ctx.Done():
	case <-ctx.Done():
	}
}

// Close leaves now. The ring's jobs move on, which does not count against their attempts.
func (p *Participant) Close() {
	p.stop()
	p.goroutines.Wait()
	p.endpoint.Close()
}

func (p *Participant) loop() {
	ticker := time.NewTicker(helloWait)
	defer ticker.Stop()
	drain, drained := p.draining.Done(), sync.OnceFunc(func() { close(p.drained) })
	for {
		mustAnnounce := false
		select {
		case message := <-p.messages:
			mustAnnounce = p.handleStatus(message.Data)
		case <-ticker.C:
			ticker.Reset(wire.BeatInterval)
			p.beat()
			mustAnnounce = true
		case <-p.refresh:
			mustAnnounce = true
		case <-p.failed:
			// A part that leaves says why before it closes its link.
			for range len(p.messages) {
				mustAnnounce = p.handleStatus((<-p.messages).Data) || mustAnnounce
			}
			p.leave(cmp.Or(p.whyRingEnds(), p.membership.failure()))
		case <-drain:
			drain, p.self.Draining, mustAnnounce = nil, true, true
		case <-p.ctx.Done():
			p.end()
			_ = p.subscribeTo() // only a new subscription can fail
			return
		}
		if changed := p.advance(); changed || mustAnnounce {
			p.announce()
		}
		if p.self.Draining && p.membership == nil {
			drained()
		}
	}
}

// handleStatus stores an announcement, and reports whether it asks for ours.
func (p *Participant) handleStatus(message []byte) (isHello bool) {
	status, err := protocol.DecodePartStatus(message)
	switch {
	case err != nil:
		p.config.Log.Warn("dropped a message", "error", err)
	case status.Group != p.self.Group && !slices.Contains(p.self.Membership.Members, status.ID):
		delete(p.peers, status.ID)
	case status.ID != p.self.ID && (len(p.peers) < maxPeers || p.peers[status.ID] != nil):
		status.Engine = nil
		status.Draining = status.Draining || status.Gone
		p.peers[status.ID] = &peer{status, p.beats}
		return status.Hello
	}
	return false
}

func (p *Participant) beat() {
	p.beats++
	if cause := p.checkTimeouts(); cause != nil {
		p.leave(cause)
	}
	maps.DeleteFunc(p.peers, func(id protocol.PartID, other *peer) bool {
		return p.isSilent(other) && !slices.Contains(p.self.Membership.Members, id)
	})
}

func (p *Participant) isSilent(other *peer) bool {
	return wire.PartSilence.Reached(other.heardBeat, p.beats)
}

// others lists the peers in an order that does not change.
func (p *Participant) others() (others []*protocol.PartStatus) {
	for _, id := range slices.Sorted(maps.Keys(p.peers)) {
		if other := p.peers[id]; !p.isSilent(other) {
			others = append(others, &other.PartStatus)
		}
	}
	return others
}

// advance takes every step that the announcements so far allow, and reports whether the others must hear of one.
func (p *Participant) advance() (changed bool) {
	p.self.Fault = ""
	if err := p.config.Engine.Err(); err != nil {
		p.self.Fault = wire.Clip(err.Error(), maxFaultBytes)
	}
	p.followGroup()
	if cause := p.whyRingEnds(); cause != nil {
		p.leave(cause)
	}
	before, state := p.self.Membership, p.self.State
	isFree := p.membership == nil && !p.self.Draining && p.self.Fault == ""
	if isFree && p.self.Leads() {
		p.claim()
	} else if isFree {
		p.acceptClaim()
	}
	if p.membership != nil && p.membership.link == nil {
		p.joinIfReady()
	}
	p.updateState()
	return p.self.Hello || before.Ring != p.self.Membership.Ring || before.Joined != p.self.Membership.Joined || state != p.self.State
}

func (p *Participant) updateState() {
	_ = p.listen() // fails only on a closed connection
	before := p.self.State
	p.self.State = p.state()
	switch {
	case p.self.State == before:
		return
	case p.self.State == "":
		p.refusal = ""
		p.config.Log.Info("the ring is whole", "parts", p.describeRing())
	case p.self.IsFaulty():
		p.config.Log.Warn("this part cannot serve", "layers", p.self.Range(), "reason", p.self.State)
	case p.self.State == protocol.PartSpare:
		p.config.Log.Info("this part is a spare: the parts that it would join are in another ring", "layers", p.self.Range())
	}
}

func (p *Participant) state() string {
	switch {
	case p.self.Fault != "":
		return p.self.Fault
	case p.self.Draining || p.membership != nil && p.isDraining():
		return protocol.PartDraining
	case p.membership != nil && p.member(0).Membership.Joined:
		return ""
	case p.self.Group != "":
		return cmp.Or(p.groupReason, p.refusal, protocol.PartJoining)
	case p.membership != nil || p.beats < p.informedBeat:
		return cmp.Or(p.refusal, protocol.PartJoining)
	}
	state := stateOutsideRing(&p.self, p.others())
	if state == protocol.PartJoining {
		return cmp.Or(p.refusal, state)
	}
	return state
}

func (p *Participant) announce() {
	if p.membership != nil {
		p.self.Membership.Pieces, p.self.Membership.Blocked = p.membership.out.writer.Activity()
	}
	p.self.Detail = p.config.Engine.Detail()
	if p.self.Leads() && p.self.Membership.Joined {
		p.self.Membership.Context = p.config.Engine.Context()
	}
	p.status.Store(new(p.self))
	if !p.conn.IsConnected() {
		return // it would be stale by the time it was sent
	}
	status := p.self
	status.Engine, p.self.Hello = p.figures.Swap(nil), false
	message, err := json.Marshal(status)
	for _, subject := range p.audiences() {
		if err == nil {
			err = p.conn.Publish(subject, message)
		}
	}
	if err != nil {
		p.config.Log.Warn("cannot announce the part", "error", err)
	}
}

func (p *Participant) end() {
	why := "was stopped"
	if p.self.Group != "" && !p.self.Draining {
		why = "gives up its layers"
	}
	p.self.Draining, p.self.Gone = true, true
	if p.membership != nil {
		p.leave(protocol.ErrPartLeft.Withf("%s %s", p.self.Replica, why))
	} else {
		p.announce()
	}
	if p.conn.IsConnected() {
		_ = p.conn.FlushTimeout(flushTimeout) // if it is not heard, silence says the same
	}
}

// maintain removes stale shared memory and reads the engine's figures for a follower, which has no stages.Worker to do so.
func (p *Participant) maintain() {
	for err := error(nil); err == nil; err = wait.Sleep(p.ctx, figuresInterval) {
		p.endpoint.Sweep()
		p.figures.Store(p.config.Engine.Snapshot())
	}
}
