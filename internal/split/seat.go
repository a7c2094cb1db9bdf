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

// seat is a part's place in one ring, from the claim to the ring's end. What the others must know is in protocol.Membership.
type seat struct {
	position  int
	sinceBeat int
	out       *sender
	in        *receiver // nil until the engine has joined, as is link
	link      Link

	ctx        context.Context
	fail       context.CancelCauseFunc
	goroutines sync.WaitGroup

	// The pieces that had come in at the last beat, and for how many beats one has been overdue.
	pieces       int64
	overdueBeats int
	idleBeats    int // of a draining ring's leader
}

// failed is closed when a link or the engine has failed. s may be nil.
func (s *seat) failed() <-chan struct{} {
	if s == nil {
		return nil
	}
	return s.ctx.Done()
}

func (s *seat) failure() *client.Error {
	cause := context.Cause(s.ctx)
	if errors.Is(cause, transfer.ErrDamaged) {
		return protocol.ErrLost.Withf("%v", cause)
	}
	return protocol.ErrPartLost.Withf("%v", cause)
}

// member returns the last word of the part at a position of the ring. No member is forgotten while the seat lasts.
func (p *Part) member(position int) *protocol.Part {
	if position == p.seat.position {
		return &p.self
	}
	return &p.peers[p.self.Membership.Members[position]].Part
}

func (p *Part) members() []*protocol.Part {
	members := make([]*protocol.Part, len(p.self.Membership.Members))
	for position := range members {
		members[position] = p.member(position)
	}
	return members
}

func (p *Part) previous() *protocol.Part {
	size := len(p.self.Membership.Members)
	return p.member((p.seat.position + size - 1) % size)
}

func (p *Part) isSeated(other *protocol.Part) bool {
	return other.Membership.Ring == p.self.Membership.Ring
}

func (p *Part) isDraining() bool {
	return slices.ContainsFunc(p.members(), func(m *protocol.Part) bool { return m.Draining })
}

func (p *Part) describeSeat() string {
	var parts []string
	for _, m := range p.members() {
		parts = append(parts, nameOf(m)+" "+m.Range())
	}
	return strings.Join(parts, ", ")
}

// unclaimed returns the parts that a leader could have, if ring, which may be empty, came to an end.
func (p *Part) unclaimed(leader *protocol.Part, ring string) []*protocol.Part {
	others := p.others()
	return slices.DeleteFunc(usable(leader, others), func(part *protocol.Part) bool {
		return slices.ContainsFunc(others, func(other *protocol.Part) bool {
			return other.Membership.Ring != ring && (other == part || other.Leads()) && slices.Contains(other.Membership.Members, part.ID)
		})
	})
}

// claim lets a leader list the followers that it wants.
func (p *Part) claim() {
	if p.beats < p.claimBeat {
		return
	}
	if followers, found := continuation(&p.self, p.self.Layers, p.unclaimed(&p.self, "")); found {
		members := []protocol.PartID{p.self.ID}
		for _, follower := range followers {
			members = append(members, follower.ID)
		}
		p.sit(wire.NewID(), members)
	}
}

// takeClaim lets a follower accept the first leader that lists it.
func (p *Part) takeClaim() {
	for _, leader := range usable(&p.self, p.others()) {
		claim := leader.Membership
		if leader.Leads() && !claim.Joined && claim.Ring != p.self.Left && slices.Index(claim.Members, p.self.ID) > 0 && p.isSound(leader) {
			p.sit(claim.Ring, claim.Members)
			return
		}
	}
}

// isSound reports whether a leader claims parts that we know, and whose ranges follow each other.
func (p *Part) isSound(leader *protocol.Part) bool {
	end := 0
	for _, id := range leader.Membership.Members {
		m := &p.self
		if other := p.peers[id]; other != nil {
			m = &other.Part
		}
		if m.ID != id || m.First != end || mismatch(&p.self, m) != "" {
			return false
		}
		end = m.End
	}
	return end == p.self.Layers && leader.Membership.Members[0] == leader.ID && wire.ValidID(leader.Membership.Ring)
}

// sit takes a place in a ring, and offers the link to the next part.
func (p *Part) sit(ring string, members []protocol.PartID) {
	s := &seat{position: slices.Index(members, p.self.ID), sinceBeat: p.beats}
	s.ctx, s.fail = context.WithCancelCause(context.Background())
	out, offer, err := p.links.open(s.ctx)
	if err != nil { // the connection is closed for good
		s.fail(err)
		return
	}
	s.out = out
	s.goroutines.Go(func() { s.fail(out.run()) })
	encoded, _ := json.Marshal(offer) // strings cannot fail
	p.seat, p.self.Membership = s, protocol.Membership{Ring: ring, Members: members, Offer: encoded}
}

// joinIfReady puts the engine in the ring: a follower's when the previous part has offered its link, and the leader's
// when all followers' are.
func (p *Part) joinIfReady() {
	isBehind := func(m *protocol.Part) bool { return m != &p.self && (!p.isSeated(m) || !m.Membership.Joined) }
	if !p.isSeated(p.previous()) || p.self.Leads() && slices.ContainsFunc(p.members(), isBehind) {
		return
	}
	if err := p.join(); err != nil {
		p.leave(errRefused.Withf("%s cannot join the ring: %v", p.self.Replica, err))
	}
}

func (p *Part) join() error {
	s := p.seat
	var offer transfer.Offer
	if err := json.Unmarshal(p.previous().Membership.Offer, &offer); err != nil {
		return fmt.Errorf("the offer of a link is unreadable: %w", err)
	}
	var members []protocol.Part
	var arithmetics []string
	for _, m := range p.members() {
		members, arithmetics = append(members, *m), append(arithmetics, m.Arithmetic)
	}
	link, err := p.engine.Join(members, s.out.send)
	if err != nil {
		return err
	}
	s.link = link
	in, err := p.links.accept(s.ctx, offer)
	if err != nil {
		return err
	}
	s.in = in
	s.goroutines.Go(func() { s.fail(in.run(link.Deliver)) })
	s.goroutines.Go(func() {
		select {
		case <-link.Done():
			s.fail(link.Err())
		case <-s.ctx.Done():
		}
	})
	if p.self.Membership.Joined = true; p.self.Leads() {
		p.self.Membership.Context, p.self.Membership.Arithmetics = p.engine.Context(), slices.Compact(arithmetics)
	}
	return nil
}

// whySeatIsLost returns why the announcements so far end the part's ring, if they do.
func (p *Part) whySeatIsLost() *client.Error {
	if p.seat == nil {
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
		case !p.isSeated(m) && (m.Leads() || p.self.Leads() && isWhole):
			return protocol.ErrLost.Withf("%s has left the ring", nameOf(m))
		}
	}
	switch {
	case !p.self.Leads():
	case !isWhole && slices.ContainsFunc(p.others(), p.hasBetterClaim):
		return protocol.ErrPartLeft.Withf("another leader has claimed the same part")
	case isWhole && p.isDraining() && p.hasSuccessor():
		return protocol.ErrPartLeft.Withf("a part makes way for another")
	}
	return nil
}

// hasBetterClaim settles which of two leaders gives way. Each may hold a follower that the other waits for.
func (p *Part) hasBetterClaim(other *protocol.Part) bool {
	return other.Leads() && (other.Membership.Joined || other.ID < p.self.ID) &&
		slices.ContainsFunc(other.Membership.Members, func(id protocol.PartID) bool { return slices.Contains(p.self.Membership.Members, id) })
}

// hasSuccessor reports whether the end of a leader's ring would let a new one form.
func (p *Part) hasSuccessor() bool {
	return slices.ContainsFunc(usable(&p.self, append(p.others(), &p.self)), func(leader *protocol.Part) bool {
		if !leader.Leads() || leader != &p.self && leader.Membership.Ring != "" {
			return false
		}
		_, found := continuation(leader, leader.Layers, p.unclaimed(leader, p.self.Membership.Ring))
		return found
	})
}

// checkSeat looks, at each beat, for all that shows by not happening.
func (p *Part) checkSeat() *client.Error {
	switch s := p.seat; {
	case s == nil:
	case s.in != nil:
		return cmp.Or(p.checkPrevious(), p.checkDrained())
	case p.beats-s.sinceBeat >= deadBeats:
		return protocol.ErrLost.Withf("the parts did not join in time")
	}
	return nil
}

// checkPrevious watches the part that this one's link comes from, which is enough for the ring to watch all. That
// part's announcements may be held up behind its pieces, so those are a sign of life too.
func (p *Part) checkPrevious() *client.Error {
	s, previous := p.seat, p.peers[p.previous().ID]
	pieces, isWaiting := s.in.reader.Activity()
	// A gap in a link shows at the next piece. This finds the loss of the last piece, or of the credit for it.
	if s.overdueBeats++; !isWaiting || previous.Membership.Pieces <= pieces && !previous.Membership.Blocked {
		s.overdueBeats = 0
	}
	if pieces != s.pieces {
		s.pieces, s.overdueBeats = pieces, 0
		previous.heardBeat = max(previous.heardBeat, p.beats-1)
	}
	switch {
	case p.isSilent(previous) && !p.conn.IsConnected():
		return protocol.ErrLost.Withf("%s has no connection to NATS", p.self.Replica)
	case p.isSilent(previous):
		return protocol.ErrPartLost.Withf("%s, with layers %s, fell silent", nameOf(&previous.Part), previous.Range())
	case s.overdueBeats >= deadBeats:
		return protocol.ErrLost.Withf("a message from %s to %s was lost", nameOf(&previous.Part), p.self.Replica)
	}
	return nil
}

// checkDrained lets a leader end a draining ring once it has no jobs.
func (p *Part) checkDrained() *client.Error {
	s := p.seat
	// One look would miss a job that is on its way to the leader.
	if s.idleBeats++; !p.self.Leads() || !p.isDraining() || p.engine.IsBusy() {
		s.idleBeats = 0
	}
	if s.idleBeats >= 2 {
		return protocol.ErrPartLeft.Withf("a part has drained")
	}
	return nil
}

// leave ends the ring, for the other parts too once they hear of it.
func (p *Part) leave(cause *client.Error) {
	s := p.seat
	switch {
	case errors.Is(cause, errRefused):
		p.refusal = cause.Message
	case !p.member(0).Membership.Joined && p.self.State != "":
		p.log.Debug("a ring did not form", "reason", cause.Message)
	case errors.Is(cause, protocol.ErrPartLeft):
		p.log.Info("the ring has ended", "reason", cause.Message)
	default:
		p.log.Warn("the ring broke", "reason", cause.Message)
	}
	p.seat, p.self.Membership, p.self.Left, p.self.Why = nil, protocol.Membership{}, p.self.Membership.Ring, cause
	p.claimBeat = p.beats + 1
	// Orchestrators must hear of the end before the jobs fail, or they would send them straight back.
	p.updateState()
	p.announce()
	s.fail(cause)
	s.goroutines.Wait()
	if s.link != nil {
		s.link.Close(cause)
	}
}
