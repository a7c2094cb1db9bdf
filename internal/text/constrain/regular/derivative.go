package regular

import (
	"encoding/binary"
	"slices"
)

// The derivative of a condition on a text, by its first character, is the condition on the rest. A lookahead joins two
// conditions, so the states of an automaton are clauses (Antimirov's partial derivatives). Only a negation needs all the
// ways through its body at once, as a deterministic automaton would.

// A literal is an address, or below zero the negation of conditions.formulas[^literal].
type literal int32

// A clause holds if all its literals do. They are sorted, and take four bytes each.
type clause string

// A formula holds if any of its clauses does. They are sorted, so the empty clause, which always holds, comes first.
type formula []clause

func always() formula { return formula{""} }

func (f formula) isAlways() bool { return len(f) > 0 && f[0] == "" }

func clauseOf(l literal) clause {
	if l == literal(matches) {
		return ""
	}
	return clause(binary.BigEndian.AppendUint32(nil, uint32(l)))
}

func (c clause) first() literal { return literal(binary.BigEndian.Uint32([]byte(c[:4]))) }

func (c clause) and(d clause) clause {
	if c == "" || d == "" {
		return c + d
	}
	both := make([]byte, 0, len(c)+len(d))
	for c != "" && d != "" {
		least := min(c[:4], d[:4])
		both = append(both, least...)
		if c[:4] == least {
			c = c[4:]
		}
		if d[:4] == least {
			d = d[4:]
		}
	}
	return clause(both) + c + d
}

func (f formula) normal() formula {
	slices.Sort(f)
	if f.isAlways() {
		return f[:1]
	}
	return slices.Compact(f)
}

// conditions works out the derivatives for a program.
type conditions struct {
	*program
	formulas   []formula
	formulaIDs map[string]int32
}

// endOfText is a character that no set has. The derivative by it holds if the text may end.
const endOfText = -1

// place is a position in the text.
type place struct {
	character rune // that comes next
	isStart   bool
	// history has the id of a formula for each of program.behinds, in four bytes: how far that search has come.
	history string
}

// id returns a number that equal formulas share.
func (c *conditions) id(f formula) int32 {
	var key []byte
	for _, one := range f {
		key = append(binary.AppendUvarint(key, uint64(len(one))), one...)
	}
	c.budget.spend(1+len(f), 0)
	id, ok := c.formulaIDs[string(key)]
	if !ok {
		id = int32(len(c.formulas))
		c.formulas, c.formulaIDs[string(key)] = append(c.formulas, slices.Clone(f)), id
		c.budget.spend(0, 3*entryBytes+2*len(key)+20*len(f))
	}
	return id
}

func (c *conditions) not(f formula) formula {
	switch {
	case len(f) == 0:
		return always()
	case f.isAlways():
		return nil
	}
	return formula{clauseOf(literal(^c.id(f)))}
}

// fits reports whether there is room for a formula that is held only for a while, and counts the time to make it.
func (c *conditions) fits(clauses, bytesEach int) bool {
	if clauses*(32+bytesEach) > c.budget.Bytes {
		c.budget.Bytes = -1
	}
	return c.budget.spend(clauses*(1+bytesEach/32), 0)
}

func (c *conditions) and(f, g formula) formula {
	if len(f) == 0 || len(g) == 0 || !c.fits(len(f)*len(g), len(f[0])+len(g[0])) {
		return nil
	}
	both := make(formula, 0, len(f)*len(g))
	for _, one := range f {
		for _, other := range g {
			both = append(both, one.and(other))
		}
	}
	return both.normal()
}

// derive returns the derivative of a formula. With endsBehind, a search for a lookbehind's body must end at the place.
func (c *conditions) derive(f formula, at place, endsBehind bool) (result formula) {
	for _, one := range f {
		all := always()
		for ; one != "" && len(all) > 0; one = one[4:] {
			if l := one.first(); l < 0 {
				all = c.and(all, c.not(c.derive(c.formulas[^l], at, false)))
			} else {
				all = c.and(all, c.deriveAddress(address(l), at, endsBehind))
			}
		}
		result = append(result, all...)
		if 32*len(result) > c.budget.Bytes {
			c.budget.Bytes = -1
			return nil
		}
	}
	return result.normal()
}

func (c *conditions) deriveAddress(from address, at place, endsBehind bool) (result formula) {
	// A way has reached an address, and owes what its lookarounds ask of the text after the character.
	type way struct {
		address
		owed clause
	}
	pending, seen := append(make([]way, 0, 8), way{from, ""}), map[way]bool{}
	for len(pending) > 0 && c.budget.spend(1, 0) {
		w := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		i := &c.instructions[w.address]
		if i.op == opCharacter {
			if i.set.Has(at.character) && (!i.isBehind || !endsBehind) {
				result = append(result, w.owed.and(clauseOf(literal(i.next))))
			}
			continue
		}
		if seen[w] {
			continue
		}
		seen[w] = true
		if (len(seen)+len(pending))*(entryBytes+len(w.owed)) > c.budget.Bytes {
			c.budget.Bytes = -1
		}
		switch {
		case i.op == opMatch, i.op == opHere && endsBehind:
			result = append(result, w.owed)
		case i.op == opChoice:
			pending = append(pending, way{i.next, w.owed}, way{i.other, w.owed})
		case i.op == opStart && at.isStart:
			pending = append(pending, way{i.next, w.owed})
		case i.op == opAhead, i.op == opBehind:
			for _, owed := range c.and(formula{w.owed}, c.deriveLookaround(i, at)) {
				pending = append(pending, way{i.next, owed})
			}
		}
	}
	return result.normal()
}

func (c *conditions) deriveLookaround(i *instruction, at place) (result formula) {
	if i.op == opAhead {
		result = c.deriveAddress(i.other, at, false)
	} else {
		result = c.derive(c.searched(at.history, int(i.other)), at, true)
	}
	if i.isNegated {
		return c.not(result)
	}
	return result
}

func (c *conditions) searched(history string, behind int) formula {
	return c.formulas[clause(history[4*behind:]).first()]
}

func (c *conditions) firstPlace() place {
	var history []byte
	for _, start := range c.behinds {
		history = binary.BigEndian.AppendUint32(history, uint32(c.id(formula{clauseOf(literal(start))})))
	}
	return place{isStart: true, history: string(history)}
}

// after returns the place after the character of at.
func (c *conditions) after(at place) place {
	var history []byte
	for i := range c.behinds {
		history = binary.BigEndian.AppendUint32(history, uint32(c.id(c.derive(c.searched(at.history, i), at, false))))
	}
	return place{history: string(history)}
}

// alphabet returns the sets of characters that have the same derivative for a clause at a place.
func (c *conditions) alphabet(of clause, at place) []Set {
	var sets []Set
	var add func(f formula)
	add = func(f formula) {
		for _, one := range f {
			for ; one != "" && c.budget.spend(1, 0); one = one[4:] {
				if l := one.first(); l < 0 {
					add(c.formulas[^l])
				} else {
					sets = c.appendSets(sets, address(l))
				}
			}
		}
	}
	c.lastWalk++
	add(formula{of})
	for i := range c.behinds {
		add(c.searched(at.history, i))
	}
	slices.Sort(sets)
	return partition(c.budget, slices.Compact(sets))
}
