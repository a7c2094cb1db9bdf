package split

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// subjects says whom a part hears, and who hears it. Every part announces itself on the subject of all parts, and also on that of
// its ring or group. Only a part that is looking for others listens to all, so a ring's traffic does not grow with the fleet.
type subjects struct {
	messages      chan *nats.Msg // of all subscriptions, in order
	subscriptions map[string]*nats.Subscription
	// informedBeat is the first beat by which it has heard every part. Those in a whole ring do not hear its hello.
	informedBeat int
	// leftSubject is that of the ring which it left at leftBeat. Its other parts may not have heard that yet.
	leftSubject string
	leftBeat    int
}

// followGroup moves the part to the group that it has been given.
func (p *Participant) followGroup() {
	if p.config.Group == nil {
		return
	}
	group, reason := p.config.Group()
	p.groupReason = reason
	if group == p.self.Group {
		return
	}
	if p.membership != nil {
		p.leave(protocol.ErrPartLeft.Withf("%s moves to another ring", p.self.Replica))
	}
	p.self.Group = group
	clear(p.peers)
}

// own lists the subject of the part's group or ring, if it has one.
func (p *Participant) own() []string {
	if name := cmp.Or(p.self.Group, p.self.Membership.Ring); name != "" {
		return []string{p.prefix.Ring(name)}
	}
	return nil
}

func (p *Participant) audiences() []string {
	all := append([]string{p.prefix.Parts()}, p.own()...) // orchestrators first, as leave needs
	if p.leftSubject != "" && !wire.PartSilence.Reached(p.leftBeat, p.beats) && !slices.Contains(all, p.leftSubject) {
		all = append(all, p.leftSubject)
	}
	return all
}

// listen fits the subscriptions to the part's situation. A draining ring looks for its successor.
func (p *Participant) listen() error {
	isSettled := p.membership != nil && p.member(0).Membership.Joined && !p.isDraining()
	wanted := p.own()
	if p.self.Group == "" && !isSettled {
		wanted = append(wanted, p.prefix.Parts())
	}
	// The last is the one on which it could hear parts that it does not know.
	if !isSettled && p.subscriptions[wanted[len(wanted)-1]] == nil {
		p.self.Hello, p.informedBeat = true, p.beats+2
	}
	return p.subscribeTo(wanted...)
}

func (p *Participant) subscribeTo(wanted ...string) error {
	for _, subject := range wanted {
		if p.subscriptions[subject] != nil {
			continue
		}
		subscription, err := p.conn.ChanSubscribe(subject, p.messages)
		if err != nil {
			return fmt.Errorf("cannot subscribe to %s: %w", subject, err)
		}
		p.subscriptions[subject] = subscription
	}
	maps.DeleteFunc(p.subscriptions, func(subject string, subscription *nats.Subscription) bool {
		if slices.Contains(wanted, subject) {
			return false
		}
		_ = subscription.Unsubscribe() // fails only on a closed connection
		return true
	})
	return nil
}
