package constrain

import (
	"cmp"
	"slices"
)

// eitherByPrefix is Either for many texts. It merges their common starts, so that a matcher follows one parse and not
// one for each. The nodes after own must belong to one choice each, and are changed, as is choices.
func (b *Builder) eitherByPrefix(choices []Node, own Node) Node {
	const unmerged = -1
	firstByte := func(at Node) int {
		n := b.nodes[at]
		switch {
		case at <= own || n.kind != kindByte || n.low != n.high:
			return unmerged
		case n.isContent:
			return 256 + int(n.low)
		}
		return int(n.low)
	}
	// merge returns one node for choices with the same first byte. It loops while they agree, and recurses where they differ.
	var either func(choices []Node) Node
	merge := func(group []Node) Node {
		first := group[0]
		for {
			last := group[0]
			for i, at := range group {
				group[i] = b.nodes[at].next
			}
			c := firstByte(group[0])
			if c == unmerged || slices.ContainsFunc(group, func(at Node) bool { return firstByte(at) != c }) {
				rest := either(group)
				b.nodes[last].next = rest
				return first
			}
		}
	}
	either = func(choices []Node) Node {
		slices.SortFunc(choices, func(x, y Node) int { return cmp.Or(firstByte(x)-firstByte(y), int(x-y)) })
		choices = slices.Compact(choices)
		here := b.Either()
		for len(choices) > 0 {
			c, count := firstByte(choices[0]), 1
			for c != unmerged && count < len(choices) && firstByte(choices[count]) == c {
				count++
			}
			if count == 1 {
				b.addChoice(here, choices[0])
			} else {
				b.addChoice(here, merge(choices[:count]))
			}
			choices = choices[count:]
		}
		return here
	}
	return either(choices)
}
