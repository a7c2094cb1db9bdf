package constrain

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// limits bound the work on one token. That work depends only on the grammar and the answer so far, so whether a job fails
// does not depend on its worker, its batch or the cache.
type limits struct {
	maxWork    int // about the nodes visited
	maxBytes   int
	flushBytes int // above this, a walk drops the states that are not on its path
}

// instantLimits are for taking a token on the engine's loop.
func instantLimits() limits {
	return limits{maxWork: 1 << 11, maxBytes: 640 << 10, flushBytes: 640 << 10}
}

func quickLimits() limits {
	return limits{maxWork: 1 << 15, maxBytes: 640 << 10, flushBytes: 640 << 10}
}
func slowLimits() limits { return limits{maxWork: 1 << 21, maxBytes: 4 << 20, flushBytes: 2 << 20} }

// What each thing takes, with its entry in a map and the spare room of its slice.
const stateBytes, tableBytes, frameBytes, visitBytes = 128, 512, 64, 64

// thread is one parse of the text so far: a node, and the stack of where to return to.
type thread struct {
	node  Node
	count int32 // of a repeat, the rounds done; of an automaton that counts, the characters
	stack int32 // an index of frames; 0 is the empty stack
}

// A frame is the thread that a body returns to. One at Never is a fork: count and stack are both stacks. Parses that meet
// at a node go on as one with a fork (a graph-structured stack), or nested choices would double them at each level.
type frame = thread

// waiter is a thread that waits for a byte.
type waiter struct {
	low, high byte
	isContent bool
	next      Node
	stack     int32
}

type stateID uint16

// dead is the state after a byte that the grammar does not allow.
const dead stateID = 0

type table [256]stateID

// state is the set of all parses of a text.
type state struct {
	// kernel has the number of bytes of the grammar's stringEnd that the text ends with. Then come the threads that its
	// last byte led to, by rising node, each as node and stack in four bytes.
	kernel string
	next   *table // nil until it is needed
	mayEnd bool   // known with next
}

// automaton is a lazy DFA: it builds the states of a grammar only as far as the work on one token reaches them.
type automaton struct {
	*Grammar
	limits
	states   []state
	stateIDs map[string]stateID
	frames   []frame // each after those that it refers to
	frameIDs map[frame]int32

	work        int
	sizeBytes   int  // of states and frames
	isOverLimit bool // all transitions are dead from then on

	// Reused from state to state.
	seen       map[thread]struct{}
	pending    []thread
	entering   []thread // at the start of a body
	waiters    []waiter
	kernel     []byte
	peakVisits int
}

func newAutomaton(grammar *Grammar, limits limits) *automaton {
	return &automaton{Grammar: grammar, limits: limits, stateIDs: map[string]stateID{}, frameIDs: map[frame]int32{}}
}

// reset drops all states and frames.
func (a *automaton) reset() {
	clear(a.states)
	clear(a.stateIDs)
	clear(a.frameIDs)
	a.states, a.frames, a.sizeBytes = append(a.states[:0], state{}), append(a.frames[:0], frame{}), 0
}

func (a *automaton) spend(work, sizeBytes int) {
	a.work += work
	a.sizeBytes += sizeBytes
	if a.work > a.maxWork || a.sizeBytes+visitBytes*a.peakVisits > a.maxBytes {
		a.isOverLimit = true
	}
}

func (a *automaton) frameID(f frame) int32 {
	id, ok := a.frameIDs[f]
	if !ok {
		id = int32(len(a.frames))
		a.frames, a.frameIDs[f] = append(a.frames, f), id
		a.spend(1, frameBytes)
	}
	return id
}

func (a *automaton) fork(one, other int32) int32 { return a.frameID(frame{count: one, stack: other}) }

func (a *automaton) stateID(kernel []byte) stateID {
	id, ok := a.stateIDs[string(kernel)]
	if !ok && !a.isOverLimit { // maxBytes keeps ids within their type
		key := string(kernel)
		id = stateID(len(a.states))
		a.states, a.stateIDs[key] = append(a.states, state{kernel: key}), id
		a.spend(4, stateBytes+len(key))
	}
	return id
}

func appendThread(kernel []byte, at Node, stack int32) []byte {
	return binary.LittleEndian.AppendUint64(kernel, uint64(at)<<32|uint64(stack))
}

// appendThreads appends the threads of a state's kernel.
func (s *state) appendThreads(threads []thread) []thread {
	for rest := s.kernel[1:]; rest != ""; rest = rest[8:] {
		both := binary.LittleEndian.Uint64([]byte(rest[:8]))
		threads = append(threads, thread{node: Node(both >> 32), stack: int32(both)})
	}
	return threads
}

func (a *automaton) mayEnd(id stateID) bool {
	a.transitions(id)
	return a.states[id].mayEnd
}

// transitions returns the state after each byte.
func (a *automaton) transitions(id stateID) *table {
	if a.states[id].next != nil {
		return a.states[id].next
	}
	if id == dead || a.isOverLimit {
		a.states[dead].next = cmp.Or(a.states[dead].next, new(table))
		return a.states[dead].next
	}
	next := new(table)
	a.spend(8, tableBytes)
	a.states[id].next, a.states[id].mayEnd = next, a.findWaiters(&a.states[id])
	slices.SortFunc(a.waiters, func(x, y waiter) int { return cmp.Or(int(x.next-y.next), int(x.stack-y.stack)) })

	// Neighbouring bytes that no waiter tells apart lead to the same state.
	var startsRange [257]bool
	for _, w := range a.waiters {
		startsRange[w.low], startsRange[int(w.high)+1] = true, true
	}
	matched := a.states[id].kernel[0]
	if a.stringEnd != "" {
		for _, c := range []byte{a.stringEnd[0], a.stringEnd[matched]} {
			startsRange[c], startsRange[int(c)+1] = true, true
		}
	}
	to := dead
	for c := range next {
		if startsRange[c] {
			to = a.step(matched, byte(c))
		}
		next[c] = to
	}
	return next
}

// findWaiters moves a state's threads on until each needs a byte.
func (a *automaton) findWaiters(s *state) (mayEnd bool) {
	const smallMap = 64 // clearing a map takes as long as it once was large
	if a.seen == nil || len(a.seen) > smallMap {
		a.seen = map[thread]struct{}{}
	}
	clear(a.seen)
	a.waiters, a.pending = a.waiters[:0], s.appendThreads(a.pending[:0])
	for len(a.pending)+len(a.entering) > 0 && !a.isOverLimit {
		if len(a.pending) == 0 {
			a.enterBodies()
		}
		a.peakVisits = max(a.peakVisits, len(a.seen)+(len(a.waiters)+len(a.pending)+len(a.entering))/2)
		a.spend(1, 0)
		t := a.pending[len(a.pending)-1]
		a.pending = a.pending[:len(a.pending)-1]
		n := a.nodes[t.node]
		if n.kind == kindByte {
			next, stack := a.leaveBodies(n.next, t.stack)
			a.waiters = append(a.waiters, waiter{n.low, n.high, n.isContent, next, stack})
			continue
		}
		before := len(a.seen)
		a.seen[t] = struct{}{}
		if len(a.seen) > before {
			mayEnd = mayEnd || n.kind == kindEnd
			a.follow(t, n)
		}
	}
	return mayEnd
}

// leaveBodies pops the frames of the bodies that end at a node, up to a fork or a count, which a kernel cannot hold. So a
// string's start and the position after each of its characters are one state.
func (a *automaton) leaveBodies(at Node, stack int32) (Node, int32) {
	for at == back && a.frames[stack].node != Never && a.frames[stack].count == 0 {
		at, stack = a.frames[stack].node, a.frames[stack].stack
	}
	return at, stack
}

// enterBodies makes one pending thread of all that are about to enter the same body.
func (a *automaton) enterBodies() {
	slices.SortFunc(a.entering, func(x, y thread) int { return cmp.Or(int(x.node-y.node), int(x.stack-y.stack)) })
	for _, t := range slices.Compact(a.entering) {
		if last := len(a.pending) - 1; last >= 0 && a.pending[last].node == t.node {
			a.pending[last].stack = a.fork(a.pending[last].stack, t.stack)
		} else {
			a.pending = append(a.pending, t)
		}
	}
	a.entering = a.entering[:0]
}

// follow makes pending the threads that t leads to without a byte.
func (a *automaton) follow(t thread, n node) {
	goTo := func(at Node, stack int32) {
		if at != Never {
			a.pending = append(a.pending, thread{node: at, stack: stack})
		}
	}
	enter := func(f frame) { a.entering = append(a.entering, thread{node: n.other, stack: a.frameID(f)}) }
	switch n.kind {
	case kindEither:
		for _, at := range [2]Node{n.other, n.next} {
			if at != Never {
				a.pending = append(a.pending, thread{at, t.count, t.stack})
			}
		}
	case kindCounted, kindCountedCall:
		a.followCounted(t, n)
	case kindCall:
		if n.next == back { // a tail call needs no frame, so a schema may refer straight back to itself
			goTo(n.other, t.stack)
		} else {
			enter(frame{node: n.next, stack: t.stack})
		}
	case kindOpen, kindMark, kindIfMarked:
		a.followMark(t, n)
	case kindBack:
		if f := a.frames[t.stack]; f.node == Never {
			goTo(back, f.count)
			goTo(back, f.stack)
		} else {
			a.pending = append(a.pending, f)
		}
	case kindRepeat:
		least, most := countsOf(a.nodes, t.node)
		if t.count >= least {
			goTo(n.next, t.stack)
		}
		if t.count == most {
			return
		}
		t.count++
		if most == Unbounded {
			t.count = min(t.count, least) // further rounds are all alike, and so share their states
		}
		enter(t)
	}
}

// step returns the state after the waiters have met c.
func (a *automaton) step(matchedBefore, c byte) stateID {
	if a.isOverLimit {
		return dead
	}
	matched, endsString := a.watchStringEnd(matchedBefore, c)
	a.kernel = append(a.kernel[:0], matched)
	var last waiter
	var stack int32 // of all waiters so far that lead to last.next
	taken := 0
	for _, w := range a.waiters {
		switch {
		case c < w.low || c > w.high || endsString && w.isContent, w.next == last.next && w.stack == last.stack:
			continue
		case w.next == last.next:
			stack, a.kernel = a.fork(stack, w.stack), a.kernel[:len(a.kernel)-8]
		default:
			stack = w.stack
		}
		a.kernel, last = appendThread(a.kernel, w.next, stack), w
		taken++
	}
	a.spend(len(a.waiters)/32+taken/2, 0)
	if taken == 0 {
		return dead
	}
	return a.stateID(a.kernel)
}

// watchStringEnd counts how much of stringEnd the text ends with after c.
func (g *Grammar) watchStringEnd(before, c byte) (matched byte, isWhole bool) {
	switch {
	case g.stringEnd == "":
		return 0, false
	case c == g.stringEnd[before]:
		return (before + 1) % byte(len(g.stringEnd)), int(before)+1 == len(g.stringEnd)
	case c == g.stringEnd[0]:
		return 1, false
	}
	return 0, false
}
