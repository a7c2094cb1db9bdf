package constrain

// Marks let a body remember which of its choices it has taken, as an object must with the properties that may come in
// any order. A node for each subset would be exponential, so a mark is a frame on the parser's stack instead. That frame
// returns to back, so the end of the body pops it. Marks and their tests must stand in the body itself, after its
// openMarks, and not in a body that it calls or repeats.

// marks are the mark nodes from first up to end.
type marks struct{ first, end Node }

func (m marks) len() int { return int(m.end - m.first) }

// slice returns the marks from index i up to j.
func (m marks) slice(i, j int) marks { return marks{m.first + Node(i), m.first + Node(j)} }

// openMarks starts a body's marks.
func (b *Builder) openMarks(next Node) Node { return b.add(node{kind: kindOpen, next: next}) }

// newMarks makes marks that lead nowhere yet.
func (b *Builder) newMarks(count int) marks {
	first := Node(len(b.nodes))
	for range count {
		b.add(node{kind: kindMark})
	}
	return marks{first, first + Node(count)}
}

// mark sets the mark with index i, and goes on at next. It may be called once for each mark.
func (b *Builder) mark(m marks, i int, next Node) Node {
	if b.err != nil {
		return Never
	}
	b.nodes[m.first+Node(i)].next = next
	return m.first + Node(i)
}

// ifMarked goes on if the marks have been set from least to most times in all.
func (b *Builder) ifMarked(m marks, least, most int, next Node) Node {
	if least <= 0 && most == Unbounded {
		return next
	}
	return b.test(kindIfMarked, m, least, most, next)
}

// ifUnmarked goes on if one of the marks that lead to an end is not set.
func (b *Builder) ifUnmarked(m marks, next Node) Node { return b.test(kindIfUnmarked, m, 0, 0, next) }

func (b *Builder) test(kind kind, m marks, least, most int, next Node) Node {
	if next == Never || m.len() == 0 && (kind == kindIfUnmarked || least > 0) {
		return Never
	}
	b.add(node{kind: kindCounts, next: m.first, other: m.end})
	b.add(node{kind: kindCounts, next: Node(least), other: Node(most)})
	return b.add(node{kind: kind, next: next})
}

// needs goes on at next, but is a dead end if body matches nothing. It tells liveNodes what a test of marks hides.
func (b *Builder) needs(body, next Node) Node {
	if body == Never {
		return Never
	}
	return b.add(node{kind: kindNeeds, next: next, other: body})
}

// finishMarks replaces the kinds of node that wait for liveNodes.
func finishMarks(nodes []node, isLive func(Node) bool) {
	for i, n := range nodes {
		switch n.kind {
		case kindNeeds:
			nodes[i] = node{kind: kindEither, next: n.next}
		case kindIfUnmarked:
			most := Node(-1)
			for mark := nodes[i-2].next; mark < nodes[i-2].other; mark++ {
				if isLive(mark) {
					most++
				}
			}
			nodes[i].kind, nodes[i-1].other = kindIfMarked, most
			if most < 0 {
				nodes[i] = node{}
			}
		}
	}
}

// followMark is follow for the nodes of this file.
func (a *automaton) followMark(t thread, n node) {
	top := a.frames[t.stack]
	switch {
	case n.kind == kindOpen:
		t.stack = a.frameID(frame{node: back, stack: t.stack})
	case top.node == Never: // parses that have met may have different marks
		a.pending = append(a.pending, thread{node: t.node, stack: top.count}, thread{node: t.node, stack: top.stack})
		return
	case n.kind == kindMark:
		t.stack = a.frameID(frame{node: back, count: int32(t.node), stack: t.stack})
	default:
		first, end := countsOf(a.nodes, t.node-1)
		var count, all int32
		for f := top; f.count != 0; f = a.frames[f.stack] {
			all++
			if first <= f.count && f.count < end {
				count++
			}
		}
		a.spend(int(all)/16, 0)
		if least, most := countsOf(a.nodes, t.node); count < least || most != Unbounded && count > most {
			return
		}
	}
	a.pending = append(a.pending, thread{node: n.next, stack: t.stack})
}
