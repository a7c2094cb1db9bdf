package constrain

// edge names a node's link: 2*node for its next, and 2*node+1 for its other.
type edge int32

// liveNodes finds the nodes from which some text leads to an end. Its lists are threaded through two arrays, so that
// it takes no more memory than the nodes do.
func liveNodes(nodes []node) (isLive func(Node) bool) {
	const none, live edge = 0, -1
	into := make([]edge, len(nodes))        // the first edge into a node, until that is known to be live
	following := make([]edge, 2*len(nodes)) // the next edge in the same list
	for i, n := range nodes {
		for side, target := range [2]Node{n.next, n.other} {
			if target != Never && n.kind != kindCounts {
				e := edge(2*i + side)
				following[e], into[target] = into[target], e
			}
		}
	}

	pending := none // the edges into live nodes that have yet to be followed back
	mark := func(at Node) {
		for e := into[at]; e != none; {
			rest := following[e]
			following[e], pending = pending, e
			e = rest
		}
		into[at] = live
	}
	isLive = func(at Node) bool { return into[at] == live }
	mark(End)
	mark(back)
	for pending != none {
		at := Node(pending / 2)
		pending = following[pending]
		n, leadsOn := nodes[at], true
		switch n.kind {
		case kindCall, kindCountedCall, kindNeeds:
			leadsOn = isLive(n.next) && isLive(n.other)
		case kindRepeat:
			least, _ := countsOf(nodes, at)
			leadsOn = isLive(n.next) && (least == 0 || isLive(n.other))
		}
		if leadsOn && !isLive(at) {
			mark(at)
		}
	}
	return isLive
}
