package split

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// What counts against a hop. Each outweighs any number of those below it.
const (
	costOtherArithmetic = 1 << 20 // the ring's tokens would be no single worker's
	costOtherHost       = 1 << 10
	costHop             = 1
)

// mismatch says why other can share no ring with p, and is empty if it can.
func mismatch(p, other *protocol.Part) string {
	switch {
	case other.Version != p.Version:
		return fmt.Sprintf("speaks wire version %d, not %d", other.Version, p.Version)
	case other.Fault != "":
		return "has failed: " + wire.Clip(other.Fault, maxFaultBytes)
	case other.Fingerprint != p.Fingerprint || other.Layers != p.Layers:
		return fmt.Sprintf("has another model, %s, not %s", modelOf(other), modelOf(p))
	case other.Release != p.Release:
		return fmt.Sprintf("runs release %q, not %q", wire.Clip(other.Release, 64), p.Release)
	}
	return ""
}

func modelOf(p *protocol.Part) string {
	return fmt.Sprintf("%s (%s)", wire.Clip(p.Model, 100), wire.Clip(p.Fingerprint, 40))
}

// usable returns those of parts that could share a ring with p, now or once they are free.
func usable(p *protocol.Part, parts []*protocol.Part) []*protocol.Part {
	return slices.DeleteFunc(slices.Clone(parts), func(other *protocol.Part) bool { return other.Draining || mismatch(p, other) != "" })
}

// continuation returns the cheapest run of parts that follows head without a gap, up to layer end.
func continuation(head *protocol.Part, end int, among []*protocol.Part) (run []*protocol.Part, found bool) {
	hop := func(from, to *protocol.Part) int {
		cost := costHop
		if to.Arithmetic != head.Arithmetic {
			cost += costOtherArithmetic
		}
		if to.Host != from.Host {
			cost += costOtherHost
		}
		return cost
	}
	type way struct {
		found bool
		cost  int
		next  *protocol.Part
	}
	ways := map[*protocol.Part]way{}
	var onward func(from *protocol.Part) way
	onward = func(from *protocol.Part) way {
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

// hasPlace reports whether p and some of the others hold each layer exactly once.
func hasPlace(p *protocol.Part, others []*protocol.Part) bool {
	_, before := continuation(&protocol.Part{}, p.First, others)
	_, after := continuation(p, p.Layers, others)
	return before && after
}

// whyAlone is the State of a part that is in no ring.
func whyAlone(p *protocol.Part, peers []*protocol.Part) string {
	others := usable(p, peers)
	isTaken := func(other *protocol.Part) bool { return other.Membership.Joined && other.Membership.Ring != p.Left }
	switch {
	case hasPlace(p, slices.DeleteFunc(slices.Clone(others), isTaken)):
		return protocol.PartJoining
	case hasPlace(p, others):
		return protocol.PartSpare
	}
	all := append([]*protocol.Part{p}, others...)
	if gap, found := firstGap(p.Layers, all); found {
		return describeGap(p, gap, peers)
	}
	for _, a := range all {
		for _, b := range all {
			if overlap(a, b) && a.Range() != b.Range() {
				if b.First < a.First || b.First == a.First && b.End < a.End {
					a, b = b, a // so that both say the same
				}
				return fmt.Sprintf("layers %s of %s overlap layers %s of %s: each range must start right after another's last layer",
					a.Range(), nameOf(a), b.Range(), nameOf(b))
			}
		}
	}
	return protocol.PartJoining // not reached: ranges that cover the model and do not overlap make a ring
}

func overlap(a, b *protocol.Part) bool { return a.First < b.End && b.First < a.End }

func nameOf(p *protocol.Part) string { return wire.Clip(p.Replica, 128) }

// firstGap returns the first run of layers that no part holds.
func firstGap(layers int, parts []*protocol.Part) (gap *protocol.Part, found bool) {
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
	return &protocol.Part{First: first, End: first + slices.Index(append(held, true)[first:], true)}, true
}

// describeGap also names a part that was probably meant to fill it.
func describeGap(p, gap *protocol.Part, peers []*protocol.Part) string {
	text := fmt.Sprintf("layers %s have no worker", gap.Range())
	for _, other := range peers {
		if why := mismatch(p, other); why != "" && !other.Gone && !other.Membership.Joined && (overlap(other, gap) || other.Leads() != p.Leads()) {
			return fmt.Sprintf("%s: %s, with layers %s, %s", text, nameOf(other), other.Range(), why)
		}
	}
	return text
}
