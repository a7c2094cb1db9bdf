package split

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/transfer"
)

// errRefused is the cause when an engine would not join. No job has begun then, so it reaches no orchestrator.
var errRefused = &client.Error{Code: "refused"}

// membership is a part's place in one ring, from the claim to the ring's end. The others learn of it by protocol.Membership.
type membership struct {
	position  int
	sinceBeat int
	out       *sender
	in        *receiver // nil until the engine has joined, as is link
	link      Link

	ctx        context.Context
	fail       context.CancelCauseFunc
	goroutines sync.WaitGroup

	pieces     int64 // how many had arrived on the link at the last beat
	onTimeBeat int   // the last beat at which no piece was overdue
	busyBeat   int   // the last beat at which the ring had jobs, or was not draining
}

func (m *membership) failure() *client.Error {
	cause := context.Cause(m.ctx)
	if errors.Is(cause, transfer.ErrDamaged) {
		return protocol.ErrLost.Withf("%v", cause)
	}
	return protocol.ErrPartLost.Withf("%v", cause)
}

// member returns the last status of the part at a position of the ring. No member is forgotten while the ring lasts.
func (p *Participant) member(position int) *protocol.PartStatus {
	if position == p.membership.position {
		return &p.self
	}
	return &p.peers[p.self.Membership.Members[position]].PartStatus
}

func (p *Participant) members() []*protocol.PartStatus {
	members := make([]*protocol.PartStatus, len(p.self.Membership.Members))
	for position := range members {
		members[position] = p.member(position)
	}
	return members
}

func (p *Participant) previous() *protocol.PartStatus {
	size := len(p.self.Membership.Members)
	return p.member((p.membership.position + size - 1) % size)
}

func (p *Participant) isInRing(other *protocol.PartStatus) bool {
	return other.Membership.Ring == p.self.Membership.Ring
}

func (p *Participant) isDraining() bool {
	return slices.ContainsFunc(p.members(), func(m *protocol.PartStatus) bool { return m.Draining })
}

func (p *Participant) describeRing() string {
	var parts []string
	for _, m := range p.members() {
		parts = append(parts, nameOf(m)+" "+m.Range())
	}
	return strings.Join(parts, ", ")
}

// unclaimed returns the parts that a leader could claim. It counts the members of ring, which may be empty, as free.
func (p *Participant) unclaimed(leader *protocol.PartStatus, ring string) []*protocol.PartStatus {
	others := p.others()
	return slices.DeleteFunc(usable(leader, others), func(part *protocol.PartStatus) bool {
		return slices.ContainsFunc(others, func(other *protocol.PartStatus) bool {
			claim := other.Membership
			return claim.Ring != ring && (other == part || other.Leads()) && slices.Contains(claim.Members, part.ID)
		})
	})
}

func (p *Participant) claim() {
	if p.beats < p.claimBeat {
		return
	}
	if followers, found := continuation(&p.self, p.self.Layers, p.unclaimed(&p.self, "")); found {
		members := []protocol.PartID{p.self.ID}
		for _, follower := range followers {
			members = append(members, follower.ID)
		}
		p.enter(wire.NewID(), members)
	}
}

func (p *Participant) acceptClaim() {
	for _, leader := range usable(&p.self, p.others()) {
		claim := leader.Membership
		isOpen := leader.Leads() && !claim.Joined && claim.Ring != p.self.Left
		if isOpen && slices.Index(claim.Members, p.self.ID) > 0 && p.isValidClaim(leader) {
			p.enter(claim.Ring, claim.Members)
			return
		}
	}
}

// isValidClaim reports whether a leader claims parts that we know, and whose ranges follow each other.
func (p *Participant) isValidClaim(leader *protocol.PartStatus) bool {
	end := 0
	for _, id := range leader.Membership.Members {
		m := &p.self
		if other := p.peers[id]; other != nil {
			m = &other.PartStatus
		}
		if m.ID != id || m.First != end || mismatch(&p.self, m) != "" {
			return false
		}
		end = m.End
	}
	return end == p.self.Layers && leader.Membership.Members[0] == leader.ID && wire.ValidID(leader.Membership.Ring)
}

// enter takes a place in a ring, and offers the link to the next part.
func (p *Participant) enter(ring string, members []protocol.PartID) {
	place := &membership{position: slices.Index(members, p.self.ID), sinceBeat: p.beats}
	place.ctx, place.fail = context.WithCancelCause(context.Background())
	out, offer, err := p.openLink(place.ctx)
	if err != nil { // the connection is closed for good
		place.fail(err)
		return
	}
	place.out, p.failed = out, place.ctx.Done()
	place.goroutines.Go(func() { place.fail(out.run()) })
	encoded, _ := json.Marshal(offer) // strings cannot fail
	p.membership, p.self.Membership = place, protocol.Membership{Ring: ring, Members: members, Offer: encoded}
}

// joinIfReady puts the engine in the ring. A follower joins once the previous part has offered its link, and the leader once all
// followers have joined.
func (p *Participant) joinIfReady() {
	isBehind := func(m *protocol.PartStatus) bool { return m != &p.self && (!p.isInRing(m) || !m.Membership.Joined) }
	if !p.isInRing(p.previous()) || p.self.Leads() && slices.ContainsFunc(p.members(), isBehind) {
		return
	}
	if err := p.join(); err != nil {
		p.leave(errRefused.Withf("%s cannot join the ring: %v", p.self.Replica, err))
	}
}

func (p *Participant) join() error {
	place := p.membership
	var offer transfer.Offer
	if err := json.Unmarshal(p.previous().Membership.Offer, &offer); err != nil {
		return fmt.Errorf("the offer of a link is unreadable: %w", err)
	}
	var numerics []string
	for _, m := range p.members() {
		numerics = append(numerics, m.Numerics)
	}
	link, err := p.config.Engine.Join(p.members(), place.out.send)
	if err != nil {
		return err
	}
	place.link = link
	in, err := p.acceptLink(place.ctx, offer)
	if err != nil {
		return err
	}
	place.in, place.onTimeBeat, place.busyBeat = in, p.beats, p.beats
	place.goroutines.Go(func() { place.fail(in.run(link.Deliver)) })
	link.OnBreak(place.fail)
	p.self.Membership.Joined = true
	if p.self.Leads() {
		p.self.Membership.Numerics = slices.Compact(numerics)
	}
	return nil
}

// whyRingEnds returns why the announcements so far end the part's ring, if they do.
func (p *Participant) whyRingEnds() *client.Error {
	if p.membership == nil {
		return nil
	}
	isWhole := p.member(0).Membership.Joined
	for _, m := range p.members() {
		switch {
		case m.Left == p.self.Membership.Ring && m.Why != nil:
			return m.Why
		case m.Fault != "":
			return protocol.ErrPartLost.Withf("%s has failed: %s", nameOf(m), m.Fault)
		case m.Gone || m.Draining && !isWhole:
			return protocol.ErrPartLeft.Withf("%s was stopped", nameOf(m))
		case !p.isInRing(m) && (m.Leads() || p.self.Leads() && isWhole):
			return protocol.ErrLost.Withf("%s has left the ring", nameOf(m))
		}
	}
	switch {
	case p.self.Leads() && !isWhole && slices.ContainsFunc(p.others(), p.hasBetterClaim):
		return protocol.ErrPartLeft.Withf("another leader has claimed the same part")
	case p.self.Leads() && isWhole && p.isDraining() && p.hasSuccessor():
		return protocol.ErrPartLeft.Withf("a part makes way for another")
	}
	return nil
}

// hasBetterClaim reports whether this leader must give way to other. Without this, two could wait for each other's followers.
func (p *Participant) hasBetterClaim(other *protocol.PartStatus) bool {
	ours := func(id protocol.PartID) bool { return slices.Contains(p.self.Membership.Members, id) }
	return other.Leads() && (other.Membership.Joined || other.ID < p.self.ID) &&
		slices.ContainsFunc(other.Membership.Members, ours)
}

// hasSuccessor reports whether the end of a leader's ring would let a new one form.
func (p *Participant) hasSuccessor() bool {
	return slices.ContainsFunc(usable(&p.self, append(p.others(), &p.self)), func(leader *protocol.PartStatus) bool {
		if !leader.Leads() || leader != &p.self && leader.Membership.Ring != "" {
			return false
		}
		_, found := continuation(leader, leader.Layers, p.unclaimed(leader, p.self.Membership.Ring))
		return found
	})
}

// checkTimeouts runs at each beat, and ends a ring that has not formed in time, has lost a part, or has drained.
func (p *Participant) checkTimeouts() *client.Error {
	if p.membership != nil && p.membership.in != nil {
		return cmp.Or(p.checkPrevious(), p.checkDrained())
	}
	if p.membership != nil && wire.PartSilence.Reached(p.membership.sinceBeat, p.beats) {
		return protocol.ErrLost.Withf("the parts did not join in time")
	}
	return nil
}

// checkPrevious fails if the previous part is silent, or its link has lost a piece. Each part watches only that one, which covers
// the ring. Its announcements may be held up behind its pieces, so a piece counts as a sign of life too.
func (p *Participant) checkPrevious() *client.Error {
	place, previous := p.membership, p.peers[p.previous().ID]
	pieces, isWaiting := place.in.reader.Activity()
	// The reader notices a lost piece only when a later one arrives. This catches the loss of the last piece, or of its credit.
	isOverdue := isWaiting && (previous.Membership.Pieces > pieces || previous.Membership.Blocked)
	if !isOverdue || pieces != place.pieces {
		place.onTimeBeat = p.beats
	}
	if pieces != place.pieces {
		place.pieces, previous.heardBeat = pieces, max(previous.heardBeat, p.beats-1)
	}
	switch {
	case p.isSilent(previous) && !p.conn.IsConnected():
		return protocol.ErrLost.Withf("%s has no connection to NATS", p.self.Replica)
	case p.isSilent(previous):
		return protocol.ErrPartLost.Withf("%s, with layers %s, fell silent", nameOf(&previous.PartStatus), previous.Range())
	case wire.PartSilence.Reached(place.onTimeBeat, p.beats):
		return protocol.ErrLost.Withf("a message from %s to %s was lost", nameOf(&previous.PartStatus), p.self.Replica)
	}
	return nil
}

// checkDrained lets a leader end a draining ring once it has no jobs.
func (p *Participant) checkDrained() *client.Error {
	if !p.self.Leads() || !p.isDraining() || p.jobs.Load() > 0 {
		p.membership.busyBeat = p.beats
	}
	if p.beats-p.membership.busyBeat >= 2 { // one beat would miss a job that is on its way to the leader
		return protocol.ErrPartLeft.Withf("a part has drained")
	}
	return nil
}

// leave ends the ring, for the other parts too once they hear of it.
func (p *Participant) leave(cause *client.Error) {
	place := p.membership
	switch {
	case errors.Is(cause, errRefused):
		p.refusal = cause.Message
	case !p.member(0).Membership.Joined && p.self.State != "":
		p.config.Log.Debug("a ring did not form", "reason", cause.Message)
	case errors.Is(cause, protocol.ErrPartLeft):
		p.config.Log.Info("the ring has ended", "reason", cause.Message)
	default:
		p.config.Log.Warn("the ring broke", "reason", cause.Message)
	}
	p.membership, p.self.Membership, p.self.Left, p.self.Why = nil, protocol.Membership{}, p.self.Membership.Ring, cause
	p.failed, p.claimBeat = nil, p.beats+1
	p.leftSubject, p.leftBeat = p.prefix.Ring(cmp.Or(p.self.Group, p.self.Left)), p.beats
	// Orchestrators must hear of the end before the jobs fail, or they would send them straight back.
	p.updateState()
	p.announce()
	place.fail(cause)
	place.goroutines.Wait()
	if place.link != nil {
		place.link.Close(cause)
	}
}
