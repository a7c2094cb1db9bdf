package constrain

import (
	"maps"
	"slices"
	"strings"
)

// Markers has the node that follows each marker.
type Markers map[string]Node

// Until matches any text up to and including the first of the markers. Before a marker, otherwise may follow instead.
func (b *Builder) Until(markers Markers, otherwise Node) Node {
	return b.freeText(markers, otherwise)("")
}

// UntilUnless is Until for text that, without its white space, begins with none of starts.
func (b *Builder) UntilUnless(starts []string, markers Markers, otherwise Node) Node {
	free := b.freeText(markers, otherwise)
	if len(starts) == 0 {
		return free("")
	}
	spaces := b.Either()
	for _, c := range []byte(whiteSpace) {
		b.addChoice(spaces, b.byteRange(c, c, back))
	}
	exits := map[string]Node{} // the edges from the trie into free text, by the bytes that stay in the trie
	exit := func(staying string) Node {
		if exits[staying] == Never {
			exits[staying] = b.Either(otherwise)
			b.addByteChoices(exits[staying], func(c byte) Node {
				if strings.IndexByte(whiteSpace, c) >= 0 || strings.IndexByte(staying, c) >= 0 {
					return Never
				}
				return free(string([]byte{c}))
			})
		}
		return exits[staying]
	}

	// A prefix is a node of the trie of the starts. There is no recursion, since a start may be very long.
	type prefix struct {
		node   Node
		length int
		starts []string // that have it, sorted
	}
	root := b.Either()
	pending := []prefix{{root, 0, slices.Sorted(slices.Values(starts))}}
	for len(pending) > 0 && b.err == nil {
		p := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if len(p.starts[0]) == p.length {
			continue // a whole start leads nowhere
		}
		var staying []byte
		for rest := p.starts; len(rest) > 0; {
			c, count := rest[0][p.length], 1
			for count < len(rest) && rest[count][p.length] == c {
				count++
			}
			longer := prefix{b.Either(), p.length + 1, rest[:count]}
			b.addChoice(p.node, b.byteRange(c, c, longer.node))
			pending, staying, rest = append(pending, longer), append(staying, c), rest[count:]
		}
		b.addChoice(p.node, b.call(spaces, p.node))
		b.addChoice(p.node, exit(string(staying)))
	}
	return root
}

// freeText builds the nodes of Until on demand. The function that it returns gives the node after the text seen.
func (b *Builder) freeText(markers Markers, otherwise Node) (state func(seen string) Node) {
	texts := slices.Collect(maps.Keys(markers))
	states := map[string]Node{} // by the start of a marker that the text ends with
	return func(seen string) Node {
		for !slices.ContainsFunc(texts, func(marker string) bool { return strings.HasPrefix(marker, seen) }) {
			seen = seen[1:]
		}
		if next, isWhole := markers[seen]; isWhole {
			return next
		}
		if known, ok := states[seen]; ok {
			return known
		}
		here := b.Either(otherwise)
		states[seen] = here
		b.addByteChoices(here, func(c byte) Node { return state(seen + string([]byte{c})) })
		return here
	}
}

// addByteChoices lets every byte lead from an Either to its target, in as few ranges as may be.
func (b *Builder) addByteChoices(either Node, target func(c byte) Node) {
	var targets [256]Node
	for c := range targets {
		targets[c] = target(byte(c))
	}
	low := 0
	for high, next := range targets {
		if high == 255 || targets[high+1] != next {
			if next != Never {
				b.addChoice(either, b.byteRange(byte(low), byte(high), next))
			}
			low = high + 1
		}
	}
}
