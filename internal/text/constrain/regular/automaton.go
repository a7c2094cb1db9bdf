// Package regular makes finite automata over characters, from ECMAScript's patterns, JSON Schema's formats and ranges of
// numbers. It knows nothing of JSON's escapes, or of tokens.
package regular

import (
	"cmp"
	"errors"
	"math"
	"slices"
)

// Unbounded is a count or a length that has no limit.
const Unbounded = -1

// ErrTooLarge means that a [Budget] has run out.
var ErrTooLarge = errors.New("its automaton is too large")

// Budget is the time and the memory that are left for some work. A step takes about 0.1 µs.
type Budget struct{ Steps, Bytes int }

// spend reports whether the budget still holds.
func (b *Budget) spend(steps, bytes int) bool {
	b.Steps -= steps
	b.Bytes -= bytes
	return b.holds()
}

func (b *Budget) holds() bool { return b.Steps >= 0 && b.Bytes >= 0 }

// Automaton is nondeterministic. It accepts the texts that lead from its first state to a final one, and that have from
// MinLength to MaxLength characters. If there are none, it has no states.
//
// It has no dead ends: a text of n characters that leads to a state can be completed exactly if
// n+Shortest ≤ MaxLength and n+Longest ≥ MinLength.
type Automaton struct {
	States               []State
	MinLength, MaxLength int
}

// State is a state of an [Automaton].
type State struct {
	Edges   []Edge
	IsFinal bool
	// Shortest and Longest count the characters from here to a final state. Longest is math.MaxInt32 before a loop.
	Shortest, Longest int32
}

// Edge leads to a state with any character of a set.
type Edge struct {
	Set Set
	To  int32
}

// What each thing takes, with its entry in a map and the spare room of its slice.
const stateBytes, edgeBytes, entryBytes = 176, 40, 64

// explore finds the states that texts of up to maxLength lead to. visit calls edge for each way on from a state.
func explore[S comparable](
	budget *Budget, start S, maxLength int, visit func(state S, edge func(Set, S)) (isFinal bool),
) (*Automaton, error) {
	found, ids, sets := []S{start}, map[S]int32{start: 0}, map[Set]Set{}
	var states []State
	var edges []Edge
	depth, depthEnd, bytesBefore := 0, 1, budget.Bytes
	addEdge := func(set Set, to S) {
		if depth == maxLength {
			return
		}
		id, ok := ids[to]
		if !ok {
			id = int32(len(found))
			found, ids[to] = append(found, to), id
			budget.spend(4, stateBytes)
		}
		budget.spend(1+len(edges)/32+set.steps(), 0)
		if i := slices.IndexFunc(edges, func(e Edge) bool { return e.To == id }); i >= 0 {
			edges[i].Set = edges[i].Set.Union(set)
		} else {
			edges = append(edges, Edge{set, id})
		}
	}
	for len(states) < len(found) {
		i := len(states)
		if i == depthEnd {
			depth, depthEnd = depth+1, len(found)
		}
		edges = edges[:0]
		isFinal := visit(found[i], addEdge)
		for j, e := range edges {
			if sets[e.Set] == "" {
				sets[e.Set] = e.Set
				budget.spend(0, entryBytes+len(e.Set))
			}
			edges[j].Set = sets[e.Set]
		}
		if !budget.spend(0, edgeBytes*len(edges)) {
			return nil, ErrTooLarge
		}
		states = append(states, State{Edges: slices.Clone(edges), IsFinal: isFinal})
	}
	a := &Automaton{States: states, MaxLength: maxLength}
	if budget.Bytes > bytesBefore/2 { // merging takes up to as much again
		a.mergeCommonStarts()
	}
	a.dropDeadEnds()
	a.findLongest()
	return a, nil
}

// mergeCommonStarts makes one state of those that the same edges lead to, so that a choice among many words becomes a trie,
// and a matcher follows one of them at a time. It leaves the others as dead ends.
func (a *Automaton) mergeCommonStarts() {
	byTarget := func(x, y Edge) int { return cmp.Or(cmp.Compare(x.To, y.To), cmp.Compare(x.Set, y.Set)) }
	into, kept := make([][]Edge, len(a.States)), make([]int32, len(a.States)) // the edges of into point back
	for from, state := range a.States {
		kept[from] = int32(from)
		for _, e := range state.Edges {
			into[e.To] = append(into[e.To], Edge{e.Set, int32(from)})
		}
	}
	firsts := map[Edge]int32{} // by the first edge into them
	for i := int32(1); int(i) < len(a.States); i++ {
		for j, e := range into[i] {
			into[i][j].To = kept[e.To]
		}
		slices.SortFunc(into[i], byTarget)
		into[i] = slices.Compact(into[i])
		first, ok := firsts[into[i][0]]
		if !ok || !slices.Equal(into[first], into[i]) {
			firsts[into[i][0]] = i
			continue
		}
		merged := &a.States[first]
		merged.Edges, merged.IsFinal = append(merged.Edges, a.States[i].Edges...), merged.IsFinal || a.States[i].IsFinal
		kept[i], a.States[i] = first, State{}
	}
	for i, state := range a.States {
		for j, e := range state.Edges {
			state.Edges[j].To = kept[e.To]
		}
		slices.SortFunc(state.Edges, byTarget)
		a.States[i].Edges = slices.Compact(state.Edges)
	}
}

// sources returns for each state the states that have an edge to it.
func (a *Automaton) sources() [][]int32 {
	sources := make([][]int32, len(a.States))
	for from, state := range a.States {
		for _, e := range state.Edges {
			sources[e.To] = append(sources[e.To], int32(from))
		}
	}
	return sources
}

// dropDeadEnds finds Shortest, and keeps only the states that have one.
func (a *Automaton) dropDeadEnds() {
	sources, isLive := a.sources(), make([]bool, len(a.States))
	var queue []int32
	for i, state := range a.States {
		if state.IsFinal {
			queue, isLive[i] = append(queue, int32(i)), true
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, from := range sources[queue[0]] {
			if !isLive[from] {
				queue, isLive[from] = append(queue, from), true
				a.States[from].Shortest = a.States[queue[0]].Shortest + 1
			}
		}
	}
	newIDs, live := make([]int32, len(a.States)), a.States[:0]
	for i, state := range a.States {
		if isLive[i] {
			newIDs[i], live = int32(len(live)), append(live, state)
		}
	}
	for i := range live {
		live[i].Edges = slices.DeleteFunc(live[i].Edges, func(e Edge) bool { return !isLive[e.To] })
		for j, e := range live[i].Edges {
			live[i].Edges[j].To = newIDs[e.To]
		}
	}
	a.States = live
}

// findLongest works back from the states without edges. Those that it never reaches lead to a loop.
func (a *Automaton) findLongest() {
	sources, openEdges := a.sources(), make([]int, len(a.States))
	var queue []int32
	for i, state := range a.States {
		openEdges[i], a.States[i].Longest = len(state.Edges), math.MaxInt32
		if len(state.Edges) == 0 {
			queue, a.States[i].Longest = append(queue, int32(i)), 0
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, from := range sources[queue[0]] {
			openEdges[from]--
			if openEdges[from] == 0 { // the queue is in order of Longest
				queue, a.States[from].Longest = append(queue, from), a.States[queue[0]].Longest+1
			}
		}
	}
}

// limit sets the lengths, and leaves out those that the states keep anyway. It reports whether that leaves no dead ends.
func (a *Automaton) limit(minLength, maxLength int) (isExact bool) {
	if len(a.States) == 0 {
		return true
	}
	shortest, longest := int(a.States[0].Shortest), int(a.States[0].Longest)
	if longest < minLength || maxLength != Unbounded && maxLength < max(shortest, minLength) {
		a.States = nil
		return true
	}
	a.MinLength, a.MaxLength = minLength, maxLength
	if minLength <= shortest {
		a.MinLength = 0
	}
	if longest <= maxLength {
		a.MaxLength = Unbounded
	}
	return a.MinLength == 0 || a.MaxLength == Unbounded || !slices.ContainsFunc(a.States, a.hasGap)
}

// hasGap reports whether a text can reach a state at a length that Shortest and Longest allow, and then neither end nor
// go on. The texts from a state need not have every length between those two.
func (a *Automaton) hasGap(s State) bool {
	type lengths struct{ first, last int }
	allowed := func(s State, steps int) lengths {
		return lengths{a.MinLength - steps - int(s.Longest), a.MaxLength - steps - int(s.Shortest)}
	}
	var ways []lengths
	if s.IsFinal {
		ways = append(ways, lengths{a.MinLength, a.MaxLength})
	}
	for _, e := range s.Edges {
		ways = append(ways, allowed(a.States[e.To], 1))
	}
	slices.SortFunc(ways, func(x, y lengths) int { return cmp.Compare(x.first, y.first) })
	open := max(0, allowed(s, 0).first) // the first length that has no way yet
	for _, way := range ways {
		if way.first <= open {
			open = max(open, way.last+1)
		}
	}
	return open <= allowed(s, 0).last
}
