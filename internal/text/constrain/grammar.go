// Package constrain keeps a model's answer within a grammar, such as that of a JSON Schema.
//
// A [Builder] makes a [Grammar] over bytes. A [Matcher] follows one answer through it, and tells which tokens may come
// next. It depends only on the grammar and the tokens so far, so it can be rebuilt anywhere.
package constrain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/text/callform"
)

const (
	// Unbounded is the upper count of a Repeat that has none.
	Unbounded = -1
	// BytesPerNode is what a builder takes for each node of its limit. Beside the node, that is for reading schemas,
	// and later for finishing the grammar.
	BytesPerNode        = 12 + readingBytesPerNode
	readingBytesPerNode = 28
)

// Node is a position in a grammar. It stands for all text that may follow from there.
type Node int32

// The nodes that every grammar has.
const (
	// Never matches nothing.
	Never Node = iota
	// End is where the answer may end.
	End
	// back ends a body, and goes back to the call or repeat that entered it.
	back
)

type kind uint8

const (
	kindEither      kind = iota // goes on at next or at other
	kindByte                    // takes a byte from low to high
	kindCall                    // matches the body at other once
	kindRepeat                  // matches the body at other as often as the node before it says
	kindCounts                  // holds the least count of the repeat after it in next, and the most in other
	kindCounted                 // a state in regular.go: it ends at next, and has its edges at other
	kindCountedCall             // such an edge: a call that adds one to the count
	kindEnd
	kindBack
	kindOpen // this and the rest are those of marks.go
	kindMark
	kindIfMarked
	kindIfUnmarked
	kindNeeds
)

// node is kept small and free of pointers, since a grammar has one for each byte of its texts.
type node struct {
	kind        kind
	low, high   byte
	isContent   bool // the byte is within a string, and so cannot complete the grammar's stringEnd
	next, other Node
}

func countsOf(nodes []node, repeat Node) (least, most int32) {
	return int32(nodes[repeat-1].next), int32(nodes[repeat-1].other)
}

// Grammar is safe for concurrent use. Each of its nodes that can be reached leads to an end.
type Grammar struct {
	nodes []node
	start Node
	// stringEnd, if set, ends a string that has no escapes, so no string holds it. Its first byte does not recur before its last.
	stringEnd string
	warnings  []string
}

// Warnings name the keywords that are not enforced. A nil grammar has none.
func (g *Grammar) Warnings() []string {
	if g == nil {
		return nil
	}
	return slices.Clone(g.warnings)
}

// Builder makes a grammar from its end to its start: each method takes the node that follows its text. The first
// error is kept for [Builder.Grammar].
type Builder struct {
	// Policy holds for the schemas that are added from now on.
	Policy   Policy
	warnings []string
	schemas  []addedSchema

	nodes     []node          // its capacity is the limit
	shared    map[string]Node // bodies, by name
	leaves    leaves
	tags      *callform.Tags // of the calls, if they have any
	stringEnd string
	err       error
}

// NewBuilder returns an empty builder, for a grammar of up to maxNodes.
func NewBuilder(maxNodes int) *Builder {
	first := []node{Never: {}, End: {kind: kindEnd}, back: {kind: kindBack}}
	return &Builder{nodes: append(make([]node, 0, maxNodes), first...), shared: map[string]Node{}}
}

func (b *Builder) fail(format string, args ...any) Node {
	b.err = cmp.Or(b.err, fmt.Errorf(format, args...))
	return Never
}

func (b *Builder) failAsTooLarge() Node {
	return b.fail("%w: its grammar has over %d states, which is the limit for its size and keywords", errTooLarge, cap(b.nodes))
}

func (b *Builder) add(n node) Node {
	if len(b.nodes) == cap(b.nodes) && b.err == nil {
		b.failAsTooLarge()
	}
	if b.err != nil {
		return Never
	}
	b.nodes = append(b.nodes, n)
	return Node(len(b.nodes) - 1)
}

func (b *Builder) byteRange(low, high byte, next Node) Node {
	return b.add(node{kind: kindByte, low: low, high: high, next: next})
}

// Text matches exactly text.
func (b *Builder) Text(text string, next Node) Node {
	for i := len(text) - 1; i >= 0; i-- {
		next = b.byteRange(text[i], text[i], next)
	}
	return next
}

// Either matches any of the choices.
func (b *Builder) Either(choices ...Node) Node {
	either := b.add(node{kind: kindEither})
	for _, choice := range choices {
		b.addChoice(either, choice)
	}
	return either
}

// addChoice adds a choice to an Either that exists, which lets a grammar refer to itself.
func (b *Builder) addChoice(either, choice Node) {
	if either == Never || choice == Never {
		return
	}
	n := &b.nodes[either] // nodes never move
	switch {
	case n.next == Never:
		n.next = choice
	case n.other == Never:
		n.other = choice
	default:
		n.other = b.add(node{kind: kindEither, next: choice, other: n.other})
	}
}

// Fragment builds a piece of grammar before next.
type Fragment func(next Node) Node

// repeat matches a fragment from least to most times.
func (b *Builder) repeat(least, most int, build Fragment, next Node) Node {
	if most != Unbounded && most < least {
		return Never
	}
	body := build(back)
	b.add(node{kind: kindCounts, next: Node(least), other: Node(most)})
	return b.add(node{kind: kindRepeat, next: next, other: body})
}

// call matches a body, which is a fragment that was built with back as its next.
func (b *Builder) call(body, next Node) Node {
	return b.add(node{kind: kindCall, next: next, other: body})
}

// share matches a fragment, which is built once under its name and may refer to itself.
func (b *Builder) share(name string, build Fragment, next Node) Node {
	return b.call(bodyOnce(b, b.shared, name, build), next)
}

// bodyOnce returns the body under key, and builds it if there is none.
func bodyOnce[K comparable](b *Builder, bodies map[K]Node, key K, build Fragment) Node {
	body, ok := bodies[key]
	if !ok {
		body = b.Either()
		bodies[key] = body
		b.addChoice(body, build(back))
	}
	return body
}

// SharedText is Text with its nodes built once, for a text that a grammar has many times.
func (b *Builder) SharedText(text string, next Node) Node {
	if len(text) <= 1 {
		return b.Text(text, next)
	}
	return b.share("phrase "+text, func(next Node) Node { return b.Text(text, next) }, next)
}

// List matches from least to most items, with separator between them.
func (b *Builder) List(least, most int, item, separator Fragment, next Node) Node {
	body := item(back)
	once := func(next Node) Node { return b.call(body, next) }
	some := Never
	if most != 0 {
		more := func(next Node) Node { return separator(once(next)) }
		some = once(b.repeat(max(least-1, 0), max(most-1, Unbounded), more, next))
	}
	if least > 0 {
		return some
	}
	return b.Either(some, next)
}

// Space matches the white space that JSON is usually laid out with. It is bounded, or a model could stay in it forever.
func (b *Builder) Space(next Node) Node {
	return b.share("space", func(next Node) Node {
		indent := b.repeat(0, 24, func(next Node) Node { return b.Either(b.Text(" ", next), b.Text("\t", next)) }, next)
		return b.Either(next, b.Text(" ", next), b.Text("\n", b.Either(indent, b.Text("\n", next))))
	}, next)
}

// Grammar finishes the grammar that begins at start. The builder must not be used again.
func (b *Builder) Grammar(start Node) (*Grammar, error) {
	if b.err != nil {
		return nil, b.err
	}
	isLive := liveNodes(b.nodes)
	if err := b.checkSchemas(isLive); err != nil {
		return nil, err
	}
	if !isLive(start) {
		return nil, errNoValue
	}
	finishMarks(b.nodes, isLive)
	for i, n := range b.nodes {
		if !isLive(Node(i)) && n.kind != kindCounts {
			b.nodes[i] = node{} // so that an answer never enters a dead end
		}
	}
	return &Grammar{nodes: slices.Clone(b.nodes), start: start, stringEnd: b.stringEnd, warnings: b.warnings}, nil
}
