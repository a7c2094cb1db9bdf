package split

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// The costs of a hop. Each outweighs any number of those below it.
const (
	costOtherNumerics = 1 << 20 // mixed numerics give tokens that no unsplit worker would
	costOtherHost     = 1 << 10
	costHop           = 1
)

// mismatch says why other can share no ring with p, and is empty if it can.
func mismatch(p, other *protocol.PartStatus) string {
	switch {
	case other.Version != p.Version:
		return fmt.Sprintf("speaks wire version %d, not %d", other.Version, p.Version)
	case other.Fault != "":
		return "has failed: " + wire.Clip(other.Fault, maxFaultBytes)
	case other.Fingerprint != p.Fingerprint || other.Layers != p.Layers:
		models := fmt.Sprintf("%s, not %s", modelOf(other), modelOf(p))
		return "has another model, " + models + protocol.KVTypeHint(models)
	case other.Release != p.Release:
		return fmt.Sprintf("runs release %q, not %q", wire.Clip(other.Release, 64), p.Release)
	}
	return ""
}

func modelOf(p *protocol.PartStatus) string {
	return fmt.Sprintf("%s (%s)", wire.Clip(p.Model, 100), wire.Clip(p.Fingerprint, 64))
}

// usable returns those of parts that could share a ring with p, now or once they are free.
func usable(p *protocol.PartStatus, parts []*protocol.PartStatus) []*protocol.PartStatus {
	isUnusable := func(other *protocol.PartStatus) bool { return other.Draining || mismatch(p, other) != "" }
	return slices.DeleteFunc(slices.Clone(parts), isUnusable)
}

// continuation returns the cheapest chain of parts whose layers follow head's without a gap, up to layer end.
func continuation(head *protocol.PartStatus, end int, among []*protocol.PartStatus) (run []*protocol.PartStatus, found bool) {
	hop := func(from, to *protocol.PartStatus) int {
		cost := costHop
		if to.Numerics != head.Numerics {
			cost += costOtherNumerics
		}
		if to.Host != from.Host {
			cost += costOtherHost
		}
		return cost
	}
	type way struct {
		found bool
		cost  int
		next  *protocol.PartStatus
	}
	ways := map[*protocol.PartStatus]way{}
	var onward func(from *protocol.PartStatus) way
	onward = func(from *protocol.PartStatus) way {
		if from.End == end {
			return way{found: true, cost: hop(from, head)}
		}
		best, known := ways[from]
		if known {
			return best
		}
		for _, to := range among {
			if to.First != from.End {
				continue
			}
			if rest := onward(to); rest.found && (!best.found || hop(from, to)+rest.cost < best.cost) {
				best = way{true, hop(from, to) + rest.cost, to}
			}
		}
		ways[from] = best
		return best
	}
	found = onward(head).found
	for next := ways[head].next; next != nil; next = ways[next].next {
		run = append(run, next)
	}
	return run, found
}

// hasPlace reports whether p could form a ring with some of the others, which together hold each layer exactly once.
func hasPlace(p *protocol.PartStatus, others []*protocol.PartStatus) bool {
	_, before := continuation(&protocol.PartStatus{}, p.First, others)
	_, after := continuation(p, p.Layers, others)
	return before && after
}

func stateOutsideRing(p *protocol.PartStatus, peers []*protocol.PartStatus) string {
	others := usable(p, peers)
	isTaken := func(other *protocol.PartStatus) bool {
		return other.Membership.Joined && other.Membership.Ring != p.Left
	}
	switch {
	case hasPlace(p, slices.DeleteFunc(slices.Clone(others), isTaken)):
		return protocol.PartJoining
	case hasPlace(p, others):
		return protocol.PartSpare
	}
	all := append([]*protocol.PartStatus{p}, others...)
	if gap, found := firstGap(p.Layers, all); found {
		return describeGap(p, gap, peers)
	}
	for _, a := range all {
		for _, b := range all {
			if overlap(a, b) && a.Range() != b.Range() {
				if b.First < a.First || b.First == a.First && b.End < a.End {
					a, b = b, a // so that both parts log the same message
				}
				return fmt.Sprintf("layers %s of %s overlap layers %s of %s: "+
					"each range must start right after another's last layer", a.Range(), nameOf(a), b.Range(), nameOf(b))
			}
		}
	}
	return protocol.PartJoining // not reached: ranges that cover the model and do not overlap make a ring
}

func overlap(a, b *protocol.PartStatus) bool { return a.First < b.End && b.First < a.End }

func nameOf(p *protocol.PartStatus) string { return wire.Clip(p.Replica, 128) }

func firstGap(layers int, parts []*protocol.PartStatus) (gap *protocol.PartStatus, found bool) {
	held := make([]bool, layers, layers+1)
	for _, p := range parts {
		for layer := p.First; layer < p.End; layer++ {
			held[layer] = true
		}
	}
	first := slices.Index(held, false)
	if first < 0 {
		return nil, false
	}
	return &protocol.PartStatus{First: first, End: first + slices.Index(append(held, true)[first:], true)}, true
}

// describeGap says which layers have no worker, and names an incompatible part that was probably meant to hold them.
func describeGap(p, gap *protocol.PartStatus, peers []*protocol.PartStatus) string {
	text := fmt.Sprintf("layers %s have no worker", gap.Range())
	for _, other := range peers {
		why, isMeant := mismatch(p, other), overlap(other, gap) || other.Leads() != p.Leads()
		if why != "" && !other.Gone && !other.Membership.Joined && isMeant {
			return fmt.Sprintf("%s: %s, with layers %s, %s", text, nameOf(other), other.Range(), why)
		}
	}
	return text
}
