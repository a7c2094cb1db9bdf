package constrain

import (
	"crypto/sha256"
	"fmt"
	"sync"

	"github.com/sluice/sluice/internal/text/constrain/regular"
)

// This file puts the automata of package regular into a grammar. Where one limits the length, its threads count their
// characters, so that a limit of 65,535 takes no more nodes than one of 5.

const (
	// ScratchBytes is what a builder may take beside its nodes while it makes one automaton.
	ScratchBytes = 4 << 20
	// These bound the time for one automaton, and for all of a grammar.
	maxAutomatonSteps, maxGrammarSteps = 1 << 21, 1 << 24
)

// unenforced is a constraint that a grammar does not hold a value to.
type unenforced struct{ keyword, reason string }

// leaves are the bodies of a builder's strings and numbers.
type leaves struct {
	byRules    map[[sha256.Size]byte]leaf
	spentSteps int
	scratch    sync.Locker // nil if the builder has its own
}

type leaf struct {
	body Node
	left []unenforced
}

// ShareScratch makes the builders that have the same lock take turns with their ScratchBytes.
func (b *Builder) ShareScratch(lock sync.Locker) { b.leaves.scratch = lock }

// leaf matches the body for some rules, which is built once. They must print as their values.
func (b *Builder) leaf(rules any, build func() (Node, []unenforced), next Node) (Node, []unenforced) {
	key := sha256.Sum256(fmt.Appendf(nil, "%#v", rules))
	l, ok := b.leaves.byRules[key]
	if !ok && b.err == nil {
		if b.leaves.byRules == nil {
			b.leaves.byRules = map[[sha256.Size]byte]leaf{}
		}
		l.body, l.left = build()
		b.leaves.byRules[key] = l
	}
	return b.call(l.body, next), l.left
}

// withBudget does the work for one automaton.
func (b *Builder) withBudget(work func(*regular.Budget) error) error {
	if b.leaves.scratch != nil {
		b.leaves.scratch.Lock()
		defer b.leaves.scratch.Unlock()
	}
	steps := min(maxAutomatonSteps, maxGrammarSteps-b.leaves.spentSteps)
	budget := &regular.Budget{Steps: steps, Bytes: ScratchBytes}
	err := work(budget)
	b.leaves.spentSteps += steps - budget.Steps
	return err
}

// language is regular.Texts or regular.Decimals.
type language interface {
	Automaton(*regular.Budget) (*regular.Automaton, error)
}

// automatonBody returns a body that matches a language, with its characters as they stand or as a JSON string has them.
// After an error the builder is as it was, so the caller may try less.
func (b *Builder) automatonBody(l language, isJSON bool) (body Node, err error) {
	err = b.withBudget(func(budget *regular.Budget) error {
		a, err := l.Automaton(budget)
		if err != nil || b.err != nil {
			return err
		}
		before := len(b.nodes)
		body = b.addAutomaton(a, isJSON)
		if b.err == nil {
			return nil
		}
		for name, at := range b.shared {
			if int(at) >= before || at == Never {
				delete(b.shared, name)
			}
		}
		budget.Steps -= len(b.shared) + len(b.nodes) - before
		b.nodes, b.err = b.nodes[:before], nil
		return regular.ErrTooLarge
	})
	return body, err
}

func (b *Builder) addAutomaton(a *regular.Automaton, isJSON bool) Node {
	if len(a.States) == 0 {
		return Never
	}
	stateKind, edgeKind := kindEither, kindCall
	isCounted := a.MinLength > 0 || a.MaxLength != Unbounded
	if isCounted {
		stateKind, edgeKind = kindCounted, kindCountedCall
	}
	states := make([]Node, len(a.States))
	for i, state := range a.States {
		if isCounted {
			b.add(node{kind: kindCounts, next: Node(a.MinLength), other: Node(a.MaxLength)})
			b.add(node{kind: kindCounts, next: Node(state.Shortest), other: Node(state.Longest)})
		}
		states[i] = b.add(node{kind: stateKind})
	}
	bodies := map[regular.Set]Node{}
	for i, state := range a.States {
		edges := Never
		for _, e := range state.Edges {
			if bodies[e.Set] == Never && b.err == nil {
				bodies[e.Set] = b.characters(e.Set, isJSON)
			}
			edges = b.or(edges, b.add(node{kind: edgeKind, next: states[e.To], other: bodies[e.Set]}))
		}
		if b.err != nil {
			return Never
		}
		b.nodes[states[i]].other = edges
		if state.IsFinal {
			b.nodes[states[i]].next = back
		}
	}
	return states[0]
}

// followCounted is follow for the nodes of an automaton that counts. It takes only the edges after which the text can
// still end at an allowed length.
func (a *automaton) followCounted(t thread, n node) {
	if n.kind == kindCounted {
		if least, _ := countsOf(a.nodes, t.node-1); t.count >= least {
			a.pending = append(a.pending, thread{node: n.next, stack: t.stack})
		}
		a.pending = append(a.pending, thread{node: n.other, count: t.count, stack: t.stack})
		return
	}
	least, most := countsOf(a.nodes, n.next-1)
	shortest, longest := countsOf(a.nodes, n.next)
	count := t.count + 1
	if longest < least-count || most != Unbounded && shortest > most-count {
		return
	}
	if most == Unbounded {
		count = min(count, least) // further characters are all alike, and so share their states
	}
	a.entering = append(a.entering, thread{node: n.other, stack: a.frameID(frame{node: n.next, count: count, stack: t.stack})})
}
