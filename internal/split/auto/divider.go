package auto

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/host/limitlog"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

const (
	// maxWorkers may be alive at once. As many again may be remembered.
	maxWorkers = 1024
	// heardMessages bounds the heartbeats that wait for the loop. NATS drops more, and later ones replace them.
	heardMessages = 4 * maxWorkers
)

// Divider is an orchestrator's part in dividing layers. It sends nothing while no worker has --layers auto.
type Divider struct {
	conn          *nats.Conn
	prefix        wire.Prefix
	log           *slog.Logger
	warnings      *limitlog.Log
	watch         func(protocol.AutoStatus)
	id            string
	messages      chan *nats.Msg
	subscriptions []*nats.Subscription

	pools map[poolKey]*pool
	// beats counts its own heartbeats that came back through NATS, so that an outage or a pause is not taken for the workers' silence.
	beats    int
	lastBeat time.Time
	// outrankedBeat is when it last heard a divider with a lower id. The one with the lowest decides.
	outrankedBeat int
}

type poolKey struct {
	release, model, fingerprint string
}

// NewDivider subscribes to the workers' heartbeats. The caller must Run it, which passes each of them to watch.
func NewDivider(conn *nats.Conn, prefix wire.Prefix, log *slog.Logger, watch func(protocol.AutoStatus)) (*Divider, error) {
	d := &Divider{
		conn: conn, prefix: prefix, log: log, warnings: limitlog.New(log), watch: watch, id: wire.NewID(),
		messages: make(chan *nats.Msg, heardMessages), pools: map[poolKey]*pool{}, outrankedBeat: -int(wire.MemberSilence),
	}
	for _, subject := range []string{prefix.AutoWorkers(), prefix.Dividers()} {
		subscription, err := conn.ChanSubscribe(subject, d.messages)
		if err != nil {
			return nil, fmt.Errorf("cannot subscribe to %s: %w", subject, err) // the connection is closed
		}
		d.subscriptions = append(d.subscriptions, subscription)
	}
	return d, nil
}

// Run returns when ctx ends.
func (d *Divider) Run(ctx context.Context) {
	ticker := time.NewTicker(wire.BeatInterval)
	defer ticker.Stop()
	// Each wire version has its own workers, and so its own divider that decides.
	beats, version := d.prefix.Dividers(), fmt.Sprint(protocol.Version, " ")
	for {
		select {
		case message := <-d.messages:
			if message.Subject != beats {
				d.handleStatus(message.Data)
			} else if id, isPeer := strings.CutPrefix(string(message.Data), version); isPeer {
				d.handleBeat(id)
			}
		case <-ticker.C:
			if len(d.pools) > 0 && d.conn.IsConnected() {
				_ = d.conn.Publish(beats, []byte(version+d.id)) // the next follows soon
			}
		case <-ctx.Done():
			for _, subscription := range d.subscriptions {
				_ = subscription.Unsubscribe() // fails only on a closed connection
			}
			return
		}
	}
}

func (d *Divider) handleStatus(message []byte) {
	status, err := protocol.DecodeAutoStatus(message)
	if err == nil && status.Version != protocol.Version {
		status.State = fmt.Sprintf("wire version %d, not %d", status.Version, protocol.Version)
	} else if err == nil {
		err = d.hear(status)
	}
	if err != nil {
		d.warnings.Warn("heartbeat", "dropped a message", "error", err)
		return
	}
	d.watch(status)
}

func (d *Divider) hear(status protocol.AutoStatus) error {
	key := poolKey{status.Release, status.Model, status.Fingerprint}
	p := d.pools[key]
	if (p == nil || p.workers[status.ID] == nil) && !d.hasRoom() {
		return fmt.Errorf("a pipeline can have %d workers with --layers auto", maxWorkers)
	}
	if p == nil {
		p = newPool(d.log.With("model", wire.Clip(status.Model, 256)))
		d.pools[key] = p
	}
	return p.hear(status)
}

// hasRoom reports whether another worker may join. It forgets those that have left, if there are too many.
func (d *Divider) hasRoom() bool {
	live, all := 0, 0
	for _, p := range d.pools {
		live, all = live+p.countLive(), all+len(p.workers)
	}
	for _, p := range d.pools {
		if all-live > maxWorkers {
			p.seat()
			p.forget(0)
		}
	}
	return live < maxWorkers
}

func (d *Divider) findStrangers() {
	replicas := map[string]map[poolKey]string{} // by the model's name
	for key, p := range d.pools {
		if replicas[key.model] == nil {
			replicas[key.model] = map[poolKey]string{}
		}
		if name := p.someReplica(); name != "" {
			replicas[key.model][key] = name
		}
	}
	for key, p := range d.pools {
		p.stranger = ""
		for other, name := range replicas[key.model] {
			if other.release != key.release {
				p.stranger = max(p.stranger, name+" runs another release")
			} else if other != key {
				p.stranger = max(p.stranger, name+" has other weights, or another --kv-type or --chat-template")
			}
		}
	}
}

func (d *Divider) handleBeat(id string) {
	if id < d.id {
		d.outrankedBeat = d.beats
	}
	if id != d.id || time.Since(d.lastBeat) < wire.BeatInterval/2 { // beats that were held up arrive together, and count as one
		return
	}
	d.beats, d.lastBeat = d.beats+1, time.Now()
	d.findStrangers()
	for _, p := range d.pools {
		p.beat()
		if !wire.MemberSilence.Reached(d.outrankedBeat, d.beats) {
			continue
		}
		p.decide()
		for worker, order := range p.orders() {
			message, _ := json.Marshal(order)                            // numbers and strings cannot fail
			_ = d.conn.Publish(d.prefix.Orders(string(worker)), message) // it is sent until the worker repeats it
		}
	}
	maps.DeleteFunc(d.pools, func(_ poolKey, p *pool) bool { return len(p.workers) == 0 })
}
